"""The abstract machine state, and how two of them are merged."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress, pairwise
from operator import attrgetter, is_not, ne
from typing import NamedTuple, TypeVar

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Cell, Contents, StoredBy, WeakUpdate
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.memory import Memory, Objects, either_clobber
from vectbin.analysis.domain.roots import FAR, FRAME, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.ir import registers

Key = TypeVar("Key")
Item = TypeVar("Item")
_Word = tuple[Cell, ...]
_EXTENT = attrgetter("start", "stop")


class Compared(NamedTuple):
    """What the flags were computed from."""

    left: Value
    right: Value
    result_only: bool


@dataclass(slots=True)
class State:
    registers: dict[int, Value] = field(default_factory=dict)
    """Locations that are absent still have the value that they had on entry."""
    objects: Objects = field(default_factory=dict)
    compared: Compared | None = None

    def copy(self) -> "State":
        return State(self.registers.copy(), self.objects.copy(), self.compared)

    def changed(self, change: Callable[[Value], Value], definition: Hashable = None) -> "State":
        """With a `definition`, the change is one that leaves a value alone unless it or its low bits come from that."""
        held = self.registers.copy()
        for location, old in self.registers.items():
            if not definition or old.low or (old.vn and old.vn.definition == definition):
                held[location] = change(old)
        return State(held, {root: x.with_values(change, definition) for root, x in self.objects.items()}, self.compared)

    def relabelled(self, change: Callable[[int], int]) -> "State":
        def cell(old: Cell) -> Cell:
            clobber = old.may_clobber and change(old.may_clobber)
            return values.make(Cell, (old.start, old.stop, old.value.relabelled(change), old.writer, clobber))

        def contents(old: Contents) -> Contents:
            updates = {key: WeakUpdate(stop, x.relabelled(change)) for key, (stop, x) in old.weak_updates.items()}
            return Contents(old.changed(cell).words, updates)

        registers = {location: value.relabelled(change) for location, value in self.registers.items()}
        return State(registers, {root: contents(old) for root, old in self.objects.items()})

    def stores(self) -> Iterator[tuple[Root, int, int, Value]]:
        """All that memory holds: the object, the bytes and the value."""
        for root, contents in self.objects.items():
            for (start, _), update in contents.weak_updates.items():
                yield root, start, update.stop, update.value
            for cell in contents.cells(-FAR, FAR):
                yield root, cell.start, cell.stop, cell.value


Merge = Callable[[Value, Value, Hashable], Value]
"""Combines the two values of one location, which the last argument identifies."""


class AbstractMachine:
    """The states of one function."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._on_entry: dict[int, Value] = {}

    def get(self, state: State, location: int) -> Value:
        return state.registers.get(location) or self.on_entry(location)

    def held(self, state: State, slot: Hashable) -> Value:
        """`slot` is a register, or an object with the bytes of a cell, as a `Merge` is told."""
        if isinstance(slot, tuple):
            return self.memory.cell(state.objects.get(slot[0], EMPTY), *slot).value
        assert isinstance(slot, int)
        return self.get(state, slot)

    def on_entry(self, location: int) -> Value:
        if location not in self._on_entry:
            if location == registers.RSP:
                value = values.pointer(0, FRAME)
            else:
                label = self.memory.labels.of(Source("register", start=location))
                general = location in registers.GENERAL
                value = values.pointer(label, Root(Kind.INPUT, location)) if general else values.unknown(label, 64)
            self._on_entry[location] = value.numbered((None, location))
        return self._on_entry[location]

    def combine(self, a: State, b: State, merge: Merge) -> State:
        held = a.registers | b.registers
        for location, x, y in _differing(held, a.registers, b.registers, is_not):
            x, y = x or self.on_entry(location), y or self.on_entry(location)
            held[location] = x if x is y else merge(x, y, location)
        objects = a.objects | b.objects
        for root, first, second in _differing(objects, a.objects, b.objects, is_not):
            first, second = first or EMPTY, second or EMPTY
            objects[root] = first if first is second else self._combine_contents(root, first, second, merge)
        return State(held, objects, a.compared if a.compared == b.compared else None)

    def _combine_contents(self, root: Root, a: Contents, b: Contents, merge: Merge) -> Contents:
        words = a.words | b.words
        for index, first, second in _differing(words, a.words, b.words, ne) if a.words is not b.words else ():
            cells = []
            for x, y in self._paired(root, a, b, first or (), second or ()):
                start, stop = x.start, x.stop
                value = x.value if x.value == y.value else merge(x.value, y.value, (root, start, stop))
                writer = x.writer if x.writer is y.writer else _either_writer(x.writer, y.writer)
                cells.append(
                    values.make(Cell, (start, stop, value, writer, either_clobber(x.may_clobber, y.may_clobber)))
                )
            words[index] = tuple(cells)
        merged = values.make(Contents, (words, a.weak_updates))
        return merged if a.weak_updates == b.weak_updates else merged.with_weak_updates(b.weak_updates)

    def _paired(self, root: Root, a: Contents, b: Contents, first: _Word, second: _Word) -> Iterable[tuple[Cell, Cell]]:
        """The bytes that two versions of a word cover, cut at the edges of the cells of both."""
        if list(map(_EXTENT, first)) == list(map(_EXTENT, second)):
            return zip(first, second)  # noqa: B905  (the keyword is slow)
        cell = self.memory.cell
        return [(cell(a, root, start, stop), cell(b, root, start, stop)) for start, stop in _pieces(first + second)]


def _differing(
    keys: Iterable[Key], a: Mapping[Key, Item], b: Mapping[Key, Item], differ: Callable[[object, object], bool]
) -> Iterator[tuple[Key, Item | None, Item | None]]:
    """Few do, so they are picked out with no loop in Python."""
    left, right = list(map(a.get, keys)), list(map(b.get, keys))
    return compress(zip(keys, left, right), map(differ, left, right))  # noqa: B905  (the keyword is slow)


def _pieces(cells: _Word) -> list[tuple[int, int]]:
    if len(cells) == 1:
        return [_EXTENT(cells[0])]
    pieces = pairwise(sorted({edge for cell in cells for edge in cell[:2]}))
    return [(start, stop) for start, stop in pieces if any(cell.start <= start < cell.stop for cell in cells)]


def _either_writer(a: StoredBy, b: StoredBy) -> StoredBy:
    return StoredBy.CALLEE if StoredBy.CALLEE in (a, b) else a if b is StoredBy.NOBODY else b


def merger(block: int, labels: int = 0) -> Merge:
    """Merge at the start of `block`. A value that depends on the path taken also gets `labels`."""

    def merge(a: Value, b: Value, slot: Hashable) -> Value:
        # Most differ only in their value numbers or labels, and need no join.
        is_alike = a.vn != b.vn and a.parts == b.parts and not (a.low or b.low or b.labels & ~a.labels)
        either = a if is_alike else values.join(a, b)
        if either.vn and not is_alike:
            return either
        numbered = either.numbered((block, ("merge", slot)))
        return numbered.tainted(labels) if labels and not either.place else numbered

    return merge
