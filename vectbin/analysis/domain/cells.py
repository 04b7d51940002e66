"""The known contents of one object in memory. Every change makes a new `Contents`."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.values import Value

WORD = 8


class Writer(Enum):
    SELF = auto()
    CALLEE = auto()
    NOBODY = auto()
    """The cell only records what a guard found out about an input."""


class Cell(NamedTuple):
    """Up to eight bytes that lie within one aligned word."""

    start: int
    stop: int
    value: Value
    writer: Writer
    overlay: int | None = None
    """The labels of stores of unknown extent that may have hit it since."""

    def cut(self, start: int, stop: int) -> "Cell":
        start, stop = max(start, self.start), min(stop, self.stop)
        if (start, stop) == (self.start, self.stop):
            return self
        value = self.value
        if start > self.start:
            value = values.apply("shr", value, values.number(0, 8, intervals.exactly(8 * (start - self.start), 8)))
        piece = values.truncate(value, 8 * (stop - start))
        if not piece.name and self.value.name:
            origin = self.value.name.origin
            piece = piece.named((origin[0], (self.value.name, start - self.start)))
        writer = Writer.CALLEE if self.writer is Writer.SELF else self.writer
        return Cell(start, stop, piece, writer, self.overlay)


class Smear(NamedTuple):
    """Stores at variable offsets, as they affect the bytes that no cell covers."""

    stop: int
    value: Value


class Contents(NamedTuple):
    words: dict[int, tuple[Cell, ...]]
    smears: dict[tuple[int, bool], Smear]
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

    def smeared(self, start: int, stop: int) -> Iterator[tuple[Value, bool]]:
        for (first, bounded), smear in self.smears.items():
            if first < stop and start < smear.stop:
                yield smear.value, bounded

    def put(self, cell: Cell) -> "Contents":
        words = self.words.copy()
        for index in range(cell.start // WORD, (cell.stop - 1) // WORD + 1):
            piece = cell.cut(index * WORD, (index + 1) * WORD)
            old = words.get(index, ())
            before = [other.cut(other.start, piece.start) for other in old if other.start < piece.start]
            after = [other.cut(piece.stop, other.stop) for other in old if other.stop > piece.stop]
            words[index] = (*before, piece, *after)
        return Contents(words, self.smears)

    def changed(self, change: Callable[[Cell], Cell]) -> "Contents":
        """Itself if nothing changes, which a later merge is quick to see."""
        words = {}
        for index, cells in self.words.items():
            updated = (change(cells[0]),) if len(cells) == 1 else tuple(map(change, cells))
            if updated != cells:
                words[index] = updated
        return Contents(self.words | words, self.smears) if words else self

    def with_smear(self, key: tuple[int, bool], smear: Smear) -> "Contents":
        if old := self.smears.get(key):
            smear = Smear(max(old.stop, smear.stop), values.join(old.value, smear.value))
        return self if smear == old else Contents(self.words, self.smears | {key: smear})


EMPTY = Contents({}, {})
