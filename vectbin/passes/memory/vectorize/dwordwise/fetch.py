"""Look a vector of indices up in a table, reading every line of it whatever they are."""

from collections.abc import Iterator
from copy import copy

from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import Operand, RegisterKind
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder, width_for
from vectbin.passes.memory.vectorize.dwordwise.layouts import Nibbles, Packed, TableLayout
from vectbin.passes.memory.vectorize.pages import Loads


def lines_at(address: Operand) -> Loads:
    return lambda number: address + LINE * number


class Fetcher:
    """For one vector of indices. Trees share its masks, and ignore the bits of an index above those they need."""

    def __init__(self, code: VectorBuilder, index: Vector, lanes: int) -> None:
        self.code, self.index, self.lanes, self.width = code, index, lanes, width_for(lanes)
        self._made: dict[tuple[str, Vector, Operand | int], Vector] = {}

    def apart(self) -> "Fetcher":
        """For one arm of a branch, whose values no other code may use."""
        other = copy(self)
        other._made = dict(self._made)
        return other

    def columns(self, layout: TableLayout, bits: int) -> Iterator[Vector]:
        index = self._packed(layout.inner, bits) if layout.inner else self.index
        for column in layout.columns:
            yield self._packed(column, bits) if isinstance(column, Packed) else self._nibbles(column, index)

    def prepare(self, count: int, narrow: bool) -> None:
        """Make the masks for a sweep in place now, so that both arms of a branch have them."""
        for level in range(1, (count - 1).bit_length()):
            self._mask(self._dwords(narrow), 1 << level)

    def in_place(self, lines: Loads, count: int, narrow: bool) -> Vector:
        """The indices count dwords, or bytes if the elements are `narrow`."""
        shift = self._and(self._once("vpslld", self.index, 3), 24) if narrow else None
        found = self._tree(self._dwords(narrow), lines, 0, count)
        return self.apply("vpsrlvd", found, shift) if shift else found

    def apply(self, name: str, *sources: Vector | Operand | int) -> Vector:
        return self.code.make(name, self.width, *sources)

    def _dwords(self, narrow: bool) -> Vector:
        return self._once("vpsrld", self.index, 2) if narrow else self.index

    def _packed(self, table: Packed, bits: int) -> Vector:
        part, shift = 8 * table.width, None
        if table.low < bits:
            lowered = self._once("vpsrld", self.index, table.low - part.bit_length() + 1)
            shift = self._and(lowered, ((1 << bits - table.low) - 1) * part)
        found = self._tree(self.index, lines_at(lanes(table.dwords)), 0, table.lines)
        return self.apply("vpsrlvd", found, shift) if shift else found

    def _nibbles(self, table: Nibbles, index: Vector) -> Vector:
        total = None
        for number, digits in enumerate(table.digits):
            digit = self._once("vpsrld", index, 4 * number) if number else index
            found = self.code.make("vpermd", 512, digit, lanes(digits))
            total = self.apply("vpxord", total, found) if total else found
        assert total is not None
        return total

    def _tree(self, index: Vector, lines: Loads, first: int, count: int) -> Vector:
        code = self.code
        if count == 1:
            return code.make("vpermd", 512, index, lines(first))
        if count == 2:
            low = lines(first)
            loaded = low if isinstance(low, Vector) else code.make("vmovdqu32", 512, low)
            return code.update("vpermt2d", 512, loaded, index, lines(first + 1))
        half = 1 << (count - 1).bit_length() - 1
        lower, mask = self._tree(index, lines, first, half), self._mask(index, half)
        return code.make(
            "vpblendmd", self.width, lower, self._tree(index, lines, first + half, count - half), mask=mask
        )

    def _mask(self, index: Vector, lines: int) -> Vector:
        """The lanes whose line has this bit in its number."""
        return self._once("vptestmd", index, lanes([16 * lines] * 16), "mask")

    def _and(self, vector: Vector, mask: int) -> Vector:
        return self._once("vpandd", vector, lanes([mask] * 16))

    def _once(self, name: str, vector: Vector, constant: Operand | int, kind: RegisterKind = "vector") -> Vector:
        if (name, vector, constant) not in self._made:
            self._made[name, vector, constant] = self.code.make(name, self.width, vector, constant, kind=kind)
        return self._made[name, vector, constant]
