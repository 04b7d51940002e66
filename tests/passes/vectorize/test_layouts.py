from dataclasses import replace

import pytest

from tests.passes.vectorize.tables import families
from vectbin.errors import InternalError
from vectbin.passes.memory.vectorize.dwordwise import layouts


def dword_tables(name, bits=8):
    size, tables = families()[name]
    planes = [[bytes(entry >> 8 * n & 0xFF for entry in table[: 1 << bits]) for n in range(size)] for table in tables]
    return tuple(tuple(table[at : at + 4]) for table in planes for at in range(0, size, 4))


@pytest.mark.parametrize("name", families())
def test_a_layout_is_no_larger_than_its_tables(name):
    for bits in (1, 4, 5, 6, 8):
        tables = dword_tables(name, bits)
        layout = layouts.choose(tables, bits)
        lines = sum(len(c.digits) if isinstance(c, layouts.Nibbles) else c.lines for c in layout.columns)
        assert 0 < lines <= len(tables) * max((4 << bits) // 64, 1)


def test_one_odd_entry_rules_out_the_linear_form():
    first, *others = dword_tables("linear")[0]
    assert isinstance(layouts.choose(((first, *others),), 8).columns[0], layouts.Nibbles)
    odd = first[:-1] + bytes([first[-1] ^ 1])
    assert isinstance(layouts.choose(((odd, *others),), 8).columns[0], layouts.Packed)


def test_a_wrong_last_entry_is_caught():
    tables = dword_tables("rotated")
    layout = layouts.choose(tables, 8)
    (column,) = layout.columns
    wrong = replace(column, dwords=(*column.dwords[:-1], column.dwords[-1] ^ 1 << 31))
    with pytest.raises(InternalError, match="entry 255"):
        layouts.check(replace(layout, columns=(wrong,)), tables)
