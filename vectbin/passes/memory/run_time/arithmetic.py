"""Arithmetic in a stub that must keep the flags."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import lcm

from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RAX, Operand
from vectbin.ir import registers
from vectbin.passes.memory.run_time.sources import Source


@contextmanager
def keeping_flags(code: Builder, live: int) -> Iterator[None]:
    """None of the program's registers changes at the start, and at the end only rax does."""
    if not live & registers.FLAGS:
        yield
        return
    kept = code.general("flags")
    code.put("mov", kept, code.claim(RAX))
    code.macro("flags_to_rax")
    code.put("xchg", kept, RAX)
    yield
    code.put("mov", RAX, kept)
    code.macro("flags_from_rax")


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
