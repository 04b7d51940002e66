"""Sweep tables in place by whole cache lines, since a load that spans two counts twice.

A table that starts `s` dwords into a line is read from the start of that line, with `s` added to each index. Its
last `s` dwords, whose indices wrap around, are loaded over the first `s` of the first line. The mask for that is
public, and nothing is read outside the lines that the table lies in.
"""

from collections.abc import Iterator, Sequence

from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import Operand
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.passes.memory.vectorize.dwordwise.fetch import Fetcher

_WHOLE_DWORDS = LINE - 4
"""The bits of an address that count the dwords before it in its line."""


def sweep(fetcher: Fetcher, base: TableBase, tables: Sequence[tuple[int, int]]) -> Iterator[Vector]:
    """Each table has its distance from `base`, in whole lines, and a number of lines that is a power of two."""
    code, first = fetcher.code, fetcher.code.general("first")
    code.put("lea", first, base.address)
    start = code.make("vpbroadcastd", 512, first.at(32))
    code.put("and", first, ~_WHOLE_DWORDS)
    skew = code.make("vpandd", 512, start, lanes([_WHOLE_DWORDS] * 16))
    wrapped = code.make("vpcmpgtd", 512, skew, lanes(range(0, LINE, 4)), kind="mask")
    shifted = Fetcher(code, fetcher.apply("vpaddd", fetcher.index, fetcher.apply("vpsrld", skew, 2)), fetcher.lanes)

    def one(table: Operand, count: int) -> Vector:
        def line(number: int) -> Operand | Vector:
            if number:
                return table + LINE * number
            return code.update("vmovdqu32", 512, code.make("vmovdqu32", 512, table), table + LINE * count, mask=wrapped)

        return shifted.in_place(line, count, narrow=False)

    for distance, count in tables:
        yield one(first + LINE * distance, count)
