"""Sweep tables in place by whole cache lines, since a load that spans two counts twice.

A table that starts `s` dwords into a line is read from the start of that line, with `s` added to each index. Its
last `s` dwords, whose indices wrap around, are loaded over the first `s` of the first line. The mask for that is
public, and nothing is read outside the lines that the table lies in.
"""

from collections.abc import Iterator, Sequence

from vectbin.analysis.bounds.extents import LINE
from vectbin.passes.memory.table_base import Base
from vectbin.passes.memory.vectorize.code import Vector
from vectbin.passes.memory.vectorize.fetch import Fetcher, Line

_WHOLE_DWORDS = LINE - 4
"""The bits of an address that count the dwords before it in its line."""


def sweep(fetcher: Fetcher, base: Base, tables: Sequence[tuple[int, int]]) -> Iterator[Vector]:
    """Each table has its distance from `base`, in whole lines, and a number of lines that is a power of two."""
    code = fetcher.code
    code.scalar("lea {first}, {operand}", fetcher.plain_lines(base)(0).operand, base.reads)
    start = code.add("vpbroadcastd zmm{0}, {first_dword}")
    code.scalar(f"and {{first}}, {~_WHOLE_DWORDS}")
    skew = code.add(f"vpandd zmm{{0}}, zmm{{1}}, {code.lanes([_WHOLE_DWORDS] * 16)}", start)
    wrapped = code.add(f"vpcmpgtd k{{0}}, zmm{{1}}, {code.lanes(range(0, LINE, 4))}", skew)
    dwords = code.add(f"vpsrld {fetcher.kind}{{0}}, {fetcher.kind}{{1}}, 2", skew)
    shifted = Fetcher(code, fetcher.binary("vpaddd", fetcher.index, dwords), fetcher.lanes)

    def one(distance: int, count: int) -> Vector:
        def line(number: int) -> Line:
            address = f"[{{first}}+{LINE * (distance + number)}]"
            if number:
                return Line(address)
            head = code.add(f"vmovdqu32 zmm{{0}}, {address}")
            tail = f"vmovdqu32 zmm{{0}} {{{{k{{2}}}}}}, [{{first}}+{LINE * (distance + count)}]"
            return Line(loaded=code.add(tail, head, wrapped, in_place=True))

        return shifted.in_place(line, count, narrow=False)

    for distance, count in tables:
        yield one(distance, count)
