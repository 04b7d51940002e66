"""Find the elements of some lookups, each known by the position of its index in a vector."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, cycle, islice
from typing import NamedTuple

from vectbin.codegen.constants import data
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.batch import BY_AES, BY_GFNI, Method
from vectbin.passes.memory.vectorize.builder import Deferred, Vector, VectorBuilder
from vectbin.passes.memory.vectorize.bytewise import galois, layouts
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES, byte_in, joined, repeating
from vectbin.passes.memory.vectorize.bytewise.layouts import Table
from vectbin.passes.memory.vectorize.bytewise.planes import Shuffler
from vectbin.passes.memory.vectorize.bytewise.rows import BANKED_BYTES, Pick, RowSweeper, RowTable
from vectbin.passes.memory.vectorize.xor_forms import Form
from vectbin.support.grouping import grouped


class Piece(NamedTuple):
    """The bytes of an entry that a lookup wants."""

    offset: int
    size: int


InPlace = tuple[RowTable, Mapping[int, Piece]]


class Copies:
    """Lookups in constant tables."""

    def __init__(self, tables: Mapping[int, Table], has_boxes: bool) -> None:
        chosen, self.cost = layouts.choose(tuple(tables.values()), has_boxes)
        self._layouts = {at: chosen[table] for at, table in tables.items() if table in chosen}
        self._by_rows = grouped((at for at in tables if at not in self._layouts), lambda at: tables[at].whole)

    def methods(self, has_gfni: bool = False) -> Iterator[tuple[int, Method]]:
        by_box = BY_GFNI if has_gfni else BY_AES
        for at, layout in self._layouts.items():
            strategy, words = "computed", by_box if layout.key.box else "computed as an affine map in place of"
            if not layout.is_computed:
                strategy, words = "shuffle", "byte shuffles over"
            yield at, Method(strategy, words, len(self._layouts), True)
        yield from ((at, by_blends(len(alike), True)) for alike in self._by_rows.values() for at in alike)

    @property
    def gains_by_gfni(self) -> bool:
        chosen = self._layouts.values()
        return not self._by_rows and all(x.is_computed for x in chosen) and any(x.key.box for x in chosen)

    def fetch_by_gfni(self, code: VectorBuilder, index: Vector) -> dict[int, Form]:
        return galois.elements(code, index, self._layouts)

    def fetch(self, code: VectorBuilder, index: Vector) -> dict[int, Form]:
        copies = {planes: b"".join(map(bytes, zip(*planes, strict=True))) for planes in sorted(self._by_rows)}
        padded = [copy + bytes(-len(copy) % LINE) for copy in copies.values()]
        start, tables = data(b"".join(padded)), []
        for (planes, copy), at in zip(copies.items(), accumulate(map(len, padded), initial=0), strict=False):
            pieces = dict.fromkeys(self._by_rows[planes], Piece(0, len(planes)))
            tables.append((RowTable(start + at, len(planes), len(copy), is_aligned=True), pieces))
        return Shuffler(code).elements(index, self._layouts) | in_place(code, index, tables)


def by_blends(sharing: int, copied: bool) -> Method:
    return Method("select", "blends over", sharing, copied)


def in_place(code: VectorBuilder, index: Vector, tables: Sequence[InPlace]) -> dict[int, Form]:
    sweeper, values, banks = RowSweeper(code, index), dict[int, Form](), list[tuple[RowTable, list[int]]]()
    for table, pieces in sorted(tables, key=lambda pair: pair[0].address.number):
        if not sweeper.can_bank(table) or table.is_unproven or list(pieces.values()) != [Piece(0, 4)]:
            values |= _by_rows(sweeper, table, pieces)
            continue
        first, positions = banks[-1] if banks else (table, [])
        if 0 < len(positions) < 4 and first.address + BANKED_BYTES * len(positions) == table.address:
            positions.extend(pieces)
        else:
            banks.append((table, list(pieces)))
    for first, positions in banks:
        vector = Deferred(partial(sweeper.bank, first, positions), {} if positions[1:] else repeating(1))
        values |= {at: xor_forms.dword(vector, lane) for lane, at in enumerate(positions, 4 - len(positions))}
    return values


def _by_rows(sweeper: RowSweeper, table: RowTable, pieces: Mapping[int, Piece]) -> dict[int, Form]:
    largest_first = sorted(pieces.items(), key=lambda item: -item[1].size)
    wanted = [Pick(at, offset + byte) for at, (offset, size) in largest_first for byte in range(size)]
    found: dict[Pick, Form] = {}
    for some in (wanted[first : first + BYTES] for first in range(0, len(wanted), BYTES)):
        twins = repeating(-(-len(some) // 4)) if BYTES % len(some) == 0 else {}
        vector = Deferred(partial(sweeper.sweep, table, list(islice(cycle(some), BYTES))), twins)
        found |= {pick: byte_in(vector, position) for position, pick in enumerate(some)}
    return {
        at: joined((byte, found[Pick(at, offset + byte)]) for byte in range(size))
        for at, (offset, size) in pieces.items()
    }
