"""Ask z3 about bit vectors, within a budget of steps. It is a count, so that every run gives the same answers."""

import gc
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import z3

from vectbin.analysis.bounds.integers import Integers
from vectbin.analysis.domain.intervals import Range
from vectbin.ir.semantics import signed

Formula = Any
"""One of z3's bit vectors or truth values."""

_QUESTION_STEPS, _ARITHMETIC_STEPS, _HARD_STEPS = 150_000, 100_000, 1_500_000
_MAX_QUESTIONS = 600
_MAX_ALIGNMENT, _SMALL = 64, (1 << 24) - 1


class Undecided(Exception):
    """A question took too many steps."""


@contextmanager
def repeatable() -> Iterator[None]:
    """Hold off Python's collector of cycles, whose moments depend on all that the process has done.

    z3 gives the number of a freed formula to the next one and orders terms by number, so they would change its steps.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Prover:
    """A bound that it gives is sound even if some questions were not decided."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._context = z3.Context()
        self._names = self._questions = self._steps = 0
        self.true, self.false = z3.BoolVal(True, self._context), z3.BoolVal(False, self._context)
        self._facts: list[Formula] = []
        self._integers = Integers(self._context)
        self._inputs: dict[str, set[str]] = {}

    def allow(self, steps: int) -> None:
        """A new budget, in place of what is left."""
        self._budget, self._questions = self._steps + steps, 0

    def unknown(self, width: int) -> Formula:
        self._names += 1
        return z3.BitVec(f"u{self._names}", width, self._context)

    def choice(self) -> Formula:
        self._names += 1
        return z3.Bool(f"c{self._names}", self._context)

    def constant(self, value: int, width: int) -> Formula:
        return z3.BitVecVal(value, width, self._context)

    def assume(self, fact: Formula, given: Formula | None = None) -> None:
        self._facts.append(fact if given is None else z3.Implies(given, fact))

    def define(self, fact: Formula, results: Iterable[Formula], given: Formula | None = None) -> None:
        """Assume what ties some new unknowns to older ones."""
        self.assume(fact, given)
        for result in results:
            self._inputs |= dict.fromkeys(_unknowns_in(result), _unknowns_in(fact))

    def note_if_small(self, term: Formula) -> None:
        """Arithmetic is much quicker with a number whose sums cannot wrap around."""
        if term.size() >= 32 and not self.may_hold(z3.UGT(term, _SMALL)):
            self._integers.limit(term, _SMALL)

    def sources(self, formula: Formula) -> set[str]:
        """The names of the unknowns that it depends on."""
        found = _unknowns_in(formula)
        while more := set[str]().union(*(self._inputs.get(name, ()) for name in found)) - found:
            found |= more
        return found

    def example(self, *conditions: Formula, is_hard: bool = False) -> "Example | None":
        """None proves that the conditions cannot all hold. A hard question gets more steps. Raises Undecided."""
        question = z3.And(self._all_facts(), *conditions)
        with suppress(Undecided):
            return self._solve(question, _QUESTION_STEPS)
        with suppress(Undecided):
            if not self._is_spent() and not self._solve(self._integers.restated(question), _ARITHMETIC_STEPS):
                return None
        if not is_hard:
            raise Undecided
        return self._solve(question, _HARD_STEPS)

    def may_hold(self, *conditions: Formula) -> bool:
        try:
            return self.example(*conditions) is not None
        except Undecided:
            return True

    def _all_facts(self) -> Formula:
        if len(self._facts) != 1:
            self._facts = [z3.And(self.true, *self._facts)]
        return self._facts[0]

    def _is_spent(self) -> bool:
        return self._steps > self._budget or self._questions >= _MAX_QUESTIONS

    def _solve(self, question: Formula, steps: int) -> "Example | None":
        """Each solver is new, since one that has answered other questions is many times slower."""
        if self._is_spent():
            raise Undecided
        solver = z3.SimpleSolver(ctx=self._context)
        solver.set("rlimit", steps, "relevancy", 0)
        solver.add(question)
        answer = solver.check()
        self._questions, self._steps = self._questions + 1, solver.statistics().get_key_value("rlimit count")
        if answer == z3.unknown:
            raise Undecided
        return Example(solver.model()) if answer == z3.sat else None

    def last(self, is_met: Callable[[int], Formula], given: Formula, low: int, high: int) -> int:
        """The greatest number up to `high` whose condition can hold, or else `low`. Each implies those before it."""
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self.may_hold(given, is_met(middle)) else (low, middle - 1)
        return low

    def most_bits(self, term: Formula, given: Formula, limit: int = 64) -> int:
        return self.last(lambda bits: z3.UGE(term, 1 << bits - 1), given, 0, min(term.size(), limit))

    def fewest_bits(self, term: Formula, given: Formula) -> int:
        width: int = term.size()
        return width - self.last(lambda spare: z3.ULT(term, 1 << width - spare), given, 0, width)

    def greatest(self, term: Formula, given: Formula, limit: int) -> int | None:
        """Unsigned. None if it can pass `limit`."""
        limit = min(limit, (1 << term.size()) - 1)
        if self.may_hold(given, z3.UGT(term, limit)):
            return None
        bits = self.most_bits(term, given, limit.bit_length())
        return self.last(lambda n: z3.UGE(term, n), given, 1 << bits >> 1, min(limit, (1 << bits) - 1))

    def least(self, term: Formula, given: Formula, limit: int) -> int:
        """Unsigned, or `limit` if that is smaller."""
        limit, bits = min(limit, (1 << term.size()) - 1), 0
        while 1 << bits <= limit and not self.may_hold(given, z3.ULE(term, 1 << bits)):
            bits += 1
        high = min(limit, 1 << bits)
        return high - self.last(lambda less: z3.ULE(term, high - less), given, 0, high)

    def range(self, term: Formula, given: Formula, limit: int) -> Range | None:
        """Modulo the term's width. None if its values can lie far apart, or it has none. Raises Undecided."""
        if (example := self.example(given)) is None:
            return None
        sample = signed(example.number(term), term.size())
        offset, limit = term - sample, min(limit, 1 << term.size() - 2)
        if not self.may_hold(given, offset != 0):
            return Range(sample, sample, 0)
        above = self.greatest(offset, z3.And(given, offset >= 0), limit)
        below = None if above is None else self.greatest(-offset, z3.And(given, offset <= 0), limit)
        if above is None or below is None:
            return None
        step = _MAX_ALIGNMENT
        while step > 1 and (odd := self.example(given, offset & step - 1 != 0)):
            step = odd.number(offset & -offset)
        # An undecided question leaves a limit that need not be one of the values.
        return Range(sample - (below & -step), sample + (above & -step), step)


class Example:
    def __init__(self, model: Any) -> None:
        self._model = model

    def number(self, term: Formula) -> int:
        return int(self._model.eval(term, model_completion=True).as_long())

    def meets(self, condition: Formula) -> bool:
        return bool(z3.is_true(self._model.eval(condition, model_completion=True)))


def _unknowns_in(formula: Formula) -> set[str]:
    """Their names. Printing is much quicker than walking the formula from Python."""
    return set(re.findall(r"\bu\d+\b", formula.sexpr()))
