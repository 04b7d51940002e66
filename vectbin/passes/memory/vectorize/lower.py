"""The pass that takes the lookups of every block in which a network can answer all of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from vectbin.analysis.bounds.extents import Extents
from vectbin.codegen.inst import Operand, xmm
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.structure import Loop
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.avx2_sse2.builder import BORROWED, REGISTERS, Abilities
from vectbin.passes.memory.sites import describe_load
from vectbin.passes.memory.vectorize import install
from vectbin.passes.memory.vectorize.batch import Method, SumBatch
from vectbin.passes.memory.vectorize.borrowing import Borrowing
from vectbin.passes.memory.vectorize.bytewise import layouts
from vectbin.passes.memory.vectorize.bytewise.batch import ByteBatch
from vectbin.passes.memory.vectorize.candidates import Candidate, candidates_of
from vectbin.passes.memory.vectorize.carry import Carry, find_carry
from vectbin.passes.memory.vectorize.dwordwise.rounds import RoundBatch
from vectbin.passes.memory.vectorize.flow import Tree
from vectbin.passes.memory.vectorize.schedule import TreeCode, batches_of
from vectbin.passes.memory.vectorize.supply import Unavailable
from vectbin.passes.memory.vectorize.trees import Forest, is_untouched, live_with_flags
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.writable_tables import expected_contents
from vectbin.passes.unit import Unit

_MAX_ATTEMPTS = 3


class _Machine(NamedTuple):
    batch: type[SumBatch]
    vectors: range
    carried: Operand
    """It passes a vector from one tree to another."""
    borrowed: Abilities | None = None
    """Unless the registers are free."""


_AVX512 = _Machine(RoundBatch, range(16, 29), Operand("vector", 512, 29))
"""The two registers above these are left to the instructions that take the results."""


def vectorize_lookups(unit: Unit) -> dict[int, Outcome]:
    rewritten, extents, options, loads = unit.rewritten, unit.extents, unit.options, unit.pending("load")
    others = {leak[0] for leak in unit.leaks if leak[1] != "load" or leak in unit.outcomes}
    if not loads or options.strategy != "auto" or not options.batch or not (machine := _machine(unit)):
        return {}
    if len(loads) < 2 - any(isinstance(item, Loop) for item in rewritten.function.structure.order):
        return {}  # a lookup that runs once has nothing to share
    reached, blocks = extents.views.strict.entering, rewritten.function.blocks.values()
    usable = {block for block in blocks if block.address in reached and is_untouched(rewritten, block, others)}
    sites: dict[Block, set[int]] = defaultdict(set)
    for address in loads:
        sites[rewritten.function.block_of[address]].add(address)
    candidates: dict[Block, list[Candidate]] = {}
    live = live_with_flags(rewritten)
    for block in (block for block in sites if block in usable):
        found = _candidates(BlockContext(unit, block), sites[block], live)
        if found and (not machine.borrowed or all(ByteBatch.takes(x, machine.borrowed.masks) for x in found)):
            candidates[block] = found
        else:
            usable.remove(block)
    if not machine.borrowed and _are_computed(unit, candidates):
        attempt = _Attempt(_borrowing(Abilities("avx2", False, False)), rewritten, extents, live, usable, candidates)
        if not attempt.failed and attempt.gains_by_bytes:
            return attempt.commit()
    if hopeful := _with_guesses(unit, candidates):
        attempt = _Attempt(machine, rewritten, extents, live, usable, hopeful)
        if not attempt.failed:
            return attempt.commit()
    for _ in range(_MAX_ATTEMPTS):
        attempt = _Attempt(machine, rewritten, extents, live, usable, candidates)
        if not attempt.failed:
            return attempt.commit()
        usable -= attempt.failed
        candidates = {block: found for block, found in candidates.items() if block in usable}
    return {}


def _machine(unit: Unit) -> _Machine | None:
    """None if the function or its callers have a use for the registers."""
    if unit.target.vector_bits == 512:
        return _AVX512 if registers.has_avx512_scratch(unit.rewritten.free) else None
    abilities = Abilities.of(unit)
    return _borrowing(abilities) if abilities.macros == "avx2" else None


def _borrowing(abilities: Abilities) -> _Machine:
    return _Machine(ByteBatch, REGISTERS, xmm(REGISTERS.start), abilities)


def _are_computed(unit: Unit, candidates: Mapping[Block, list[Candidate]]) -> bool:
    """Whether AVX-512 may do better by AVX2's network, since no table needs a sweep and AES-NI needs its registers."""
    every = [candidate for found in candidates.values() for candidate in found]
    is_known = all(ByteBatch.takes(x, False) and (x.lookup.is_constant or x.copied_from is not None) for x in every)
    if not is_known or any(live & registers.UPPER_HALVES & BORROWED for live in unit.rewritten.live.values()):
        return False
    found = [layouts.computed(planes) for planes in dict.fromkeys(candidate.planes for candidate in every)]
    return all(found) and any(layout and layout.key.box for layout in found)


def _candidates(context: BlockContext, sites: Collection[int], live: Mapping[int, int]) -> list[Candidate] | None:
    try:
        lookups = [
            describe_load(context, at) for at, operation in enumerate(context.operations) if operation.address in sites
        ]
    except Refusal:
        return None
    return candidates_of(context, lookups, live)


def _with_guesses(unit: Unit, candidates: Mapping[Block, list[Candidate]]) -> dict[Block, list[Candidate]] | None:
    """None if there is none. The second scan must find the tables public, and knows less in a large run or a region."""
    if unit.extents.limits.bottom_up or any(channel == "branch" for _, channel in unit.leaks):
        return None
    expected = expected_contents(unit.extents, (each for found in candidates.values() for each in found))
    guessed = {block: [replace(x, expected=expected.get(x, b"")) for x in found] for block, found in candidates.items()}
    return guessed if expected else None


def _outcome(candidate: Candidate, method: Method) -> Swept:
    is_compared = method.copied and bool(candidate.expected)
    swept = method.outcome(candidate.lookup, is_compared)
    return replace(swept, method=f"{swept.method}, in a vector network", owner=candidate.owner)


class _Attempt:
    """It changes nothing until it is committed."""

    def __init__(
        self,
        machine: _Machine,
        rewritten: Rewritten,
        extents: Extents,
        live: Mapping[int, int],
        usable: set[Block],
        candidates: Mapping[Block, list[Candidate]],
    ) -> None:
        self.rewritten, self.forest = rewritten, Forest(rewritten, usable)
        self.failed: set[Block] = set()
        """The blocks to leave to the sweeps of single batches."""
        self._run, self._live = extents.views.strict, live
        self._candidates = {each.lookup.operation.address: each for found in candidates.values() for each in found}
        self._trees: dict[Block, Tree] = {}
        self._batches = {
            tree: batches_of(tree, machine.batch) for tree in dict.fromkeys(map(self._tree_of, candidates))
        }
        self._passed: dict[Block, Carry] = {}
        # A block passes on one vector, so a loop comes before the code that follows it.
        loops_first = sorted(self._batches, key=lambda tree: not tree.steps.keys() & self.forest.leading[tree.root])
        carries = {tree: self._carry(tree, self._batches[tree]) for tree in loops_first}
        trees = []
        for tree in self._trees.values():
            if tree in self._batches or self._passed.keys() & tree.steps.keys():
                batches = self._batches.get(tree, [])
                try:
                    trees.append(TreeCode(tree, batches, carries.get(tree), self._passed, machine.carried))
                except Unavailable:
                    self.failed |= tree.steps.keys()
        dropped = install.prune(rewritten, trees)
        self._before: dict[int, Stub] = {}
        self._instead: dict[int, Stub] = {}
        has_scopes = machine.borrowed or any(written.code.compared for written in trees)
        self._borrowing = Borrowing(rewritten, machine.borrowed) if has_scopes else None
        for written in trees:
            try:
                self._allocate(machine, written, dropped)
            except Refusal:
                self.failed |= written.code.tree.steps.keys()
        try:
            if self._borrowing and not self.failed:
                self._borrowing.close(usable, self._run)
        except Refusal:
            self.failed |= usable

    def _allocate(self, machine: _Machine, written: TreeCode, dropped: set[TreeStep]) -> None:
        carried = machine.carried.locations if self._passed else 0
        vectors = [number for number in machine.vectors if not carried or number != machine.carried.number]
        if self._borrowing:
            self._borrowing.fit(written.code, len(vectors), written.is_entered)
        assigned = written.code.allocate({"vector": vectors, "mask": range(1, 8)})
        held = carried | (self._borrowing.holds if self._borrowing else 0)
        self._before.update(install.before(written.code, assigned, held))
        self._instead.update(install.instead(written, assigned, dropped))

    def _tree_of(self, block: Block) -> Tree:
        root = self.forest.root_of(block)
        if root not in self._trees:
            self._trees[root] = Tree(root, self.forest.children, self._candidates, self._live, self._run)
        return self._trees[root]

    def _carry(self, tree: Tree, batches: list[SumBatch]) -> Carry | None:
        leading = self.forest.leading[tree.root]
        if tree.root not in self.forest.closed or any(block in self._passed for block in leading):
            return None
        carry = find_carry(batches, {block: self._tree_of(block) for block in leading})
        if carry:
            self._passed |= dict.fromkeys(leading, carry)
        return carry

    @property
    def gains_by_bytes(self) -> bool:
        """Whether all is computed, and not only whole rounds, for which AVX-512 has no need to borrow."""
        batches = (batch for batches in self._batches.values() for batch in batches)
        has_boxes = any(isinstance(batch, ByteBatch) and not batch.is_round for batch in batches)
        return has_boxes and all(method.strategy == "computed" for _, method in self._methods())

    def _methods(self) -> Iterator[tuple[Element, Method]]:
        return (each for batches in self._batches.values() for batch in batches for each in batch.methods())

    def commit(self) -> dict[int, Outcome]:
        self.rewritten.before |= {address: [stub] for address, stub in self._before.items()}
        self.rewritten.instead |= self._instead
        if self._borrowing:
            self._borrowing.install(self._before.values())
        return {x.step.operation.address: _outcome(x.candidate, method) for x, method in self._methods()}
