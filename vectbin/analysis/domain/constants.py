"""Values that the file itself fixes: read-only data and relocated pointers."""

from functools import lru_cache

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import NUMBER, Kind, Root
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
