"""What shows where an array of run-time length lies: the policy, or an instruction that allocates, fills or walks it.

Added code notes the bytes that each such *witness* really covers, and a sweep goes over those. What is worked out here
only says that a site can be expected to stay within them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from math import prod
from typing import Literal, NamedTuple

from iced_x86 import Mnemonic, OpKind, Register

from vectbin.analysis.bounds.run_time.claims import Prover
from vectbin.analysis.bounds.run_time.coverage import GAP, covering_edges, filled_length
from vectbin.analysis.bounds.run_time.elimination import Eliminator, is_implied
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.models.imports import ALLOCATED_SIZES, FILLERS
from vectbin.ir.effects import MemoryUse
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import ARGUMENTS, RAX, RDI, RDX, RSP
from vectbin.ir.semantics import Expr
from vectbin.ir.structure import Loop, reachable
from vectbin.policy.model import OwnedArray

_MAX_STEPS = 300

WitnessKind = Literal["declared", "allocation", "alloca", "fill", "store", "load"]


class Witness(NamedTuple):
    kind: WitnessKind
    moment: Moment
    passed: int
    """The block that a path goes through if the witness does its work on it."""
    start: Polynomial
    stop: Polynomial
    result: Moment | None = None
    """Just after an allocation, on the heap or on the stack."""
    array: OwnedArray | None = None
    """What the policy declares."""
    root: Root | None = None
    """What an allocation makes."""

    @property
    def is_whole(self) -> bool:
        """Whether it covers all of its object."""
        return self.kind in ("declared", "allocation", "alloca")


class Witnesses:
    """Its methods raise OverBudget."""

    def __init__(self, eliminator: Eliminator, declared: Sequence[OwnedArray]) -> None:
        self._declared = declared
        self._pieces: dict[Hashable, list[Witness]] = {}
        self._eliminator, self._forms, self._structure = eliminator, eliminator.forms, eliminator.forms.structure

    def of(self, site: Moment, start: Polynomial, stop: Polynomial | None, size: int, writes: bool) -> list[Witness]:
        """Those of an access from `start` up to `stop`, if that is known, such that it comes after one of them."""
        block, operand = site.block, site.operation.access.memory[0].address
        objects = [root for root, _ in self._forms.read(site, operand).value.parts]
        pointers = {x for x in start.symbols() if x.is_pointer and start.at((x,)) == 1}
        known = [x for x in self._all if [x.root] == objects]
        known += [x for x in self._all if any(x.start.at((p,)) == 1 for p in pointers) and x.kind != "load" * writes]
        facts, last = self._eliminator.facts_at(block), self._forms.of(site, operand) + size

        def stays_below(end: Polynomial) -> bool:
            """Of two bounds, such as a mask and a length that it is clamped to, `stop` has only one."""
            prover = Prover(self._eliminator, self._forms.function.blocks, _MAX_STEPS)
            with suppress(OverBudget):
                return stop is not None and (is_implied(stop - end, facts) or prover.holds(last - end, facts))
            return False

        fitting = (x for x in known if _covers(x, start, stays_below if stop else None, size))
        for first in (x for x in fitting if block not in self._loop_of(x)):
            ends = first.start.variable, first.stop.variable
            parts = (x for x in known if not x.is_whole and (x.start.variable == ends[0] or x.stop.variable == ends[1]))
            found = [first] if first.is_whole else [x for x in parts if block not in self._loop_of(x)]
            is_empty = partial(self._shows_empty, first.stop - first.start)
            if first.array or first.kind == "alloca" or self._precede(found, block, is_empty):
                return found
        is_array = stop is not None and len(objects) == 1 and not (stop - start).is_constant
        return self._in_pieces(block, objects[0], start, stop, writes) if stop and is_array else []

    def _in_pieces(self, block: int, root: Root, start: Polynomial, stop: Polynomial, writes: bool) -> list[Witness]:
        """Accesses that samples show to cover the array together. Those at fixed offsets may be of other fields."""
        key = block, root, frozenset(start.terms.items()), frozenset(stop.terms.items()), writes
        if key not in self._pieces:
            self._pieces[key], pieces = [], list(self._accesses_before(block, root, start, stop, writes))
            walking = [witness for witness, is_fixed in pieces if not is_fixed]
            for found in (walking, *[[x for x, _ in pieces]] * (len(walking) < len(pieces))) if walking else ():
                accesses = {witness.moment.operation.address for witness in found}
                taken = covering_edges(self._forms, accesses, root, block, (start, stop))
                if taken is not None and self._precede(found, block, taken.__contains__):
                    self._pieces[key] = found
                    break
        return self._pieces[key]

    def _accesses_before(
        self, block: int, root: Root, start: Polynomial, stop: Polynomial, writes: bool
    ) -> Iterator[tuple[Witness, bool]]:
        """The public ones of an object that no secret decides on, and whether each is at a fixed offset."""
        forms, structure = self._forms, self._structure
        earlier = reachable([block], structure.predecessors) - reachable([block], structure.successors)
        for at in sorted(x for x in earlier if not any(map(forms.is_secret_branch, structure.controllers.get(x, ())))):
            callee = forms.function.blocks[at].callee
            for moment in forms.moments(at).values():
                operation, uses = moment.operation, moment.operation.access.memory
                is_call = operation.flow is Flow.CALL and callee and callee.address is None and callee.name in FILLERS
                is_fill = is_call or (operation.is_repeat and not forms.function.sets_direction)
                if not is_fill and not (_is_plain(operation) and uses[0].writes >= writes):
                    continue
                value, is_secret = forms.read(moment, Expr("register", 64, value=RDI) if is_fill else uses[0].address)
                if not is_secret and [other for other, _ in value.parts] == [root]:
                    kind: WitnessKind = "fill" if is_fill else "store" if uses[0].writes else "load"
                    yield Witness(kind, moment, at, start, stop), bool(value.place) and not is_fill

    def between(self, witnesses: Sequence[Witness], block: int) -> set[int]:
        """The blocks whose calls can come after a witness and before a block."""
        mortal = (x for x in witnesses if x.kind not in ("declared", "alloca"))
        starts = [to for x in mortal for to in self._structure.successors[x.moment.block]]
        before = reachable(self._structure.predecessors[block], self._structure.predecessors)
        return (reachable(starts, self._structure.successors) & before) - {x.moment.block for x in witnesses}

    def _precede(self, witnesses: Sequence[Witness], block: int, may_skip: Callable[[tuple[int, int]], bool]) -> bool:
        """Whether every way to a block passes one, but for the edges that may skip them all."""
        passed, successors = {witness.passed for witness in witnesses}, self._structure.successors
        upstream = reachable(passed, self._structure.predecessors) - passed

        def is_open(source: int, target: int) -> bool:
            return not (source in upstream and target not in upstream | passed and may_skip((source, target)))

        edges = {at: [to for to in tos if is_open(at, to)] for at, tos in successors.items() if at not in passed}
        return block not in reachable([self._structure.entry], edges)

    def _shows_empty(self, length: Polynomial, edge: tuple[int, int]) -> bool:
        return is_implied(length, self._forms.tested(*edge))

    def _loop_of(self, witness: Witness) -> frozenset[int]:
        is_walk = witness.kind in ("store", "load")
        return next((x.blocks for x in self._structure.loops() if is_walk and x.head == witness.passed), frozenset())

    @cached_property
    def _all(self) -> list[Witness]:
        blocks = self._forms.function.blocks.values()
        found = [x for array in self._declared for x in self._of_array(array)]
        found += [x for block in blocks if block.ending is Ending.CALL for x in self._of_call(block)]
        found += [x for block in blocks for x in self._of_repeats(block)]
        found += self._of_allocas()
        return found + [witness for loop in self._structure.loops() for witness in self._of_loop(loop)]

    def _of_array(self, array: OwnedArray) -> Iterator[Witness]:
        start = self._forms.on_entry(ARGUMENTS[array.index], 64)
        count = Polynomial.of(1) if array.count is None else self._forms.on_entry(ARGUMENTS[array.count], 32)
        for moment in list(self._forms.moments(self._structure.entry).values())[:1]:
            yield Witness("declared", moment, moment.block, start, start + count * array.element, array=array)

    def _of_call(self, block: Block) -> Iterator[Witness]:
        name, forms = (block.callee and block.callee.name) or "", self._forms
        is_known = (name in FILLERS or name in ALLOCATED_SIZES) and block.callee and block.callee.address is None
        if not is_known or (moment := forms.moments(block.address).get(block.operations[-1].address)) is None:
            return

        def held(location: int, at: Moment = moment) -> Polynomial:
            return forms.of(at, Expr("register", 64, value=location))

        if name in FILLERS:
            yield Witness("fill", moment, block.address, held(RDI), held(RDI) + held(RDX))
        elif len(block.successors) == 1 and self._structure.predecessors[block.successors[0]] == [block.address]:
            length = prod(map(held, ALLOCATED_SIZES[name]), start=Polynomial.of(1))
            for after in list(forms.moments(block.successors[0]).values())[:1]:
                start, root = held(RAX, after), Root(Kind.HEAP, moment.operation.address)
                yield Witness("allocation", moment, block.address, start, start + length, after, root=root)

    def _of_repeats(self, block: Block) -> Iterator[Witness]:
        forms = self._forms
        for at in (op.address for op in block.operations if op.is_repeat and not forms.function.sets_direction):
            if (moment := forms.moments(block.address).get(at)) and (length := filled_length(moment.operation)):
                start, count = (forms.of(moment, Expr("register", 64, value=x)) for x in (RDI, length[0]))
                yield Witness("fill", moment, block.address, start, start + count * length[1])

    def _of_allocas(self) -> Iterator[Witness]:
        """An array that is made in several steps, to align it or to probe the stack, has none."""
        forms, stack, whole = self._forms, Expr("register", 64, value=RSP), set[Root]()
        for _, block in sorted(forms.function.blocks.items()):
            moments = forms.moments(block.address).values() if any(map(_may_allocate, block.operations)) else ()
            for moment, after in (pair for pair in pairwise(moments) if _may_allocate(pair[0].operation)):
                root = Root(Kind.ALLOCA, moment.operation.address)
                old, new = (forms.read(x, stack).value.place for x in (moment, after))
                if old and new == (root, 0) and (old[0].kind is not Kind.ALLOCA or old[0] in whole):
                    whole.add(root)
                    start, stop = (forms.of(x, stack) for x in (after, moment))
                    yield Witness("alloca", moment, block.address, start, stop, after, root=root)

    def _of_loop(self, loop: Loop) -> Iterator[Witness]:
        """Accesses that every iteration makes, each near the last, in a loop with one public way out."""
        structure, forms = self._structure, self._forms
        exits = [at for at in loop.blocks if set(structure.successors[at]) - loop.blocks - structure.no_return]
        latches = [at for at in structure.predecessors[loop.head] if at in loop.blocks]
        if len(exits) != 1 or forms.is_secret_branch(exits[0]) or any(isinstance(x, Loop) for x in loop.body):
            return
        for block in sorted(at for at in loop.blocks if all(at in forms.dominators(x) for x in latches)):
            for moment in forms.moments(block).values():
                if _is_plain(moment.operation):
                    yield from self._of_access(loop, moment, moment.operation.access.memory[0])

    def _of_access(self, loop: Loop, moment: Moment, use: MemoryUse) -> Iterator[Witness]:
        if self._forms.read(moment, use.address).is_secret:
            return
        address = self._forms.of(moment, use.address)
        varying = [symbol for symbol in address.symbols() if symbol.block in loop.blocks]
        if len(varying) != 1 or not varying[0].is_merge or not varying[0].choices:
            return
        steps = [address.given({varying[0]: x.form}) - address for x in varying[0].choices() if x.block in loop.blocks]
        if all(step.is_constant and 0 < abs(step.constant) <= GAP for step in steps):
            low, high = self._eliminator.over_loop(address, moment.block, loop.head)
            if high and low:
                yield Witness("store" if use.writes else "load", moment, loop.head, low, high + use.size)


def _is_plain(operation: Operation) -> bool:
    """Whether it is sure to make one access, of a fixed size."""
    uses = operation.access.memory
    is_simple = operation.flow is Flow.NEXT and not operation.instruction.is_string_instruction
    return is_simple and len(uses) == 1 and uses[0].certain and not operation.semantics.mask


def _may_allocate(operation: Operation) -> bool:
    instruction = operation.instruction
    is_by_register = instruction.op0_register == Register.RSP and instruction.op1_kind == OpKind.REGISTER
    return is_by_register and instruction.mnemonic in (Mnemonic.SUB, Mnemonic.MOV)


def _covers(witness: Witness, start: Polynomial, stays_below: Callable[[Polynomial], bool] | None, size: int) -> bool:
    """An access stays in the object that it starts in. Less than that must be seen to hold all of it."""
    if witness.array and witness.array.count is None:
        return stays_below is not None and (witness.start - start).is_at_most_zero and stays_below(witness.stop)
    if witness.is_whole:
        return True
    if (witness.stop - witness.start).is_constant:
        return False
    skew = start - witness.start
    if any(factor % size for factor in skew.terms.values()):
        return False
    if stays_below is None:
        return skew.is_constant and abs(skew.constant) <= size
    return (-skew - size).is_at_most_zero and stays_below(witness.stop)
