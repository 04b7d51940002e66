"""Fetch an element from an extent of run-time length, by masked loads of the aligned vectors that it covers."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from vectbin.analysis.bounds.run_time.polynomials import Symbol
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RCX, Operand
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time.arithmetic import MAX_SPAN, keeping_flags, locate
from vectbin.passes.memory.run_time.sources import Source

_UNROLLED = 4
_BEYOND = MAX_SPAN + (1 << 20)
"""An offset that no sweep reaches."""


class MaskedLoads(NamedTuple):
    """A target's part of the sweep."""

    vector: int
    """The bytes of one."""
    begin: Callable[[], None]
    """Aim at the role `offset`, which is scratch after that, and round the role `table` down to a vector."""
    load: Callable[[Operand, int], None]
    """The next vectors: their address, and how many."""
    skip: Callable[[Operand], None]
    """Pass over the bytes in a register, which it may change. They are whole vectors, and may be negative."""
    end: Callable[[], None]


def method(lookup: Lookup) -> str:
    assert lookup.reach.run_time is not None
    return f"masked loads over {'each row of ' * bool(lookup.reach.run_time.stride)}a table of run-time length"


def fetch(
    code: Builder,
    lookup: Lookup,
    sources: Mapping[Symbol, Source],
    masks: MaskedLoads,
    live: int,
    slot: Operand,
    outside: Operand,
) -> None:
    """If the real path misses, go to `outside` with the address as the sum of the roles `table` and `offset`.

    `slot` is the address of a free qword.
    """
    extent, inside = lookup.reach.run_time, code.label()
    assert extent is not None
    address, table, offset, span, row = map(code.general, ("address", "table", "offset", "span", "row"))
    code.tags |= {"masked", "guard"}
    with keeping_flags(code, live, slot):
        locate(code, extent, sources)
        code.put("mov", row.at(32), _BEYOND)
        code.put("mov", code.claim(RCX).at(32), int(bool(extent.stride)))  # whether the element was missed
        code.put("cmp", offset, span)
        code.put("cmova", offset, row)
        if not extent.stride:
            code.put("seta", RCX.at(8))
        code.put("mov", row, table)
        masks.begin()
        (_rows if extent.stride else _whole)(code, lookup.size, masks)
        masks.end()
        with code.when(predicated=True):
            code.put("and", RCX, PREDICATE.at(64))
    code.put("jrcxz", inside)
    code.put("mov", table, address)
    code.put("mov", offset.at(32), 0)
    code.put("jmp", outside)
    code.place(inside)


def _whole(code: Builder, size: int, masks: MaskedLoads) -> None:
    """No vector lies past the extent's last page, since an empty mask is slow where nothing is mapped."""
    table, left, row, step = *map(code.general, ("table", "span", "row")), _UNROLLED * masks.vector
    rest = code.label()
    code.put("and", row.at(32), masks.vector - 1)
    code.put("lea", left, left + row + (size - step))
    code.put("test", left, left)
    code.put("jle", rest)
    top = code.place()
    masks.load(table, _UNROLLED)
    code.put("add", table, step)
    code.put("sub", left, step)
    code.put("jg", top)
    code.place(rest)
    code.put("add", left, step)
    top = code.place()
    masks.load(table, 1)
    code.put("add", table, masks.vector)
    code.put("sub", left, masks.vector)
    code.put("jg", top)


def _rows(code: Builder, size: int, masks: MaskedLoads) -> None:
    address, table, part, left, row, stride = map(code.general, ("address", "table", "offset", "span", "row", "stride"))
    top = code.place()
    code.put("mov", part.at(32), 0)
    code.put("cmp", row, address)
    code.put("cmove", RCX, part)
    code.put("mov", part, row)
    code.put("and", part, -masks.vector)
    code.put("sub", part, table)
    code.put("add", table, part)
    masks.skip(part)
    within = code.place()
    masks.load(table, 1)
    code.put("add", table, masks.vector)
    code.put("lea", part, row + size)
    code.put("sub", part, table)
    code.put("jg", within)
    code.put("add", row, stride)
    code.put("sub", left, stride)
    code.put("jae", top)
