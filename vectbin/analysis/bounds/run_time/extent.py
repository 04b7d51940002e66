"""The start, the span and the stride of a secret address, as polynomials in public values."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

from vectbin.analysis.bounds.run_time.elimination import Eliminator
from vectbin.analysis.bounds.run_time.forms import Forms, Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.place_names import describe_object
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.ir import clone_ids
from vectbin.ir.instruction import Operation
from vectbin.ir.x86 import LINE


@dataclass(frozen=True, eq=False)
class RunTimeExtent:
    """The address is `start` plus at most `span`."""

    moment: Moment
    start: Polynomial
    span: Polynomial
    step: int
    """It is expected to divide every offset."""
    stride: Polynomial | None
    """For the rows of a matrix, of which only one element each is wanted: how far apart they are."""


class RunTimeExtents:
    """For the addresses in one function."""

    def __init__(self, views: AnalysisRuns) -> None:
        self._views = views
        self._found: dict[int, RunTimeExtent | None] = {}

    @cached_property
    def forms(self) -> Forms:
        return Forms(self._views)

    @cached_property
    def eliminator(self) -> Eliminator:
        return Eliminator(self.forms)

    def of(self, operation: Operation) -> RunTimeExtent | None:
        if operation.address not in self._found:
            try:
                self._found[operation.address] = self._find(operation)
            except OverBudget:
                self._found[operation.address] = None
        return self._found[operation.address]

    def _find(self, operation: Operation) -> RunTimeExtent | None:
        block, eliminator = self.forms.function.block_of[operation.address].address, self.eliminator
        if (moment := self.forms.moments(block).get(operation.address)) is None:
            return None
        address = self.forms.of(moment, operation.access.memory[0].address)
        secrets = [symbol for symbol in address.symbols() if not eliminator.is_public(symbol, block)]
        factors = [factor for symbol in secrets if (factor := address.factor_of(symbol))]
        if not secrets or len(factors) < len(secrets):
            return None
        # The index is bounded by itself, so that its bound is a whole number of steps.
        step = gcd(*(int(x) for factor in factors for x in factor.terms.values()))
        if len(secrets) == 1 and (sign := factors[0].sign):
            part, scale = Polynomial.of(secrets[0]) * sign, factors[0] * sign
        else:
            secret = {x: by / step for x, by in address.terms.items() if any(symbol in secrets for symbol in x)}
            part, scale = Polynomial(secret), Polynomial.of(step)
        high = eliminator.upper(part, block)
        low = high and eliminator.upper(-part, block)
        if high is None or low is None:
            return None
        start, span = address - (part + low) * scale, (high + low) * scale
        if not (_has_pointer(start) and _has_pointer(start + span)) or span.is_at_most_zero:
            return None
        if any(factor.denominator != 1 for factor in low.terms.values()):
            return RunTimeExtent(moment, start, span, 1, None)
        return RunTimeExtent(moment, start, span, step, None if scale.is_constant and step <= LINE else scale)


def in_words(form: Polynomial) -> str:
    """As in `4*arg2 - 4`."""
    text = ""
    for monomial, factor in sorted(form.terms.items(), key=lambda term: (not term[0], term[1] < 0, abs(term[1]))):
        number = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
        text += f" {'+' if factor > 0 else '-'} {'*'.join([*number, *map(_name, monomial)])}"
    return text.removeprefix(" + ").strip() or "0"


def _name(symbol: Symbol) -> str:
    assert symbol.name is not None
    if isinstance(symbol.name, Root):
        return f"{symbol.name.key:#x}" if symbol.name.in_file else describe_object(symbol.name)
    at, which = symbol.name.definition
    if at is not None:
        return f"(a value from {clone_ids.address_of(at):#x})"
    root = Root(Kind.INPUT, which[1], which[0]) if isinstance(which, tuple) else Root(Kind.INPUT, which)
    return describe_object(root).removesuffix("->")


def _has_pointer(form: Polynomial) -> bool:
    return any(symbol.is_pointer and form.at((symbol,)) == 1 for symbol in form.symbols())
