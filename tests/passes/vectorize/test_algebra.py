"""Structure is found from a table's contents alone, and only where every entry has it."""

import random

import pytest

from tests.passes.vectorize import tables
from vectbin.errors import InternalError
from vectbin.passes.memory.vectorize.bytewise import algebra, layouts


def layout_of(*planes):
    table = layouts.Table(*[tuple(map(bytes, planes))] * 2)
    return table, layouts.choose((table,) * 4, True)[0].get(table)


def is_computed(*planes):
    layout = layout_of(*planes)[1]
    return bool(layout and layout.is_computed)


@pytest.mark.parametrize("polynomial", [0x11B, 0x11D, 0x163])
def test_random_affine_images_of_inversion_are_found(polynomial):
    generator = random.Random(polynomial)
    for _ in range(12):
        table = tables.inversion(generator, polynomial)
        _, (key, ((after, _),)) = layout_of(table)
        assert algebra.is_affine(key.before) and algebra.is_affine(after)
        assert [after[key.box.table[byte]] for byte in key.before] == table


@pytest.mark.parametrize("make", [tables.inversion, tables.affine])
@pytest.mark.parametrize("at", [0, 1, 77, 255])
def test_a_table_with_one_wrong_entry_is_not(make, at):
    table = make(random.Random(at))
    assert is_computed(table)
    wrong, swapped = list(table), list(table)
    wrong[at] ^= 4
    swapped[at], swapped[100] = table[100], table[at]
    assert not is_computed(wrong) and not is_computed(swapped) and not is_computed(table, wrong)


def test_a_word_table_is_found_though_no_byte_of_it_is_one_to_one():
    table = tables.inversion(random.Random(1))
    assert is_computed(*([byte & mask for byte in table] for mask in (0xFC, 0xF3, 0xCF, 0x3F)))


def test_other_tables_are_not():
    cubes = [tables.times(x, tables.times(x, x)) for x in range(256)]
    assert not is_computed(random.Random(1).sample(range(256), 256)) and not is_computed(cubes)


def test_a_wrong_map_is_caught():
    table, layout = layout_of(tables.inversion(random.Random(1)))
    wrong = layout.key._replace(before=layout.key.before[:-1] + b"\0")
    with pytest.raises(InternalError, match="entry 255"):
        layouts.check({table: layout._replace(key=wrong)})
