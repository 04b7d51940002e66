"""One block as the passes over its sites see it."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce
from operator import or_

from vectbin.analysis.bounds.extents import Reach, Readability
from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.bounds.run_time.extent import Needs
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.values import Value
from vectbin.codegen import operands
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.passes.memory import table_base
from vectbin.passes.memory.run_time import base as run_time
from vectbin.passes.memory.run_time.growth import Narrowing
from vectbin.passes.memory.run_time.outer_frame import FrameUser
from vectbin.passes.memory.table_base import TableBase, TermKeeper
from vectbin.passes.unit import Unit

_LEAST_NARROWED = 1024
"""Bytes. A shorter sweep has too little to save."""
_SWEEP_VECTORS = 12
"""The most vector registers that one sweep needs, with its result and those that hold borrowed general registers."""


class BlockContext:
    """A position is the number of an instruction in the block."""

    def __init__(self, unit: Unit, block: Block) -> None:
        self.rewritten, self.extents, self.options = unit.rewritten, unit.extents, unit.options
        self.terms, self.operations = unit.extents.terms(block), block.operations
        self.is_predicated = block.address in self.rewritten.predicated
        live = self.rewritten.live
        self.live = [live[operation.address] for operation in block.operations]
        """Before each position, and after the last."""
        self.live.append(reduce(or_, (live.get(successor, registers.EVERYTHING) for successor in block.edges), 0))
        vectors = sum(self.rewritten.free >> registers.vector_parts(number)[0] & 1 for number in range(16, 32))
        self.room = max(vectors - _SWEEP_VECTORS, 0)
        """How many values can wait in vector registers. With none, each site must save what it uses."""
        self._prepared = cache(partial(run_time.prepare, self.rewritten, self.extents))
        self._narrowings: dict[int, Narrowing] = {}

    @classmethod
    def at(cls, unit: Unit, address: int) -> tuple["BlockContext", int]:
        """That of an instruction, and its position."""
        context = cls(unit, unit.rewritten.function.block_of[address])
        return context, [operation.address for operation in context.operations].index(address)

    def base(self, reach: Reach, position: int, keep: TermKeeper | None = None) -> TableBase:
        """A part that the program no longer has by then waits where `keep` puts it, or in a vector. Raises Refusal."""
        if not reach.is_computed:
            return self._fixed_base(reach, position, keep)
        found = self._prepared(reach.run_time).install() if reach.run_time else self._fixed_base(reach, position, keep)
        return run_time.RunTimeBase(
            0,
            in_file=False,
            captures=found.captures if isinstance(found, TableBase) else {},
            reach=reach,
            operation=self.operations[position],
            found=found,
            narrowing=self._narrowings[position].install() if reach.growth else None,
            live=self.live[position] | self.live[position + 1],
        )

    def _fixed_base(self, reach: Reach, position: int, keep: TermKeeper | None) -> TableBase:
        splitter = self.extents.likely if reach.guard not in (None, Guard.GROWTH) else self.extents.certain
        is_fixed = self.extents.image.fixed_address
        base = table_base.locate(
            self.terms, splitter, reach, position, self.live, is_fixed, keep or table_base.in_vector
        )
        if base.captures and not (keep or self.room):
            raise Refusal(Reason.FEW_VECTORS)
        return base

    def narrowed(self, reach: Reach, position: int, size: int) -> Reach:
        """The same, but only as far as each iteration of its loop can reach, if that is known and saves time."""
        is_long = not reach.run_time.stride if reach.run_time else reach.span >= _LEAST_NARROWED
        is_plain = reach.step == size and size in (1, 2, 4, 8) and reach.guard is not Guard.DECLARED
        if not (is_long and is_plain and self._can_compute(position)) or self.options.strategy != "auto":
            return reach
        growth = self.extents.limits.run_time_lengths and self.extents.run_time.growth_of(self.operations[position])
        with suppress(Refusal, OverBudget):
            if growth:
                self._narrowings[position] = Narrowing(FrameUser(self.rewritten, self.extents), growth)
                return replace(reach, growth=growth, index=None, guard=reach.guard or Guard.GROWTH)
        return reach

    def _can_compute(self, position: int) -> bool:
        is_plain = operands.has_plain_address(self.operations[position])
        return is_plain and not self.options.channels and not self.terms.block.may_trap

    def at_run_time(self, position: int, size: int, needs: Needs = "masks") -> Reach | None:
        """An access's reach, if its length is computed at run time. Raises Refusal if that cannot be done here."""
        operation = self.operations[position]
        if not self._can_compute(position):
            return None
        if (reach := self.extents.at_run_time(operation, size, needs)) and reach.run_time:
            self._prepared(reach.run_time)
        return reach

    def owner(self, position: int, start: Value, size: int, quick: bool = False) -> Owner | None:
        """Why the bytes at an address may be rewritten, if they may. With `quick`, no loop is followed."""
        if len(start.parts) != 1 or not roots.is_bounded(start.parts[0][1]):
            return None
        (root, offsets), block, state = start.parts[0], self.terms.block.address, self.terms.states[position]
        return self.extents.ownership.owner(block, state, root, offsets.low, offsets.high + size, quick)

    def check_cost(self, reach: Reach, size: int) -> None:
        """Raises Refusal."""
        is_meant = reach.evidence is Readability.CONSTANT or reach.guard is Guard.DECLARED
        limits = self.extents.limits
        most = limits.unproven_bytes if reach.evidence is Readability.UNPROVEN else limits.sweep_bytes
        if not is_meant and reach.span + size > most:
            raise Refusal(Reason.LARGE_SWEEP, size=reach.span + size, function=self.rewritten.function.name)
        if self.terms.block.may_trap and (
            reach.guard or reach.evidence not in (Readability.CONSTANT, Readability.READABLE)
        ):
            raise Refusal(Reason.HAS_HANDLER)

    def place(self, position: int, base: TableBase | None, stubs: list[Stub]) -> None:
        """Put `stubs` before the instruction at `position`, and what `base` must save for them further up."""
        for at, added in (*(base.captures.items() if base else ()), (position, stubs)):
            self.rewritten.before.setdefault(self.operations[at].address, []).extend(added)
