"""The known contents of one object in memory. Every change makes a new `Contents`."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.roots import EVERYWHERE, THREAD
from vectbin.analysis.domain.values import Value, ValueNumber, entry_vn
from vectbin.ir import registers

WORD = 8
KNOWN_EXTENT = 1 << 16
"""A longer reach is the range of an index, rather than the extent of an array."""
_CANARY = ValueNumber((None, (THREAD, 0x28, 0x30)), 64)
SAVED = frozenset((*map(entry_vn, registers.CALLEE_SAVED), _CANARY))
"""What a frame holds that is not part of any array."""


class StoredBy(Enum):
    SELF = auto()
    CALLEE = auto()
    NOBODY = auto()
    """The cell only records what a guard found out about an input."""


class Cell(NamedTuple):
    """Up to eight bytes that lie within one aligned word."""

    start: int
    stop: int
    value: Value
    writer: StoredBy
    may_clobber: int | None = None
    """The labels of stores of unknown extent that may have hit it since."""

    def cut(self, start: int, stop: int) -> "Cell":
        if start <= self.start and self.stop <= stop:
            return self
        start, stop, value = max(start, self.start), min(stop, self.stop), self.value
        if start > self.start:
            value = values.apply("shr", value, values.constant(8 * (start - self.start), 8))
        piece = values.truncate(value, 8 * (stop - start))
        if not piece.vn and self.value.vn:
            definition = self.value.vn.definition
            piece = piece.numbered((definition[0], (self.value.vn, start - self.start)))
        writer = StoredBy.CALLEE if self.writer is StoredBy.SELF else self.writer
        return Cell(start, stop, piece, writer, self.may_clobber)


class WeakUpdate(NamedTuple):
    """Stores at variable offsets, as they affect the bytes that no cell covers."""

    stop: int
    value: Value


class Contents(NamedTuple):
    words: dict[int, tuple[Cell, ...]]
    weak_updates: dict[tuple[int, bool], WeakUpdate]
    """By first byte, and by whether the extent is known."""

    def cells(self, start: int, stop: int) -> Iterator[Cell]:
        for index in self._indices(start, stop) if self.words else ():
            for cell in self.words[index]:
                if cell.start < stop and start < cell.stop:
                    yield cell

    def _indices(self, start: int, stop: int) -> Iterator[int]:
        """Of the words with cells that lie among these bytes, in order."""
        span = range(start // WORD, (stop - 1) // WORD + 1)
        if span.stop - span.start <= len(self.words):
            return filter(self.words.__contains__, span)
        return filter(span.__contains__, sorted(self.words))

    def all_cells(self) -> Iterator[Cell]:
        return chain.from_iterable(self.words.values())

    def weakly_stored(self, start: int, stop: int) -> Iterator[tuple[Value, bool]]:
        for (first, bounded), update in self.weak_updates.items():
            if first < stop and start < update.stop:
                yield update.value, bounded

    def put(self, cell: Cell) -> "Contents":
        words, first, last = self.words.copy(), cell.start // WORD, (cell.stop - 1) // WORD
        for index in range(first, last + 1):
            piece = cell if first == last else cell.cut(index * WORD, (index + 1) * WORD)
            old = words.get(index)
            if not old or (piece.start <= old[0].start and old[-1].stop <= piece.stop):
                words[index] = (piece,)
                continue
            before = [other.cut(other.start, piece.start) for other in old if other.start < piece.start]
            after = [other.cut(piece.stop, other.stop) for other in old if other.stop > piece.stop]
            words[index] = (*before, piece, *after)
        return values.make(Contents, (words, self.weak_updates))

    def without(self, start: int, stop: int) -> "Contents":
        """Without the cells of each word that has one of these bytes, and without weak updates."""
        first, last = start // WORD, (stop - 1) // WORD
        return Contents({index: word for index, word in self.words.items() if not first <= index <= last}, {})

    def changed(self, change: Callable[[Cell], Cell], within: tuple[int, int] | None = None) -> "Contents":
        """Itself if nothing changes, which a later merge is quick to see. It may change only cells `within` bytes."""
        words = {}
        for index in self._indices(*within) if within else self.words:
            cells = self.words[index]
            updated = (change(cells[0]),) if len(cells) == 1 else tuple(map(change, cells))
            if updated != cells:
                words[index] = updated
        return Contents(self.words | words, self.weak_updates) if words else self

    def with_values(self, change: Callable[[Value], Value], definition: Hashable = None) -> "Contents":
        """As `changed`, for a change that gives back most values themselves. `definition` is as in `State.changed`."""
        words: dict[int, tuple[Cell, ...]] = {}
        for index, cells in self.words.items():
            for cell in cells:
                old = cell.value
                if definition and not (old.low or (old.vn and old.vn.definition == definition)):
                    continue
                if (value := change(old)) is not old and value != old:
                    new = values.make(Cell, (cell.start, cell.stop, value, cell.writer, cell.may_clobber))
                    words[index] = tuple([new if other is cell else other for other in words.get(index, cells)])
        return Contents(self.words | words, self.weak_updates) if words else self

    def with_weak_updates(self, updates: Mapping[tuple[int, bool], WeakUpdate]) -> "Contents":
        news = {}
        for key, update in updates.items():
            if (old := self.weak_updates.get(key)) and old is not update:
                update = WeakUpdate(max(old.stop, update.stop), _widened(old.value, update.value))
            if update != old:
                news[key] = update
        return Contents(self.words, self.weak_updates | news) if news else self


EMPTY = Contents({}, {})


def _widened(old: Value, other: Value) -> Value:
    """Any word of an array may be a pointer, so a loop that subtracts from them would lower its offsets for ever."""
    joined, lows = values.join(old, other), {root: reach.low for root, reach in old.pointers if reach.low < 0}
    if not lows:
        return joined
    parts = ((root, EVERYWHERE if reach.low < lows.get(root, reach.low) else reach) for root, reach in joined.parts)
    return joined._replace(parts=tuple(parts))
