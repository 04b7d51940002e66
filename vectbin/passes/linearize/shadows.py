"""Keep a length or a pointer public although a decoy stores to it.

A decoy's store leaves the old bytes or the new ones, so what is read back depends on the predicate. Where that would
steer a branch or an address, the field gets a *shadow* in the region's area. Decoys write it for real, and it is saved
and restored for the blocks that wait, like a stack slot. Loads take their value from it.

Fields are told apart as taint does it, which another pointer or another thread can belie. So the real path compares
the shadow with memory at each such load, and memory wins.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vectbin.analysis.domain import roots
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.models.imports import FILLERS
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RDI, RDX
from vectbin.passes.linearize import reencode
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.schedule import Schedule
from vectbin.support.graphs import settle, walk


class Field(NamedTuple):
    root: Root
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def overlaps(self, other: "Field") -> bool:
        return self.root == other.root and self.start < other.stop and other.start < self.stop

    def holds(self, other: "Field") -> bool:
        return self.root == other.root and self.start <= other.start and other.stop <= self.stop


class Shadows:
    def __init__(self, facts: Facts, schedule: Schedule, can_fetch: Callable[[Field], bool]) -> None:
        """`can_fetch` says whether a field can be read when the region starts. Raises Refusal."""
        self._facts, self._schedule, self._blocks = facts, schedule, schedule.region.blocks
        self.fields: list[Field] = []
        self.fetched: list[Field] = []
        """Those that are read when the region starts."""
        self.loads: dict[int, Field] = {}
        """The instructions that read a shadow."""
        self.updates: dict[int, list[tuple[Field, int]]] = defaultdict(list)
        """The instructions that write shadows, with the offset of each field in their operand."""
        stores = [op for at in sorted(schedule.predicated) for op in self._blocks[at].operations if _writes(op)]
        self._rewritten = {op.address: field for op in stores if (field := self._field(op))}
        if not self._rewritten:
            return
        self._check_afterwards()
        readers: dict[Field, list[Operation]] = defaultdict(list)
        for operation in schedule.region.operations():
            if (field := self._read(operation)) and self._follows_decoy(operation, field):
                readers[field] += [operation] if operation.address in facts.steering_loads else []
        for field, loads in readers.items():
            if loads:
                self._add(field, loads, can_fetch)

    def changed_by(self, block: Block) -> set[Field]:
        return {field for operation in block.operations for field, _ in self.updates.get(operation.address, ())}

    def _field(self, operation: Operation) -> Field | None:
        """The bytes that an instruction accesses, if they are fixed and not on the stack."""
        if not reencode.has_movable_operand(operation):
            return None
        use = operation.access.memory[0]
        place, targets = self._facts.likely_address(operation, use).place, self._facts.likely_targets(operation, use)
        if place is None or not targets or roots.is_slot(*place):
            return None
        root, offsets = targets[0]
        return Field(root, offsets.low, offsets.low + use.size)

    def _read(self, operation: Operation) -> Field | None:
        field = self._field(operation)
        return field if field and field.size <= 8 and operation.access.memory[0].reads else None

    def _follows_decoy(self, load: Operation, field: Field) -> bool:
        """Whether a decoy may have stored to the field by the time that `load` runs, on its path or on another."""
        block_of, schedule = self._facts.function.block_of, self._schedule

        def moment(at: int) -> tuple[int, int]:
            block = block_of[at]
            return schedule.position[block.address], [op.address for op in block.operations].index(at)

        loops = [loop.blocks for loop in schedule.loops.values() if block_of[load.address].address in loop.blocks]
        stores = (at for at, stored in self._rewritten.items() if stored.overlaps(field))
        return any(moment(at) < moment(load.address) or any(block_of[at].address in x for x in loops) for at in stores)

    def _add(self, field: Field, loads: list[Operation], can_fetch: Callable[[Field], bool]) -> None:
        refusal, defining = Refusal(Reason.READS_BACK, at=loads[0].address), set()
        for block in self._blocks.values():
            for operation in block.operations:
                accessed = self._field(operation)
                if accessed and accessed.holds(field):
                    if _writes(operation) or (accessed == field and not self._follows_decoy(operation, field)):
                        self.updates[operation.address].append((field, field.start - accessed.start))
                        defining.add(operation.address)
                elif any(field.overlaps(other) for other in self._may_write(block, operation)):
                    raise refusal
        if self._is_read_first({load.address for load in loads}, defining):
            if not can_fetch(field):
                raise refusal
            self.fetched.append(field)
        self.fields.append(field)
        self.loads |= dict.fromkeys((load.address for load in loads), field)

    def _may_write(self, block: Block, operation: Operation) -> Iterator[Field]:
        """Taint takes a store of unknown extent to miss a length or a pointer, and so does this."""
        facts = self._facts
        reaches = [(facts.likely_targets(operation, use), use.size) for use in operation.access.memory if use.writes]
        if operation is block.operations[-1] and block.callee and block.callee.name in FILLERS:
            target, count = (facts.likely_register(operation, location) for location in (RDI, RDX))
            size = count.number.high if roots.is_bounded(count.number) else 0
            reaches = [(facts.views.tainted[0][0].machine.memory.targets(target), size)]
        for targets, size in reaches:
            yield from (Field(root, at.low, at.high + size) for root, at in targets if roots.is_bounded(at))

    def _is_read_first(self, loads: set[int], defining: set[int]) -> bool:
        """Whether some path comes to one of the loads before the shadow has a value."""

        def ahead(at: int) -> bool:
            block = self._blocks[at]
            first = next((op.address for op in block.operations if op.address in loads | defining), None)
            return any(needed.get(to) for to in block.successors) if first is None else first in loads

        needed = dict.fromkeys(self._blocks, False)
        return settle(needed, self._blocks, ahead)[self._schedule.region.entry]

    def _check_afterwards(self) -> None:
        """A shadow ends with its region. The refusal leads to a wider one."""
        facts, blocks = self._facts, self._facts.function.blocks
        for stored in dict.fromkeys(self._rewritten.values()):

            def following(block: int, stored: Field = stored) -> tuple[int, ...]:
                for operation in blocks[block].operations:
                    field = self._field(operation)
                    if field and field.overlaps(stored):
                        if self._read(operation) and operation.address in facts.steering_loads:
                            raise Refusal(Reason.READS_BACK, at=operation.address)
                        if _writes(operation) and field.holds(stored):
                            return ()
                return blocks[block].successors

            list(walk([self._schedule.region.landing], following))


def _writes(operation: Operation) -> bool:
    return any(use.writes for use in operation.access.memory)
