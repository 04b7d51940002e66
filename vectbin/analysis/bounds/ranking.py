"""Bound a loop by a ranking argument: a number, the *rank*, that each iteration moves in a way that cannot go on.

| The rank | As in |
|---|---|
| falls or rises | a counter, or a pointer on its way to an end |
| gets shorter | a shift towards zero, a quotient, a halved interval; in two iterations, Euclid's remainder |
| gets longer | a walk down a heap, a power that grows to a limit |
| loses set bits | clearing the lowest set bit, a shift to the left |

Ranks are guessed from the loop's variables and comparisons. A guess counts only if the solver shows that it holds
between any iteration that goes round and the next that does, so a wrong one costs time and nothing else.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import NamedTuple

import z3

from vectbin.analysis.bounds import lemmas
from vectbin.analysis.bounds.induction import Induction, Variable
from vectbin.analysis.bounds.prover import Formula, Prover, Undecided, repeatable
from vectbin.analysis.bounds.symbolic import Iteration, SymbolicLoop, approach_of
from vectbin.analysis.bounds.trip_count import Proof
from vectbin.analysis.domain.roots import FRAME
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interp.strict_runs import once_per_run
from vectbin.ir.registers import RED_ZONE, RSP
from vectbin.ir.structure import Loop

_STEPS, _QUICK_STEPS = 10_000_000, 1_500_000
"""Of the solver, for one loop. It takes about ten million in a second."""
_MAX_COUNT = 1 << 16
"""A loop that always ran so often would be of less use than one that learns its bound."""
_MAX_STRIDE = 1 << 12
_MAX_TESTS, _MAX_HARD = 6, 3
_GOOD_COUNT = 64
"""No other argument is tried to better it."""

Rank = Callable[[Iteration], Formula]


class _Pair(NamedTuple):
    """A rank in an iteration and in a later one."""

    old: Formula
    new: Formula


class _Argument(NamedTuple):
    holds: Formula
    values: Callable[[int], int | None]
    """How many values the rank can take. It need not tell if they are more than its argument."""


@once_per_run
@repeatable()
def ranked(run: StrictRun, loop: Loop, quick: bool = False) -> Proof:
    """`run` is settled, and follows the real paths. A `quick` attempt has fewer steps, and wants a count or nothing."""
    if (ranking := _prepared(run, loop, quick)) is None:
        return Proof()
    rounds, induction = ranking.rounds(), ranking.induction
    if rounds == 0 and (entering := run.brought(loop.head, lambda source: source not in loop.blocks)):
        return Proof(0, {loop.head: entering})
    if rounds is not None:
        induction.count_steps(rounds)
    elif quick:
        return Proof()
    ranking.prover.allow(_STEPS // 2)
    proof = Proof(rounds, induction.states())
    # Nothing that a rewrite's correctness rests on is asked after this assumption.
    return proof._replace(walk=ranking.rounds()) if rounds is None and ranking.stay_in_frame() else proof


@once_per_run
@repeatable()
def ends_quickly(run: StrictRun, loop: Loop) -> bool:
    """Whether a quick attempt finds a count."""
    ranking = _prepared(run, loop, quick=True)
    return ranking is not None and ranking.rounds() is not None


def _prepared(run: StrictRun, loop: Loop, quick: bool) -> "_Ranking | None":
    if (approach := approach_of(run, loop)) is None:
        return None
    induction = Induction(SymbolicLoop(run, loop, approach, Prover(_QUICK_STEPS if quick else _STEPS)))
    if quick and not any(variable.decides for variable in induction.variables):
        return None
    induction.find_steps()
    with suppress(Undecided):
        induction.find_order()
    return _Ranking(induction)


class _Ranking:
    def __init__(self, induction: Induction) -> None:
        self.induction, self.loop, self.prover = induction, induction.loop, induction.prover
        self.variables = induction.variables
        loop = self.loop
        self.iterations = [loop.any, loop.iteration(loop.any.back)]
        operations = (operation for block in loop.loop.blocks for operation, _ in loop.steps(block))
        if any(operation.instruction.mnemonic in lemmas.DIVISIONS for operation in operations):
            self.iterations.append(loop.iteration(self.iterations[-1].back))
        self.goes_on = loop.any.back.reached
        self.is_first = z3.And(
            self.prover.true, *(loop.any.head.held[at] == loop.entry.held[at] for at in loop.changed)
        )
        self.starts = z3.And(self.is_first, self.goes_on)

    def rounds(self) -> int | None:
        best, hard = _MAX_COUNT, list[tuple[_Argument, Formula, int]]()
        if not self.prover.may_hold(self.starts):
            return 0
        for apart, later in enumerate(self.iterations[1:], 1):
            given = later.back.reached
            if not self.prover.may_hold(self.is_first, given):
                return apart
            arguments = list(self._arguments(later, apart))
            while arguments and best > _GOOD_COUNT:
                argument = arguments.pop(0)
                try:
                    if example := self.prover.example(given, z3.Not(argument.holds)):
                        # An example against one is mostly an example against many.
                        arguments = [other for other in arguments if example.meets(other.holds)]
                    else:
                        best = min(best, apart * (argument.values(best) or best))
                except Undecided:
                    hard.append((argument, given, apart))
        for argument, given, apart in hard[:_MAX_HARD]:
            with suppress(Undecided):
                if best > _GOOD_COUNT and not self.prover.example(given, z3.Not(argument.holds), is_hard=True):
                    best = min(best, apart * (argument.values(best) or best))
        return max(best, 0) if best < _MAX_COUNT else None

    def stay_in_frame(self) -> bool:
        """Assume that an access which each iteration makes, and which starts in the frame, stays there. If any does."""
        loop, structure, found = self.loop, self.loop.run.structure, False
        head = loop.loop.head
        latches = (at for at in loop.loop.blocks if head in loop.run.function.blocks[at].successors)
        always = loop.loop.blocks.intersection(*map(structure.dominators, latches))
        for operation, state in (step for block in sorted(always) for step in loop.steps(block)):
            top, at = loop.value(state, RSP).place, operation.address
            if at not in loop.any.accesses or top is None or top[0] != FRAME:
                continue
            use, floor = operation.access.memory[0], top[1] - RED_ZONE
            parts = loop.run.executor.evaluate(use.address, state).parts
            if not use.certain or not 0 < use.size <= -floor or [root for root, _ in parts] != [FRAME]:
                continue
            accesses = (iteration.accesses[at] for iteration in self.iterations)
            inside = [
                z3.Implies(point.reached, z3.ULE(address - loop.base(FRAME) - floor, -floor - use.size))
                for point, address in accesses
            ]
            if not self.prover.may_hold(self.is_first, z3.Not(inside[0])):
                self.prover.assume(z3.And(*inside))
                found = True
        return found

    def _arguments(self, later: Iteration, apart: int) -> Iterator[_Argument]:
        def pair(rank: Rank) -> _Pair:
            return _Pair(rank(self.loop.any), rank(later))

        given = later.back.reached
        deciding = [variable for variable in self.variables if variable.decides]
        values = [pair(partial(_value, variable)) for variable in deciding]
        ends = ((a, b) for a, b in permutations(values, 2) if a.old.size() == b.old.size())
        lengths = [_Pair(a.old - b.old, a.new - b.new) for a, b in ends]
        tests = [pair(partial(_difference, at)) for at in self._exit_tests() if at in later.tested]
        sizes = [_Pair(*(z3.If(term < 0, -term, term) for term in value)) for value in values]
        gaps = [gap for old, new in tests for gap in (_Pair(old, new), _Pair(-old, -new))]
        for old, new in (*lengths, *values, *sizes, *gaps):
            for rank in (_Pair(old, new), _Pair(old - 1, new - 1)):
                yield _Argument(_is_shorter(*rank), partial(self._lengths, rank, given))
        if apart > 1:
            return
        for old, new in values:
            yield _Argument(_is_shorter(new, old), partial(self._growth, old))
            for rank in (_Pair(old, new), _Pair(old | -old, new | -new)):
                loses_bits = z3.And(rank.new & ~rank.old == 0, rank.new != rank.old)
                yield _Argument(loses_bits, partial(self._set_bits, rank.old))
        for rank in (*gaps, *lengths, *values):
            yield _Argument(z3.ULT(rank.new, rank.old), partial(self._fall, rank, given))
        for variable in self.variables:
            start, (old, new) = variable.at(self.loop.entry), pair(partial(_value, variable))
            for way in (_Pair(old - start, new - start), _Pair(start - old, start - new)):
                rises = z3.Implies(
                    z3.ULE(way.old, _height(way.old, _MAX_COUNT * _MAX_STRIDE)), z3.UGT(way.new, way.old)
                )
                yield _Argument(rises, partial(self._rise, way, given))

    def _exit_tests(self) -> list[int]:
        """The exits' comparisons first, and then those that may have been folded into one."""
        loop, tested = self.loop.loop, self.loop.any.tested
        blocks = (self.loop.run.function.blocks[at] for at in loop.blocks)
        exits = {block.operations[-1].address for block in blocks if not loop.blocks.issuperset(block.successors)}
        return sorted(tested, key=lambda at: at not in exits)[:_MAX_TESTS]

    def _fall(self, rank: _Pair, given: Formula, best: int) -> int | None:
        stride = self.prover.least(rank.old - rank.new, given, _MAX_STRIDE) or 1
        top = self.prover.greatest(rank.old, self.starts, (best + 1) * stride)
        return None if top is None else (top - self.prover.least(rank.old, self.goes_on, top)) // stride + 1

    def _rise(self, rank: _Pair, given: Formula, best: int) -> int | None:
        """It starts at zero, and by induction never passes a limit that no one iteration can cross."""
        stride = self.prover.least(rank.new - rank.old, given, _MAX_STRIDE) or 1
        limit = _height(rank.old, best * stride)
        top = self.prover.greatest(rank.new, z3.And(given, z3.ULE(rank.old, limit)), limit)
        return None if top is None else top // stride + 1

    def _lengths(self, rank: _Pair, given: Formula, _: int) -> int:
        old, new = rank
        most = self.prover.most_bits(old, self.starts)
        # The least by which it gets shorter.
        by = 9 - self.prover.last(lambda n: z3.Not(_is_shorter(z3.LShR(old, 9 - n), new)), given, 0, 8)
        return (most - self.prover.fewest_bits(old, self.goes_on)) // by + 1

    def _growth(self, rank: Formula, _: int) -> int:
        return self.prover.most_bits(rank, self.goes_on) - self.prover.fewest_bits(rank, self.starts) + 1

    def _set_bits(self, rank: Formula, _: int) -> int:
        return self.prover.most_bits(rank, self.starts) + self.prover.may_hold(self.goes_on, rank == 0)


def _height(rank: Formula, limit: int) -> int:
    return min(limit, (1 << int(rank.size())) - 1)


def _value(variable: Variable, iteration: Iteration) -> Formula:
    return variable.at(iteration.head)


def _difference(at: int, iteration: Iteration) -> Formula:
    return iteration.tested[at].left - iteration.tested[at].right


def _is_shorter(old: Formula, new: Formula) -> Formula:
    """Whether the highest set bit of `new` is below that of `old`. The usual way is also put in linear terms."""
    return z3.And(z3.ULT(new, old), z3.Or(z3.ULE(new, z3.LShR(old, 1)), z3.ULT(new, old ^ new)))
