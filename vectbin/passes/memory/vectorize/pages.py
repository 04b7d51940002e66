"""Sweep a table that is not known to be readable as a whole.

The program reads some entry of it, so a table that lies within one page is readable. Its address is public, and a
branch tests for that. A table that spans two pages is read under masks that cover a page only if some index
falls in it. Beside an unmapped page those masks are the same for every index, and so is the time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vectbin.codegen import constants
from vectbin.codegen.inst import Operand
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder, width_for
from vectbin.passes.memory.vectorize.candidates import MAX_LINES

Loads = Callable[[int], Operand | Vector]
"""Each vector of a table, by its number: its address, or loaded already."""

_PAGE_BITS = 12
_PAGE = 1 << _PAGE_BITS
_SIDE = MAX_LINES * LINE
_STRIP = bytes([1]) * _SIDE + bytes([2]) * _SIDE
"""A bit for the page of each byte, on either side of a boundary."""


class Masked(NamedTuple):
    """Loads of only those pages that are needed."""

    code: VectorBuilder
    address: Operand
    needed: Vector
    pages: Operand
    """The address of a bit for the page of each byte of the table."""

    def load(self, number: int) -> Vector:
        code, at = self.code, _vector_bytes(self.code) * number
        if code.is_narrow:
            mask = code.make(
                "vpcmpeqd", 256, code.make("vpandn", 256, self.needed, self.pages + at), constants.lanes([])
            )
            loaded = code.make("vpmaskmovd", 256, mask, self.address + at)
        else:
            mask = code.make("vptestmb", 512, self.needed, self.pages + at, kind="mask")
            loaded = code.make("vmovdqu8", 512, self.address + at, mask=mask)
        code.under_secret_masks.add(loaded.register.number)
        return loaded


def sweep(
    code: VectorBuilder,
    address: Operand,
    count: int,
    offsets: Callable[[], Vector],
    sizes: Sequence[int],
    fetch: Callable[[Masked | None], Vector],
) -> Vector:
    """The table has `count` vectors. Each lane wants some bytes from its offset on. `fetch` runs in both arms."""
    offset, strip, step = code.general("first"), code.general("second"), _vector_bytes(code)

    def masked() -> Vector:
        needed = _needed_pages(code, offsets(), sizes, offset, 8 * step)
        code.put("lea", strip, constants.data(_STRIP) + (_SIDE - _PAGE))
        code.put("add", strip, offset)
        return fetch(Masked(code, address, needed, strip + 0))

    code.put("lea", offset, address)
    code.put("and", offset, _PAGE - 1)
    code.put("cmp", offset, _PAGE - count * step)
    code.put("ja", spanning := code.label())
    return code.arms(lambda: [fetch(None)], spanning, lambda: [masked()])[0]


def _vector_bytes(code: VectorBuilder) -> int:
    return 32 if code.is_narrow else LINE


def _needed_pages(code: VectorBuilder, offsets: Vector, sizes: Sequence[int], table: Operand, width: int) -> Vector:
    """In every byte, the bits of the pages that the lanes reach. `table` has the table's offset in its page."""

    def apply(name: str, *sources: Vector | Operand | int) -> Vector:
        return code.make(name, width_for(len(sizes)), *sources)

    start = apply("vpaddd", offsets, code.broadcast(table.at(32), width_for(len(sizes))))
    end = apply("vpaddd", start, constants.lanes(max(size - 1, 0) for size in sizes))
    ones = apply("vmovdqa32", constants.lanes(0x01010101 * bool(size) for size in sizes))
    bits = apply("vpord", *(apply("vpsllvd", ones, apply("vpsrld", at, _PAGE_BITS)) for at in (start, end)))
    for distance in (distance for distance in (8, 4, 2, 1) if distance < len(sizes)):
        if distance > 2 and code.is_narrow:
            moved = apply("vperm2i128", bits, bits, 1)
        elif distance > 2:
            moved = apply("valignd", bits, bits, distance)
        else:
            moved = apply("vpshufd", bits, 0x4E if distance == 2 else 0xB1)
        bits = apply("vpord", bits, moved)
    return code.make("vpbroadcastd", width, bits.at(128))
