"""Fetch an element from an extent of run-time length, by masked loads of the aligned vectors that it covers."""

from collections.abc import Iterator
from contextlib import contextmanager

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RCX, Operand
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time.base import MAX_SPAN, RunTimeBase
from vectbin.passes.memory.run_time.masks import Groups, MaskedLoads

BEYOND = MAX_SPAN + (1 << 20)
"""An offset that no sweep reaches."""


def method(lookup: Lookup) -> str:
    extent, is_masked = lookup.reach.run_time, lookup.reach.evidence is Readability.UNPROVEN
    table = f"{'each row of ' * bool(extent.stride)}a table of run-time length" if extent else "the table in place"
    return f"{'masked loads' if is_masked else 'compare and select'} over {table}"


def fetch(code: Builder, size: int, base: RunTimeBase, way: MaskedLoads | Groups | Operand, outside: Operand) -> None:
    """Row by row, by groups, or else by plain loads of what is readable, into the qword at an address.

    If the real path misses, go to `outside` with the address as the sum of the roles `table` and `offset`.
    """
    with guarded(code, base, outside):
        code.claim(RCX)
        if isinstance(way, MaskedLoads):
            by_rows(code, size, way)
            way.end()
        elif isinstance(way, Groups):
            _guarded_groups(code, size, way)
        else:
            _one_by_one(code, size, min(size, base.reach.step), way)


@contextmanager
def guarded(code: Builder, base: RunTimeBase, outside: Operand) -> Iterator[None]:
    """Around code that gets the roles of `base`, may change the flags, and says in rcx whether it missed."""
    inside = code.label()
    code.tags.add("guard")
    with keeping_flags(code, base.live):
        base.set_roles(code)
        yield
        with code.when(predicated=True):
            code.put("and", RCX, PREDICATE.at(64))
    code.put("jrcxz", inside)
    code.put("mov", code.general("table"), code.general("address"))
    code.put("mov", code.general("offset").at(32), 0)
    code.put("jmp", outside)
    code.place(inside)


def by_groups(code: Builder, groups: Groups, extent: int | Operand) -> None:
    """From the role `table` on. `extent` is a number of bytes, or an address that is one. It changes the flags."""
    table, offset, end = map(code.general, ("table", "offset", "row"))
    if groups.is_masked:
        code.tags.add("masked")
    code.put("mov", end, table)
    code.put("and", end.at(32), groups.size - 1)
    code.put("add", offset, end)
    code.put("lea", end, table + extent if isinstance(extent, int) else extent + table)
    code.put("and", table, -groups.size)
    groups.begin()
    code.put(".p2align 6")  # the loop fits in a line, and is slower across two
    top = code.place()
    groups.load(table + 0)
    code.put("add", table, groups.size)
    code.put("cmp", table, end)
    code.put("jb", top)
    groups.end()


def _guarded_groups(code: Builder, size: int, groups: Groups) -> None:
    offset, span, beyond = map(code.general, ("offset", "span", "row"))
    code.put("mov", beyond.at(32), BEYOND)
    with code.when(predicated=True):
        code.put("cmp", PREDICATE.at(64), 0)
        code.put("cmove", offset, beyond)
    code.put("mov", RCX.at(32), 0)
    code.put("cmp", offset, span)
    code.put("cmova", offset, beyond)
    code.put("seta", RCX.at(8))
    by_groups(code, groups, span + size)


def _one_by_one(code: Builder, size: int, step: int, result: Operand) -> None:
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
    code.put("add", table, step)
    code.put("sub", left, step)
    code.put("jae", top)
    code.place(done)
    code.put("mov", result, found)


def by_rows(code: Builder, size: int | Operand, masks: MaskedLoads) -> None:
    """All but `masks.end`. rcx is left zero if a row had the address."""
    address, table, part, left, row, stride = map(code.general, ("address", "table", "offset", "span", "row", "stride"))
    code.tags.add("masked")
    code.put("mov", row.at(32), BEYOND)
    code.put("mov", RCX.at(32), 1)
    code.put("cmp", part, left)
    code.put("cmova", part, row)
    code.put("mov", row, table)
    masks.begin()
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
    masks.load(table)
    code.put("add", table, masks.vector)
    code.put("lea", part, row + size)
    code.put("sub", part, table)
    code.put("jg", within)
    code.put("add", row, stride)
    code.put("sub", left, stride)
    code.put("jae", top)
