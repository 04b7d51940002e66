"""Compare what two calls left behind."""

from collections.abc import Iterator

import numpy as np

from vectbin.verification.inputs.buffers import ARENA, ArgPath, name
from vectbin.verification.inputs.subject import FILE_DATA, HEAP, THREAD_DATA, CallOutput, Subject
from vectbin.verification.tracer.abi import Bits
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.instrument import ALL_BITS
from vectbin.verification.tracer.observer import Words

_OUR_MEMORY = range(0x2000_0000_0000, 2 * ARENA - 0x2000_0000_0000)
"""Is at the same addresses in both processes."""


def difference(subjects: tuple[Subject, Subject], old: CallOutput, new: CallOutput, bits: Bits) -> str | None:
    """The first, in words."""
    if old == new:
        return None
    places = [AddressMap(subject.image, subject.process.tracee.mappings()) for subject in subjects]

    def same(one: int, other: int) -> bool:
        """Each process has its own load addresses and its own heap."""
        if one == other or one in _OUR_MEMORY or other in _OUR_MEMORY:
            return one == other
        first, second = places[0].find(one), places[1].find(other)
        if first is None or second is None or first[0] != second[0]:
            return False
        return first[0] == "" or second[1] in (first[1], first[0] is None and subjects[1].moved.get(first[1]))

    if old.written != new.written:
        return "what it writes to standard output or standard error differs"
    for region, data in old.memory.items():
        changed = new.memory[region]
        if len(changed) != len(data):
            return f"the calls have allocated {len(changed)} bytes, not {len(data)}"
        for start, end in _unequal_words(subjects, region, data, changed):
            if not same(int.from_bytes(data[start:end], "little"), int.from_bytes(changed[start:end], "little")):
                return f"{_place(region, start, end)} is {changed[start:end].hex()}, not {data[start:end].hex()}"
    for register, mask in bits.items():
        expected, found = old.registers[register] & mask, new.registers[register] & mask
        lanes = range(0, mask.bit_length(), 64)
        if not all(same(expected >> lane & ALL_BITS, found >> lane & ALL_BITS) for lane in lanes):
            return f"{register} is {found:#x}, not {expected:#x}"
    return None


def words(data: bytes) -> Words:
    """A buffer ends at a page, so its words are counted from there."""
    return np.frombuffer(bytes(-len(data) % 8) + data, np.uint64)


def _unequal_words(
    subjects: tuple[Subject, Subject], region: ArgPath, old: bytes, new: bytes
) -> Iterator[tuple[int, int]]:
    if old == new:
        return
    unequal = words(old) != words(new)
    if region in subjects[0].as_loaded:
        # A constructor may leave something else in each process.
        before = [words(subject.as_loaded[region]) for subject in subjects]
        unequal &= (words(old) != before[0]) | (words(new) != before[1])
    for position in np.flatnonzero(unequal).tolist():
        end = 8 * position + 8 - -len(old) % 8
        yield max(end - 8, 0), end


def _place(region: ArgPath, start: int, end: int) -> str:
    if region[0] == FILE_DATA:
        return f"the data at {region[1] + start:#x}"
    if region[0] == THREAD_DATA:
        return f"the thread-local data at offset {start:#x}"
    return f"the allocated memory at offset {start:#x}" if region == HEAP else f"{name(region)}[{start}:{end}]"
