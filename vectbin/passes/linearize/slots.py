"""The stack as a region uses it. A set of bytes is an int with one bit for each, from the floor up.

A slot at a fixed offset is treated like a register: a decoy writes it for real, so that a counter kept there stays
public, and it is saved and restored for the blocks that wait. So is an array, if its contents are public and are read
in the region, or if no waiting block needs it.

Offsets count from the root of the region's stack pointer. What lies above a realignment or an array of variable length
is at no known distance from that, so each such part of the stack gets a *band* of made-up offsets.
"""

from collections.abc import Container, Iterator
from itertools import pairwise
from typing import NamedTuple

from iced_x86 import MemorySizeExt

from vectbin.analysis.domain import roots
from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.labels import union
from vectbin.analysis.domain.roots import FRAME, Root
from vectbin.analysis.domain.strict_memory import is_exposed, is_off_stack
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.contracts import touched
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import clone_ids
from vectbin.ir.effects import MemoryUse
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RCX, RDI, RED_ZONE, RSP
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.frame import MAX_BYTES, Frame
from vectbin.passes.linearize.schedule import Schedule, block_of
from vectbin.support.graphs import settle

_ALL = -1
_MAX_ARRAY = 1024


class _Use(NamedTuple):
    reads: int = 0
    reads_fixed: int = 0
    writes_fixed: int = 0
    may_write: int = 0
    undefines: int = 0
    """What lies below the stack pointer at a call."""


class Band(NamedTuple):
    start: int
    stop: int
    """Offsets from its own root."""
    shift: int = 0
    """What makes them the region's."""


class Slots:
    def __init__(self, facts: Facts, schedule: Schedule, frame: Frame, replaced: Container[int]) -> None:
        """`replaced` holds the instructions that stubs stand for. Raises Refusal."""
        self.facts, self._replaced, region = facts, replaced, schedule.region
        self._whole_arrays: set[int] = set()
        self.root, self.start, self.floor, self.stack = frame.root, frame.start, frame.floor, frame.stack
        operations = list(region.operations())
        self._bands = self._lay_out()
        self._uses = {op.address: self._use(op) for op in facts.function.operations() if self._is_reached(op)}
        self._read_fixed = 0
        for operation in operations:
            written = (self._fixed(operation, use) for use in operation.access.memory if use.writes)
            if any(bytes_.bit_count() < size for size, bytes_ in filter(None, written)):
                raise Refusal(Reason.DECOY_FAR_SLOT)
            self._read_fixed |= self._uses[operation.address].reads_fixed
        self._pointers = {at: self._pointer_slots(at) for at in facts.starts}
        self.live = self._liveness()
        """At the start of each block."""
        self._needed = dict.fromkeys(region.blocks, 0)
        for node, waiting in schedule.states:
            for other in waiting if node in region.blocks else ():
                self._needed[node] |= self.live[block_of(other)]
        self._saved = 0
        for at in region.saves & self._uses.keys():
            self._saved |= self._uses[at].writes_fixed
        self._region = region
        self._whole_arrays = set(self._array_stores(schedule))

    def place(self, offset: int) -> tuple[Root, int]:
        """The real root and offset."""
        root, band = next((root, x) for root, x in self._bands.items() if offset < x.stop + x.shift)
        return root, offset - band.shift

    def roots_of(self, members: int) -> list[Root]:
        return [root for root, band in self._bands.items() if members & self.bytes(band.start, band.stop, root)]

    def size_of(self, operation: Operation, use: MemoryUse) -> int | None:
        """The bytes of one access, or of all that a string instruction makes. None if that is not fixed."""
        instruction = operation.instruction
        if not instruction.is_string_instruction:
            return use.size
        count = self.facts.register(operation.address, RCX).number
        size = int(MemorySizeExt.size(instruction.memory_size))
        return size if not instruction.has_rep_prefix else size * count.low if count.exact and count.low > 0 else None

    def is_fixed(self, operation: Operation, use: MemoryUse) -> bool:
        """Whether a decoy makes the access for real."""
        if operation.address in self._whole_arrays:
            return True
        return self._fixed(operation, use) is not None and operation.address not in self._replaced

    def end_of_locals(self, operation: Operation, offset: int) -> int:
        """Where the variables of this instruction's inlined function end, if `offset` is among them. Else 0."""
        region, instance, end = self._region, clone_ids.instance_of(operation.address), 0
        for call in (call for call in region.calls if call in self.stack and region.calls[call] == instance):
            pushes = (at for at in region.saves & self.stack.keys() if clone_ids.instance_of(at) == instance)
            top = min(self.stack[at] for at in (call, *pushes)) - 8
            end = top if offset < top else 0
        return end

    def is_needed(self, block: Block, start: int, stop: int) -> bool:
        """Whether a block that waits while this one runs may read some of these bytes."""
        return bool(self._needed[block.address] & self.bytes(start, stop))

    def changed_by(self, block: Block) -> int:
        """A real store at a variable offset counts too where it may change what a decoy reads at a fixed one."""
        changed = 0
        for at, use in ((operation.address, self._uses[operation.address]) for operation in block.operations):
            changed |= use.writes_fixed | use.may_write & (_ALL if at in self._whole_arrays else self._read_fixed)
        return changed

    def written_by(self, block: Block) -> int:
        """What it stores to even as a decoy, not counting stores within a window. In a clone, all that it stores to."""
        written = 0
        for at, use in ((operation.address, self._uses[operation.address]) for operation in block.operations):
            written |= use.writes_fixed | use.may_write * (at in self._whole_arrays or self._region.is_clone)
        return written

    def of_host(self) -> int:
        """The frame of the function that holds the region. Only a leaf has variables in its red zone."""
        lowest = min(self.start, self.stack[self._region.landing]) - RED_ZONE * (not self._region.calls)
        return _ALL << max(lowest - self.floor, 0)

    def dead_after(self) -> int:
        """When the region ends. A pointer that cannot be followed does not lead into the frames of its callees."""
        region, named = self._region, 0
        inside = {operation.address for operation in region.operations()}
        for at in self._uses.keys() - inside:
            named |= max(self._uses[at].reads, 0)
        return ~self.live[region.landing] | ~(self.of_host() | named)

    def pieces(self, block: int, wanted: int) -> Iterator[tuple[int, int]]:
        """Offsets and sizes that cover `wanted`, cut as the values there are when `block` starts."""
        run = self.facts.views.tainted[0][0]
        objects = run.entering[block].objects if block in run.entering else {}
        for word in (word for word in range(0, wanted.bit_length(), 8) if wanted >> word & 0xFF):
            bits, start = wanted >> word & 0xFF, self.floor + word
            root, real = self.place(start)
            edges = {edge - real for cell in objects.get(root, EMPTY).cells(real, real + 8) for edge in cell[:2]}
            edges |= {n for n in range(9) if (bits ^ bits << 1) >> n & 1}
            for low, high in pairwise(sorted(edges)):
                while low < high and bits >> low & 1:
                    size = 1 << (high - low).bit_length() - 1
                    yield start + low, size
                    low += size

    def _array_stores(self, schedule: Schedule) -> Iterator[int]:
        """The stores at variable offsets that a decoy makes for real."""
        blocks, needed, saved, public = schedule.region.blocks, self._needed, self._saved, 0
        for at in (at for block in blocks.values() for at in self.facts.public_loads(block)):
            public |= max(self._uses[at].reads, 0)
        for block in blocks.values():
            for operation in (op for op in block.operations if op.address not in self._replaced):
                reach = self._uses[operation.address].may_write
                wanted = not reach & needed[block.address] or (reach & public and reach.bit_count() <= _MAX_ARRAY)
                if reach > 0 and wanted and not reach & saved and self._stays_in_frame(operation):
                    yield operation.address

    def _stays_in_frame(self, operation: Operation) -> bool:
        uses = operation.access.memory
        parts = self.facts.address(operation, uses[0]).parts if len(uses) == 1 and uses[0].certain else ()
        if len(parts) != 1 or parts[0][0] != self.root or self.root != FRAME:
            return False
        return self.floor <= parts[0][1].low and parts[0][1].high + uses[0].size <= 0

    def _is_reached(self, operation: Operation) -> bool:
        return operation.address in self.facts.decoy_states

    def _fixed(self, operation: Operation, use: MemoryUse) -> tuple[int, int] | None:
        """The size and the bytes of an access to a slot."""
        slot, size = self.facts.address(operation, use).slot, self.size_of(operation, use)
        is_sure = use.certain or operation.instruction.is_string_instruction
        return (size, self.bytes(slot[1], slot[1] + size, slot[0])) if slot and size and is_sure else None

    def _lay_out(self) -> dict[Root, Band]:
        """From the stack pointer's own root up to the frame."""
        if self.root == FRAME:
            return {FRAME: Band(self.floor, self.floor + 2 * MAX_BYTES)}
        spans = {self.root: (self.floor, 0)}
        for operation in filter(self._is_reached, self.facts.function.operations()):
            for use in operation.access.memory:
                for root, offsets in self.facts.address(operation, use).parts:
                    if roots.is_slot(root, offsets.high) and offsets.span <= MAX_BYTES:
                        low, high = spans.get(root, (offsets.low, 0))
                        size = self.size_of(operation, use) or use.size
                        spans[root] = min(low, offsets.low), max(high, offsets.high + size)
        top = spans.pop(self.root)[1] + 7 & -8
        bands = {self.root: Band(self.floor, top)}
        for root in sorted(spans, reverse=True):
            start, stop = spans[root][0] & -8, spans[root][1] + 7 & -8
            bands[root] = Band(start, min(stop, start + MAX_BYTES), top - start)
            top = bands[root].stop + bands[root].shift
        return bands

    def bytes(self, start: int, stop: int, root: Root | None = None) -> int:
        """Without a `root`, they count from that of the stack pointer."""
        band = self._bands.get(root or self.root, Band(0, 0))
        start, stop = (offset + band.shift - self.floor for offset in (max(start, band.start), min(stop, band.stop)))
        return (1 << stop) - (1 << start) if start < stop else 0

    def _reach(self, operation: Operation, address: Value, size: int | None) -> int:
        reach, exposed = 0, is_exposed(self.facts.decoy_states[operation.address].objects)
        for root, offsets in address.parts or ((roots.UNKNOWN, roots.EVERYWHERE),):
            if root.is_local and size and roots.is_bounded(offsets):
                reach |= self.bytes(offsets.low, offsets.high + size, root)
            elif root.is_local or (exposed and not is_off_stack(root, offsets) and not address.place):
                return _ALL
        return reach

    def _use(self, operation: Operation) -> _Use:
        reads = reads_fixed = writes_fixed = may_write = 0
        for use in operation.access.memory:
            reach = self._reach(operation, self.facts.address(operation, use), self.size_of(operation, use))
            reads |= reach * use.reads
            if self._fixed(operation, use):
                reads_fixed |= reach * use.reads
            if self.is_fixed(operation, use):
                writes_fixed |= reach * use.writes
            else:
                may_write |= reach * use.writes
        if operation.flow in (Flow.CALL, Flow.SYSTEM_CALL):
            may_write |= self._written_by_callee(operation)
            reads |= self._above_stack(operation.address, RED_ZONE * (operation.flow is Flow.SYSTEM_CALL))
        if operation.address in self.facts.calls and (top := self.facts.register(operation.address, RSP).place):
            return _Use(undefines=self.bytes(self.floor, top[1]) if top[0] == self.root else 0)
        if operation.address in self._replaced and operation.access.memory:
            reads |= may_write  # a sweep writes back what it read
        return _Use(reads, reads_fixed, writes_fixed, may_write)

    def _written_by_callee(self, call: Operation) -> int:
        facts, contract = self.facts, self.facts.function.block_of[call.address].contract
        if contract is None or call.flow is not Flow.CALL:
            return self._reach(call, facts.register(call.address, RDI), None)
        accesses = touched(facts.decoy.machine, facts.decoy_states[call.address], contract.may)
        return union(self._reach(call, address, size) for address, size, writes in accesses if writes)

    def _above_stack(self, at: int, below: int = 0) -> int:
        place = self.facts.register(at, RSP).place
        if not place or place[0] not in (self.root, FRAME) or not (band := self._bands.get(place[0])):
            return _ALL
        return _ALL << max(place[1] - below, band.start) + band.shift - self.floor

    def _pointer_slots(self, start: int) -> int:
        """A region may take its anchors from these, whether or not the program reads them again."""
        cells = self.facts.decoy_states[start].objects.get(self.root, EMPTY).cells(self.floor, roots.FAR)
        return sum(self.bytes(cell.start, cell.stop) for cell in cells if cell.value.place and cell.value.pointers)

    def _liveness(self) -> dict[int, int]:
        blocks = self.facts.function.blocks
        live = dict.fromkeys(blocks, 0)

        def entering(address: int) -> int:
            block, current = blocks[address], 0
            last = block.operations[-1].address if block.operations else address
            if block.ending is Ending.INDIRECT_JUMP and address in self.facts.decoy.returning:
                current = self._above_stack(last, RED_ZONE)
            elif not block.successors:
                current = self._above_stack(last)
            for successor in block.edges:
                current |= live[successor]
            for use in (self._uses[operation.address] for operation in reversed(block.operations)):
                current = current & ~(use.writes_fixed | use.undefines) | use.reads
            return current | self._pointers.get(address, 0)

        return settle(live, (at for at in reversed(blocks) if at in self.facts.decoy_states), entering)
