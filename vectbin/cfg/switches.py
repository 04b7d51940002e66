"""Find where a `switch` or a computed goto goes. Like angr's answers, which take far longer, these are proposals."""

from bisect import bisect_left, bisect_right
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

Sources = dict[int, list[Block]]
"""The blocks that lead to each."""


class Switches:
    def __init__(self, xrefs: Xrefs, is_function_start: Callable[[int], bool]) -> None:
        self.xrefs, self.image, self._is_function_start = xrefs, xrefs.image, is_function_start
        self._boundaries: dict[int, set[int]] = {}
        self.read: set[int] = set()
        """The jumps for which a table was found."""

    def targets(self, function: Function, block: Block) -> set[int]:
        """Empty unless the jump that ends `block` is a `switch` or a computed goto."""
        sources: Sources = defaultdict(list)
        for other in function.blocks.values():
            for edge in other.edges:
                sources[edge].append(other)
        found = self._from_table(sources, block) or self._labels(sources, block)
        self.read.update([block.operations[-1].address] if found else ())
        return found

    def _from_table(self, sources: Sources, block: Block) -> set[int]:
        """For a block that loads its target from a table of 32-bit offsets, or of addresses."""
        load = _target_load(block)
        if load is None or not (table := self._table(sources, block, load)):
            return set()
        width, frame = _entry_size(load), self.image.frames.at(block.operations[-1].address)
        counts = {_guarded_count(source, block) for source in sources[block.address]}
        guarded = counts.pop() if len(counts) == 1 and (width == 4 or self.image.fixed_address) else 0
        # With no guard, as on an enum, the table is taken to run up to the next thing that the code names.
        room = (self._next_named(table) - table) // width if frame else 0
        count = guarded or min(room, _MAX_ENTRIES)
        if not 0 < count <= _MAX_ENTRIES or not self.image.is_read_only(table, table + count * width):
            return set()
        if width == 4:
            origin = _origin(sources, block, load) or table
            found = [origin + entry for entry in memoryview(self.image.read(table, 4 * count)).cast("i")]
        else:
            found = [self._word(table + 8 * number) for number in range(count)]
        found = [target for target in found if not self.is_hole(frame, target)]
        cases = list(takewhile(lambda target: self.may_be_case(frame, target), found))
        # Only what is not an instruction shows where a table ends. Anything else might be one more case.
        if not cases or (cases != found and (guarded or self._is_instruction(found[len(cases)]))):
            return set()
        # A table of addresses may be one of functions, of which some have no other caller.
        has_label = frame is not None and any(frame.start < at < frame.end for at in cases)
        return set(cases) if guarded or width == 4 or has_label else set()

    def _labels(self, sources: Sources, block: Block) -> set[int]:
        """All of a function's labels that the file holds as values, if the jump cannot be a tail call."""
        jump = block.operations[-1]
        frame = self.image.frames.at(jump.address)
        if frame is None:
            return set()
        labels = self._held[bisect_right(self._held, frame.start) : bisect_left(self._held, frame.end)]
        found = set(filter(self._is_instruction, labels))
        made = list(_makers(sources, block, jump, jump.instruction.op0_register)) if found else []
        if not found or any(op.instruction.mnemonic in (Mnemonic.ADD, Mnemonic.SUB) for _, op in made):
            return set()
        tables = [
            self._table(sources, *maker) for maker in (made if jump.instruction.op0_register else [(block, jump)])
        ]
        rows = [list(map(self._word, range(at, self._next_named(at), 8)[:_MAX_ENTRIES])) if at else [] for at in tables]
        if frame.state_at(jump.address).is_entry and not (rows and all(found.intersection(row) for row in rows)):
            return set()
        return found | {at for row in rows for at in row if self.may_be_case(frame, at)}

    def _table(self, sources: Sources, block: Block, load: Operation) -> int:
        instruction = load.instruction
        width, base, index = _entry_size(load), instruction.memory_base, instruction.memory_index
        if width not in (4, 8) or instruction.memory_index_scale not in (1, width):
            return 0
        if width == 8 and base == Register.NONE and self.image.fixed_address:
            return int(instruction.memory_displacement)
        sides = (base, index) if instruction.memory_index_scale == 1 else (base,)  # without optimization, either
        return 0 if instruction.memory_displacement else max(_address_in(sources, block, load, x) for x in sides)

    def _word(self, address: int) -> int:
        slot = self.image.relocations.get(address)
        return (slot.target or -1) if slot else int.from_bytes(self.image.read(address, 8), "little")

    @cached_property
    def _named(self) -> list[int]:
        ends = (segment.end for segment in self.image.segments)
        return sorted(self.xrefs.computed.union(self.xrefs.absolute, self.xrefs.stored, ends))

    def _next_named(self, address: int) -> int:
        return self._named[min(bisect_right(self._named, address), len(self._named) - 1)]

    @cached_property
    def _held(self) -> list[int]:
        return sorted(self.xrefs.held)

    @staticmethod
    def is_hole(own: UnwindFrame | None, target: int) -> bool:
        """Compilers point the cases that cannot happen at the function's end, and programmers leave them null."""
        return target == 0 or (own is not None and target == own.end)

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


def _entry_size(load: Operation) -> int:
    """0 unless it only fetches an element by an index."""
    is_plain = load.instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVSXD, Mnemonic.JMP)
    return load.access.memory[0].size if is_plain and load.instruction.memory_index else 0


def _target_load(block: Block) -> Operation | None:
    """The last load with an index, among the instructions that make the target of the block's jump."""
    wanted = 0
    for operation in reversed(block.operations):
        if operation is block.operations[-1] or operation.access.writes & wanted:
            if operation.instruction.memory_index and operation.semantics.loads:
                return operation
            if operation.semantics.loads:
                return None
            wanted = (wanted & ~operation.access.writes | operation.access.reads) & ~registers.FLAGS
    return None


def _origin(sources: Sources, block: Block, load: Operation) -> int:
    """What is added to an entry. A `switch` adds its table's address, and a table of `&&a - &&b` the second label."""
    for operation in block.operations[block.operations.index(load) + 1 :]:
        instruction = operation.instruction
        if instruction.mnemonic == Mnemonic.ADD and RegisterExt.full_register(load.instruction.op0_register) in (
            sides := (instruction.op0_register, instruction.op1_register)
        ):
            return max(_address_in(sources, block, operation, side) for side in sides if side)
    return 0


def _address_in(sources: Sources, block: Block, use: Operation, register: int) -> int:
    """The address that a register holds on every path to `use`, or 0."""
    found = {_address_taken(operation) for _, operation in _makers(sources, block, use, register)}
    return found.pop() if len(found) == 1 else 0


def _makers(sources: Sources, block: Block, use: Operation, register: int) -> Iterator[tuple[Block, Operation]]:
    """The last write of the register on each path to `use`, or of the one that it is a copy of."""
    pending, seen = [(block, block.operations.index(use), register)] if register else [], set()
    while pending:
        at, stop, held = pending.pop()
        written = registers.bits(field.location for field in registers.fields(RegisterExt.full_register(held)))
        last = next((n for n in reversed(range(stop)) if at.operations[n].access.writes & written), None)
        if last is None:
            earlier = [(source, len(source.operations), held) for source in sources[at.address]]
        elif (copy := at.operations[last].instruction).mnemonic == Mnemonic.MOV and RegisterExt.is_gpr64(
            copy.op1_register
        ):
            earlier = [(at, last, copy.op1_register)]
        else:
            yield at, at.operations[last]
            continue
        pending += [each for each in earlier if each not in seen]
        seen.update(earlier)


def _address_taken(operation: Operation) -> int:
    instruction = operation.instruction
    is_address = instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand
    return int(instruction.ip_rel_memory_address) if is_address else 0
