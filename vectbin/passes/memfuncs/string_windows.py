"""How far a string can be read without asking where it ends."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from vectbin.analysis.bounds.extents import MAX_BYTES
from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.place_names import describe_object
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.interp import block_moves
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import OwnedBytes
from vectbin.passes.memfuncs.window_starts import start_of
from vectbin.passes.memfuncs.windows import BlockWindow, Windows
from vectbin.results import assumptions

_LONGEST_GUESS = 4096
"""A frame or a segment that goes on further says too little about a string in it."""
_OF_THE_FILE = (Kind.IMAGE, Kind.FIXED)


class End(Enum):
    """What shows where the reading of a string may stop."""

    SURE = auto()
    """The window has all the bytes that can matter."""
    DECLARED = auto()
    """The window ends with the owned bytes in which the string starts."""
    OBJECT = auto()
    """It ends with the frame or the segment, which no string leaves."""
    SYMBOL = auto()
    """It ends with a symbol, which may be part of a larger object."""
    PUBLIC = auto()
    """There is no window, but the string is public, so its terminator may be branched on."""
    UNKNOWN = auto()
    """Nothing, so each page must be earned."""


@dataclass(frozen=True)
class StringWindow:
    window: BlockWindow
    """With `direct`, the pointer is public and is followed."""
    end: End
    wanted: OwnedBytes | None = None
    """What `--owned` would have to name to give it an end."""

    @property
    def is_sliding(self) -> bool:
        """Whether the string starts at a secret place in the window."""
        return not self.window.direct and self.window.span > 0


class StringWindows:
    """For the call that `blocks` is for."""

    def __init__(self, blocks: Windows) -> None:
        self._blocks, self._context, self._extents = blocks, blocks.context, blocks.extents
        self._terms = blocks.context.terms.registers[blocks.position]

    def longest(self, pointer: int) -> int | None:
        """The most bytes that a constant string can have, with its terminator. None for any other."""
        try:
            root, offsets = self._blocks.object_of(self._terms[pointer])
        except Refusal:
            return None
        text = self._constant(root, offsets)
        if text is None:
            return None
        starts = values.file_addresses(self._terms[pointer].value.parts)
        if starts and all(offsets.low <= start <= offsets.high for start in starts):
            return max(text.index(0, start - offsets.low) - (start - offsets.low) for start in starts) + 1
        return max(map(len, text.split(b"\0"))) + 1

    def find(self, pointer: int, most: int | None, *, is_text: bool, is_terminated: bool) -> StringWindow:
        """At `most` so many bytes can matter. Raises Refusal.

        With `is_text` none matters after a terminator, and with `is_terminated` the caller is obliged to provide one.
        """
        direct = not self._terms[pointer].secret and not self._context.is_predicated
        plain = BlockWindow(pointer, 0, direct=True)
        try:
            found = self._in_object(pointer, most, is_text, direct)
        except Refusal as refusal:
            if not direct:
                raise
            found = StringWindow(plain, End.UNKNOWN, refusal.details.get("bytes"))
        if direct and found.end is not End.SURE and is_terminated and self._is_public(pointer):
            assumed = ((assumptions.TERMINATED_STRING, ""),)
            return StringWindow(replace(plain, assumed=assumed), End.PUBLIC)
        return found

    def _in_object(self, pointer: int, most: int | None, is_text: bool, direct: bool) -> StringWindow:
        term, blocks = self._terms[pointer], self._blocks
        root, offsets = blocks.object_of(term)
        low, high = offsets.low, offsets.high
        wanted = blocks.bytes_to_own(root, offsets, high + (MAX_BYTES + 1 if most is None else most))
        if not roots.is_bounded(offsets):
            raise Refusal(Reason.STRING_UNREADABLE, bytes=wanted)
        assumed: tuple[Assumed, ...] | None = None
        end = End.SURE
        if is_text and (text := self._constant(root, offsets)) is not None:
            stop, assumed = low + len(text), ()
        elif most is not None:
            stop, assumed = high + most, blocks.evidence(root, low, high + most, writes=False)[1]
        if assumed is None:
            end, stop = self._enclosing(root, offsets, wanted)
            assumed = ((assumptions.STRING_RANGE, describe_object(root)),)
            assumed += ((assumptions.DECLARED_READABLE, describe_object(root)),) * (end is End.DECLARED)
        base = None
        if not direct or (offsets.span and (most is None or stop - high < most)):
            base = start_of(self._context, blocks.position, term, root, low, blocks.parking.get(pointer))
        window = BlockWindow(pointer, stop - low, base, offsets.span, offsets.step, direct, assumed=assumed)
        return StringWindow(window, end, wanted)

    def _constant(self, root: Root, offsets: Range) -> bytes | None:
        """From the first place where a string may start to the terminator after the last, if that cannot change."""
        image = self._extents.image
        if root.kind not in _OF_THE_FILE or not roots.is_bounded(offsets):
            return None
        text = image.read(offsets.low, offsets.span + _LONGEST_GUESS) if image.segment_at(offsets.low) else b""
        stop = offsets.low + text.find(0, offsets.span) + 1
        if stop == offsets.low or not image.is_read_only(offsets.low, stop) or image.has_relocation(offsets.low, stop):
            return None
        return text[: stop - offsets.low]

    def _enclosing(self, root: Root, offsets: Range, wanted: OwnedBytes | None) -> tuple[End, int]:
        """The end of readable bytes in which a string starts, and ought to end. Raises Refusal."""
        extents, low, high = self._extents, offsets.low, offsets.high
        for start, stop in extents.ownership.declared_spans(root):
            if start <= low and high < stop <= low + MAX_BYTES:
                return End.DECLARED, stop
        ends = []
        if extents.ownership.in_frame(self._context.terms.states[self._blocks.position], root, low, 0):
            ends.append((End.OBJECT, 0))
        if root.kind in _OF_THE_FILE and (segment := extents.image.segment_at(low)):
            ends.append((End.OBJECT, segment.end))
        for symbol in extents.image.symbols if root.in_file else ():
            start, stop = symbol.address - root.key, symbol.address + symbol.size - root.key
            if start <= low and high < stop and extents.readable(self._context.terms.block.address, root, low, stop):
                ends.append((End.SYMBOL, stop))
        for end, stop in ends:
            if high < stop <= high + _LONGEST_GUESS:
                return end, stop
        raise Refusal(Reason.STRING_UNREADABLE, bytes=wanted)

    def _is_public(self, pointer: int) -> bool:
        """Whether the string's contents are, in every context."""
        block = self._context.terms.block
        for run, secret in self._extents.views.tainted:
            *_, (_, state) = run.replay(block)
            if either(block_moves.read(run.executor, state, run.machine.get(state, pointer)).labels) & secret:
                return False
        return True
