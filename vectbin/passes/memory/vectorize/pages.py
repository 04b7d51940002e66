"""Sweep a table that is not known to be readable as a whole.

The program reads some entry of it, so a table that lies within one page is readable. Its address is public, and a
branch tests for that. A table that spans two pages is read under masks that cover a page only if some index
falls in it. Beside an unmapped page those masks are the same for every index, and so is the time.
"""

from collections.abc import Mapping

from vectbin.analysis.bounds.extents import LINE
from vectbin.passes.memory.table_base import Base
from vectbin.passes.memory.vectorize.candidates import MAX_LINES
from vectbin.passes.memory.vectorize.code import Vector
from vectbin.passes.memory.vectorize.fetch import Fetcher, Line
from vectbin.passes.memory.vectorize.lanes import Lane

_PAGE_BITS = 12
_PAGE = 1 << _PAGE_BITS
_SIDE = MAX_LINES * LINE
_STRIP = bytes([1]) * _SIDE + bytes([2]) * _SIDE
"""A bit for the page of each byte, on either side of a boundary."""


def sweep(fetcher: Fetcher, base: Base, lanes: Mapping[int, Lane]) -> Vector:
    code, first = fetcher.code, next(iter(lanes.values()))
    count, narrow = first.host.lines, first.is_narrow
    plain = fetcher.plain_lines(base)
    fetcher.prepare(count, narrow)

    def masked() -> Vector:
        needed = _needed_pages(fetcher, lanes, narrow)
        code.scalar(f"lea {{second}}, [{code.pool.address(_STRIP)}+{_SIDE - _PAGE}]")

        def line(number: int) -> Line:
            mask = code.add(f"vptestmb k{{0}}, zmm{{1}}, [{{second}}+{{first}}+{LINE * number}]", needed)
            load = "vmovdqu8 zmm{0} {{k{1}}}{{z}}, {operand}"
            return Line(loaded=code.add(load, mask, operand=plain(number).operand, reads=base.reads, masked=True))

        return fetcher.apart().in_place(line, count, narrow)

    test = f"lea {{first}}, {{operand}}; and {{first}}, {_PAGE - 1}; cmp {{first}}, {_PAGE - count * LINE}"
    code.scalar(test, plain(0).operand, base.reads)
    return code.either("ja", lambda: fetcher.apart().in_place(plain, count, narrow), masked)


def _needed_pages(fetcher: Fetcher, lanes: Mapping[int, Lane], narrow: bool) -> Vector:
    """In every byte, the bits of the pages that the lanes reach. The first scratch register has the table's offset."""
    code, kind, every = fetcher.code, fetcher.kind, range(fetcher.lanes)

    def step(mnemonic: str, vector: Vector, constant: str) -> Vector:
        return code.add(f"{mnemonic} {kind}{{0}}, {kind}{{1}}, {constant}", vector)

    offset = step("vpandd", fetcher.index, code.lanes([lanes[n].offset_bits if n in lanes else 0 for n in every]))
    offset = offset if narrow else step("vpslld", offset, "2")
    start = fetcher.binary("vpaddd", offset, code.add(f"vpbroadcastd {kind}{{0}}, {{first_dword}}"))
    end = step(
        "vpaddd", start, code.lanes([min(lanes[n].probe.lookup.size, 4) - 1 if n in lanes else 0 for n in every])
    )
    ones = code.load(code.lanes([0x01010101 * (n in lanes) for n in every]), kind)
    bits = fetcher.binary(
        "vpord", *(fetcher.binary("vpsllvd", ones, step("vpsrld", at, str(_PAGE_BITS))) for at in (start, end))
    )
    for distance in (8, 4, 2, 1):
        if distance < fetcher.lanes:
            across = f"valignd {kind}{{0}}, {kind}{{1}}, {kind}{{1}}, {distance}"
            within = f"vpshufd {kind}{{0}}, {kind}{{1}}, {0x4E if distance == 2 else 0xB1}"
            bits = fetcher.binary("vpord", bits, code.add(across if distance > 2 else within, bits))
    return code.add("vpbroadcastd zmm{0}, xmm{1}", bits)
