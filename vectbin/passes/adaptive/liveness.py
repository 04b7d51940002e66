"""Which of the program's registers matter, across all functions of a tree. Only those are worth a predicated store."""

from collections import defaultdict
from collections.abc import Mapping

from iced_x86 import Mnemonic

from vectbin.codegen.operands import data_registers
from vectbin.ir import registers
from vectbin.ir.registers import RSP
from vectbin.ir.structure import EXIT
from vectbin.passes.adaptive.graph import BY_TARGET, TARGET, Call, Instruction, Part, Step
from vectbin.passes.adaptive.heights import in_frame, whole
from vectbin.passes.adaptive.tree import Tree

PROGRAM_STATE = registers.bits(registers.GENERAL) & ~(1 << RSP) | sum(registers.vector_bits(n, 2) for n in range(16))


def reads_of(step: Instruction) -> int:
    """Without a base that points into the frame, since the clone addresses that from its own stack pointer."""
    operation, instruction = step.operation, step.operation.instruction
    reads = operation.access.reads & ~_passed_flags(step) & ~(1 << RSP)
    base = whole(instruction.memory_base)
    if base is None or in_frame(instruction, step.known) is None or instruction.memory_index == instruction.memory_base:
        return reads
    is_data = instruction.mnemonic != Mnemonic.LEA and data_registers(operation) >> base & 1
    is_index = any(field.location == base for field in registers.fields(instruction.memory_index))
    is_partial = any(field.location == base and field.width < 64 for field in operation.access.results)
    return reads if is_data or is_index or is_partial else reads & ~(1 << base)


def _passed_flags(step: Instruction) -> int:
    """A shift by `cl` may keep a flag, which is no use of it."""
    return step.operation.access.flags_read & ~registers.flag_locations(step.operation.instruction.rflags_read)


class Liveness:
    def __init__(self, tree: Tree, results: Mapping[int, int]) -> None:
        """`results` has what the caller of each root needs."""
        self._tree = tree
        self._at_start: dict[tuple[int, int], int] = defaultdict(int)
        self._at_start.update(((root, EXIT), live) for root, live in results.items())
        self._effects: dict[int, tuple[int, int]] = {}
        self._changed = True
        while self._changed:
            self._changed = False
            for address, graph in tree.graphs.items():
                for key, part in reversed(graph.parts.items()):
                    self._raise((address, key), self.along(address, part)[0])

    def along(self, function: int, part: Part) -> list[int]:
        """Before each step, before the choice, and at the end."""
        live = 0
        for to in part.exits:
            live |= self._at_start[function, to]
        found = [live, live := live & ~(1 << TARGET) | reads_of(part.choice) if part.choice else live]
        for step in reversed(part.steps):
            found.append(live := self._before(step, live))
        return found[::-1]

    def _raise(self, place: tuple[int, int], live: int) -> None:
        self._changed |= bool(live & ~self._at_start[place])
        self._at_start[place] |= live

    def _before(self, step: Step, live: int) -> int:
        if isinstance(step, Call):
            return self._before_call(step, live) | (step.way == BY_TARGET and not self._tree.is_cloned(step)) << TARGET
        if id(step) not in self._effects:
            self._effects[id(step)] = ~(step.operation.access.writes & ~_passed_flags(step)), reads_of(step)
        kept, reads = self._effects[id(step)]
        return live & kept | reads

    def _before_call(self, call: Call, live: int) -> int:
        if call.function and self._tree.is_cloned(call):
            self._raise((call.function, EXIT), live)
            return self._at_start[call.function, call.function]
        if call.model:
            return live & ~registers.CALLER_SAVED | registers.bits(call.model.reads)
        return PROGRAM_STATE
