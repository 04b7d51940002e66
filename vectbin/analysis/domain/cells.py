"""The known contents of one object in memory. Every change makes a new `Contents`."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.values import Value

WORD = 8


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
        start, stop = max(start, self.start), min(stop, self.stop)
        if (start, stop) == (self.start, self.stop):
            return self
        value = self.value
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
        if not self.words:
            return
        first, last = start // WORD, (stop - 1) // WORD
        indices = range(first, last + 1) if last - first < len(self.words) else sorted(self.words)
        for index in indices:
            for cell in self.words.get(index, ()):
                if cell.start < stop and start < cell.stop:
                    yield cell

    def all_cells(self) -> Iterator[Cell]:
        return chain.from_iterable(self.words.values())

    def weakly_stored(self, start: int, stop: int) -> Iterator[tuple[Value, bool]]:
        for (first, bounded), update in self.weak_updates.items():
            if first < stop and start < update.stop:
                yield update.value, bounded

    def put(self, cell: Cell) -> "Contents":
        words = self.words.copy()
        for index in range(cell.start // WORD, (cell.stop - 1) // WORD + 1):
            piece = cell.cut(index * WORD, (index + 1) * WORD)
            old = words.get(index, ())
            before = [other.cut(other.start, piece.start) for other in old if other.start < piece.start]
            after = [other.cut(piece.stop, other.stop) for other in old if other.stop > piece.stop]
            words[index] = (*before, piece, *after)
        return Contents(words, self.weak_updates)

    def without(self, start: int, stop: int) -> "Contents":
        """Without the cells of each word that has one of these bytes, and without weak updates."""
        first, last = start // WORD, (stop - 1) // WORD
        return Contents({index: word for index, word in self.words.items() if not first <= index <= last}, {})

    def changed(self, change: Callable[[Cell], Cell]) -> "Contents":
        """Itself if nothing changes, which a later merge is quick to see."""
        words = {}
        for index, cells in self.words.items():
            updated = (change(cells[0]),) if len(cells) == 1 else tuple(map(change, cells))
            if updated != cells:
                words[index] = updated
        return Contents(self.words | words, self.weak_updates) if words else self

    def with_weak_update(self, key: tuple[int, bool], update: WeakUpdate) -> "Contents":
        if old := self.weak_updates.get(key):
            update = WeakUpdate(max(old.stop, update.stop), values.join(old.value, update.value))
        return self if update == old else Contents(self.words, self.weak_updates | {key: update})


EMPTY = Contents({}, {})
