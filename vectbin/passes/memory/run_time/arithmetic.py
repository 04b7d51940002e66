"""Compute a polynomial in a stub."""

from collections.abc import Mapping
from math import lcm

from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.run_time.sources import Source


def evaluate(code: Builder, form: Polynomial, sources: Mapping[Symbol, Source], total: Operand) -> None:
    """Rounded down. The roles `offset` and `row` are scratch."""
    denominator = lcm(*(factor.denominator for factor in form.terms.values()))
    whole = form * denominator
    constant, terms = int(whole.constant), sorted(whole.variable.terms.items(), key=lambda term: term[1] < 0)
    starts_with_term = bool(terms) and terms[0][1] > 0 and abs(constant) < 1 << 31
    if not starts_with_term:
        code.put("mov", total, constant)
    for number, ((first, *others), factor) in enumerate(terms):
        part = total if starts_with_term and not number else code.general("offset")
        sources[first].fetch(code, part)
        for symbol in others:
            sources[symbol].fetch(code, code.general("row"))
            code.put("imul", part, code.general("row"))
        if abs(factor) != 1:
            code.put("imul", part, part, abs(int(factor)))
        if part != total:
            code.put("add" if factor > 0 else "sub", total, part)
    if starts_with_term and constant:
        code.put("add", total, constant)
    if denominator > 1:
        code.put("sar", total, denominator.bit_length() - 1)
