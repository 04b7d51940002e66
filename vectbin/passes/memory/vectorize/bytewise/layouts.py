"""Choose how to get each of the constant tables that one vector of indices looks into.

Each byte of an element is a masked function of a *key*, which is a byte that follows from the index. The key is:

- the index itself, if the table is affine in that, or if its planes are best swept one by one;
- what AES-NI makes of an affine map of the index, if the table is affine in that;
- a byte that is swept first, if all the table's bits are XORs of eight.

A table that has no layout is cheaper to sweep row by row.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from vectbin.errors import InternalError
from vectbin.passes.costs import bytewise as costs
from vectbin.passes.memory.planes import coordinates
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.bytewise import algebra
from vectbin.passes.memory.vectorize.bytewise.algebra import BOXES, IDENTITY, INVERSE, Box, affine_map
from vectbin.passes.memory.vectorize.bytewise.forms import joined
from vectbin.passes.memory.vectorize.carriers import SHARINGS, Planes, entries_of, find_carriers
from vectbin.passes.memory.vectorize.xor_forms import Form
from vectbin.support.grouping import grouped


class Table(NamedTuple):
    whole: Planes
    used: Planes
    """The same, with zeros for the bytes that nothing needs."""


class Key(NamedTuple):
    before: bytes
    """A function of the index."""
    box: Box | None = None
    """What is then applied to that."""

    @property
    def values(self) -> bytes:
        return self.before.translate(self.box.table) if self.box else self.before


class TableLayout(NamedTuple):
    key: Key
    parts: tuple[tuple[bytes, int], ...]
    """For each byte, a function of the key and a mask for it. Without a function, the mask is the byte."""

    @property
    def is_computed(self) -> bool:
        return all(map(algebra.is_affine, (self.key.before, *(table for table, _ in self.parts if table))))

    def element(self, value: Callable[[bytes], Form]) -> Form:
        """From what each function gives, as a byte."""
        parts = (xor_forms.masked(value(x), mask) if x else xor_forms.constant(mask) for x, mask in self.parts)
        return joined(enumerate(parts))


Layouts = Mapping[Table, TableLayout]


@lru_cache(maxsize=256)
def choose(tables: tuple[Table, ...], has_boxes: bool) -> tuple[Layouts, float]:
    """The cheapest layouts for the tables of some lookups, and the cost of them all."""
    keys: dict[Table, Key | None] = {}
    for table in dict.fromkeys(tables):
        keys[table] = _key(table.whole, tuple(key for key in dict.fromkeys(keys.values()) if key), has_boxes)

    def kind(table: Table) -> tuple[int, bool, bool]:
        key = keys[table]
        return len(table.whole[0]), key is None, key is not None and algebra.is_affine(key.before)

    chosen, total = dict[Table, TableLayout](), 0.0
    for (length, _, _), alike in grouped(tables, kind).items():
        keyed = {table: key for table in alike if (key := keys[table])}
        options = [_layouts(each) for each in (keyed, dict.fromkeys(alike, Key(IDENTITY[:length]))) if each]
        by_rows = sum(costs.rows(length * len(x.whole), len(x.whole), n) for x, n in Counter(alike).items())
        best, cost = min([*((each, _cost(each)) for each in options), ({}, by_rows)], key=lambda option: option[1])
        chosen, total = {**chosen, **best}, total + cost
    check(chosen)
    check({table: by_inversion(layout) for table, layout in chosen.items() if layout.key.box})
    return chosen, total


def computed(planes: Planes) -> TableLayout | None:
    """The layout of a table whose lookups come in batches, if it then needs no sweep."""
    table = Table(planes, planes)
    layout = choose((table,) * 4, True)[0].get(table)
    return layout if layout and layout.is_computed else None


def check(layouts: Layouts) -> None:
    """Compare with every entry."""
    for table, layout in layouts.items():
        keys = layout.key.values
        for plane, (function, mask) in zip(table.used, layout.parts, strict=True):
            for index, key in enumerate(keys):
                if plane[index] != (function[key] & mask if function else mask):
                    raise InternalError(f"entry {index} of a computed table differs from the original")


@lru_cache(maxsize=1024)
def by_inversion(layout: TableLayout) -> TableLayout:
    """The same table, with plain inversion for its box. The affine map within the box joins the one on its side."""
    assert layout.key.box
    table = layout.key.box.table
    after = affine_map(INVERSE, table)
    before = layout.key.before if after else layout.key.before.translate(table).translate(INVERSE)
    parts = tuple((after.translate(x) if x and after else x, mask) for x, mask in layout.parts)
    return TableLayout(Key(before, layout.key.box._replace(table=INVERSE)), parts)


@lru_cache(maxsize=1024)
def _key(planes: Planes, known: tuple[Key, ...], has_boxes: bool) -> Key | None:
    """One in which all the planes are affine. Those that need no further work come first."""

    def serves(key: Key) -> bool:
        return all(affine_map(key.values, plane) for plane in planes)

    length = len(planes[0])
    plain = [Key(IDENTITY[:length]), *(Key(IDENTITY, box) for box in BOXES if has_boxes and length == 256)]
    if key := next(filter(serves, (*plain, *(key for key in known if len(key.before) == length))), None):
        return key
    if not (found := coordinates(entries_of(planes))):
        return None
    if has_boxes and (before := algebra.map_to_inversion(found[0])):
        return Key(before, BOXES[0])
    return next(filter(serves, map(Key, (*planes, found[0]))))


def _layouts(keys: Mapping[Table, Key]) -> Layouts:
    layouts = {}
    for key, tables in grouped(keys, keys.__getitem__).items():
        used = [table.used for table in tables]
        carriers, places = min((find_carriers(used, sharing) for sharing in SHARINGS), key=lambda x: len(x.planes))
        functions = [affine_map(key.values, carrier) or carrier for carrier in carriers]
        for table in tables:
            parts = ((functions[places[x][0]], places[x][1]) if x in places else (b"", x[0]) for x in table.used)
            layouts[table] = TableLayout(key, tuple(parts))
    return layouts


def _cost(layouts: Layouts) -> float:
    keys = {layout.key for layout in layouts.values()}
    functions = {(x.key.box or x.key, function) for x in layouts.values() for function, _ in x.parts if function}
    tables: Sequence[bytes] = [*(key.before for key in keys), *(function for _, function in functions)]
    looked_up = (table for table in tables if not IDENTITY.startswith(table))
    return costs.PLACING * len(functions) + sum(costs.plane(len(x), algebra.is_affine(x)) for x in looked_up)
