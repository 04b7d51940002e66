"""Look a vector of indices up in a table, reading every line of it whatever they are."""

from collections.abc import Callable, Iterator

from vectbin.analysis.extents import LINE
from vectbin.rewrite.bases import Base
from vectbin.rewrite.network.code import Code, Operand, Vector, kind_for
from vectbin.rewrite.network.layouts import Layout, Nibbles, Packed

_Line = Callable[[int], Operand]


class Fetcher:
    """For one vector of indices. Trees share its masks, and ignore the bits of an index above those they need."""

    def __init__(self, code: Code, index: Vector, lanes: int) -> None:
        self.code, self.index, self.lanes, self.kind = code, index, lanes, kind_for(lanes)
        self._made: dict[tuple[str, Vector], Vector] = {}

    def columns(self, layout: Layout, bits: int) -> Iterator[Vector]:
        index = self._packed(layout.inner, bits) if layout.inner else self.index
        for column in layout.columns:
            yield self._packed(column, bits) if isinstance(column, Packed) else self._nibbles(column, index)

    def in_place(self, base: Base, lines: int, narrow: bool) -> Vector:
        """The indices count dwords, or bytes if the elements are `narrow`."""

        def line(number: int) -> Operand:
            return lambda assigned: f"[{base.operand(assigned)}+{LINE * number}]"

        if not narrow:
            return self._tree(self.index, line, 0, lines, base.reads)
        dwords = self._derived("vpsrld", self.index, "2")
        shift = self._and(self._derived("vpslld", self.index, "3"), 24)
        return self._binary("vpsrlvd", self._tree(dwords, line, 0, lines, base.reads), shift)

    def _packed(self, table: Packed, bits: int) -> Vector:
        start, part = self.code.pool.lanes(table.dwords), 8 * table.width
        shift = None
        if table.low < bits:
            lowered = self._derived("vpsrld", self.index, str(table.low - part.bit_length() + 1))
            shift = self._and(lowered, ((1 << bits - table.low) - 1) * part)
        found = self._tree(self.index, lambda number: lambda _: f"[{start}+{LINE * number}]", 0, table.lines, 0)
        return self._binary("vpsrlvd", found, shift) if shift else found

    def _nibbles(self, table: Nibbles, index: Vector) -> Vector:
        total = None
        for number, digits in enumerate(table.digits):
            digit = self._derived("vpsrld", index, str(4 * number)) if number else index
            found = self.code.add(f"vpermd zmm{{0}}, zmm{{1}}, {self.code.lanes(digits)}", digit)
            total = self._binary("vpxord", total, found) if total else found
        assert total is not None
        return total

    def _tree(self, index: Vector, line: _Line, first: int, count: int, reads: int) -> Vector:
        add, kind = self.code.add, self.kind
        if count == 1:
            return add("vpermd zmm{0}, zmm{1}, {operand}", index, operand=line(first), reads=reads)
        if count == 2:
            low = add("vmovdqu32 zmm{0}, {operand}", operand=line(first), reads=reads)
            return add(
                "vpermt2d zmm{0}, zmm{2}, {operand}", low, index, in_place=True, operand=line(first + 1), reads=reads
            )
        half = 1 << (count - 1).bit_length() - 1
        low = self._tree(index, line, first, half, reads)
        mask = self._once(f"vptestmd k{{0}}, {kind}{{1}}, {self._everywhere(16 * half)}", index)
        high = self._tree(index, line, first + half, count - half, reads)
        return add(f"vpblendmd {kind}{{0}} {{{{k{{3}}}}}}, {kind}{{1}}, {kind}{{2}}", low, high, mask)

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

    def _binary(self, mnemonic: str, left: Vector, right: Vector) -> Vector:
        return self.code.add(f"{mnemonic} {self.kind}{{0}}, {self.kind}{{1}}, {self.kind}{{2}}", left, right)
