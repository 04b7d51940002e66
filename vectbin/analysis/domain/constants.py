"""Values that the file itself fixes: read-only data and relocated pointers."""

from bisect import bisect_left
from functools import lru_cache

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import GLOBALS, NUMBER, Kind, Root
from vectbin.analysis.domain.thread_data import ThreadData
from vectbin.analysis.domain.values import Part, Value
from vectbin.cfg.pointer_tables import PointerTables
from vectbin.elf.image import Image

_MAX_ENTRIES = 1 << 12


class Constants:
    def __init__(self, image: Image, tables: PointerTables) -> None:
        self.image, self._tables = image, tables
        self.thread_data = ThreadData(image)
        self.entries = lru_cache(maxsize=None)(self._entries)
        self.immediate = lru_cache(maxsize=None)(self._immediate)
        self.address = lru_cache(maxsize=None)(self._address)
        self.is_read_only = lru_cache(maxsize=intervals.CACHED)(image.is_read_only)

    def _address(self, address: int) -> Value:
        return values.pointer(0, self._root(Kind.FIXED if self.image.fixed_address else Kind.IMAGE, address))

    def relocated(self, slot: int) -> Part | None:
        relocation = self.image.relocations.get(slot)
        if relocation is None or relocation.kind == "other":
            return self.thread_data.distance(slot, "distance")
        if relocation.target is None:
            return Root(Kind.IMPORT, relocation.symbol or ""), roots.ZERO
        kind = {"relative": Kind.IMAGE, "symbol": Kind.BOUND, "ifunc": Kind.RESOLVED}[relocation.kind]
        return self._root(kind, relocation.target), roots.ZERO

    def _root(self, kind: Kind, address: int) -> Root:
        """To a rewrite, all of another file is like a symbol that may be interposed."""
        return Root(kind if kind is Kind.RESOLVED or self.image.is_own(address) else Kind.BOUND, address)

    def dispatched(self, addresses: Range) -> Range:
        """The words among these that lie in the array of functions, or of tables of them, where the first is."""
        column = self._tables.column(addresses.low, addresses.step)
        if not column or (addresses.high <= column[-1] and addresses.step == column.step):
            return addresses
        last = column[min((addresses.high - addresses.low) // column.step, len(column) - 1)]
        return roots.offsets(addresses.low, last, column.step)

    def within_segment(self, anchor: int, reach: Range) -> Range:
        if roots.is_bounded(reach):
            return Range(anchor + reach.low, anchor + reach.high, reach.step)
        segment = self.image.segment_at(anchor)
        start, end = (segment.start, segment.end) if segment else (anchor, anchor + 8)
        low = max(start, min(anchor + reach.low, end - 8))
        if self.is_read_only(anchor, anchor + 1):
            # Room for the last element, so that a read of it still counts as one of read-only bytes.
            end = self._read_only_end(anchor, end) - 15
        else:
            low = self.past_read_only(low)
        return Range(low, max(low + 1, min(anchor + reach.high, end - 1)), 1)

    def is_constant(self, root: Root, reach: Range) -> bool:
        """Whether an address starts in read-only bytes of the file, and cannot run on into writable ones."""
        if root != GLOBALS or not (segment := self.image.segment_at(reach.low)):
            return root in roots.LOCALE_BYTES
        return self.is_read_only(reach.low, min(reach.high + 1, segment.end))

    def past_read_only(self, start: int) -> int:
        segment = self.image.segment_at(start)
        read_only = segment and self.is_read_only(start, start + 1)
        return self._read_only_end(start, segment.end) if segment and read_only else start

    def _read_only_end(self, start: int, end: int) -> int:
        """Where RELRO gives way to writable data."""
        stops = range(start + 2, end + 1)
        return start + 1 + bisect_left(stops, True, key=lambda stop: not self.is_read_only(start, stop))

    def _immediate(self, value: int, width: int) -> Value:
        if width == 64 and self.image.fixed_address and self.image.segment_at(value):
            return self.address(value)
        return values.constant(value, width)

    def _entries(self, addresses: Range, size: int) -> Value:
        """Any of the read-only elements at these addresses."""
        width, first, stop = 8 * size, addresses.low, addresses.high + size
        if addresses.size > _MAX_ENTRIES or size > 8:
            return values.unknown(0, min(width, 64))
        data = self.image.read(addresses.low, stop - addresses.low)
        numbers = {at: int.from_bytes(data[at - first : at - first + size], "little") for at in addresses.values()}
        if size == 8 and (self.image.fixed_address or self.image.has_relocation(addresses.low, stop)):
            return Value(0, 64, values.gather((self._word(at, number) for at, number in numbers.items()), 64))
        if self.image.has_relocation(addresses.low, stop):
            return values.unknown(0, width)
        return values.number(0, width, intervals.of(numbers.values(), width))

    def _word(self, address: int, number: int) -> Part:
        if self.image.has_relocation(address, address + 8):
            return self.relocated(address) or (NUMBER, intervals.anything(64))
        return self.immediate(number, 64).parts[0]
