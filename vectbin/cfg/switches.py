"""Read the jump table of an ordinary `switch`. Like angr's answers, which take far longer, these are proposals."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import takewhile

from iced_x86 import Decoder, Mnemonic, Register, RegisterExt

from vectbin.cfg.xrefs import Xrefs
from vectbin.elf.unwind.reader import UnwindFrame
from vectbin.ir import registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.x86 import IMMEDIATES

_MAX_ENTRIES = 4096


class Switches:
    def __init__(self, xrefs: Xrefs, is_function_start: Callable[[int], bool]) -> None:
        self.xrefs, self.image, self._is_function_start = xrefs, xrefs.image, is_function_start
        self._boundaries: dict[int, set[int]] = {}
        self.read: set[int] = set()
        """The jumps for which a table was found."""

    def targets(self, function: Function, block: Block) -> set[int]:
        """Empty unless the jump that ends `block` goes through a table of 32-bit offsets, or of fixed addresses."""
        load = next((op for op in reversed(block.operations) if op.instruction.memory_index), None)
        if load is None:
            return set()
        sources: dict[int, list[Block]] = defaultdict(list)
        for other in function.blocks.values():
            for edge in other.edges:
                sources[edge].append(other)
        if not (table := self._table(sources, block, load)):
            return set()
        width, frame = load.instruction.memory_index_scale, self.image.frames.at(block.operations[-1].address)
        counts = {_guarded_count(source, block) for source in sources[block.address]}
        guarded = counts.pop() if len(counts) == 1 else 0
        # With no guard, as on an enum, the table is taken to run up to the next thing that the code names.
        room = (self._next_named(table) - table) // width if width == 4 and frame else 0
        count = guarded or min(room, _MAX_ENTRIES)
        if not 0 < count <= _MAX_ENTRIES or not self.image.is_read_only(table, table + count * width):
            return set()
        entries = memoryview(self.image.read(table, count * width))
        found = [table + entry for entry in entries.cast("i")] if width == 4 else list(entries.cast("q"))
        # Compilers point the cases that cannot happen at the function's end.
        found = [target for target in found if frame is None or target != frame.end]
        cases = list(takewhile(lambda target: self.may_be_case(frame, target), found))
        # Only what is not an instruction shows where a table ends. Anything else might be one more case.
        if not cases or (cases != found and (guarded or self._is_instruction(found[len(cases)]))):
            return set()
        self.read.add(block.operations[-1].address)
        return set(cases)

    def _table(self, sources: dict[int, list[Block]], block: Block, load: Operation) -> int:
        instruction = load.instruction
        width, base = instruction.memory_index_scale, instruction.memory_base
        if width == 8 and base == Register.NONE and self.image.fixed_address:
            return int(instruction.memory_displacement)
        if width == 4 and base and instruction.mnemonic == Mnemonic.MOVSXD and not instruction.memory_displacement:
            tables = {_address_taken(operation) for operation in _definitions(sources, block, load, base)}
            return tables.pop() if len(tables) == 1 else 0
        return 0

    @cached_property
    def _named(self) -> list[int]:
        return sorted(self.xrefs.computed.union(segment.end for segment in self.image.segments))

    def _next_named(self, address: int) -> int:
        return self._named[min(bisect_right(self._named, address), len(self._named) - 1)]

    def may_be_case(self, own: UnwindFrame | None, target: int) -> bool:
        frame = self.image.frames.at(target)
        is_near = frame is own or (frame is not None and self._may_be_cold_part(frame, own))
        return is_near and self._is_instruction(target)

    def _may_be_cold_part(self, frame: UnwindFrame, own: UnwindFrame | None) -> bool:
        """That of a function with no stack frame starts as a function does, but nothing else leads to it."""
        start, xrefs = frame.start, self.xrefs
        if not self._is_function_start(start):
            return True
        is_named = start in xrefs.calls or start in xrefs.taken or start in self._exports
        return not is_named and all(self.image.frames.at(jump) in (own, frame) for jump in xrefs.jumps.get(start, ()))

    @cached_property
    def _exports(self) -> set[int]:
        return {symbol.address for symbol in self.image.symbols if symbol.exported}

    def _is_instruction(self, address: int) -> bool:
        frame = self.image.frames.at(address)
        if frame is None:
            return self.xrefs.is_code(address)
        if frame.start not in self._boundaries:
            code = self.image.read(frame.start, frame.end - frame.start)
            self._boundaries[frame.start] = {instruction.ip for instruction in Decoder(64, code, ip=frame.start)}
        return address in self._boundaries[frame.start]


def _guarded_count(source: Block, block: Block) -> int:
    """How many values pass the unsigned comparison that leads from `source` to `block`, or 0."""
    *before, branch = source.operations
    test = next((op.instruction for op in reversed(before) if op.instruction.rflags_modified), None)
    if branch.flow is not Flow.BRANCH or test is None or test.mnemonic != Mnemonic.CMP:
        return 0
    passes = {Mnemonic.JBE: 1, Mnemonic.JB: 0} if branch.target == block.address else {Mnemonic.JA: 1, Mnemonic.JAE: 0}
    if branch.instruction.mnemonic not in passes or test.op1_kind not in IMMEDIATES:
        return 0
    return int(test.immediate(1) + passes[branch.instruction.mnemonic])


def _definitions(sources: dict[int, list[Block]], block: Block, use: Operation, register: int) -> Iterator[Operation]:
    """The last write of the register on each path to `use`."""
    written = registers.bits(field.location for field in registers.fields(RegisterExt.full_register(register)))
    pending, seen = [(block, block.operations[: block.operations.index(use)])], set()
    while pending:
        at, operations = pending.pop()
        if last := next((op for op in reversed(operations) if op.access.writes & written), None):
            yield last
            continue
        pending += [(source, source.operations) for source in sources[at.address] if source not in seen]
        seen.update(sources[at.address])


def _address_taken(operation: Operation) -> int:
    instruction = operation.instruction
    is_address = instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand
    return int(instruction.ip_rel_memory_address) if is_address else 0
