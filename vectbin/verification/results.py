"""Compare what two calls left behind."""

from collections.abc import Mapping

from vectbin.verification.inputs import ARENA, FILE_DATA, name
from vectbin.verification.library import KEPT_REGISTERS
from vectbin.verification.places import Places
from vectbin.verification.settings import Returns
from vectbin.verification.sources import ALL_BITS
from vectbin.verification.subject import Outcome, Subject

_DWORD = (1 << 32) - 1
_RESULTS: dict[Returns, dict[str, int]] = {
    "void": {},
    "int": {"rax": _DWORD},
    "long": {"rax": ALL_BITS},
    "float": {"xmm0": _DWORD},
    "double": {"xmm0": ALL_BITS},
}
_OUR_MEMORY = range(0x2000_0000_0000, 2 * ARENA - 0x2000_0000_0000)
"""Is at the same addresses in both processes."""


def result_bits(returns: Returns | None, left_file: bool) -> dict[str, int]:
    """The registers to compare. What an import leaves in rdx and xmm0 need not outlive a stand-in for it."""
    unknown = dict.fromkeys(("rax",) if left_file else ("rax", "rdx", "xmm0"), ALL_BITS)
    return dict.fromkeys(("rsp", *KEPT_REGISTERS), ALL_BITS) | (_RESULTS[returns] if returns else unknown)


def difference(subjects: tuple[Subject, Subject], old: Outcome, new: Outcome, bits: Mapping[str, int]) -> str | None:
    """The first, in words."""
    if old == new:
        return None
    places = [Places(subject.image, subject.process.tracee.mappings()) for subject in subjects]

    def same(one: int, other: int) -> bool:
        """Each process has its own load addresses and its own heap."""
        if one == other or one in _OUR_MEMORY or other in _OUR_MEMORY:
            return one == other
        first, second = places[0].find(one), places[1].find(other)
        if first is None or second is None or first[0] != second[0]:
            return False
        return first[0] == "" or second[1] in (first[1], first[0] is None and subjects[1].moved.get(first[1]))

    for buffer, data in old.buffers.items():
        changed = new.buffers[buffer]
        # A buffer ends at a page, so its words are counted from there.
        for end in range((len(data) - 1) % 8 + 1, len(data) + 1, 8) if data != changed else ():
            start = max(end - 8, 0)
            if not same(int.from_bytes(data[start:end], "little"), int.from_bytes(changed[start:end], "little")):
                place = f"{name(buffer)}[{start}:{end}]"
                place = f"the data at {subjects[0].data.start + start:#x}" if buffer == FILE_DATA else place
                return f"{place} is {changed[start:end].hex()}, not {data[start:end].hex()}"
    for register, mask in bits.items():
        expected, found = old.registers[register] & mask, new.registers[register] & mask
        if not same(expected, found):
            return f"{register} is {found:#x}, not {expected:#x}"
    return None
