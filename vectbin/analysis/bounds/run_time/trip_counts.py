"""How often a loop with a secret exit can go round, as a function of public values.

A test that every way back passes gives a count if each iteration brings it nearer to failing. Otherwise a variable, or
the distance between two, may be halved or doubled each time, as in a binary search or a walk down a heap.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

from vectbin.analysis.bounds.run_time.claims import Prover
from vectbin.analysis.bounds.run_time.elimination import Eliminator
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.analysis.domain.labels import OverBudget
from vectbin.ir.structure import Loop

_MAX_VARIABLES = 6


class TripCount(NamedTuple):
    """The way back is taken at most `form` times, or with `in_bits`, as often as that number has bits."""

    moment: Moment
    """At the loop's head."""
    form: Polynomial
    in_bits: bool


class _Way(NamedTuple):
    """Into the loop's head."""

    source: int
    facts: list[Polynomial]
    values: dict[Symbol, Polynomial]
    """What it gives the variables."""


def trip_count(eliminator: Eliminator, loop: Loop) -> TripCount | None:
    try:
        moment = next(iter(eliminator.forms.moments(loop.head).values()), None)
        found = next(_Ranker(eliminator, loop).counts(), None) if moment else None
    except OverBudget:
        return None
    return TripCount(moment, *found) if moment and found else None


class _Ranker:
    def __init__(self, eliminator: Eliminator, loop: Loop) -> None:
        self.eliminator, self.forms, self.loop = eliminator, eliminator.forms, loop
        self._holds = Prover(eliminator.cases, loop.blocks).holds
        sources = [at for at in self.forms.structure.predecessors[loop.head] if at not in self.forms.function.tails]
        sources = [at for at in sources if self.forms.moments(at)]
        tests = {source: eliminator.facts_on(source, loop.head) for source in sources}
        inside = (fact for source in sources if source in loop.blocks for fact in tests[source])
        self.variables = self._variables([symbol for fact in inside for symbol in fact.symbols()])
        ways = [_Way(source, tests[source], _given(self.variables, source)) for source in sources]
        self.back = [way for way in ways if way.source in loop.blocks]
        self.entries = [way for way in ways if way.source not in loop.blocks]

    def counts(self) -> Iterator[tuple[Polynomial, bool]]:
        if not self.back or not self.entries:
            return
        variables = [Polynomial.of(symbol) for symbol in self.variables]
        for rank in (*(a - b for a, b in permutations(variables, 2)), *variables):
            yield from self._halved(rank)
            yield from self._halved(rank + 1)
        for variable in variables:
            yield from self._doubled(variable)
        for fact in self.back[0].facts:
            yield from self._counted(-fact)

    def _halved(self, rank: Polynomial) -> Iterator[tuple[Polynomial, bool]]:
        if all(self._holds(rank.given(way.values) * 2 - rank, way.facts) for way in self.back):
            is_tested_last = all(self._holds(-rank.given(way.values) + 1, way.facts) for way in self.back)
            if is_tested_last or all(self._holds(-rank + 1, way.facts) for way in self.back):
                yield from ((x * Fraction(1, 1 + is_tested_last), True) for x in self._at_most(rank, self.entries))

    def _doubled(self, variable: Polynomial) -> Iterator[tuple[Polynomial, bool]]:
        for rank in (variable, variable + 1):
            starts_above_zero = all(self._holds(-rank.given(way.values) + 1, way.facts) for way in self.entries)
            if starts_above_zero and all(self._holds(rank * 2 - rank.given(x.values), x.facts) for x in self.back):
                yield from ((bound * Fraction(1, 2), True) for bound in self._at_most(rank, self.back))

    def _counted(self, rank: Polynomial) -> Iterator[tuple[Polynomial, bool]]:
        varying = {symbol for symbol in rank.symbols() if symbol.block in self.loop.blocks}
        if varying.isdisjoint(self.variables):
            return
        rank = rank.given(dict.fromkeys(varying - set(self.variables), Polynomial.of(0)))  # such as a varying step
        falls = [rank - rank.given(way.values) for way in self.back]
        step = max(min(fall.constant if fall.is_constant else 1 for fall in falls), 1)
        claims = ((claim, way) for fall, way in zip(falls, self.back, strict=True) for claim in (-rank, -fall + step))
        if all(self._holds(claim, way.facts) for claim, way in claims):
            unit = Fraction(1, 1 << min(int(step).bit_length() - 1, 8))
            yield from ((bound * unit + 1, False) for bound in self._at_most(rank, self.entries))

    def _at_most(self, rank: Polynomial, ways: Sequence[_Way]) -> Iterator[Polynomial]:
        """A public bound on what these ways make of it, if there is one."""
        bound = self.eliminator.upper_on([(rank.given(way.values), way.facts) for way in ways], self.loop.head)
        yield from () if bound is None else [bound]

    def _variables(self, tested: list[Symbol]) -> list[Symbol]:
        """The merges at the head that the tested symbols come from."""
        seen = dict.fromkeys(tested)
        for symbol in tested:
            if symbol.block in self.loop.blocks and len(seen) < 8 * _MAX_VARIABLES:
                fresh = [other for form in symbol.related() for other in form.symbols() if other not in seen]
                seen |= dict.fromkeys(fresh)
                tested += fresh
        return [symbol for symbol in seen if symbol.is_merge and symbol.block == self.loop.head][:_MAX_VARIABLES]


def _given(variables: Sequence[Symbol], source: int) -> dict[Symbol, Polynomial]:
    choices = ((symbol, choice) for symbol in variables for choice in (symbol.choices or tuple)())
    return {symbol: choice.form for symbol, choice in choices if choice.block == source}
