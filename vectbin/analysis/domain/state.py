"""The abstract machine state, and how two of them are merged."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Cell, Contents, StoredBy, WeakUpdate
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.memory import Memory, Objects, either_clobber, entry_vn
from vectbin.analysis.domain.roots import FAR, FRAME, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.ir import registers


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

    def changed(self, change: Callable[[Value], Value]) -> "State":
        def change_cell(cell: Cell) -> Cell:
            value = change(cell.value)
            return cell if value is cell.value else cell._replace(value=value)

        return State(
            {location: change(value) for location, value in self.registers.items()},
            {root: contents.changed(change_cell) for root, contents in self.objects.items()},
            self.compared,
        )

    def relabelled(self, change: Callable[[int], int]) -> "State":
        def cell(old: Cell) -> Cell:
            clobber = old.may_clobber and change(old.may_clobber)
            return old._replace(value=old.value.relabelled(change), may_clobber=clobber)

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

    def on_entry(self, location: int) -> Value:
        if location not in self._on_entry:
            if location == registers.RSP:
                value = values.pointer(0, FRAME)
            else:
                label = self.memory.labels.of(Source("register", start=location))
                general = location in registers.GENERAL
                value = values.pointer(label, Root(Kind.INPUT, location)) if general else values.unknown(label, 64)
            self._on_entry[location] = value._replace(vn=entry_vn(location))
        return self._on_entry[location]

    def combine(self, a: State, b: State, merge: Merge) -> State:
        merged = State(compared=a.compared if a.compared == b.compared else None)
        left, right = a.registers.get, b.registers.get
        held = merged.registers = a.registers | b.registers
        for location in [location for location in held if left(location) is not right(location)]:
            x, y = left(location) or self.on_entry(location), right(location) or self.on_entry(location)
            held[location] = x if x is y else merge(x, y, location)
        for root in a.objects | b.objects:
            first, second = a.objects.get(root, EMPTY), b.objects.get(root, EMPTY)
            merged.objects[root] = first if first is second else self._combine_contents(root, first, second, merge)
        return merged

    def _combine_contents(self, root: Root, a: Contents, b: Contents, merge: Merge) -> Contents:
        words = {}
        for index in a.words | b.words:
            first, second = a.words.get(index, ()), b.words.get(index, ())
            if first == second:
                words[index] = first
                continue
            both = first + second
            cells = []
            for start, stop in pairwise(sorted({edge for cell in both for edge in cell[:2]})):
                if any(cell.start <= start < cell.stop for cell in both):
                    x, y = self.memory.cell(a, root, start, stop), self.memory.cell(b, root, start, stop)
                    value = x.value if x.value == y.value else merge(x.value, y.value, (root, start, stop))
                    writer = x.writer if y.writer in (x.writer, StoredBy.NOBODY) else y.writer
                    writer = StoredBy.CALLEE if StoredBy.CALLEE in (x.writer, y.writer) else writer
                    cells.append(Cell(start, stop, value, writer, either_clobber(x.may_clobber, y.may_clobber)))
            words[index] = tuple(cells)
        merged = Contents(words, a.weak_updates)
        for key, update in b.weak_updates.items() if a.weak_updates is not b.weak_updates else ():
            merged = merged.with_weak_update(key, update)
        return merged


def merger(block: int, labels: int = 0) -> Merge:
    """Merge at the start of `block`. A value that depends on the path taken also gets `labels`."""

    def merge(a: Value, b: Value, slot: Hashable) -> Value:
        either = values.join(a, b)
        if either.vn:
            return either
        numbered = either.numbered((block, ("merge", slot)))
        return numbered.tainted(labels) if labels and not either.place else numbered

    return merge
