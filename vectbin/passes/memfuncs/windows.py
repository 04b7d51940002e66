"""The bytes that a stand-in touches in place of a block whose address or length is secret."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vectbin.analysis.bounds.extents import MAX_BYTES, Readability
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.bounds.terms import Term
from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.place_names import describe_object
from vectbin.analysis.domain.roots import FAR, Kind, Root
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import OwnedBytes
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.window_starts import start_of
from vectbin.passes.memory.shared_stores import against_sharing
from vectbin.passes.memory.table_base import TableBase
from vectbin.results import assumptions


@dataclass(frozen=True)
class BlockWindow:
    pointer: int
    """The register with the block's address."""
    size: int
    base: TableBase | None = None
    """The window's start. None if that is the pointer."""
    span: int = 0
    """How far into the window the block can start."""
    step: int = 0
    """The block's offset is a multiple of this."""
    direct: bool = False
    """The window is the block itself, whose address and length are public, and `size` only bounds it."""
    guarded: bool = False
    """Only the policy keeps the block inside."""
    assumed: tuple[Assumed, ...] = ()
    shared: bool = False
    """It is written, and another thread may be using it."""


class Length(NamedTuple):
    """Of a block, in bytes."""

    known: Range
    is_secret: bool
    term: Term | None = None

    @classmethod
    def of(cls, context: BlockContext, position: int, count: int, element: int = 1) -> "Length":
        """The register `count` times `element`."""
        term, splitter = context.terms.registers[position][count], context.extents.certain
        splitter.tighten([term])
        known = intervals.unsigned(splitter.range_of(term), 64)
        return cls(
            Range(known.low * element, known.high * element, element), term.secret, term if element == 1 else None
        )


class Windows:
    """For the instruction at `position`."""

    def __init__(self, context: BlockContext, position: int, length: Length, parking: Mapping[int, int]) -> None:
        """`parking` offers an SSE register that the block may overwrite, for each pointer."""
        self.parking = parking
        self.context, self.position, self.extents = context, position, context.extents
        self.predicated = context.is_predicated
        self.length, self.secret_length, self._length_term = length

    def find(self, *pointers: tuple[int, bool]) -> list[BlockWindow]:
        """A window for each register, with whether its block is written. Raises Refusal."""
        longest, guarded = self.length.high, {}
        for pointer, writes in pointers:
            try:
                window = self._window(pointer, writes, longest)
            except Refusal:
                continue  # a declared extent on the other side may yet bound the length
            if window.guarded:
                longest, guarded[pointer] = min(longest, window.size), window
        return [guarded.get(pointer) or self._window(pointer, writes, longest) for pointer, writes in pointers]

    def _window(self, pointer: int, writes: bool, longest: int) -> BlockWindow:
        term = self.context.terms.registers[self.position][pointer]
        follows = not term.secret and not self.predicated
        if follows and not self.secret_length:
            return BlockWindow(pointer, longest, direct=True)
        root, offsets = self.object_of(term)
        low, high = offsets.low, min(offsets.high + longest, self._end(term, root))
        if roots.is_bounded(offsets) and high - low <= MAX_BYTES:
            owner, assumed = self.evidence(root, low, high, writes)
            shared = writes and owner is Owner.ANYONE
            if shared and (reason := against_sharing(self.context.options, self.extents.limits, high - low)):
                raise Refusal(reason, steps=high - low, bytes=self.bytes_to_own(root, offsets, high))
            if assumed is not None and follows:
                return BlockWindow(pointer, longest, assumed=assumed, shared=shared)
            if assumed is not None:
                base = start_of(self.context, self.position, term, root, low, self.parking.get(pointer))
                return BlockWindow(
                    pointer, high - low, base, offsets.span, offsets.step, assumed=assumed, shared=shared
                )

        around = max(low, 0) if offsets.high >= 0 else low
        for start, stop in self.extents.ownership.declared_spans(root):
            if around < stop <= start + MAX_BYTES and start <= offsets.high:
                start, stop = (max(start, low), min(stop, high)) if roots.is_bounded(offsets) else (start, stop)
                span = max(stop - start - max(self.length.low, 1), 0)
                span = min(span, offsets.high - start) if roots.is_bounded(offsets) else span
                base = start_of(self.context, self.position, term, root, start, self.parking.get(pointer))
                return BlockWindow(
                    pointer, stop - start, base, span, 1, guarded=True, assumed=(_declared(root, writes),)
                )
        reason = Reason.BLOCK_UNWRITABLE if writes else Reason.BLOCK_UNREADABLE
        raise Refusal(reason, bytes=self.bytes_to_own(root, offsets, high))

    def object_of(self, term: Term) -> tuple[Root, Range]:
        """What a pointer points into, and its offsets."""
        terms, splitter = self.context.terms, self.extents.certain
        secret = splitter.split(term).secret
        splitter.tighten(secret)
        terms.addresses[self.position] = term
        reach, found = splitter.reach(secret), []
        for value, added in ((self.extents.origin(terms, self.position), reach), (term.value, roots.ZERO)):
            parts = [_in_one_file(*part) for part in value.parts]
            if parts and value.pointers == value.parts and len({root for root, _ in parts}) == 1:
                root, offsets = parts[0]
                for _, other in parts[1:]:
                    offsets = roots.spread(offsets, other)
                wraps = added.span >= FAR
                found.append((root, roots.EVERYWHERE if wraps else roots.shifted(offsets, added)))
        found = [(root, offsets) for root, offsets in found if not root.is_many]
        if not found:
            raise Refusal(Reason.BLOCK_UNKNOWN)
        return min(found, key=lambda part: part[1].span)

    def _end(self, pointer: Term, root: Root) -> int:
        """After `object_of`. A block that fills the rest of a buffer gets shorter as its start gets later."""
        splitter, length = self.extents.certain, self._length_term
        secret = splitter.split(pointer).secret
        origin = [_in_one_file(*part) for part in self.extents.origin(self.context.terms, self.position).parts]
        if length is None or list(secret.values()) != [1] or [other for other, _ in origin] != [root]:
            return FAR
        (offset,), reach = secret, splitter.reach(secret)
        if reach.low < 0 or max(reach.high, self.length.high) > MAX_BYTES:
            return FAR
        either = values.number(0, 64, Range(0, reach.high + self.length.high, 1))
        wide = offset if offset.width == 64 else Term("zero_extend", 64, (offset,), 0, either, either, True)
        total = Term("add", 64, (wide, length), 0, either, either, True)
        splitter.tighten([total])
        return origin[0][1].high + splitter.range_of(total).high

    def evidence(
        self, root: Root, low: int, high: int, writes: bool
    ) -> tuple[Owner | None, tuple[Assumed, ...] | None]:
        """Their owner, and what it takes to believe that these bytes may be read or written: None if nothing does."""
        block = self.context.terms.block.address
        evidence = None if writes else self.extents.readable(block, root, low, high)
        if not writes and root.kind in (Kind.IMAGE, Kind.FIXED):
            return None, () if evidence else None
        owner = self.extents.ownership.owner(block, self.context.terms.states[self.position], root, low, high)
        if owner is not None:
            return owner, (_declared(root, writes),) * (owner is Owner.DECLARED)
        if evidence is Readability.READABLE_BY_ARGUMENT:
            return None, ((assumptions.READABLE_ARGUMENT, describe_object(root)),)
        return None, () if evidence else None

    def bytes_to_own(self, root: Root, offsets: Range, high: int) -> OwnedBytes | None:
        if offsets.low < 0 and roots.is_bounded(offsets):
            return None
        stop = high if roots.is_bounded(offsets) and high <= MAX_BYTES else None
        return OwnedBytes(self.context.rewritten.function.name, root, max(offsets.low, 0), stop).of_argument()


def _declared(root: Root, writes: bool) -> Assumed:
    return assumptions.DECLARED_EXTENT if writes else assumptions.DECLARED_TABLE, describe_object(root)


def _in_one_file(root: Root, offsets: Range) -> tuple[Root, Range]:
    if root.kind in (Kind.IMAGE, Kind.FIXED):
        return Root(root.kind), roots.shifted(offsets, Range(root.key, root.key, 0))
    return root, offsets
