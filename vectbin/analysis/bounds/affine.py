"""Bound a term as a linear function of what it is made from, with each rounding as a variable of its own.

Intervals alone lose the link between `x` and `x / n * n`. This keeps it, so it bounds `x % n` however the compiler
wrote the division.
"""

from collections.abc import Callable
from fractions import Fraction
from math import ceil, floor

from vectbin.analysis.bounds.terms import Term
from vectbin.analysis.domain import intervals
from vectbin.analysis.domain.intervals import Range
from vectbin.ir.semantics import signed

_MAX_DEPTH = 32

_Variable = tuple[Term | None, int]
"""A term, or its remainder by a power of two other than 0. None is the number 1."""
_Form = dict[_Variable, Fraction]
_ONE: _Variable = (None, 0)


def bound(term: Term, range_of: Callable[[Term], Range]) -> Range:
    known = range_of(term)
    if known.size <= 256:
        return known
    solver = _Solver(range_of)
    low, high = solver.interval(solver.form(term, _MAX_DEPTH))
    return (
        intervals.meet(known, intervals.make(low, high, 1, term.width), term.width)
        if high - low < known.span
        else known
    )


class _Solver:
    def __init__(self, range_of: Callable[[Term], Range]) -> None:
        self.range_of = range_of
        self.limits: dict[_Variable, tuple[Fraction, Fraction]] = {_ONE: (Fraction(1), Fraction(1))}
        self.forms: dict[Term, _Form] = {}

    def interval(self, form: _Form) -> tuple[int, int]:
        ends = [sorted(factor * limit for limit in self.limits[variable]) for variable, factor in form.items()]
        return ceil(sum(low for low, _ in ends)), floor(sum(high for _, high in ends))

    def form(self, term: Term, depth: int) -> _Form:
        """An integer that equals the term modulo its width."""
        if term not in self.forms:
            form = self._derive(term, depth - 1) if depth else None
            self.forms[term] = form if form is not None else self._variable(term, self.range_of(term))
        return self.forms[term]

    def _variable(self, term: Term, reach: Range) -> _Form:
        self.limits[term, 0] = Fraction(reach.low), Fraction(reach.high)
        return {(term, 0): Fraction(1)}

    def _derive(self, term: Term, depth: int) -> _Form | None:
        if term.op == "constant":
            return {_ONE: Fraction(signed(term.constant, term.width) if term.width <= 64 else term.constant)}
        if term.op not in ("add", "sub", "mul", "shl", "shr", "sar", "and", "truncate", "zero_extend", "sign_extend"):
            return None
        first, last = term.args[0], term.args[-1]
        form = self.form(first, depth)
        if term.op in ("add", "sub"):
            return _sum(form, _scaled(self.form(last, depth), 1 if term.op == "add" else -1))
        if term.op == "truncate":
            low, high = self.interval(form)
            return form if high - low < 2 << term.width else None
        if term.op in ("zero_extend", "sign_extend"):
            return self._exact(first, form, term.op == "sign_extend")
        if term.op == "mul" and self.range_of(first).exact:
            first, last, form = last, first, self.form(last, depth)
        other = self.range_of(last)
        if not other.exact:
            return None
        if term.op in ("mul", "shl"):
            return _scaled(form, other.low if term.op == "mul" else 1 << other.low)
        divisor = -other.low if term.op == "and" else 1 << other.low
        exact = form if term.op == "and" else self._exact(first, form, term.op == "sar")
        if exact is None or divisor <= 0 or divisor & divisor - 1:
            return None
        dropped = (first, divisor)
        self.limits[dropped] = Fraction(0), Fraction(divisor - 1)
        rounded = _sum(exact, {dropped: Fraction(-1)})
        return rounded if term.op == "and" else _scaled(rounded, Fraction(1, divisor))

    def _exact(self, term: Term, form: _Form, is_signed: bool) -> _Form | None:
        """The term's signed or unsigned value itself, if `form` cannot be a multiple of the modulus away from it."""
        low, high = self.interval(form)
        known = (intervals.signed if is_signed else intervals.unsigned)(self.range_of(term), term.width)
        return form if max(high - known.low, known.high - low) < 1 << term.width else None


def _scaled(form: _Form, factor: int | Fraction) -> _Form:
    return {variable: old * factor for variable, old in form.items()}


def _sum(a: _Form, b: _Form) -> _Form:
    return {variable: a.get(variable, Fraction(0)) + b.get(variable, Fraction(0)) for variable in a | b}
