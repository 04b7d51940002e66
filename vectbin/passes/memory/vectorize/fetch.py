"""Look a vector of indices up in a table, reading every line of it whatever they are."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

from vectbin.analysis.bounds.extents import LINE
from vectbin.passes.memory.table_base import Base
from vectbin.passes.memory.vectorize.code import Code, Operand, Vector, kind_for
from vectbin.passes.memory.vectorize.layouts import Layout, Nibbles, Packed


class Line(NamedTuple):
    """In memory, or loaded already."""

    text: str = "{operand}"
    operand: Operand | None = None
    reads: int = 0
    loaded: Vector | None = None


Lines = Callable[[int], Line]


class Fetcher:
    """For one vector of indices. Trees share its masks, and ignore the bits of an index above those they need."""

    def __init__(self, code: Code, index: Vector, lanes: int) -> None:
        self.code, self.index, self.lanes, self.kind = code, index, lanes, kind_for(lanes)
        self._made: dict[tuple[str, Vector], Vector] = {}

    def apart(self) -> "Fetcher":
        """For one arm of a branch, whose values no other code may use."""
        other = copy(self)
        other._made = dict(self._made)
        return other

    def columns(self, layout: Layout, bits: int) -> Iterator[Vector]:
        index = self._packed(layout.inner, bits) if layout.inner else self.index
        for column in layout.columns:
            yield self._packed(column, bits) if isinstance(column, Packed) else self._nibbles(column, index)

    @staticmethod
    def plain_lines(base: Base) -> Lines:
        return lambda number: Line(operand=lambda at: f"[{base.operand(at)}+{LINE * number}]", reads=base.reads)

    def prepare(self, count: int, narrow: bool) -> None:
        """Make the masks for a sweep in place now, so that both arms of a branch have them."""
        for level in range(1, (count - 1).bit_length()):
            self._mask(self._dwords(narrow), 1 << level)

    def in_place(self, lines: Lines, count: int, narrow: bool) -> Vector:
        """The indices count dwords, or bytes if the elements are `narrow`."""
        shift = self._and(self._derived("vpslld", self.index, "3"), 24) if narrow else None
        found = self._tree(self._dwords(narrow), lines, 0, count)
        return self.binary("vpsrlvd", found, shift) if shift else found

    def binary(self, mnemonic: str, left: Vector, right: Vector) -> Vector:
        return self.code.add(f"{mnemonic} {self.kind}{{0}}, {self.kind}{{1}}, {self.kind}{{2}}", left, right)

    def _dwords(self, narrow: bool) -> Vector:
        return self._derived("vpsrld", self.index, "2") if narrow else self.index

    def _packed(self, table: Packed, bits: int) -> Vector:
        start, part = self.code.pool.lanes(table.dwords), 8 * table.width
        shift = None
        if table.low < bits:
            lowered = self._derived("vpsrld", self.index, str(table.low - part.bit_length() + 1))
            shift = self._and(lowered, ((1 << bits - table.low) - 1) * part)
        found = self._tree(self.index, lambda number: Line(f"[{start}+{LINE * number}]"), 0, table.lines)
        return self.binary("vpsrlvd", found, shift) if shift else found

    def _nibbles(self, table: Nibbles, index: Vector) -> Vector:
        total = None
        for number, digits in enumerate(table.digits):
            digit = self._derived("vpsrld", index, str(4 * number)) if number else index
            found = self.code.add(f"vpermd zmm{{0}}, zmm{{1}}, {self.code.lanes(digits)}", digit)
            total = self.binary("vpxord", total, found) if total else found
        assert total is not None
        return total

    def _tree(self, index: Vector, lines: Lines, first: int, count: int) -> Vector:
        if count == 1:
            return self._with(lines(first), "vpermd zmm{0}, zmm{1}", index)
        if count == 2:
            low = lines(first)
            loaded = low.loaded or self._with(low, "vmovdqu32 zmm{0}")
            return self._with(lines(first + 1), "vpermt2d zmm{0}, zmm{2}", loaded, index, in_place=True)
        half, kind = 1 << (count - 1).bit_length() - 1, self.kind
        lower, mask = self._tree(index, lines, first, half), self._mask(index, half)
        upper = self._tree(index, lines, first + half, count - half)
        return self.code.add(f"vpblendmd {kind}{{0}} {{{{k{{3}}}}}}, {kind}{{1}}, {kind}{{2}}", lower, upper, mask)

    def _with(self, line: Line, text: str, *inputs: Vector, in_place: bool = False) -> Vector:
        """An instruction whose last operand is a line."""
        if line.loaded:
            return self.code.add(f"{text}, zmm{{{len(inputs) + 1}}}", *inputs, line.loaded, in_place=in_place)
        return self.code.add(f"{text}, {line.text}", *inputs, in_place=in_place, operand=line.operand, reads=line.reads)

    def _mask(self, index: Vector, lines: int) -> Vector:
        """The lanes whose line has this bit in its number."""
        return self._once(f"vptestmd k{{0}}, {self.kind}{{1}}, {self._everywhere(16 * lines)}", index)

    def _everywhere(self, value: int) -> str:
        return self.code.lanes([value] * 16)

    def _and(self, vector: Vector, mask: int) -> Vector:
        return self._derived("vpandd", vector, self._everywhere(mask))

    def _derived(self, mnemonic: str, vector: Vector, constant: str) -> Vector:
        return self._once(f"{mnemonic} {self.kind}{{0}}, {self.kind}{{1}}, {constant}", vector)

    def _once(self, text: str, vector: Vector) -> Vector:
        if (text, vector) not in self._made:
            self._made[text, vector] = self.code.add(text, vector)
        return self._made[text, vector]
