"""Bound a polynomial by one in public symbols alone, by Fourier-Motzkin elimination along the best-looking path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, reduce
from itertools import islice
from math import ceil, floor
from typing import NamedTuple

from vectbin.analysis.bounds.run_time.claims import Prover
from vectbin.analysis.bounds.run_time.forms import Forms
from vectbin.analysis.bounds.run_time.polynomials import Choice, Polynomial, Symbol
from vectbin.analysis.domain.labels import OverBudget
from vectbin.ir.structure import ancestors

DENOMINATOR = 256
"""Of the coefficients of a bound."""
_MAX_STEPS, _MAX_ROUNDS, _MAX_TESTS, _MAX_PROOF = 4000, 5, 24, 40
_LARGEST = 1 << 17
"""A bound with a larger number in it is that of a type, and not of an object."""


class _Pending(Exception):
    """The bound rests on that of a merge, which is not known yet."""


class _Scope(NamedTuple):
    """Where a bound's symbols must have the values that they had for it."""

    block: int | None
    at_start: bool = False
    head: int | None = None
    """The variables of the loop that starts here count as well, even if they are secret."""


class Eliminator:
    """Its methods raise OverBudget."""

    def __init__(self, forms: Forms) -> None:
        self.forms = forms
        self._steps = 0
        self._wanted: dict[tuple[Symbol, int], int] = {}
        """The merges and their signs whose bounds are being settled, with how often each has changed."""
        self._bounds: dict[tuple[Symbol, int], Polynomial | None] = {}
        """Above a symbol times a sign."""
        regions = forms.structure.regions.items()
        self._secret_cycles = {x.cycle for branch, x in regions if x.cycle and forms.is_secret_branch(branch)}
        self.facts_at = cache(self._tests_before)

    def is_public(self, symbol: Symbol, block: int) -> bool:
        return self._stays(symbol, _Scope(block))

    def upper(self, form: Polynomial, block: int, known_by: int | None = None) -> Polynomial | None:
        """At a block. With `known_by`, in the values that were there by the end of that earlier one."""
        return self._settled(lambda: self._upper(form, _Scope(known_by or block), self.facts_at(block)))

    def ends(self, form: Polynomial, block: int) -> tuple[Polynomial, Polynomial] | None:
        """The lowest and the highest value. Where choices have no bound in common, they may have one outside a loop."""
        structure = self.forms.structure
        around = sorted((x for x in structure.loops() if block in x.blocks), key=lambda x: len(x.blocks))
        for known_by in (block, *(structure.immediate_dominators.get(loop.head) for loop in around[-1:])):
            if (high := self.upper(form, block, known_by)) and (low := self.upper(-form, block, known_by)):
                return -low, high
        return None

    def upper_on(self, ways: Sequence[tuple[Polynomial, list[Polynomial]]], block: int) -> Polynomial | None:
        """One bound for what several ways into a block bring, each with its facts."""
        return self._settled(lambda: self._of_any(ways, _Scope(block, at_start=True)))

    def upper_by_variables(self, forms: Sequence[Polynomial], block: int, head: int) -> Polynomial | None:
        """One bound for several values of an iteration, by what the loop's variables were at its start."""
        return self._settled(lambda: self._of_any([(form, []) for form in forms], _Scope(block, head=head)))

    def over_loop(self, form: Polynomial, block: int, head: int) -> tuple[Polynomial | None, Polynomial | None]:
        """The lowest and the highest value at a block, in all iterations of the loop that starts at `head`."""
        high, low = (self.upper_on([(side, self.facts_at(block))], head) for side in (form, -form))
        return low and -low, high

    def facts_on(self, source: int | None, target: int) -> list[Polynomial]:
        return [] if source is None else [*self.forms.tested(source, target), *self.facts_at(source)]

    def cases(
        self, symbol: Symbol, form: Polynomial, facts: Sequence[Polynomial]
    ) -> Iterator[tuple[Polynomial, list[Polynomial], Choice]]:
        """As `Cases`. A compiler that threads jumps leaves some that the facts rule out, such as an empty array."""
        assert symbol.choices and symbol.block is not None
        for choice in symbol.choices():
            known = self.facts_on(choice.block, symbol.block) if symbol.is_merge else choice.facts
            older = (x.given({symbol: choice.form}) if x.terms.get((symbol,)) else x for x in facts)
            if not any(_contradict(one, other) for one in known for other in facts if not symbol.is_carried):
                yield form.given({symbol: choice.form}), [*known, *(x for x in older if x not in known)], choice

    def _settled(self, ask: Callable[[], Polynomial | None]) -> Polynomial | None:
        self._steps = 0
        while True:
            with suppress(_Pending):
                return ask()
            self._settle()

    def _settle(self) -> None:
        """Iterate from the ways into each loop until the bounds prove one another."""
        try:
            while self._iterate() or self._give_up():
                pass
        except OverBudget:
            self._bounds |= dict.fromkeys(self._wanted)
            raise
        finally:
            self._wanted.clear()

    def _iterate(self) -> bool:
        before = dict(self._wanted)
        for key, changes in before.items():
            try:
                bound = self._of_merge(*key) if changes < _MAX_ROUNDS else None
            except _Pending:
                continue
            if key not in self._bounds or self._bounds[key] != bound:
                self._bounds[key], self._wanted[key] = bound, changes + 1
        return before != self._wanted

    def _give_up(self) -> bool:
        """On those that rest only on themselves."""
        unknown = [key for key in self._wanted if key not in self._bounds]
        self._bounds |= dict.fromkeys(unknown)
        self._wanted |= dict.fromkeys(unknown, _MAX_ROUNDS)
        return bool(unknown)

    def _of_merge(self, symbol: Symbol, sign: int) -> Polynomial | None:
        assert symbol.choices and symbol.block is not None
        first = self._starts_short(symbol)
        ways = [(x.form * sign, [*self.facts_on(x.block, symbol.block), *first]) for x in symbol.choices()]
        return self._of_any(ways, _Scope(symbol.block, at_start=True), is_partial=True)

    def _starts_short(self, counter: Symbol) -> list[Polynomial]:
        """One that runs until it equals its end starts short of that, or the loop would never stop."""
        match counter.block, *self._ways_of(counter):
            case int(head), Polynomial() as start, [Choice(form, int(source))] if self.forms.is_unequal(source, head):
                step, facts = form - Polynomial.of(counter), self.forms.tested(source, head)
                return [x.given({counter: start - step}) for x in facts if step.is_constant and x.at((counter,))]
        return []

    def _of_any(
        self, ways: Sequence[tuple[Polynomial, list[Polynomial]]], scope: _Scope, is_partial: bool = False
    ) -> Polynomial | None:
        """One bound for several polynomials, each with its facts. With `is_partial`, the pending ones are left out."""
        found = []
        for form, facts in ways:
            with suppress(*[_Pending] * is_partial):
                if (bound := self._upper(form, scope, facts)) is None:
                    return None
                found.append((bound, form, facts))
        if not found:
            raise _Pending

        def covers(bound: Polynomial, own: Polynomial, form: Polynomial, facts: list[Polynomial]) -> bool:
            """A test may have given a choice a bound that the others cannot be compared with."""
            with suppress(*[_Pending] * is_partial):
                if is_implied(own - bound, facts) or is_last_element(own, bound):
                    return True
                untested = self._upper(form, scope, (), guesses=False)
                is_below = untested is not None and is_implied(untested - bound, facts)
                return is_below or self._follows(own - bound, facts)
            return False

        for bound in (bound + more for more in range(3) for bound, *_ in reversed(found)):
            if all(covers(bound, *other) for other in found):
                return bound
        # Two that pull different ways, such as two objects, have no useful bound in common.
        joined = reduce(lambda a, b: a.combined(b, max), (bound for bound, *_ in found))
        has_pointers = any(symbol.is_pointer for bound, *_ in found for symbol in (joined - bound).symbols())
        return joined if not has_pointers or any(bound.variable == joined.variable for bound, *_ in found) else None

    def _follows(self, claim: Polynomial, facts: Sequence[Polynomial]) -> bool:
        """By what is known of the values that were tested last. An index above zero shows a length above one."""
        known = [*facts, *(fact for test in facts[:2] for symbol in test.symbols() for fact in symbol.facts())]
        with suppress(OverBudget):
            return Prover(self.cases, (), _MAX_PROOF).holds(claim, known)
        return False

    def _upper(
        self, form: Polynomial, scope: _Scope, facts: Sequence[Polynomial], guesses: bool = True
    ) -> Polynomial | None:
        """With `guesses`, an unsigned secret that nothing bounds from below counts from zero."""
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise OverBudget
        left = [symbol for symbol in form.symbols() if not self._stays(symbol, scope)]
        if not left:
            return _rounded_up(form) if all(abs(factor) <= _LARGEST for factor in form.terms.values()) else None
        symbol = max(left, key=lambda symbol: symbol.rank)
        if (factor := form.factor_of(symbol)) is None or not factor.sign:
            return None
        for fact, is_tested in self._candidates(symbol, factor.sign, facts, guesses):
            own = fact.factor_of(symbol)
            if own and own.is_constant and own.constant * factor.sign > 0:
                rest = [other for other in facts if other is not fact]
                lessened = form - fact * factor * (1 / own.constant)
                if (bound := self._upper(lessened, scope, rest, guesses and not is_tested)) is not None:
                    return bound
        if symbol.choices and not symbol.is_carried:
            ways = [(x, known) for x, known, _ in self.cases(symbol, form, facts)]
            return self._of_any(ways, scope) if ways else None
        return None

    def _candidates(
        self, symbol: Symbol, sign: int, facts: Sequence[Polynomial], guesses: bool
    ) -> Iterator[tuple[Polynomial, bool]]:
        """Facts that may bound a symbol, best first, and whether each is from a test."""
        if not (symbol.is_signed and symbol.is_unsigned):
            yield from ((fact, True) for fact in facts if (symbol,) in fact.terms)
        if symbol.is_carried:
            if (symbol, sign) not in self._bounds:
                self._wanted.setdefault((symbol, sign), 0)
                raise _Pending
            if (bound := self._bounds[symbol, sign]) is not None or (bound := self._by_pace(symbol, sign)) is not None:
                yield Polynomial.of(symbol) * sign - bound, False
        yield from ((fact, False) for fact in symbol.facts())
        if guesses and not (symbol.choices or symbol.is_signed):
            yield -Polynomial.of(symbol), False

    def _by_pace(self, symbol: Symbol, sign: int) -> Polynomial | None:
        """A position that moves in only some iterations keeps behind a public counter of the same loop."""
        head = symbol.block
        start, back = self._ways_of(symbol)
        if head is None or start is None or not back:
            return None
        tested = (other for fact in self.facts_on(back[0].block, head) for other in fact.symbols())
        for counter in (x for x in tested if x.name and x.is_carried and x.block == head):
            first, again = self._ways_of(counter)
            step, *others = (way.form - Polynomial.of(counter) for way in again)
            if first is not None and step.is_constant and step.constant and all(x == step for x in others):
                moves = ((way.form - Polynomial.of(symbol)) * sign for way in back)
                pace = self._of_any([(x, []) for x in moves], _Scope(head, at_start=True, head=head))
                rounds = (Polynomial.of(counter) - first) * (1 / step.constant)
                return start * sign + rounds * pace if pace and pace.is_constant and pace.constant >= 0 else None
        return None

    def _ways_of(self, symbol: Symbol) -> tuple[Polynomial | None, list[Choice]]:
        """What a loop's variable starts as, if that is one value, and what it gets on each way back."""
        ways = list(symbol.choices() if symbol.choices else ())
        back = [x for x in ways if x.block is not None and symbol.block in self.forms.dominators(x.block)]
        return next(x.form for x in ways if x not in back) if len(ways) == len(back) + 1 else None, back

    def _stays(self, symbol: Symbol, scope: _Scope) -> bool:
        """What a loop computes is secret once a secret has ended the loop."""
        if symbol.is_carried and symbol.block == scope.head:
            return True
        if symbol.name is None or symbol.block is None:
            return symbol.name is not None
        if scope.block is None or (scope.at_start and symbol.block == scope.block):
            return False
        has_left = any(symbol.block in cycle and scope.block not in cycle for cycle in self._secret_cycles)
        return symbol.block in self.forms.dominators(scope.block) and not has_left

    def _tests_before(self, block: int | None) -> list[Polynomial]:
        """What holds on every way to a block, the nearest test first."""
        if block is None:
            return []
        structure = self.forms.structure
        chain = (block, *ancestors(structure.immediate_dominators, block))
        entered_once = (at for at in chain if at != structure.entry and len(structure.predecessors[at]) == 1)
        tests = filter(None, (self.forms.tested(structure.predecessors[at][0], at) for at in entered_once))
        return [fact for facts in islice(tests, _MAX_TESTS) for fact in facts]


def is_implied(claim: Polynomial, facts: Sequence[Polynomial]) -> bool:
    """Whether it is at most zero, by one of the facts or by none."""
    shares = ((fact, claim.at(x) / by) for fact in facts for x, by in fact.terms.items() if x)
    return claim.is_at_most_zero or any(by > 0 and (claim - fact * by).is_at_most_zero for fact, by in shares)


def _contradict(one: Polynomial, other: Polynomial) -> bool:
    """Only facts about inputs are sure to speak of the same values."""
    is_of_inputs = all(symbol.block is None for symbol in one.symbols())
    return is_of_inputs and not one.is_constant and (total := one + other).is_constant and total.constant > 0


def is_last_element(own: Polynomial, bound: Polynomial) -> bool:
    """Whether `bound` is above `own` unless an array is empty: its last element or row is not below its first."""
    if any(symbol.is_pointer and own == Polynomial.of(symbol) for symbol in own.symbols()):
        return (bound - own).variable.sign > 0
    lengths = {symbol: Polynomial.of(symbol) + 1 for symbol in set(own.symbols()) - set(bound.symbols())}
    return (own - bound).given(lengths).is_at_most_zero


def _rounded_up(bound: Polynomial) -> Polynomial:
    """What it bounds is a whole number."""
    terms = {x: Fraction(ceil(factor * DENOMINATOR), DENOMINATOR) for x, factor in bound.terms.items()}
    is_whole = all(factor.denominator == 1 for x, factor in terms.items() if x)
    return Polynomial(terms | {(): Fraction(floor(bound.constant))} if is_whole else terms)
