"""Sweep a table that is not known to be readable as a whole.

The program reads some entry of it, so a table that lies within one page is readable. Its address is public, and a
branch tests for that. A table that spans two pages is read under masks that cover a page only if some index
falls in it. Beside an unmapped page those masks are the same for every index, and so is the time.
"""

from collections.abc import Callable, Mapping

from vectbin.codegen import constants
from vectbin.codegen.inst import Operand
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.passes.memory.vectorize.candidates import MAX_LINES
from vectbin.passes.memory.vectorize.fetch import Fetcher, lines_at
from vectbin.passes.memory.vectorize.lanes import LookupLane

_PAGE_BITS = 12
_PAGE = 1 << _PAGE_BITS
_SIDE = MAX_LINES * LINE
_STRIP = bytes([1]) * _SIDE + bytes([2]) * _SIDE
"""A bit for the page of each byte, on either side of a boundary."""


def sweep(fetcher: Fetcher, base: TableBase, lanes: Mapping[int, LookupLane]) -> Vector:
    code, lane = fetcher.code, next(iter(lanes.values()))
    count, narrow, plain = lane.host.lines, lane.is_narrow, lines_at(base.address)
    offset, strip = code.general("first"), code.general("second")
    fetcher.prepare(count, narrow)

    def masked() -> Vector:
        needed = _needed_pages(fetcher, lanes, narrow, offset)
        code.put("lea", strip, constants.data(_STRIP) + (_SIDE - _PAGE))

        def line(number: int) -> Vector:
            mask = code.make("vptestmb", 512, needed, strip + offset + LINE * number, kind="mask")
            loaded = code.make("vmovdqu8", 512, plain(number), mask=mask)
            code.under_secret_masks.add(loaded.register.number)
            return loaded

        return fetcher.apart().in_place(line, count, narrow)

    code.put("lea", offset, base.address)
    code.put("and", offset, _PAGE - 1)
    code.put("cmp", offset, _PAGE - count * LINE)
    return code.either("ja", lambda: fetcher.apart().in_place(plain, count, narrow), masked)


def _needed_pages(fetcher: Fetcher, lanes: Mapping[int, LookupLane], narrow: bool, table: Operand) -> Vector:
    """In every byte, the bits of the pages that the lanes reach. `table` has the table's offset in its page."""
    apply = fetcher.apply

    def for_each(number: Callable[[LookupLane], int]) -> Operand:
        return constants.lanes(number(lanes[n]) if n in lanes else 0 for n in range(fetcher.lanes))

    offset = apply("vpandd", fetcher.index, for_each(lambda lane: lane.offset_bits))
    offset = offset if narrow else apply("vpslld", offset, 2)
    start = apply("vpaddd", offset, apply("vpbroadcastd", table.at(32)))
    end = apply("vpaddd", start, for_each(lambda lane: min(lane.candidate.lookup.size, 4) - 1))
    ones = apply("vmovdqa32", for_each(lambda _: 0x01010101))
    bits = apply("vpord", *(apply("vpsllvd", ones, apply("vpsrld", at, _PAGE_BITS)) for at in (start, end)))
    for distance in (distance for distance in (8, 4, 2, 1) if distance < fetcher.lanes):
        if distance > 2:
            moved = apply("valignd", bits, bits, distance)
        else:
            moved = apply("vpshufd", bits, 0x4E if distance == 2 else 0xB1)
        bits = apply("vpord", bits, moved)
    return fetcher.code.make("vpbroadcastd", 512, bits.at(128))
