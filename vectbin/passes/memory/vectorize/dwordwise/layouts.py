"""Choose how to store the constant tables that one vector of indices looks into.

A table here is the planes of a dword. Up to four of their carriers make a column, fetched in one of three ways:

- by a permute tree;
- if the carriers are linear in the index over GF(2), as the XOR of a 16-entry table for each nibble of the index;
- if all their bits are XORs of eight, in the same way from a byte of those eight, which a small tree fetches first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from vectbin.errors import InternalError
from vectbin.ir.x86 import LINE
from vectbin.passes.costs import loads as costs
from vectbin.passes.memory.planes import coordinates
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.carriers import SHARINGS, Planes, Sharing, entries_of, find_carriers
from vectbin.passes.memory.vectorize.xor_forms import Form

_PAIR = 5
"""The bits of an index that one permute of two lines takes."""


@dataclass(frozen=True)
class Packed:
    """The `low` bits of an index choose a dword, and the others one of its parts of `width` bytes."""

    dwords: tuple[int, ...]
    low: int
    width: int

    @property
    def lines(self) -> int:
        return len(self.dwords) * 4 // LINE

    def entry(self, index: int) -> int:
        return self.dwords[index % len(self.dwords)] >> 8 * self.width * (index >> self.low)


@dataclass(frozen=True)
class Nibbles:
    digits: tuple[tuple[int, ...], ...]

    def entry(self, index: int) -> int:
        total = 0
        for number, table in enumerate(self.digits):
            total ^= table[index >> 4 * number & 15]
        return total


@dataclass(frozen=True)
class TableLayout:
    inner: Packed | None
    """What turns the index into that of the columns."""
    columns: tuple[Packed | Nibbles, ...]
    tables: tuple[Form, ...]
    """Each table, as a form whose units are `(number of a column, 0)`."""
    cost: float


@lru_cache(maxsize=256)
def choose(tables: tuple[Planes, ...], bits: int) -> TableLayout:
    """The cheapest layout. Each plane has `1 << bits` entries."""
    best = min(_candidates(tables, bits), key=lambda layout: layout.cost)
    check(best, tables)
    return best


def check(layout: TableLayout, tables: Sequence[Planes]) -> None:
    """Compare with every entry."""
    for index in range(len(tables[0][0])):
        inner = layout.inner.entry(index) if layout.inner else index
        fetched = [column.entry(inner) for column in layout.columns]
        for table, form in zip(tables, layout.tables, strict=True):
            value = 0
            for key, mask in form.items():
                value ^= mask if key == xor_forms.ONE else xor_forms.spread(fetched[key[0][0]], key[1]) & mask
            if value != int.from_bytes(bytes(plane[index] for plane in table), "little"):
                raise InternalError(f"entry {index} of a packed table differs from the original")


def _candidates(tables: tuple[Planes, ...], bits: int) -> Iterator[TableLayout]:
    for sharing in SHARINGS:
        carriers, made = _carriers(tables, sharing)
        groups = [carriers[at : at + 4] for at in range(0, len(carriers), 4)]
        parts = [(left, mask) for form in made for (_, left), mask in form.items()]
        partial = any(mask >> at & 0xFF not in (0, 0xFF) for _, mask in parts for at in (0, 8, 16, 24))
        extra = costs.arrangement(any(left for left, _ in parts), partial)
        packed = tuple(_packed(group, bits) for group in groups)
        widest = max(packed, key=lambda column: column.lines, default=None)
        cost = costs.trees(len(packed), widest.lines, widest.low < bits) if widest else 0
        yield TableLayout(None, packed, made, cost + extra)
        if bits <= _PAIR or not carriers:
            continue
        if linear := _nibbles(groups, bytes(range(1 << bits))):
            yield TableLayout(None, linear, made, costs.nibbles(len(linear), len(linear[0].digits)) + extra)
        elif (found := coordinates(entries_of(carriers))) and (linear := _nibbles(groups, found[0])):
            inner = _packed([found[0]], bits)
            cost = costs.trees(1, inner.lines, True) + costs.nibbles(len(linear), len(linear[0].digits))
            yield TableLayout(inner, linear, made, cost + extra)


def _carriers(tables: tuple[Planes, ...], sharing: Sharing) -> tuple[list[bytes], tuple[Form, ...]]:
    carriers, places = find_carriers(tables, sharing)

    def part(byte: int, plane: bytes) -> Form:
        if plane not in places:
            return xor_forms.constant(plane[0] << 8 * byte)
        number, mask = places[plane]
        return {((number // 4, 0), 8 * (byte - number) % 32): mask << 8 * byte}

    return carriers, tuple(xor_forms.xor(*(part(*each) for each in enumerate(table))) for table in tables)


def _packed(planes: Sequence[bytes], bits: int) -> Packed:
    entries, width = entries_of(planes), len(planes) if len(planes) < 3 else 4
    low = max(bits - (4 // width - 1).bit_length(), min(bits, _PAIR))
    dwords = [sum(entry << 8 * width * n for n, entry in enumerate(entries[at :: 1 << low])) for at in range(1 << low)]
    return Packed(tuple(dwords * max(16 >> low, 1)), low, width)


def _nibbles(groups: Sequence[Sequence[bytes]], keys: bytes) -> tuple[Nibbles, ...] | None:
    """The columns as functions of each entry's key, if they are linear in it. Every power of two is some key."""
    columns, bits = [], max(keys).bit_length()
    for entries in map(entries_of, groups):
        values = [entries[0]]
        for bit in range(bits):
            values += [value ^ entries[keys.index(1 << bit)] ^ entries[0] for value in values]
        if any(values[key] != entry for key, entry in zip(keys, entries, strict=True)):
            return None
        digits = (
            tuple(values[(digit << at) % len(values)] ^ (entries[0] if at else 0) for digit in range(16))
            for at in range(0, bits, 4)
        )
        columns.append(Nibbles(tuple(digits)))
    return tuple(columns)
