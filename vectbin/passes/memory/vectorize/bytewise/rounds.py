"""Show that a batch is what one `aesenc` or `aesdec` computes, but for the order of the bytes.

That is so if each sum has four members, whose tables are the four columns of the instruction's matrix times its box.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from vectbin.passes.memory.vectorize.bytewise.algebra import BOXES, Box, times
from vectbin.passes.memory.vectorize.bytewise.packing import Places
from vectbin.passes.memory.vectorize.carriers import Planes
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.words import Element

_ORDERS = ((0, 1, 2, 3), (3, 2, 1, 0))
"""The row that each byte of a sum is. A rotation only changes which member is which column."""


class Round(NamedTuple):
    box: Box
    positions: dict[Element, int]
    """Of the indices."""
    places: Places


def find_round(sums: Sequence[XorSum]) -> Round | None:
    """The sums' tables must be constant or guessed."""
    if any(len(each.members) != 4 or each.leader.width != 32 or any(x % 8 for x in each.rotations) for each in sums):
        return None
    tables = [list(map(_rotated, each.members, each.rotations)) for each in sums]
    for box, order in ((box, order) for box in BOXES for order in _ORDERS):
        columns = _columns(box, order)
        if all(set(own) == set(columns) for own in tables):
            positions = {
                member: box.sources[4 * lane + columns.index(table)]
                for lane, each in enumerate(sums)
                for member, table in zip(each.members, tables[lane], strict=True)
            }
            places = {each: {n: 4 * lane + row for n, row in enumerate(order)} for lane, each in enumerate(sums)}
            return Round(box, positions, places)
    return None


def _rotated(element: Element, left: int) -> Planes:
    return tuple(element.candidate.planes[(byte - left // 8) % 4] for byte in range(4))


@cache
def _columns(box: Box, order: tuple[int, ...]) -> list[Planes]:
    products = [bytes(times(byte, factor) for byte in box.table) for factor in box.factors]
    return [tuple(products[(row - column) % 4] for row in order) for column in range(4)]
