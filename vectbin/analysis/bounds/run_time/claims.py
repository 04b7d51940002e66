"""Show that a polynomial is at most zero, by trying each fact and each choice of its symbols in turn."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence

from vectbin.analysis.bounds.run_time.polynomials import Choice, Polynomial, Symbol
from vectbin.analysis.domain.labels import OverBudget

Cases = Callable[[Symbol, Polynomial, Sequence[Polynomial]], Iterable[tuple[Polynomial, list[Polynomial], Choice]]]
"""A polynomial and the facts about it, for each value that a symbol may be given."""


class Prover:
    def __init__(self, cases: Cases, blocks: Container[int | None], steps: int = 6000) -> None:
        """It looks into the choices that are made in these `blocks`, and has so many `steps` for all its claims."""
        self._cases, self._blocks, self._steps = cases, blocks, steps

    def holds(self, claim: Polynomial, facts: Sequence[Polynomial], cases: Mapping[Hashable, int | None] = {}) -> bool:
        """`cases` has the way that was taken at each choice so far. Raises OverBudget."""
        self._steps -= 1
        if self._steps < 0:
            raise OverBudget
        if claim.is_constant:
            return claim.constant < 1  # the claim that it bounds is a whole number
        symbol = max(claim.symbols(), key=lambda symbol: symbol.rank)
        factor = claim.at((symbol,))
        for fact in (*facts, *symbol.facts()):
            if (own := fact.at((symbol,))) * factor > 0:
                rest = [other for other in facts if other is not fact]
                if self.holds(claim - fact * (factor / own), rest, cases):
                    return True
        if not symbol.choices or symbol.is_carried or symbol.block not in self._blocks:
            return False
        ways = ((form, known, *choice.case) for form, known, choice in self._cases(symbol, claim, facts))
        return all(self.holds(x, known, {**cases, by: way}) for x, known, by, way in ways if cases.get(by, way) == way)
