"""Choose the witnesses within whose bytes a site can be expected to stay. A guard checks that it does."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.run_time.claims import Prover
from vectbin.analysis.bounds.run_time.containment import contained
from vectbin.analysis.bounds.run_time.coverage import covering_edges, filled_length
from vectbin.analysis.bounds.run_time.elimination import Eliminator, is_implied, is_last_element
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial
from vectbin.analysis.bounds.run_time.witnesses import Witness, Witnesses
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.roots import Root
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RDI
from vectbin.ir.semantics import Expr
from vectbin.ir.structure import reachable
from vectbin.policy.model import OwnedArray

_MAX_STEPS, _MOST_SAMPLED = 300, 4
_RETURN_ADDRESS = 8
_UPPER_HALF = (Mnemonic.MOVHPS, Mnemonic.VMOVHPS)
"""A region makes a secret store of 16 bytes in two halves."""


class WitnessMatcher:
    """Its methods raise OverBudget."""

    def __init__(self, eliminator: Eliminator, declared: Sequence[OwnedArray]) -> None:
        self._eliminator, self._forms, self._structure = eliminator, eliminator.forms, eliminator.forms.structure
        self._witnesses = Witnesses(eliminator, declared)
        self._pieces: dict[Hashable, list[Witness]] = {}
        self._contained = cache(partial(contained, self._forms.likely))

    def of(self, site: Moment, start: Polynomial, stop: Polynomial | None, size: int, writes: bool) -> list[Witness]:
        """Those of an access from `start` up to `stop`, if that is known, such that it comes after one of them."""
        block, operand = site.block, site.operation.access.memory[0].address
        objects, pointers = self._objects(site), {x for x in start.symbols() if x.is_pointer and start.at((x,)) == 1}
        known = [x for x in self._witnesses.single if [x.root] == objects]
        known += [x for x in self._witnesses.single if any(x.start.at((pointer,)) == 1 for pointer in pointers)]
        known = self._usable(site, [x for x in known if not _lies_below(x, start)], writes)
        facts, last = self._eliminator.facts_at(block), self._forms.of(site, operand) + size

        def is_proven(claim: Polynomial) -> bool:
            with suppress(OverBudget):
                return Prover(self._eliminator.cases, self._forms.function.blocks, _MAX_STEPS).holds(claim, facts)
            return False

        def stays_within(witness: Witness) -> bool:
            is_above = is_last_element(witness.start, start) or (witness.start - start).is_at_most_zero
            return (is_above or is_proven(witness.start - last + size)) and stays_below(witness)

        def stays_below(witness: Witness) -> bool:
            """Of two bounds, such as a mask and a length that it is clamped to, `stop` has only one."""

            def fits(end: Polynomial | None) -> bool:
                return end is not None and is_implied(self._forms.with_whole_fields(end - witness.stop), facts)

            with suppress(OverBudget):
                if fits(stop) or fits(stop and self._eliminator.upper(stop, block, known_by=witness.passed)):
                    return True
            return is_proven(last - witness.stop)

        def is_walked(witness: Witness) -> bool:
            """By a secret pointer, from the start of declared bytes."""
            offsets = dict(self._forms.read(site, operand).value.parts).get(witness.root) if witness.root else None
            length = (witness.stop - witness.start).constant
            return bool(witness.has_fixed_length and offsets and not pointers and 0 <= offsets.low < length)

        moves = last - size - start
        for first in known:
            if not (_holds(first, stays_within) if stop else _starts(first, start, moves, size) or is_walked(first)):
                continue
            if not (found := self._with_its_parts(site, first, known)):
                continue
            if stop is not None or first.is_whole:
                return found
            # Nothing bounds the index, so it may reach the elements that were set apart from the rest.
            single = (x for root in objects for x in self._witnesses.outside_loops(site, root, writes))
            found += [x for x in (*known, *single) if x.is_near(first) and not x.is_whole and x not in found]
            if any((x.start - start).is_at_most_zero or not x.start.constant for x in found):
                return found
        is_array = stop is not None and len(objects) == 1 and not (stop - start).is_constant
        return self._in_pieces(site, objects[0], start, stop, writes) if stop and is_array else []

    def by_samples(self, site: Moment, writes: bool) -> list[Witness]:
        """Those within which runs on samples show an access to stay. Those can miss a rare step outside."""
        walks = [x for x in self._witnesses.single if not (x.is_whole or (x.stop - x.start).is_constant)]
        may_be_split = walks and self._witnesses.is_under_secret(site.block)
        for root in (root for root in self._objects(site) if may_be_split and root in self._vectorized):
            known = self._usable(site, [x for x in walks if self._objects(x.moment) == [root]], writes)[:_MOST_SAMPLED]
            whole = (self._with_its_parts(site, first, known) for first in known)
            split = (self._in_pieces(site, root, known[0].start, x.stop, writes) for x in reversed(known))
            for found in filter(None, chain(whole, split)):
                accesses = frozenset(witness.moment.operation.address for witness in found)
                if site.operation.address in self._contained(accesses, root):
                    return found
        return []

    @cached_property
    def _vectorized(self) -> set[Root]:
        """The objects that vector code goes through, as far as a secret decides."""
        blocks = (at for at in self._forms.function.blocks if self._witnesses.is_under_secret(at))
        moments = (x for at in blocks for x in self._forms.moments(at).values() if _is_vector_access(x.operation))
        return {root for moment in moments for root in self._objects(moment)}

    def _objects(self, moment: Moment) -> list[Root]:
        """Those that an access may be to, or a fill."""
        operation, target = moment.operation, Expr("register", 64, value=RDI)
        address = target if filled_length(operation) else operation.access.memory[0].address
        return [root for root, _ in self._forms.read(moment, address).value.parts]

    def _usable(self, site: Moment, known: list[Witness], writes: bool) -> list[Witness]:
        known = [x for x in known if x.kind != "load" * writes]
        # One that a secret decides on can note nothing once that branch is linearized.
        known = [x for x in known if not self._witnesses.is_under_secret(x.passed)] or known
        return [x for x in known if site.block not in self._loop_of(x)]

    def _with_its_parts(self, site: Moment, first: Witness, known: list[Witness]) -> list[Witness]:
        """It and those that share an end with it, if the site comes after one of them."""
        ends = first.start.variable, first.stop.variable
        parts = (x for x in known if not x.is_whole and (x.start.variable == ends[0] or x.stop.variable == ends[1]))
        found = [first] if first.is_whole else list(parts)
        is_empty = partial(self._shows_empty, first.stop - first.start)
        is_in_block = first.moment.block == site.block and first.moment.position < site.position
        is_sure = first.array or first.kind == "alloca" or is_in_block
        return found if is_sure or self._precede(found, site.block, is_empty) else []

    def _in_pieces(self, site: Moment, root: Root, start: Polynomial, stop: Polynomial, writes: bool) -> list[Witness]:
        """Accesses that samples show to cover the array together. Those at fixed offsets may be of other fields."""
        block, pieces = site.block, list(self._witnesses.accesses_before(site, root, writes))
        key = block, len(pieces), root, frozenset(start.terms.items()), frozenset(stop.terms.items()), writes
        if key not in self._pieces:
            self._pieces[key] = []
            walking = [witness for witness, is_fixed in pieces if not is_fixed]
            for found in (walking, *[[x for x, _ in pieces]] * (len(walking) < len(pieces))) if walking else ():
                accesses = {witness.moment.operation.address for witness in found}
                taken = covering_edges(self._forms, accesses, root, block, (start, stop))
                if taken is not None and self._precede(found, block, taken.__contains__):
                    self._pieces[key] = [found[0]._replace(start=start, stop=stop), *found[1:]]
                    break
        return self._pieces[key]

    def between(self, witnesses: Sequence[Witness], block: int) -> set[int]:
        """The blocks whose calls can come after a witness and before a block."""
        structure = self._structure
        mortal = [x.moment for x in witnesses if x.kind not in ("declared", "alloca")]
        after = reachable((x.block for x in mortal), structure.successors)
        own_calls = {x.block for x in mortal if x.operation.flow is Flow.CALL}
        return (after & reachable(structure.predecessors[block], structure.predecessors)) - own_calls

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


def _is_vector_access(operation: Operation) -> bool:
    uses = operation.access.memory
    return len(uses) == 1 and (uses[0].size >= 16 or operation.instruction.mnemonic in _UPPER_HALF)


def _lies_below(witness: Witness, start: Polynomial) -> bool:
    """An inlined callee's frame counts from the same address as the array that `alloca` made last."""
    distance = start - witness.start
    return witness.kind == "alloca" and distance.is_constant and distance.constant < -_RETURN_ADDRESS


def _holds(witness: Witness, stays_within: Callable[[Witness], bool]) -> bool:
    """An access stays in the object that it starts in. Less than that must be seen to hold all of it."""
    if witness.is_whole and not witness.has_fixed_length:
        return True
    return (witness.is_whole or not (witness.stop - witness.start).is_constant) and stays_within(witness)


def _starts(witness: Witness, start: Polynomial, moves: Polynomial, size: int) -> bool:
    """Whether it is of the array that an index with no bound looks into, which `moves` the address from `start`."""
    if witness.is_whole or (witness.stop - witness.start).is_constant:
        return witness.is_whole and not witness.has_fixed_length
    skew = start - witness.start
    if witness.stride:
        return not skew.terms and not any(factor % witness.stride for factor in moves.terms.values())
    return skew.is_constant and skew.constant in (-size, 0, size)
