"""How far an index can have got by each iteration, if a loop multiplies it, as a walk down a heap or a tree does."""

from fractions import Fraction
from math import ceil
from typing import NamedTuple

from vectbin.analysis.bounds.run_time.elimination import Eliminator
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.ir.structure import Loop

_FACTORS = range(2, 17)


class Exponential(NamedTuple):
    """After n whole iterations, a value is at most `rest + rate * factor ** n`."""

    factor: int
    rate: Fraction
    rest: Polynomial


class Growth(NamedTuple):
    moment: Moment
    loop: Loop
    above: Exponential
    """For the address."""
    below: Exponential | None
    """For its negative, with the same factor."""


def growth(eliminator: Eliminator, moment: Moment, address: Polynomial) -> Growth | None:
    """In the innermost loop around an access. Raises OverBudget."""
    structure = eliminator.forms.structure
    loop = min((x for x in structure.loops() if moment.block in x.blocks), key=lambda x: len(x.blocks), default=None)
    if loop is None or not all(loop.blocks.issuperset(structure.predecessors[at]) for at in loop.blocks - {loop.head}):
        return None
    above = _of_address(eliminator, loop, moment.block, address, 1)
    if above is None or above.rate <= 0:
        return None
    below = _of_address(eliminator, loop, moment.block, address, -1)
    return Growth(moment, loop, above, below if below and below.factor == above.factor and below.rate < 0 else None)


def _of_address(eliminator: Eliminator, loop: Loop, block: int, address: Polynomial, sign: int) -> Exponential | None:
    """Here and below, what is bounded is the value times `sign`."""
    if (form := eliminator.upper_by_variables([address * sign], block, loop.head)) is None:
        return None
    secrets = [symbol for symbol in form.symbols() if not eliminator.is_public(symbol, block)]
    scale = form.factor_of(secrets[0]) if len(secrets) == 1 else None
    if scale is None or not scale.is_constant or scale.sign != sign:
        return None
    if (bound := _of_variable(eliminator, loop, secrets[0], sign)) is None:
        return None
    return Exponential(bound.factor, bound.rate * abs(scale.constant), form.given({secrets[0]: bound.rest * sign}))


def _of_variable(
    eliminator: Eliminator, loop: Loop, variable: Symbol, sign: int, may_follow: bool = True
) -> Exponential | None:
    """It is multiplied itself, or it follows another variable that is."""
    choices = (variable.choices or list)()
    ways = ([x.form * sign for x in choices if (x.block in loop.blocks) == is_back] for is_back in (False, True))
    first, step = (eliminator.upper_by_variables(forms, loop.head, loop.head) if forms else None for forms in ways)
    if first is None or not first.is_constant or step is None or len(step.variable.terms) != 1:
        return None
    (source, *others), by = next(iter((step.variable * sign).terms.items()))
    if others or by <= 0 or source.block != loop.head:
        return None
    if source is variable:
        if by not in _FACTORS:
            return None
        shift = ceil(step.constant / (by - 1))
        return Exponential(int(by), first.constant + shift, Polynomial.of(-shift))
    if not may_follow or (other := _of_variable(eliminator, loop, source, sign, may_follow=False)) is None:
        return None
    rate = by * other.rate / other.factor
    rest = ceil(max(by * other.rest.constant + step.constant, first.constant - rate))
    return Exponential(other.factor, rate, Polynomial.of(rest))
