"""Compute tables with GFNI, which applies an affine map to each byte of a vector, or to its inverse."""

from collections.abc import Mapping
from functools import cache

from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.vectorize import routing
from vectbin.passes.memory.vectorize.builder import Deferred, Vector, VectorBuilder
from vectbin.passes.memory.vectorize.bytewise.algebra import IDENTITY
from vectbin.passes.memory.vectorize.bytewise.forms import as_dwords, byte_in
from vectbin.passes.memory.vectorize.bytewise.layouts import TableLayout, by_inversion
from vectbin.passes.memory.vectorize.xor_forms import Form


def elements(code: VectorBuilder, index: Vector, layouts: Mapping[int, TableLayout]) -> dict[int, Form]:
    """For each position in `index` that has a layout. All must be computed."""

    @cache
    def mapped(name: str, function: bytes, source: Vector) -> Vector:
        return Deferred(lambda: code.make(name, 128, source, _matrix(function), function[0]))

    def affine(function: bytes) -> Vector:
        return index if IDENTITY.startswith(function) else mapped("vgf2p8affineqb", function, index)

    inverted = {at: by_inversion(layout) for at, layout in layouts.items() if layout.key.box}
    keys = routing.combine(code, *as_dwords({at: byte_in(affine(x.key.before), at) for at, x in inverted.items()}))

    def element(at: int, layout: TableLayout) -> Form:
        if layout.key.box:
            return layout.element(lambda function: byte_in(mapped("vgf2p8affineinvqb", function, keys), at))
        return layout.element(lambda function: byte_in(affine(bytes(function[x] for x in layout.key.before)), at))

    return {at: element(at, layout) for at, layout in {**layouts, **inverted}.items()}


def _matrix(function: bytes) -> Operand:
    """Of an affine map. Its first row is in the last byte, and bits that are past the map's table are ignored."""
    columns = [function[1 << bit] ^ function[0] for bit in range(len(function).bit_length() - 1)]
    rows = [sum((column >> row & 1) << bit for bit, column in enumerate(columns)) for row in reversed(range(8))]
    return lanes(rows * 2, 1)
