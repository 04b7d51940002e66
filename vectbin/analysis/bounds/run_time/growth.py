"""How far an index can have got by each iteration, if a loop multiplies it, as a walk down a heap or a tree does."""

from fractions import Fraction
from math import ceil
from typing import NamedTuple

from vectbin.analysis.bounds.run_time.elimination import Eliminator
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.ir.structure import Loop

_FACTORS = range(2, 17)


class Growth(NamedTuple):
    """After n whole iterations, the address is at most `rest + rate * factor ** n`."""

    moment: Moment
    loop: Loop
    factor: int
    rate: Fraction
    rest: Polynomial


class _Bound(NamedTuple):
    """The same for one of the loop's variables."""

    factor: int
    rate: Fraction
    rest: Fraction


def growth(eliminator: Eliminator, moment: Moment, address: Polynomial) -> Growth | None:
    """In the innermost loop around an access. Raises OverBudget."""
    loops = (loop for loop in eliminator.forms.structure.loops() if moment.block in loop.blocks)
    loop = min(loops, key=lambda loop: len(loop.blocks), default=None)
    form = eliminator.upper_by_variables([address], moment.block, loop.head) if loop else None
    if loop is None or form is None:
        return None
    secrets = [symbol for symbol in form.symbols() if not eliminator.is_public(symbol, moment.block)]
    scale = form.factor_of(secrets[0]) if len(secrets) == 1 else None
    bound = scale and scale.is_constant and scale.constant > 0 and _bound(eliminator, loop, secrets[0])
    if not scale or not bound:
        return None
    rest = form.given({secrets[0]: Polynomial.of(0) + bound.rest})
    return Growth(moment, loop, bound.factor, bound.rate * scale.constant, rest)


def _bound(eliminator: Eliminator, loop: Loop, variable: Symbol, may_follow: bool = True) -> _Bound | None:
    """It is multiplied itself, or it follows another variable that is."""
    choices = (variable.choices or list)()
    first, step = (
        eliminator.upper_by_variables(forms, loop.head, loop.head) if forms else None
        for forms in ([x.form for x in choices if (x.block in loop.blocks) == is_back] for is_back in (False, True))
    )
    if first is None or not first.is_constant or step is None or len(step.variable.terms) != 1:
        return None
    (source, *others), by = next(iter(step.variable.terms.items()))
    added = max(step.constant, Fraction(0))
    if others or by <= 0 or source.block != loop.head:
        return None
    if source is variable:
        fixed = Fraction(ceil(added / (by - 1))) if by in _FACTORS else None
        return None if fixed is None else _Bound(int(by), max(first.constant + fixed, Fraction(1)), -fixed)
    if not may_follow or (other := _bound(eliminator, loop, source, may_follow=False)) is None:
        return None
    rate = by * other.rate / other.factor
    return _Bound(other.factor, rate, Fraction(ceil(max(by * other.rest + added, first.constant - rate))))
