"""Compute an extent's start, span and stride at its site."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import lcm

from vectbin.analysis.bounds.run_time.extent import RunTimeExtent
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import RAX, Operand
from vectbin.ir import registers
from vectbin.passes.memory.run_time.sources import Source

MAX_SPAN = 1 << 30
"""Offsets are dwords in a sweep. A longer extent counts as empty, and so does one of negative length."""


@contextmanager
def keeping_flags(code: Builder, live: int, slot: Operand) -> Iterator[None]:
    """`slot` is the address of a free qword. No register changes at the start, and at the end only rax does."""
    if live & registers.FLAGS:
        code.put("mov", code.general("offset"), code.claim(RAX))
        code.macro("stash_flags", slot)
        code.put("mov", RAX, code.general("offset"))
    yield
    if live & registers.FLAGS:
        code.macro("unstash_flags", slot)


def locate(code: Builder, extent: RunTimeExtent, sources: Mapping[Symbol, Source]) -> None:
    """Set the roles `address`, `table` to the start, `offset` to the difference, `span`, and for rows `stride`."""
    address, table, offset, span = map(code.general, ("address", "table", "offset", "span"))
    code.put("lea", address, address_of(extent.moment.operation.instruction))
    evaluate(code, extent.start, sources, table)
    evaluate(code, extent.span, sources, span)
    if extent.stride:
        evaluate(code, extent.stride - 1, sources, code.general("stride"))
        _limit(code, code.general("stride"), MAX_SPAN)
        code.put("add", code.general("stride"), 1)
    _limit(code, span, 0)
    code.put("mov", offset, address)
    code.put("sub", offset, table)


def _limit(code: Builder, value: Operand, instead: int) -> None:
    code.put("mov", code.general("offset").at(32), instead)
    code.put("cmp", value, MAX_SPAN)
    code.put("cmova", value, code.general("offset"))


def evaluate(code: Builder, form: Polynomial, sources: Mapping[Symbol, Source], total: Operand) -> None:
    """Rounded down. The roles `offset` and `row` are scratch."""
    denominator = lcm(*(factor.denominator for factor in form.terms.values()))
    part, whole = code.general("offset"), form * denominator
    code.put("movabs", total, int(whole.constant))
    for (first, *others), factor in whole.variable.terms.items():
        sources[first].fetch(code, part)
        for symbol in others:
            sources[symbol].fetch(code, code.general("row"))
            code.put("imul", part, code.general("row"))
        if abs(factor) != 1:
            code.put("imul", part, part, abs(int(factor)))
        code.put("add" if factor > 0 else "sub", total, part)
    if denominator > 1:
        code.put("sar", total, denominator.bit_length() - 1)
