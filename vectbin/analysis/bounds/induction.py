"""What a loop's variables keep to in every iteration: their steps, their order, and from those their ranges.

Relations are guessed from what the loop compares, and those that an iteration can break are dropped until the rest
prove each other (Flanagan and Leino's Houdini). What is proven is assumed of `SymbolicLoop.any` from then on.
"""

import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import z3

from vectbin.analysis.bounds.prover import Example, Formula, Undecided
from vectbin.analysis.bounds.symbolic import Place, Point, SymbolicLoop
from vectbin.analysis.bounds.trip_count import is_placed
from vectbin.analysis.domain import intervals, roots
from vectbin.analysis.domain.cells import Cell, StoredBy
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import NUMBER, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import leaves, signed

_MAX_VARIABLES, _MAX_LIMITS = 8, 8
_MAX_STEP, _MAX_SPAN = 1 << 12, 1 << 19
_SIGNED = (operator.le, operator.lt, operator.ge, operator.gt)
_UNSIGNED = dict(zip(_SIGNED, (z3.ULE, z3.ULT, z3.UGE, z3.UGT), strict=True))


@dataclass(eq=False)
class Variable:
    """The low bits of a place that the loop changes."""

    place: Place
    width: int
    origin: Formula | None
    """For a pointer, what it is an offset from. Offsets have an order even where addresses might wrap around."""
    decides: bool = False
    """Whether the loop's going on depends on it."""
    step: Range | None = None

    def at(self, point: Point) -> Formula:
        term = point.held[self.place]
        return term if term.size() == self.width else z3.Extract(self.width - 1, 0, term)

    def offset(self, term: Formula) -> Formula:
        return term if self.origin is None else term - self.origin


class _Side(NamedTuple):
    """One side of a relation: on entry, at the head of any iteration, and after it."""

    entry: Formula
    head: Formula
    back: Formula


class _Guess(NamedTuple):
    left: _Side
    relation: Formula
    right: _Side
    is_signed: bool = True

    def formula(self, moment: int) -> Formula:
        relation = self.relation if self.is_signed else _UNSIGNED[self.relation]
        return relation(self.left[moment], self.right[moment])


class Induction:
    def __init__(self, loop: SymbolicLoop) -> None:
        self.loop, self.prover = loop, loop.prover
        self.variables = self._variables()

    def find_steps(self) -> None:
        head, back = self.loop.any.head, self.loop.any.back
        for variable in self.variables:
            with suppress(Undecided):
                variable.step = step = self.prover.range(variable.at(back) - variable.at(head), back.reached, _MAX_STEP)
                bits = step.low | step.step if step else 1
                if bits & 1 == 0:
                    moved = variable.at(head) - variable.at(self.loop.entry)
                    self.prover.assume(moved & (bits & -bits) - 1 == 0)

    def find_order(self) -> None:
        """Raises Undecided, and has then assumed nothing."""
        guesses = self._unbroken(list(self._guesses()), 0)
        if guesses := self._unbroken(guesses, 2):
            self.prover.assume(z3.And(*(guess.formula(1) for guess in guesses)))
            head = self.loop.any.head
            for variable in (variable for variable in self.variables if variable.decides):
                self.prover.note_if_small(head.held[variable.place])
                self.prover.note_if_small(variable.at(head))

    def count_steps(self, rounds: int) -> None:
        """Given the most times that the way back is taken, tie each variable that steps to the iteration's number."""
        loop, bits = self.loop, rounds.bit_length() or 1
        number = self.prover.unknown(bits)
        self.prover.assume(z3.ULE(number, rounds))
        self.prover.assume(number != rounds, loop.any.back.reached)
        for variable in self.variables:
            step, width = variable.step, variable.width
            if step and bits < width and step.span * rounds >> width == 0:
                wide, moved = z3.ZeroExt(width - bits, number), variable.at(loop.any.head) - variable.at(loop.entry)
                self.prover.assume(z3.ULE(moved - wide * step.low, wide * step.span))

    def states(self) -> dict[int, State]:
        """The run's, with the ranges that are proven: at the head, and before each access that had no bound."""
        found = {self.loop.loop.head: self._at_head()}
        for block in sorted(self.loop.loop.blocks):
            for number, (operation, state) in enumerate(self.loop.steps(block)):
                at = operation.address if number else block
                if narrowed := dict(self._address_registers(operation, state)):
                    found[at] = found.get(at, state).copy()
                    found[at].registers |= narrowed
        return found

    def _at_head(self) -> State:
        loop, state = self.loop, self.loop.at_head.copy()
        entry, back, is_first = loop.entry.held, loop.any.back, self.prover.choice()
        for place in (variable.place for variable in self.variables):
            term = z3.If(is_first, entry[place], back.held[place])
            value = self._narrowed(loop.value(state, place), term, z3.Or(is_first, back.reached))
            if value and isinstance(place, int):
                state.registers[place] = value
            elif value and not isinstance(place, int):
                loop.run.machine.memory.put(state.objects, place.root, Cell(*place[1:], value, StoredBy.SELF))
        return state

    def _address_registers(self, operation: Operation, state: State) -> Iterator[tuple[int, Value]]:
        loop = self.loop
        if operation.address not in loop.any.accesses:
            return
        point, address = loop.any.accesses[operation.address][0], operation.access.memory[0].address
        if not is_placed(loop.run.executor.evaluate(address, state)):
            for location in (leaf.value for leaf in leaves(address) if leaf.value in point.held):
                if value := self._narrowed(loop.value(state, location), point.held[location], point.reached):
                    yield location, value

    def _narrowed(self, value: Value, term: Formula, given: Formula) -> Value | None:
        if value.place:
            return None
        root = self._root(value)
        base = self.loop.base(root)
        with suppress(Undecided):
            if reach := self.prover.range(term if base is None else term - base, given, _MAX_SPAN):
                reach = roots.offsets(*reach[:3]) if base is not None else intervals.make(*reach[:3], value.width)
                if len(value.parts) != 1 or reach.span < value.parts[0][1].span:
                    return Value(0, value.width, ((root, reach),))
        return None

    def _root(self, value: Value) -> Root:
        """What it is likely to be an offset from."""
        found = [root for root, _ in value.pointers if self.loop.base(root) is not None]
        return found[0] if found and value.width == 64 and len(found) == len(value.parts) else NUMBER

    def _variables(self) -> list[Variable]:
        """Those that the exits depend on come first, then those of the addresses, then any that build on themselves."""
        loop, widths = self.loop, dict[Place, int]()
        for step in (step for block in loop.loop.blocks for step in loop.steps(block)):
            for place, width in loop.written(*step):
                widths[place] = max(width, widths.get(place, 8))
        head, back = loop.any.head, loop.any.back
        names = {place: self.prover.sources(head.held[place]) for place in loop.changed}
        inputs = {place: self.prover.sources(back.held[place]) for place in loop.changed}

        def feeding(wanted: set[str]) -> list[Place]:
            found: list[Place] = []
            while more := [place for place in loop.changed if place not in found and names[place] & wanted]:
                found += more
                wanted = wanted.union(*(inputs[place] for place in more))
            return found

        deciding = feeding(self.prover.sources(back.reached))
        addressing = feeding(
            set[str]().union(*(self.prover.sources(address) for _, address in loop.any.accesses.values()))
        )
        growing = [place for place in loop.changed if names[place] & inputs[place]]
        found = []
        for place in list(dict.fromkeys((*deciding, *addressing, *growing)))[:_MAX_VARIABLES]:
            root = self._root(loop.value(loop.at_head, place)) if widths[place] == 64 else NUMBER
            is_address = root.kind is not Kind.INPUT or place in addressing
            found.append(Variable(place, widths[place], loop.base(root) if is_address else None, place in deciding))
        return found

    def _guesses(self) -> Iterator[_Guess]:
        loop, sides = self.loop, {}
        constants, fixed = self._limits()
        for variable in (variable for variable in self.variables if variable.decides):
            moments = (loop.entry, loop.any.head, loop.any.back)
            side = sides[variable] = _Side(*(variable.offset(variable.at(point)) for point in moments))
            limits = [side.entry]
            limits += (
                variable.offset(Variable(place, variable.width, None).at(loop.entry))
                for place in fixed
                if loop.entry.held[place].size() >= variable.width
            )
            for limit in limits:
                yield from _orders(side, _Side(*[limit] * 3))
            for number in constants if variable.origin is None else ():
                constant = _Side(*[self.prover.constant(number, variable.width)] * 3)
                yield from (_Guess(side, relation, constant) for relation in (operator.le, operator.ge))
                if number == 0:
                    yield _Guess(side, operator.ne, constant)
        for first, second in combinations(sides, 2):
            if first.width == second.width:
                yield from _orders(sides[first], sides[second])
                others = (other for other in sides if other not in (first, second) and other.width == first.width)
                for other in others:
                    yield from self._middles(sides[first], sides[second], sides[other])

    def _middles(self, first: _Side, second: _Side, middle: _Side) -> Iterator[_Guess]:
        """A search may compute the sum of its ends, or their mean, an iteration ahead."""
        total = _Side(*(a + b for a, b in zip(first, second, strict=True)))
        yield _Guess(middle, operator.eq, total)
        one = _Side(*[self.prover.constant(1, middle.head.size())] * 3)
        yield _Guess(
            _Side(*(both - half - half for both, half in zip(total, middle, strict=True))), operator.le, one, False
        )

    def _limits(self) -> tuple[list[int], list[Place]]:
        """The constants that the loop compares with and their neighbours, and the unchanged places that it compares."""
        loop, constants, names = self.loop, {0: None}, set()
        for operation, state in (step for block in sorted(loop.loop.blocks) for step in loop.steps(block)):
            for value in state.compared[:2] if state.compared and operation.address in loop.any.tested else ():
                if value.number.exact:
                    constants[signed(value.number.low, value.width)] = None
                elif value.vn:
                    names.add(value.vn.definition)
        unchanged = (place for place in loop.entry.held if place not in loop.changed)
        fixed = [place for place in unchanged if (vn := loop.value(loop.at_head, place).vn) and vn.definition in names]
        near = {number + by for number in list(constants)[:_MAX_LIMITS] for by in (-1, 0, 1)}
        return sorted(near), fixed[:_MAX_LIMITS]

    def _unbroken(self, guesses: list[_Guess], moment: int) -> list[_Guess]:
        """Those that hold on entry (moment 0), or after any iteration (2) before which they all held."""
        made: dict[tuple[int, int], Formula] = {}

        def all_at(at: int) -> Formula:
            for guess in guesses:
                if (id(guess), at) not in made:
                    made[id(guess), at] = guess.formula(at)
            return z3.And(*(made[id(guess), at] for guess in guesses))

        # Any example breaks many, and saves making their formulas.
        example = None if moment else self.prover.example(self.prover.true)
        while True:
            guesses = _kept(guesses, example, moment) if example else guesses
            if not guesses:
                return []
            given = (all_at(1), self.loop.any.back.reached) if moment else ()
            if (example := self.prover.example(*given, z3.Not(all_at(moment)), is_hard=True)) is None:
                return guesses


def _orders(left: _Side, right: _Side) -> Iterator[_Guess]:
    return (_Guess(left, relation, right, is_signed) for relation in _SIGNED for is_signed in (True, False))


def _kept(guesses: list[_Guess], example: Example, moment: int) -> list[_Guess]:
    terms = {id(side[moment]): side[moment] for guess in guesses for side in (guess.left, guess.right)}
    unsigned = {key: example.number(term) for key, term in terms.items()}
    numbers = {False: unsigned, True: {key: signed(unsigned[key], term.size()) for key, term in terms.items()}}
    return [
        guess
        for guess in guesses
        if guess.relation(*(numbers[guess.is_signed][id(side[moment])] for side in (guess.left, guess.right)))
    ]
