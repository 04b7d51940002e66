"""Fetch an element from an extent of run-time length, by masked loads of the aligned vectors that it covers."""

from collections.abc import Callable
from typing import NamedTuple

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RCX, Operand
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time.arithmetic import keeping_flags
from vectbin.passes.memory.run_time.base import MAX_SPAN, RunTimeBase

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
    kind = "masked loads" if lookup.reach.evidence is Readability.UNPROVEN else "compare and select"
    return f"{kind} over {'each row of ' * bool(lookup.reach.run_time.stride)}a table of run-time length"


def fetch(code: Builder, size: int, base: RunTimeBase, way: MaskedLoads | Operand, outside: Operand) -> None:
    """By masks, or else by plain loads of what is readable, into the qword at an address.

    If the real path misses, go to `outside` with the address as the sum of the roles `table` and `offset`.
    """
    inside = code.label()
    code.tags.add("guard")
    with keeping_flags(code, base.live):
        base.set_roles(code)
        code.claim(RCX)  # whether the element was missed
        if isinstance(way, MaskedLoads):
            _under_masks(code, size, bool(base.extent.stride), way)
        else:
            _one_by_one(code, size, way)
        with code.when(predicated=True):
            code.put("and", RCX, PREDICATE.at(64))
    code.put("jrcxz", inside)
    code.put("mov", code.general("table"), code.general("address"))
    code.put("mov", code.general("offset").at(32), 0)
    code.put("jmp", outside)
    code.place(inside)


def _under_masks(code: Builder, size: int, has_rows: bool, masks: MaskedLoads) -> None:
    table, offset, span, row = map(code.general, ("table", "offset", "span", "row"))
    code.tags.add("masked")
    code.put("mov", row.at(32), _BEYOND)
    code.put("mov", RCX.at(32), int(has_rows))
    code.put("cmp", offset, span)
    code.put("cmova", offset, row)
    if not has_rows:
        code.put("seta", RCX.at(8))
    code.put("mov", row, table)
    masks.begin()
    (_rows if has_rows else _whole)(code, size, masks)
    masks.end()


def _one_by_one(code: Builder, size: int, result: Operand) -> None:
    address, table, element, left, found = map(code.general, ("address", "table", "offset", "span", "row"))
    done, zero = code.label(), code.general("stride")
    code.put("mov", RCX.at(32), 1)
    code.put("mov", found.at(32), 0)
    code.put("mov", zero.at(32), 0)
    code.put("test", table, table)
    code.put("jz", done)
    top = code.place()
    code.fetch(element, (table + 0).at(8 * size))
    code.put("cmp", table, address)
    code.put("cmove", found, element)
    code.put("cmove", RCX, zero)
    code.put("add", table, size)
    code.put("sub", left, size)
    code.put("jae", top)
    code.place(done)
    code.put("mov", result, found)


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
