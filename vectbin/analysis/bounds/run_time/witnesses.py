"""What shows where an array of run-time length lies: the policy, or an instruction that allocates, fills or walks it.

Added code notes the bytes that each such *witness* really covers, and a sweep goes over those.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, takewhile
from math import prod
from typing import Literal, NamedTuple

from vectbin.analysis.bounds.run_time.coverage import GAP, filled_length
from vectbin.analysis.bounds.run_time.elimination import Eliminator
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.models.imports import ALLOCATED_SIZES, FILLERS
from vectbin.ir.effects import MemoryUse
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import ARGUMENTS, RAX, RDI, RDX, RSP
from vectbin.ir.semantics import Expr
from vectbin.ir.structure import Loop, reachable
from vectbin.policy.model import OwnedArray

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
    """What is declared, or what an allocation makes, unless it may have made an earlier object that is still in use."""
    stride: int | None = None
    """Of a walk that leaves gaps, as over one field of each element."""

    def is_near(self, other: "Witness") -> bool:
        """Whether two of one object seem to be of one array in it."""
        return abs((self.start - other.start).constant) <= GAP

    @property
    def is_whole(self) -> bool:
        """Whether it covers all of its object."""
        return self.kind in ("declared", "allocation", "alloca")

    @property
    def has_fixed_length(self) -> bool:
        """Whether it is bytes that the policy declares, which may be only some of an argument's."""
        return self.array is not None and self.array.count is None


class Witnesses:
    """Its methods raise OverBudget."""

    def __init__(self, eliminator: Eliminator, declared: Sequence[OwnedArray]) -> None:
        self._declared = declared
        self._eliminator, self._forms, self._structure = eliminator, eliminator.forms, eliminator.forms.structure

    def is_under_secret(self, block: int) -> bool:
        return any(map(self._forms.is_secret_branch, self._structure.controllers.get(block, ())))

    def accesses_before(self, site: Moment, root: Root, writes: bool) -> Iterator[tuple[Witness, bool]]:
        """The public ones of an object that no secret decides on, and whether each is at a fixed offset."""
        forms, structure = self._forms, self._structure
        later = reachable(structure.successors[site.block], structure.successors)
        earlier = reachable([site.block], structure.predecessors) - later
        for at in sorted(x for x in earlier if not self.is_under_secret(x)):
            callee = forms.function.blocks[at].callee
            for moment in takewhile(lambda moment: moment is not site, forms.moments(at).values()):
                operation, uses = moment.operation, moment.operation.access.memory
                is_call = operation.flow is Flow.CALL and callee and callee.address is None and callee.name in FILLERS
                is_fill = is_call or (operation.is_repeat and not forms.function.sets_direction)
                if not is_fill and not (_is_plain(operation) and uses[0].writes >= writes):
                    continue
                address = Expr("register", 64, value=RDI) if is_fill else uses[0].address
                value, is_secret = forms.read(moment, address)
                is_secret = is_secret or bool(is_call and self._is_secret(moment, RDX))
                if not is_secret and [other for other, _ in value.parts] == [root]:
                    kind: WitnessKind = "fill" if is_fill else "store" if uses[0].writes else "load"
                    start = forms.of(moment, address)
                    yield Witness(kind, moment, at, start, start), bool(value.place) and not is_fill

    def outside_loops(self, site: Moment, root: Root, writes: bool) -> Iterator[Witness]:
        """The single accesses to an object before a site."""
        in_loops = {at for loop in self._structure.loops() for at in loop.blocks}
        found = (witness for witness, _ in self.accesses_before(site, root, writes))
        return (witness for witness in found if witness.kind != "fill" and witness.passed not in in_loops)

    @cached_property
    def single(self) -> list[Witness]:
        """Those whose bytes a polynomial describes."""
        blocks = self._forms.function.blocks.values()
        found = [x for array in self._declared for x in self._of_array(array)]
        found += [x for block in blocks if block.ending is Ending.CALL for x in self._of_call(block)]
        found += [x for block in blocks for x in self._of_repeats(block)]
        found += self._of_allocas()
        return found + [witness for loop in self._structure.loops() for witness in self._of_loop(loop)]

    def _is_secret(self, moment: Moment, location: int) -> bool:
        return self._forms.read(moment, Expr("register", 64, value=location)).is_secret

    def _of_array(self, array: OwnedArray) -> Iterator[Witness]:
        start = self._forms.on_entry(ARGUMENTS[array.index], 64)
        count = Polynomial.of(1) if array.count is None else self._forms.on_entry(ARGUMENTS[array.count], 32)
        for moment in list(self._forms.moments(self._structure.entry).values())[:1]:
            stop, root = start + count * array.element, Root(Kind.INPUT, ARGUMENTS[array.index])
            yield Witness("declared", moment, moment.block, start, stop, array=array, root=root)

    def _of_call(self, block: Block) -> Iterator[Witness]:
        name, forms = (block.callee and block.callee.name) or "", self._forms
        is_known = (name in FILLERS or name in ALLOCATED_SIZES) and block.callee and block.callee.address is None
        if not is_known or (moment := forms.moments(block.address).get(block.operations[-1].address)) is None:
            return

        def held(location: int, at: Moment = moment) -> Polynomial:
            return forms.of(at, Expr("register", 64, value=location))

        if name in FILLERS:
            if not (self._is_secret(moment, RDI) or self._is_secret(moment, RDX)):
                yield Witness("fill", moment, block.address, held(RDI), held(RDI) + held(RDX))
        elif len(block.successors) == 1 and self._structure.predecessors[block.successors[0]] == [block.address]:
            length = prod(map(held, ALLOCATED_SIZES[name]), start=Polynomial.of(1))
            for after in list(forms.moments(block.successors[0]).values())[:1]:
                is_repeated = any(block.address in loop.blocks for loop in self._structure.loops())
                start, root = held(RAX, after), None if is_repeated else Root(Kind.HEAP, moment.operation.address)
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
            moments = forms.moments(block.address).values() if any(x.may_allocate for x in block.operations) else ()
            for moment, after in (pair for pair in pairwise(moments) if pair[0].operation.may_allocate):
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
                stride = int(max(abs(step.constant) for step in steps))
                walk = Witness("store" if use.writes else "load", moment, loop.head, low, high + use.size)
                yield walk._replace(stride=stride) if stride > use.size else walk


def _is_plain(operation: Operation) -> bool:
    """Whether it is sure to make one access, of a fixed size."""
    uses = operation.access.memory
    is_simple = operation.flow is Flow.NEXT and not operation.instruction.is_string_instruction
    return is_simple and len(uses) == 1 and uses[0].certain and not operation.semantics.mask
