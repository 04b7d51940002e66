"""A copy of what a batch reads, where another thread, a signal handler or a second mapping could change that.

The batch reads each such byte once, and computes from the copy. Before it commits an iteration, it compares the bytes
of that one with the copy. So each iteration has read what they held in its own turn.
"""

from collections.abc import Iterable, Iterator

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand, virtual
from vectbin.passes.memory.iterations.path import Access
from vectbin.passes.memory.iterations.recurrence import LANES, Recurrence
from vectbin.passes.memory.iterations.scalars import Scalars
from vectbin.passes.memory.iterations.terms import Address, Term, words_of
from vectbin.support.grouping import grouped


class Snapshot(Scalars):
    """Its values come from the copy. Code that first asks for a byte must run before all else that does."""

    def __init__(self, code: Builder, recurrence: Recurrence, saved: Operand, at: Operand) -> None:
        """The copy is `at` an address."""
        super().__init__(code, recurrence.terms, saved)
        self._recurrence, self._at = recurrence, at
        self.committed = 0
        """The iterations by which the program's registers and memory have moved on."""
        self._read = dict[Address, None]()
        """What the first iteration finds in memory."""
        self._words = dict[Address, tuple[Address, int]]()
        """For each byte of the batch, the word that it is copied with."""
        for places, _ in recurrence.shared_reads():
            self._read |= dict.fromkeys(places)
            for lane in range(LANES):
                missing = (x for place in places if (x := self._in_lane(place, lane)) not in self._words)
                for start, size in _words(places[0].base, missing):
                    self._words |= dict.fromkeys(Access(start, size, "load").places, (start, size))
        noted = (place for x in recurrence.path.accesses if x.data and self._is_read_again(x) for place in x.places)
        in_order = sorted({*self._words, *noted}, key=lambda place: (place.base.serial, place.offset))
        self._offsets, self.size = {place: at for at, place in enumerate(in_order)}, len(in_order)
        self._copied: set[Address] = set()

    def source(self, address: Address, size: int) -> Operand:
        places = list(Access(self._in_lane(address, self.committed), size, "load").places)
        if places[0] not in self._words:
            return super().source(address, size)
        self.take(places)
        return (self._at + self._offsets[places[0]]).at(8 * size)

    def take(self, places: Iterable[Address] | None = None) -> None:
        """Copy these, or all that are left."""
        for start, size in dict.fromkeys(map(self._words.__getitem__, places or self._words)):
            if start not in self._copied:
                self._copied.add(start)
                self._code.fetch(value := virtual("general"), self.address(start).at(8 * size))
                self._code.put("mov", (self._at + self._offsets[start]).at(8 * size), value.at(8 * size))

    def unless_current(self, otherwise: Operand) -> None:
        """Test that the next iteration would read what the copy has. `swap_forms` has the form of the test."""
        code = self._code
        for base, places in grouped(self._read, lambda place: place.base).items():
            pointer, total = self.address(Address(base, 0)), None
            for start, size in _words(base, places):
                code.fetch(value := virtual("general"), (pointer + start.offset).at(8 * size))
                code.put("xor", value.at(8 * size), self.source(start, size))
                if total:
                    code.put("or", total, value)
                total = total or value
            code.tags.add("recheck")
            code.put("jne", otherwise)

    def note_store(self, address: Address, value: Operand) -> None:
        """Of the next iteration. The one after it then finds in the copy what it would in memory."""
        if self._is_read_again(Access(address, value.width // 8, "store")):
            self._code.put("mov", (self._at + self._offsets[address]).at(value.width), value)

    def _is_read_again(self, store: Access) -> bool:
        return not self._read.keys().isdisjoint(store.places) and not self._recurrence.stride(store.address.base)

    def _in_lane(self, address: Address, lane: int) -> Address:
        return address.moved(lane * self._recurrence.stride(address.base)) if lane else address


def _words(base: Term, places: Iterable[Address]) -> Iterator[tuple[Address, int]]:
    return ((Address(base, offset), size) for offset, size in words_of(sorted(place.offset for place in places)))
