"""Decide how each access at a public address runs on a decoy path without faulting or changing anything."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.extents import Extents, Readability
from vectbin.analysis.bounds.ownership import Owner, covered_until
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import direct
from vectbin.analysis.domain.place_names import describe_object
from vectbin.analysis.domain.roots import FRAME, GLOBALS, THREAD, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.codegen import operands
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import OwnedBytes
from vectbin.ir import registers
from vectbin.ir.effects import MemoryUse, memory_operand
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize import reencode
from vectbin.passes.linearize.frame import Anchors
from vectbin.passes.linearize.plan import RegionPlan
from vectbin.passes.linearize.readability import on_every_path
from vectbin.passes.linearize.shadows import Field
from vectbin.passes.linearize.slots import Slots
from vectbin.passes.linearize.witnesses import Span
from vectbin.passes.memory.run_time.outer_frame import FrameUser
from vectbin.passes.memory.run_time.witnesses import Covered
from vectbin.passes.memory.shared_stores import against_sharing
from vectbin.passes.unit import Unit
from vectbin.results import assumptions

_STRINGS = {getattr(Mnemonic, name + size) for name in ("STOS", "MOVS") for size in "BWDQ"}


@dataclass(frozen=True)
class DecoyWindow:
    """The offsets from a root at which an access may start. A decoy that strays uses the lowest instead."""

    root: Root
    low: int
    high: int
    traps: bool = False
    """Whether the real path traps outside them, rather than going on."""


@dataclass(frozen=True)
class Decoy:
    """A store reads the old bytes and writes them back. A load without a window is masked off."""

    use: MemoryUse
    window: DecoyWindow | None = None
    outright: bool = False
    """The access is made for real: a store within its window, which nothing else needs, or a load that is readable."""
    shared: bool = False
    """Another thread may be using the bytes of the store."""
    span: Span | None = None
    """The pages that a guard holds it to."""
    beside: DecoyWindow | None = None
    """Or bytes that every path stores to, to whose page a guard holds it."""

    @property
    def is_masked(self) -> bool:
        return not (self.use.writes or self.window or self.outright)


class Decoys:
    def __init__(self, plan: RegionPlan, slots: Slots, extents: Extents, anchors: Anchors, unit: Unit) -> None:
        self.anchors, self._unit, self._witnesses = anchors, unit, plan.witnesses
        self.facts, self.region, self.slots, self.extents = plan.facts, plan.region, slots, extents
        self.assumed: set[Assumed] = set()

    def of(self, block: Block, operation: Operation) -> Decoy | None:
        """None if the instruction can run as it is. Raises Refusal."""
        instruction, at = operation.instruction, operation.address
        plain = [use for use in operation.access.memory if not self._is_harmless(block, operation, use)]
        if instruction.is_string_instruction and instruction.mnemonic not in _STRINGS:
            plain = list(operation.access.memory)
        if not plain and not reencode.may_be_misaligned(operation):
            return None
        use = (plain or operation.access.memory)[0]
        simple = len(operation.access.memory) == 1 and memory_operand(instruction) is not None
        by_bit = instruction.mnemonic in reencode.BIT_TESTS
        if not simple or not use.certain or use.size not in reencode.SIZES or (by_bit and instruction.op1_register):
            raise Refusal(Reason.DECOY_ACCESS, at=at)
        if use.writes and any(field.location in registers.GENERAL for field in operation.access.results):
            raise Refusal(Reason.DECOY_EXCHANGE, at=at)
        operands.check_plain_address(operation)
        if not plain:
            return Decoy(use, outright=True)
        decoy = self._store(block, operation, use) if use.writes else self._load(block, operation, use)
        if decoy.shared and (reason := against_sharing(self._unit.options, self.extents.limits, 1)):
            cause = Refusal(reason, bytes=self._stored(operation, use))
            raise Refusal(Reason.DECOY_SITE, channel="store", at=at, cause=cause)
        return decoy

    def can_fetch(self, field: Field) -> bool:
        """Whether it can be read when the region starts."""
        entry, offsets = self.region.blocks[self.region.entry], Range(field.start, field.start, 0)
        return self.is_readable(entry, field.root, offsets, field.size) and self._can_locate(field.root)

    def _is_harmless(self, block: Block, operation: Operation, use: MemoryUse) -> bool:
        if use.writes or self.slots.is_fixed(operation, use):
            return self.slots.is_fixed(operation, use)
        size, address = self.slots.size_of(operation, use), self.facts.address(operation, use)
        if "prefetch" in operation.text:
            return True
        if size is None or operation.instruction.is_vsib:
            return False
        readable = bool(address.parts) and all(self.is_readable(block, *part, size) for part in address.parts)
        return readable or self._key(address, size) in self._always(False)

    def _load(self, block: Block, operation: Operation, use: MemoryUse) -> Decoy:
        address = self.facts.address(operation, use, real=True)
        if len(address.parts) == 1:
            root, offsets = address.parts[0]
            window = self._exactly(root, offsets) if self.is_readable(block, root, offsets, use.size) else None
            window = window or self._whole(operation, root, offsets, use.size)
            if window and self._can_locate(window.root):
                return Decoy(use, window)
        if operation.address in self.facts.public_loads(block) and self._steers(block, operation):
            # What a masked load gives depends on the predicate.
            if span := self._in_array(operation, use) or self._witnessed(operation):
                return Decoy(use, outright=True, span=span)
            raise Refusal(Reason.STEERING_LOAD, at=operation.address, bytes=self._stored(operation, use))
        try:
            self._unit.target.decoy_load(self._unit, operation, address)
        except Refusal:  # it has no masked load for this
            if span := self._in_array(operation, use) or self._witnessed(operation):
                return Decoy(use, outright=True, span=span)
        self.assumed.add((assumptions.RESIDENT_PAGES, ""))
        return Decoy(use)

    def _steers(self, block: Block, load: Operation) -> bool:
        """Whether a public branch or address needs its value, in the program or in a stub."""
        run, lengths = self.facts.views.likely, self._unit.rewritten.lengths
        steps = run.replay(block) if lengths and block.address in run.entering else ()
        loaded = (value for other, state in steps if other.address == load.address for value in run.loaded(load, state))
        return any(x.vn and x.vn.definition in lengths for x in loaded) or load.address in self.facts.steering_loads

    def _store(self, block: Block, operation: Operation, use: MemoryUse) -> Decoy:
        anywhere, address = (self.facts.address(operation, use, real) for real in (False, True))
        if len(address.parts) == 1 and address.parts[0][0] == FRAME == self.slots.root and use.size <= 8:
            window = self._whole(operation, *address.parts[0], use.size)
            is_local = window and self.slots.end_of_locals(operation, window.high)
            if window and is_local and not self.slots.is_needed(block, window.low, window.high + use.size):
                return Decoy(use, window, outright=True)
        owners = {self.owner(block, operation, *part, use.size) for part in anywhere.parts}
        if owners and None not in owners:
            return Decoy(use, shared=Owner.ANYONE in owners)
        if len(address.parts) == 1:
            root, offsets = address.parts[0]
            owner = self.owner(block, operation, root, offsets, use.size)
            window, shared = self._exactly(root, offsets) if owner else None, owner is Owner.ANYONE
            if not window and root.is_local and (window := self._whole(operation, root, offsets, use.size)):
                shared = self.extents.ownership.local_owner(block.address, root) is Owner.ANYONE
            window = window or self._declared(root, offsets, use.size)
            if not window and (filled := self.extents.ownership.filled_below(block.address, root, offsets, use.size)):
                window, shared = DecoyWindow(root, 0, filled.stop - use.size), True
                self.assumed.add((assumptions.FILLED_RANGE, describe_object(root)))
            if window and self._can_locate(window.root):
                return Decoy(use, window, shared=shared)
        if self._operand_key(operation, use) in self._always(True):
            return Decoy(use, shared=True)
        if span := self._in_array(operation, use) or self._witnessed(operation):
            return Decoy(use, shared=True, span=span)
        if operation.address not in self.region.byte_loops and (decoy := self._by_page(block, use, anywhere, address)):
            return decoy
        raise Refusal(Reason.DECOY_STORE, at=operation.address, bytes=self._stored(operation, use))

    def _by_page(self, block: Block, use: MemoryUse, anywhere: Value, address: Value) -> Decoy | None:
        """One in the file is left out: its page is known, and `owner` has found no store to it."""
        if len(address.parts) != 1 or address.parts[0][0].kind in (Kind.IMAGE, Kind.FIXED):
            return None
        root, offsets = address.parts[0]
        near = self.extents.ownership.stored_near(block.address, root, offsets.low, offsets.high + use.size)
        if near is None or root.is_local or not self._can_locate(root):
            return None
        self.assumed.add((assumptions.WITNESSED_PAGES, ""))
        window = None if anywhere.parts == address.parts else self._exactly(root, offsets)
        return Decoy(use, window, shared=True, beside=DecoyWindow(root, near[0], near[-1]))

    def _in_array(self, operation: Operation, use: MemoryUse) -> Span | None:
        """One that was declared, allocated, filled or walked before the region. Only a decoy can stray from that."""
        unit = self._unit
        if unit.options.channels or not self.extents.limits.searches_bounds:
            return None
        reach = self.extents.at_run_time(operation, use.size, "writable" if use.writes else "readable")
        if reach is None or (extent := reach.run_time) is None:
            return None
        start = next(iter(self.facts.run_time.forms.moments(self.region.entry).values()), None)
        if start is None or any(x.moment.block in self.region.blocks and not x.array for x in extent.witnesses):
            return None
        try:
            ends = Covered(FrameUser(unit.rewritten, self.extents), start, extent.witnesses).install()
        except Refusal:
            return None
        self.assumed.add((assumptions.DECLARED_ARRAY if extent.is_declared else assumptions.DECOY_IN_ARRAY, ""))
        return Span(frozenset(), ends)

    def _witnessed(self, operation: Operation) -> Span | None:
        if span := self._witnesses.span_for(operation):
            self.assumed.add((assumptions.WITNESSED_PAGES, ""))
        return span

    def _stored(self, operation: Operation, use: MemoryUse) -> OwnedBytes | None:
        address = self.facts.address(operation, use, real=True)
        # A strict run follows a pointer from memory only once it is declared.
        likely = address if address.pointers else self.facts.likely_address(operation, use)
        return self.to_own(likely, 0, use.size) if len(address.parts) == 1 else None

    def to_own(self, pointer: Value, start: int, stop: int) -> OwnedBytes | None:
        """What the policy would have to declare for the bytes at these offsets from a pointer."""
        if len(pointer.pointers) != 1:
            return None
        root, offsets = pointer.pointers[0]
        known = roots.is_bounded(offsets) and offsets.low + start >= 0
        low, high = (offsets.low + start, offsets.high + stop) if known else (0, None)
        declared = self.extents.ownership.declared_spans(root)
        is_new = not declared or (high is not None and covered_until(declared, low) < high)
        return OwnedBytes(self.facts.function.name, root, low, high) if is_new else None

    def is_readable(self, block: Block, root: Root, offsets: Range, size: int) -> bool:
        low, high, ownership = offsets.low, offsets.high + size, self.extents.ownership
        if not roots.is_bounded(offsets):
            return False
        if root.is_local or root == THREAD:
            is_fixed = offsets.exact and (root == THREAD or roots.is_slot(root, low))
            return is_fixed or (root == FRAME and self._frame_floor <= low and high <= 8)
        if root.kind is Kind.INPUT and covered_until(ownership.declared_spans(root), low) >= high:
            self.assumed.add((assumptions.DECLARED_READABLE, describe_object(root)))
            return True
        evidence = self.extents.readable(block.address, root, low, high)
        if evidence is Readability.READABLE_BY_ARGUMENT:
            self.assumed.add((assumptions.READABLE_ARGUMENT, describe_object(root)))
        return evidence is not None

    def owner(self, block: Block, operation: Operation, root: Root, offsets: Range, size: int) -> Owner | None:
        if not roots.is_bounded(offsets) or root.is_many or root.kind is Kind.NUMBER:
            return None
        state, ownership = self.facts.decoy_states[operation.address], self.extents.ownership
        owner = ownership.owner(block.address, state, root, offsets.low, offsets.high + size)
        if owner is Owner.DECLARED:
            self.assumed.add((assumptions.DECLARED_EXTENT, describe_object(root)))
        if owner is None and offsets.exact and roots.is_slot(root, offsets.low):
            return ownership.local_owner(block.address, root)
        return owner

    @staticmethod
    def _exactly(root: Root, offsets: Range) -> DecoyWindow:
        if root.kind in (Kind.IMAGE, Kind.FIXED):
            return DecoyWindow(GLOBALS, root.key + offsets.low, root.key + offsets.high)
        return DecoyWindow(root, offsets.low, offsets.high)

    def _whole(self, operation: Operation, root: Root, offsets: Range, size: int) -> DecoyWindow | None:
        """The frame or segment that the object must lie in."""
        if root == FRAME and (floor := self._frame_floor) <= -size:
            likely = self.facts.likely_address(operation, operation.access.memory[0])
            if any(other == root and reach.low > -size for other, reach in ((root, offsets), *likely.parts)):
                return None  # it is an argument on the stack
            # A counter goes up from its start, but an index that an input went into may be negative.
            may_go_back = direct(likely.labels) and not roots.is_bounded(offsets)
            if may_go_back or not floor <= offsets.low <= -size:
                return DecoyWindow(root, floor, -size)
            end = self.slots.end_of_locals(operation, offsets.low) if self.slots.root == FRAME else 0
            return DecoyWindow(root, offsets.low, max(end - size, offsets.low))
        segment = self.extents.image.segment_at(root.key) if root.kind in (Kind.IMAGE, Kind.FIXED) else None
        return DecoyWindow(GLOBALS, segment.start, segment.end - size) if segment else None

    @cached_property
    def _frame_floor(self) -> int:
        if self.slots.root == FRAME:
            return self.slots.floor
        return self.extents.ownership.frame_floor(self.facts.real_states[self.region.entry]) or 0

    def _declared(self, root: Root, offsets: Range, size: int) -> DecoyWindow | None:
        spans = self.extents.ownership.declared_spans(root)
        inside = [(low, high - size) for low, high in spans if max(low, offsets.low) <= min(high - size, offsets.high)]
        if len(inside) != 1:
            return None
        self.assumed.add((assumptions.DECLARED_EXTENT, describe_object(root)))
        return DecoyWindow(root, *inside[0], traps=True)

    def _can_locate(self, root: Root) -> bool:
        return root in (GLOBALS, self.slots.root) or self.anchors.find(root) is not None

    @staticmethod
    def _key(address: Value, size: int) -> Hashable:
        return (address.vn, size) if address.vn and address.vn.width == 64 else object()

    def _operand_key(self, operation: Operation, use: MemoryUse) -> Hashable:
        """Equal for two operands that have the same address, made of values from before the region."""
        instruction, parts = operation.instruction, []
        for name in (instruction.memory_base, instruction.memory_index):
            values = [self.facts.register(operation.address, field.location) for field in registers.fields(name)]
            for value in values:
                if not value.place and (value.vn is None or self._is_inside(value.vn.definition[0])):
                    return object()
            parts.append(tuple(value.place or value.vn for value in values))
        return (*parts, instruction.memory_index_scale, instruction.memory_displacement, use.size)

    def _is_inside(self, at: int | None) -> bool:
        block = self.facts.function.block_of.get(at or 0)
        return block is not None and block.address in self.region.blocks

    def _always(self, writes: bool) -> set[Hashable]:
        return self._written if writes else self._read

    @cached_property
    def _written(self) -> set[Hashable]:
        """The operands that every path through the region stores to, or the way to it."""

        def stores(block: Block) -> Iterator[Hashable]:
            for operation, use in _sure_uses(block):
                if use.writes and memory_operand(operation.instruction) is not None:
                    yield self._operand_key(operation, use)

        return on_every_path(self.region, stores).union(*map(stores, self._earlier))

    @cached_property
    def _read(self) -> set[Hashable]:
        """The named addresses that were accessed on the way to the region."""
        uses = (pair for block in self._earlier for pair in _sure_uses(block))
        return {self._key(self.facts.address(operation, use), use.size) for operation, use in uses}

    @cached_property
    def _earlier(self) -> list[Block]:
        """The blocks on the way to the region whose accesses still count."""
        function, start = self.facts.function, self.region.start
        sure_blocks = self.extents.ownership.sure_blocks.of(start, is_decoy=True)
        return [function.blocks[at] for at in function.structure.dominators(start) & sure_blocks]


def _sure_uses(block: Block) -> Iterator[tuple[Operation, MemoryUse]]:
    for operation in block.operations:
        if not operation.instruction.is_string_instruction and not operation.instruction.has_lock_prefix:
            yield from ((operation, use) for use in operation.access.memory if use.certain)
