"""Strict runs of a function with inlined callees, for the real path or for decoys."""

from collections.abc import Collection, Hashable, Mapping
from copy import copy
from functools import cached_property
from itertools import pairwise

from iced_x86 import Mnemonic

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Cell, StoredBy
from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.labels import Labels
from vectbin.analysis.domain.roots import NUMBER, Kind, is_bounded
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import SAVED_REGISTERS, StrictMemory
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interproc.calls import Summaries
from vectbin.ir import registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RBP, RSP
from vectbin.ir.structure import EXIT

_WORD = values.constant(8)


class StrictRun(Interpreter):
    def __init__(
        self,
        function: Function,
        constants: Constants,
        summaries: Summaries,
        saves: Collection[int],
        ignored: Collection[int] = (),
        prunes: bool = False,
        invariants: Mapping[int, State] | None = None,
    ) -> None:
        """`saves` holds the pushes that keep a register for an inlined callee's caller, which no other store reaches.

        The branches that end `ignored` blocks teach nothing. With `prunes`, an impossible edge is not followed.
        """
        super().__init__(function, StrictMemory(constants, Labels()), summaries)
        self.saves, self.ignored, self._prunes = saves, ignored, prunes
        self.executor.decides = prunes
        self.invariants = invariants or {}
        """What was proven in another way to hold before some blocks, and before some instructions inside one."""
        self.derived: dict[Hashable, object] = {}
        """What was found from it once it had settled."""

    def over(self, function: Function) -> "StrictRun":
        """The same settled run, for a function with the same contents."""
        twin = copy(self)
        twin.function = function
        return twin

    def _run_block(self, block: Block, state: State) -> None:
        if known := self.invariants.get(block.address):
            narrowed = self.machine.combine(state, known, _narrower)
            state = State(narrowed.registers, narrowed.objects, state.compared)
        super()._run_block(block, state)

    def _step(self, operation: Operation, state: State) -> Value | None:
        control = self._execute(operation, state)
        if self.invariants and (known := self.invariants.get(self._following.get(operation.address, EXIT))):
            state.registers = self.machine.combine(state, known, _narrower).registers
        return control

    @cached_property
    def _following(self) -> dict[int, int]:
        blocks = self.function.blocks.values()
        return {first.address: second.address for block in blocks for first, second in pairwise(block.operations)}

    def _execute(self, operation: Operation, state: State) -> Value | None:
        mnemonic = operation.instruction.mnemonic
        if mnemonic not in (Mnemonic.PUSH, Mnemonic.POP, Mnemonic.LEAVE):
            return super()._step(operation, state)
        get, kept = self.machine.get, state.objects.get(SAVED_REGISTERS, EMPTY)
        leaves, pushes = mnemonic == Mnemonic.LEAVE, mnemonic == Mnemonic.PUSH
        named = registers.fields(operation.instruction.op0_register) if not leaves else (registers.Field(RBP),)
        top = get(state, RBP if leaves else RSP)
        top = values.apply("sub", top, _WORD) if pushes else top
        if top.place is None or not top.place[0].is_local:
            return super()._step(operation, state)
        root, slot = top.place
        if operation.address in self.saves:
            state.registers[RSP] = top
            self.machine.memory.put(state.objects, root, Cell(slot, slot + 8, values.unknown(0, 64), StoredBy.SELF))
            state.objects[SAVED_REGISTERS] = kept.put(
                Cell(slot, slot + 8, get(state, named[0].location), StoredBy.SELF)
            )
            return None
        super()._step(operation, state)
        if cells := list(kept.cells(slot, slot + 8)):
            state.objects[SAVED_REGISTERS] = kept.without(slot, slot + 1)
            if not pushes and named and named[0].location != RSP and cells[0].value.width == 64:
                state.registers[named[0].location] = cells[0].value
        return None

    def _branch(self, block: Block, state: State) -> None:
        condition, guards = block.operations[-1].semantics.control, self.executor.guards
        if block.address in self.ignored:
            for successor in block.successors:
                self._follow(block, successor, state)
        elif not self._prunes or condition is None or condition.op != "condition" or len(set(block.successors)) == 1:
            super()._branch(block, state)
        else:
            for flip, successor in enumerate(block.successors):
                if not guards.excludes(state, condition.value ^ flip):
                    self._follow(block, successor, guards.refine(state, condition.value ^ flip))


def _narrower(mine: Value, known: Value, _: object = None) -> Value:
    """`mine`, with the known range where that is smaller."""
    if len(known.parts) != 1 or mine.width != known.width:
        return mine
    root, reach = known.parts[0]
    if root is NUMBER and mine.parts and all(x.kind is Kind.INPUT and not is_bounded(at) for x, at in mine.parts):
        return mine if reach.span >> 32 else mine._replace(parts=known.parts)  # an input that is no pointer after all
    if len(mine.parts) == 1 and (mine.parts[0][0] != root or mine.parts[0][1].span <= reach.span):
        return mine
    if reach.span >> 32 or (len(mine.parts) != 1 and root not in dict(mine.parts)):
        return mine
    return mine._replace(
        parts=known.parts, low=mine.low and _narrower(mine.low, values.truncate(known, mine.low.width))
    )
