"""The way into a loop and its iterations as formulas, with the machine's own arithmetic.

They follow the general registers, the last comparison and the fixed slots of the stack. Any other value is an unknown
in the range that a strict run gives it, and so is whatever another loop or a call changes.

Invariant: every real execution gives the unknowns values that satisfy all that is assumed here. So a fact about a
block is assumed only given that the block is reached.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import z3
from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.bounds import lemmas
from vectbin.analysis.bounds.prover import Formula, Prover
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import GLOBALS, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import is_exposed, is_off_stack
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.strict import StrictRun
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RSP
from vectbin.ir.semantics import BINARY, Expr, register, signed
from vectbin.ir.structure import Loop, ancestors, reachable

_MAX_APPROACH = 250
"""The most instructions before a loop that are followed."""
_USER_SPACE = range(1 << 12, 1 << 57)
_MAX_FACTOR = 1 << 14
_FOLLOWED = [location for location in registers.GENERAL if location != RSP]
"""The strict run knows the stack pointer."""
_TESTS_RESULT = (Mnemonic.BLSR, Mnemonic.BLSI, Mnemonic.ANDN)


class Slot(NamedTuple):
    root: Root
    start: int
    stop: int


Place = int | Slot
"""A general register or a slot."""


class Comparison(NamedTuple):
    left: Formula
    right: Formula
    result_only: bool


class Point(NamedTuple):
    """A moment of an execution."""

    reached: Formula
    held: dict[Place, Formula]
    compared: Comparison | None = None


@dataclass
class Iteration:
    head: Point
    back: Point
    """On returning to the head."""
    tested: dict[int, Comparison] = field(default_factory=dict)
    """What each instruction that has a condition looks at."""
    accesses: dict[int, tuple[Point, Formula]] = field(default_factory=dict)
    """The moment before each instruction that reaches memory at no fixed place, and that address."""


class SymbolicLoop:
    def __init__(self, run: StrictRun, loop: Loop, approach: set[int], prover: Prover) -> None:
        """`run` is a settled strict run of the real paths, and `approach` comes from `approach_of`."""
        self.run, self.loop, self.prover = run, loop, prover
        self._loops = {other.head: other for other in run.structure.loops()}
        self._order = list(_flattened(run.structure.order))
        self._bases: dict[Root, Formula] = {}
        self._replayed: dict[int, list[tuple[Operation, State]]] = {}
        nowhere = Point(self.prover.false, {})
        self._notes = Iteration(nowhere, nowhere)
        self._places: list[Place] = [*_FOLLOWED]
        self._places += sorted({slot for at in approach | loop.blocks for slot in self._slots_in(at)})
        uses = ((use, state) for at in loop.blocks for op, state in self.steps(at) for use in op.access.memory)
        self._accessed = {root for use, state in uses for root, _ in run.executor.evaluate(use.address, state).parts}

        start = next(at for at in self._order if at in approach)
        held = {place: self._described(self.value(run.entering[start], place), None) for place in self._places}
        self.entry = self._follow(start, Point(self.prover.true, held), approach)
        self.prover.assume(self.entry.reached)
        self.changed = self._changed_by(loop)
        self.any = self.iteration(self._anew(Point(self.prover.true, self.entry.held), self.changed, self.at_head))
        """It stands for every iteration, the first too."""

    @property
    def at_head(self) -> State:
        return self.run.entering[self.loop.head]

    def iteration(self, head: Point) -> Iteration:
        self._notes = made = Iteration(head, head)
        made.back = self._follow(self.loop.head, head._replace(compared=None), self.loop.blocks)
        return made

    def steps(self, block: int) -> list[tuple[Operation, State]]:
        if block not in self._replayed:
            is_reached = block in self.run.entering
            self._replayed[block] = list(self.run.replay(self.run.function.blocks[block])) if is_reached else []
        return self._replayed[block]

    def value(self, state: State, place: Place) -> Value:
        machine = self.run.machine
        if isinstance(place, int):
            return machine.get(state, place)
        return machine.memory.cell(state.objects.get(place.root, EMPTY), *place).value

    def base(self, root: Root) -> Formula | None:
        """The address that a root stands for, if that is the same throughout."""
        if root.kind is Kind.IMAGE and root != GLOBALS:
            image: Formula = self.base(GLOBALS)
            return image + root.key
        if root.kind in (Kind.STACK, Kind.ALLOCA):
            made_in = self.run.function.block_of.get(root.key)
            if made_in is None or any(made_in.address in loop.blocks for loop in self._loops.values()):
                return None
        elif root.kind not in (Kind.FRAME, Kind.IMAGE, Kind.INPUT) or root.parent:
            return None
        if root not in self._bases:
            self._bases[root] = self.prover.unknown(64)
            if root.kind is not Kind.INPUT:  # which may be any number
                mapped = self._bases[root] + (self.run.function.address if root == GLOBALS else 0)
                self.prover.assume(z3.And(z3.UGE(mapped, _USER_SPACE.start), z3.ULT(mapped, _USER_SPACE.stop)))
        return self._bases[root]

    def written(self, operation: Operation, state: State) -> Iterator[tuple[Place, int]]:
        """The places that an instruction may change, each with the number of its low bits that it computes."""
        if _is_opaque(operation):
            yield from ((place, _width(place)) for place in self._places)
            return
        widths = {
            to.location: data.args[0].width if data.op == "zero_extend" else to.offset + to.width
            for to, data in operation.semantics.writes
        }
        yield from ((at, widths.get(at, 64)) for at in _FOLLOWED if operation.access.writes >> at & 1)
        for store in operation.semantics.stores:
            address = self.run.executor.evaluate(store.address, state)
            yield from ((slot, _width(slot)) for slot in self._overwritten(address, store.size, state))

    def _slots_in(self, block: int) -> Iterator[Slot]:
        for operation, state in self.steps(block):
            for load in operation.semantics.loads:
                if slot := self._slot(self.run.executor.evaluate(load.address, state), load.size):
                    yield slot

    def _slot(self, address: Value, size: int) -> Slot | None:
        place = address.place
        if place and roots.is_slot(*place) and size in (1, 2, 4, 8) and self.base(place[0]) is not None:
            return Slot(place[0], place[1], place[1] + size)
        return None

    def _overwritten(self, address: Value, size: int, state: State) -> Iterator[Slot]:
        """By the rules of `StrictMemory.store`."""
        for slot in (place for place in self._places if isinstance(place, Slot)):
            for root, reach in address.parts or ((roots.UNKNOWN, roots.EVERYWHERE),):
                if root.is_local and roots.is_bounded(reach):
                    is_hit = root == slot.root and reach.low < slot.stop and slot.start < reach.high + size
                else:
                    is_hit = root.is_local or (is_exposed(state.objects) and not is_off_stack(root, reach))
                if is_hit:
                    yield slot

    def _changed_by(self, loop: Loop) -> list[Place]:
        written = {place for at in loop.blocks for step in self.steps(at) for place, _ in self.written(*step)}
        block_of, head = self.run.function.block_of, self.run.entering[loop.head]

        def is_restored(place: Place) -> bool:
            """A value that differs between iterations gets its number at the head."""
            name = self.value(head, place).vn
            made_at = name and name.definition[0]
            return bool(name) and (
                made_at is None or (made_at in block_of and block_of[made_at].address not in loop.blocks)
            )

        return [place for place in self._places if place in written and not is_restored(place)]

    def _anew(self, point: Point, places: Iterable[Place], state: State) -> Point:
        made = {place: self._described(self.value(state, place), point.reached) for place in places}
        return Point(point.reached, point.held | made)

    def _described(self, value: Value, given: Formula | None) -> Formula:
        """An unknown, with what the run knows of it."""
        base = self.base(value.parts[0][0]) if len(value.parts) == 1 and value.width == 64 else None
        if base is not None and roots.is_bounded(value.parts[0][1]):
            term = base + self._within(value.parts[0][1]._replace(ones=-1), 64, given)
        elif base is not None and value.parts[0][0] in self._accessed:
            term = base + self.prover.unknown(64)  # any number, in the form in which the base cancels
        else:
            term = self._within(value.number, value.width, given)
        if value.low and value.low.width < value.width:
            low = self._within(value.low.number, value.low.width, given)
            self.prover.assume(z3.Extract(value.low.width - 1, 0, term) == low, given)
        return term

    def _within(self, reach: Range, width: int, given: Formula | None) -> Formula:
        if reach.exact:
            return self.prover.constant(reach.low, width)
        # A narrow unknown is less work than a wide one with a bound.
        low = 0 if 0 <= reach.low <= reach.span and reach.high >> width == 0 else reach.low
        bits = min(width, (reach.high - low).bit_length())
        offset = self.prover.unknown(bits)
        if reach.span + 1 < 1 << bits:
            self.prover.assume(z3.ULE(offset - (reach.low - low), reach.span), given)
        if alignment := (reach.step & -reach.step or 1) - 1:
            self.prover.assume((offset - (reach.low - low)) & alignment == 0, given)
        return _resized(offset, width) + low if low else _resized(offset, width)

    def _follow(self, start: int, point: Point, blocks: Iterable[int]) -> Point:
        """Along every path within `blocks` to the loop's head. Of another loop, only the last iteration counts."""
        arriving, head, inside = {start: [point]}, self.loop.head, set(blocks)
        ends: list[Point] = []
        for at in self._order:
            if at not in inside or at not in arriving or at not in self.run.entering:
                continue
            point, block = self._merged(arriving[at]), self.run.function.blocks[at]
            if at != start and at in self._loops:
                point = self._anew(point, self._changed_by(self._loops[at]), self.run.entering[at])
            for to, leaving in self._run_block(block, point):
                # An edge back to another head comes too late to be seen.
                (ends if to == head else arriving.setdefault(to, [])).append(leaving)
        return self._merged(ends) if ends else point._replace(reached=self.prover.false)

    def _merged(self, points: Sequence[Point]) -> Point:
        """At most one of them is reached."""
        if len(points) == 1:
            return points[0]
        held = points[0].held.copy()
        for other in points[1:]:
            for place, term in other.held.items():
                if term is not held[place]:
                    held[place] = z3.If(other.reached, term, held[place])
        is_shared = all(point.compared is points[0].compared for point in points)
        return Point(z3.Or(*(point.reached for point in points)), held, points[0].compared if is_shared else None)

    def _run_block(self, block: Block, point: Point) -> Iterator[tuple[int, Point]]:
        steps = self.steps(block.address)
        edges = {to: self.run.arriving(to).get(block.address) for to in block.successors}
        last = next((state for state in edges.values() if state), None)
        if last is None:
            return
        for (operation, state), after in zip(steps, [*(state for _, state in steps[1:]), last], strict=False):
            if block.address not in self.loop.blocks and operation.address in self.run.invariants:
                self._assume_ranges(state, point)
            if _is_opaque(operation):
                point = self._anew(point, self._lost(operation, state, after), after)
            else:
                point = self._step(operation, state, point)
        control = block.operations[-1].semantics.control if block.operations else None
        rest = point.reached
        for number, to in enumerate(edges, 1):
            taken = rest
            if number < len(edges):
                is_condition = control and control.op == "condition" and block.ending is Ending.LOCAL
                code = control.value if control and is_condition else None
                holds = self._condition(code, block.operations[-1], point)
                taken, rest = z3.And(rest, holds), z3.And(rest, z3.Not(holds))
            yield to, point._replace(reached=taken)

    def _assume_ranges(self, state: State, point: Point) -> None:
        """What was proven in another way, such as the range of a remainder, need not follow from the formulas."""
        for location in _FOLLOWED:
            value = self.value(state, location)
            if not value.pointers and roots.is_bounded(reach := value.number):
                self.prover.assume(z3.ULE(point.held[location] - reach.low, reach.span), point.reached)

    def _lost(self, operation: Operation, before: State, after: State) -> Iterator[Place]:
        for place in self._places:
            name = self.value(after, place).vn
            if not name or name != self.value(before, place).vn or name.definition[0] == operation.address:
                yield place

    def _step(self, operation: Operation, state: State, point: Point) -> Point:
        semantics, executor = operation.semantics, self.run.executor
        known = self.run.loaded(operation, state) if semantics.loads else []
        loads: list[Formula] = []

        def term(expr: Expr, at: Point = point) -> Formula:
            op, width, args, number = expr
            if op == "constant":
                return self.prover.constant(number, width)
            if op == "register" and number in at.held:
                return _resized(at.held[number], width)
            if op == "load":
                return _resized(loads[number], width)
            if op == "mul" and at is point:
                for factor, other in (args, args[::-1]):
                    if (by := executor.evaluate(factor, state, known).number).exact:
                        return self._product(term(other), signed(by.low, width))
            if op in BINARY and op != "mul":
                return _binary(op, term(args[0], at), _resized(term(args[1], at), width))
            if op in ("truncate", "zero_extend"):
                return _resized(term(args[0], at), width)
            if op == "sign_extend":
                return z3.SignExt(width - args[0].width, term(args[0], at))
            if op == "select":
                return z3.If(term(args[0], at) != 0, term(args[1], at), term(args[2], at))
            if op == "condition":
                one = self.prover.constant(1, width)
                return z3.If(self._condition(number, operation, at), one, one - 1)
            if at is not point:
                return self.prover.unknown(width)
            return _resized(self._described(executor.evaluate(expr, state, known), point.reached), width)

        for load, value in zip(semantics.loads, known, strict=True):
            slot = self._slot(executor.evaluate(load.address, state), load.size)
            loads.append(point.held[slot] if slot in point.held else self._described(value, point.reached))
        if len(operation.access.memory) == 1:
            address = operation.access.memory[0].address
            if not executor.evaluate(address, state).place:
                self._notes.accesses[operation.address] = point, term(address)

        made: dict[Place, Formula] = {}
        for store in semantics.stores:
            where = executor.evaluate(store.address, state)
            for slot in self._overwritten(where, store.size, state):
                is_covered = where.place == slot[:2] and _width(slot) <= store.data.width and store.certain
                made[slot] = _resized(term(store.data), _width(slot)) if is_covered else self._unknown(slot)
        for to, data in semantics.writes:
            if to.location in point.held:
                old = made.get(to.location, point.held[to.location])
                made[to.location] = _inserted(old, to.offset, _resized(term(data), to.width))
        for location in registers.members(operation.access.writes):
            if location in point.held and location not in made:
                made[location] = self._unknown(location)
        after = Point(point.reached, point.held | made if made else point.held, point.compared)

        instruction = operation.instruction
        if instruction.mnemonic in lemmas.KNOWN:
            operands = [
                term(register(registers.fields(instruction.op_register(n))[0]))
                if instruction.op_kind(n) == OpKind.REGISTER
                else (loads[0] if instruction.op_kind(n) == OpKind.MEMORY else None)
                for n in range(instruction.op_count)
            ]
            if (fact := lemmas.of(instruction, operands, point.held, after.held)) is not None:
                self.prover.define(fact, made.values(), point.reached)
        if comparison := semantics.comparison:
            sides = (term(side, after if comparison.afterwards else point) for side in comparison[:2])
            return after._replace(compared=Comparison(next(sides), next(sides), comparison.result_only))
        if instruction.mnemonic in _TESTS_RESULT:
            result = term(register(registers.fields(instruction.op0_register)[0]), after)
            return after._replace(compared=Comparison(result, self.prover.constant(0, result.size()), True))
        return after._replace(compared=None) if semantics.flags or operation.access.flags_written else after

    def _product(self, term: Formula, factor: int) -> Formula:
        """A large factor is mostly a divisor's reciprocal or a hash's, and only its size matters."""
        if abs(factor) < _MAX_FACTOR:
            return term * factor
        product = self.prover.unknown(term.size())
        self.prover.define(lemmas.of_product(term, abs(factor), product), [product])
        return product if factor > 0 else -product

    def _unknown(self, place: Place) -> Formula:
        return self.prover.unknown(_width(place))

    def _condition(self, code: int | None, operation: Operation, point: Point) -> Formula:
        """`code` is x86's."""
        if code is None or point.compared is None:
            return self.prover.choice()
        self._notes.tested[operation.address] = left, right, result_only = point.compared
        relation = _RELATIONS.get(code & ~1)
        if relation is None or (result_only and code & ~1 not in _OF_RESULT):
            return self.prover.choice()
        return z3.Not(relation(left, right)) if code & 1 else relation(left, right)


_RELATIONS: Mapping[int, Formula] = {
    2: z3.ULT,
    4: lambda a, b: a == b,
    6: z3.ULE,
    8: lambda a, b: a - b < 0,
    12: lambda a, b: a < b,
    14: lambda a, b: a <= b,
}
_OF_RESULT = (4, 8)


def approach_of(run: Interpreter, loop: Loop) -> set[int] | None:
    """The blocks from a dominator up to the loop. None if the loop cannot be put into formulas."""
    structure, blocks = run.structure, run.function.blocks
    loops = list(structure.loops())

    def is_plain(some: Iterable[int]) -> bool:
        touched = (other for other in loops if not other.blocks.isdisjoint(some))
        return all(blocks[at].landing_pad is None for at in some) and all(map(structure.is_entered_at_head, touched))

    if loop.head not in run.entering or not is_plain(loop.blocks):
        return None
    if all((other.head, other.blocks) != (loop.head, loop.blocks) for other in loops):
        return None
    returning = {(at, other.head) for other in loops for at in other.blocks}
    forwards = {to: [at for at in ats if (at, to) not in returning] for to, ats in structure.predecessors.items()}
    found = None
    for start in ancestors(structure.immediate_dominators, loop.head):
        between = reachable([loop.head], forwards, stop=start) - {loop.head}
        is_long = sum(len(blocks[at].operations) for at in between) > _MAX_APPROACH * (1 if found else 4)
        if is_long or not is_plain(between) or start not in run.entering:
            break
        found = between
    return found


def _flattened(items: Iterable[int | Loop]) -> Iterator[int]:
    for item in items:
        yield from (item.head, *_flattened(item.body)) if isinstance(item, Loop) else (item,)


def _is_opaque(operation: Operation) -> bool:
    return operation.flow in (Flow.CALL, Flow.SYSTEM_CALL, Flow.INVALID) or operation.instruction.is_string_instruction


def _width(place: Place) -> int:
    return 64 if isinstance(place, int) else 8 * (place.stop - place.start)


def _resized(term: Formula, width: int) -> Formula:
    old = term.size()
    return term if old == width else z3.Extract(width - 1, 0, term) if width < old else z3.ZeroExt(width - old, term)


def _inserted(whole: Formula, offset: int, piece: Formula) -> Formula:
    top = offset + piece.size()
    if offset:
        piece = z3.Concat(piece, z3.Extract(offset - 1, 0, whole))
    return piece if top == 64 else z3.Concat(z3.Extract(63, top, whole), piece)


def _binary(op: str, left: Formula, right: Formula) -> Formula:
    if op == "shr":
        return z3.LShR(left, right)
    return getattr(left, {"shl": "__lshift__", "sar": "__rshift__"}.get(op, f"__{op}__"))(right)
