"""One quick pass over all the code of a file, for facts that no single function shows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import pairwise

from iced_x86 import Decoder, EncodingKind, Instruction, Mnemonic, OpKind, RegisterExt

from vectbin.elf.image import Image
from vectbin.ir import registers
from vectbin.ir.effects import describe
from vectbin.ir.x86 import WIDE_IMMEDIATES

_WIDE_STATE = registers.AVX512_ONLY | registers.UPPER_HALVES
_START_BYTES = 64
"""The code at the entry point that passes `main` to the C library."""


class Xrefs:
    """Data between functions is decoded too, so these facts may say too much but not too little."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.jumps: dict[int, list[int]] = defaultdict(list)
        """The direct jumps to each address."""
        self.calls: dict[int, list[int]] = defaultdict(list)
        self.writers: dict[int, list[int]] = defaultdict(list)
        """The instructions that store a register at each fixed address."""
        self.slot_users: dict[int, list[tuple[int, bool]]] = defaultdict(list)
        """The instructions that read each relocated word, and whether they call or jump through it."""
        self.takers: dict[int, list[int]] = defaultdict(list)
        """The instructions that make each address as a value."""
        self.namers: dict[int, list[int]] = defaultdict(list)
        """The instructions that name each fixed address in any way, other than as the target of a jump or call."""
        self.absolute: dict[int, list[int]] = defaultdict(list)
        """In a file with a fixed address, the instructions that have each address as a base or as a number."""
        self._wide_users: list[Instruction] = []
        """Those with an encoding that can name the state which AVX added."""

        self.declared = declared_functions(image)
        is_fixed, legacy = image.fixed_address, EncodingKind.LEGACY
        for x in decode_all(image, self.declared):
            if is_fixed or x.near_branch_target or x.is_ip_rel_memory_operand or x.encoding != legacy:
                self._note(x)
        self.computed = set(self.takers)
        self.stored = {slot.target for slot in image.relocations.values() if slot.target is not None}
        """Addresses that the file's data holds."""
        if image.fixed_address:
            self.stored |= self.declared & self.stored_words()
        self.taken = set(filter(self.is_code, self.computed | self.stored))
        """Code addresses that the file holds or computes as values."""
        self.starts = sorted(filter(self.is_code, self.declared | self.calls.keys()))

    def is_code(self, address: int) -> bool:
        return self.image.in_code(address)

    def start_before(self, address: int) -> int | None:
        """The nearest function start at or below `address`."""
        position = bisect_right(self.starts, address)
        return self.starts[position - 1] if position else None

    def wide_state_kept_for(self, function: int) -> int:
        """The AVX registers that a caller in this file may expect `function` to leave alone.

        The ABI gives them up at a call, but compilers keep values in them across direct calls.
        """
        return self._wide_kept.get(self.start_before(function) or 0, 0)

    def vectors_kept_for(self, function: int) -> int:
        """The same for all vector registers: those that its direct callers name, and theirs."""
        return self._vectors_kept.get(self.start_before(function) or 0, 0)

    def has_caller(self, function: int) -> bool:
        """Whether a direct call leads to it, or a jump from another function."""
        return (self.start_before(function) or 0) in self._called

    def _note(self, instruction: Instruction) -> None:
        if instruction.is_ip_rel_memory_operand:
            self.namers[instruction.ip_rel_memory_address].append(instruction.ip)
        if self.image.fixed_address:
            self._note_absolute(instruction)
        if target := instruction.near_branch_target:
            (self.calls if instruction.is_call_near else self.jumps)[target].append(instruction.ip)
        elif instruction.encoding != EncodingKind.LEGACY:
            self._wide_users.append(instruction)
        elif instruction.is_ip_rel_memory_operand:
            if instruction.mnemonic == Mnemonic.LEA:
                self.takers[instruction.ip_rel_memory_address].append(instruction.ip)
            elif instruction.mnemonic == Mnemonic.MOV and instruction.op0_kind == OpKind.MEMORY:
                self.writers[instruction.ip_rel_memory_address].append(instruction.ip)
            elif (slot := instruction.ip_rel_memory_address) in self.image.relocations:
                self.slot_users[slot].append((instruction.ip, instruction.mnemonic in (Mnemonic.CALL, Mnemonic.JMP)))
        if self.image.fixed_address and instruction.mnemonic == Mnemonic.MOV:
            immediate = instruction.op1_kind in WIDE_IMMEDIATES
            names_main = 0 <= instruction.ip - self.image.entry < _START_BYTES
            if immediate and (names_main or instruction.immediate(1) in self.declared):
                self.takers[instruction.immediate(1)].append(instruction.ip)

    def _note_absolute(self, instruction: Instruction) -> None:
        offset = 0 if instruction.is_ip_rel_memory_operand else instruction.memory_displacement
        immediate = instruction.immediate(1) if instruction.op1_kind in WIDE_IMMEDIATES else 0
        for number in (offset, immediate):
            if number and (segment := self.image.segment_at(number)):
                if segment.writable:
                    self.namers[number].append(instruction.ip)
                if instruction.memory_base or instruction.memory_index or number == immediate:
                    self.absolute[number].append(instruction.ip)

    @cached_property
    def held(self) -> set[int]:
        """`taken`, and in a file that has no relocations for them, all the words of its data that point into code."""
        return self.taken.union(filter(self.is_code, self.stored_words()) if self.image.fixed_address else ())

    def stored_words(self) -> set[int]:
        """Among them are the addresses in the data of a file that has no relocations for them."""
        found: set[int] = set()
        for segment in self.image.segments:
            start = segment.start + -segment.start % 8
            data = self.image.read(start, min(segment.end - start, len(self.image.data)))
            found.update(memoryview(data[: len(data) // 8 * 8]).cast("Q"))
        return found

    @cached_property
    def _callees(self) -> dict[int, set[int]]:
        callees: dict[int, set[int]] = defaultdict(set)
        for target, sources in (*self.calls.items(), *self.jumps.items()):
            for source in sources:
                caller, callee = self.start_before(source) or 0, self.start_before(target) or 0
                if caller != callee or target in self.calls:
                    callees[caller].add(callee)
        return callees

    @cached_property
    def _called(self) -> set[int]:
        return set[int]().union(*self._callees.values())

    @cached_property
    def _wide_kept(self) -> dict[int, int]:
        wide = cache(_wide_state)  # instructions are equal wherever they stand
        return self._spread((x.ip, locations) for x in self._wide_users if (locations := wide(x)))

    @cached_property
    def _vectors_kept(self) -> dict[int, int]:
        named = ((x.ip, x.op_register(n)) for x in decode_all(self.image, self.starts) for n in range(x.op_count))
        vectors = ((at, RegisterExt.number(name)) for at, name in named if RegisterExt.is_vector_register(name))
        return self._spread((at, registers.vector_bits(number)) for at, number in vectors)

    def _spread(self, uses: Iterable[tuple[int, int]]) -> dict[int, int]:
        """Given the locations that some instructions use, those that the callers of each function do, and theirs."""
        used: dict[int, int] = defaultdict(int)
        for address, locations in uses:
            used[self.start_before(address) or 0] |= locations
        kept: dict[int, int] = defaultdict(int)
        pending = list(used)
        while pending:
            caller = pending.pop()
            for callee in self._callees.get(caller, ()):
                if (used[caller] | kept[caller]) & ~kept[callee]:
                    kept[callee] |= used[caller] | kept[caller]
                    pending.append(callee)
        return kept


@lru_cache(maxsize=1)
def xrefs_of(image: Image) -> Xrefs:
    """The scans of an output's variants share them."""
    return Xrefs(image)


def _wide_state(instruction: Instruction) -> int:
    access = describe(instruction)
    return access.reads & _WIDE_STATE | access.writes & registers.AVX512_ONLY


def declared_functions(image: Image) -> set[int]:
    """Those that have a symbol or an unwind entry."""
    return {symbol.address for symbol in image.symbols if symbol.is_function} | {frame.start for frame in image.frames}


def decode_all(image: Image, declared: Collection[int]) -> Iterator[Instruction]:
    """Starting afresh at each `declared` function keeps data from throwing the decoder out of step."""
    for start, end in image.code_ranges:
        for low, high in pairwise(sorted({start, end, *(address for address in declared if start < address < end)})):
            yield from Decoder(64, image.read(low, high - low), ip=low)
