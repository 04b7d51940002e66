"""Choose the regions of a function: from each outermost secret branch to the block where its paths meet for good."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.remainders import run_with_remainders
from vectbin.codegen.outcomes import Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import clone_ids, registers
from vectbin.ir.contract import Contract
from vectbin.ir.function import Ending, Function
from vectbin.ir.structure import EXIT, ancestors
from vectbin.passes.linearize.facts import Found
from vectbin.passes.linearize.inline import Contracts, Inliner, interposable
from vectbin.passes.linearize.loop_tails import keep_tails
from vectbin.passes.linearize.pointer_splits import Choice, fork_of
from vectbin.passes.linearize.region import Region, expanded, split_before
from vectbin.passes.linearize.reshape import cut
from vectbin.policy.model import Policy
from vectbin.results import assumptions

_DEPTHS = (4, 10, 18, 35, 67)
"""Each leaves a little room above a width, since a recursion often takes one bit a level."""
_MAX_WIDENING = 12
_BY_LAZY_BINDING = registers.bits((registers.R10, registers.R11))
"""The loader changes these on the first call through a slot of the PLT."""


class InlineHints(NamedTuple):
    """Regions beyond those that the secret branches need, for what the analysis gains from them."""

    calls: tuple[int, ...] = ()
    """To be inlined, so that a callee is rewritten with what its caller knows."""
    choices: tuple[Choice, ...] = ()
    whole: bool = False
    """The whole function is one region, which keeps its arguments at hand and forgets nothing at a call."""
    widened: tuple[int, ...] = ()
    """Branches whose regions take in as much of the code around them as can be inlined."""
    looped: tuple[int, ...] = ()
    """Calls of block functions that have no stand-in, here or in a callee, and are to become loops."""
    contracts: Contracts | None = None
    """With these, callees become predicated clones where they can."""


class Chooser:
    def __init__(
        self,
        function: Function,
        jumps: Collection[int],
        hints: InlineHints,
        contexts: Contexts,
        policy: Policy,
        found: Found,
    ) -> None:
        """`jumps` holds the secret branches."""
        self.contexts, self.policy, self.found = contexts, policy, found
        first = function.blocks[function.address].operations[0]
        body = first.end if first.instruction.mnemonic == Mnemonic.ENDBR64 else first.address
        starts = (*jumps, *hints.calls, *(at for at in hints.looped if (function.address, at, "call") in found))
        cuts = _cuts(function, starts, hints.choices) | ({body} if hints.whole or hints.widened else set())
        host = split_before(function, cuts) if cuts else function
        host = self.host = _with_contracts(host, hints.contracts, contexts) if hints.contracts else host
        self.inliner = Inliner(contexts.program, host, contexts.callees, contexts.limits.region_size)
        if hints.contracts:
            self._call_clones(hints.contracts)
        self.inliner.forks = {fork.block: fork for fork in (fork_of(host, choice) for choice in hints.choices)}
        self.inliner.guards_switches = contexts.assumes(function.address, assumptions.SWITCH_RANGE)
        self.inliner.looped = hints.looped
        self.inliner.is_secret_store = lambda function, at: (function, at, "store") in found
        self._whole = body if hints.whole else None
        self.wanted = {host.block_of[at].address for at in (*starts, *[body] * hints.whole)}
        """The blocks at which a region should begin, or before."""
        self.wanted |= {fork.start for fork in self.inliner.forks.values()}
        self.recursions: dict[int, Replaced] = {}
        """How each region's recursion is bounded, by its start."""
        self._loops = {loop.head: loop for loop in self.host.structure.loops()}
        self._made: dict[tuple[int, int], Region | Refusal] = {}
        self._wide_ends: dict[int, int] = {}
        self._wide_ends = dict(self._widened(host.block_of[at].address, body) for at in hints.widened)
        self.wanted |= self._wide_ends.keys()

    def choose(self, refused: dict[int, Refusal]) -> Iterator[tuple[Region, list[int]]]:
        """Each with the blocks that it is for. The wanted blocks that get no region are added to `refused`."""
        seen, pending = {self.host.address}, [self.host.address]
        while pending:
            start = pending.pop()
            following = self.host.blocks[start].edges
            while causes := self._causes(start, refused):
                end = self._end(causes[0])
                region, causes = self._region(start, end), [cause for cause in causes if self._end(cause) == end]
                if isinstance(region, Region):
                    yield region, causes
                    following = () if end == EXIT else (end,)
                    break
                refused |= dict.fromkeys(causes, region)
            pending += set(following) - seen
            seen.update(following)

    def _call_clones(self, contracts: Contracts) -> None:
        self.inliner.contracts, self.inliner.secrets = contracts, self.contexts.secrets_in(self.host.address)

    @property
    def overflowed(self) -> bool:
        """Whether a region that it tried was too large."""
        return any(isinstance(x, Refusal) and x.reason is Reason.LARGE_REGION for x in self._made.values())

    def _causes(self, start: int, refused: Mapping[int, Refusal]) -> list[int]:
        """The branches whose region begins at a block, the widest first. A loop's exit takes in the whole loop."""
        regions, loop = self.host.structure.regions, self._loops.get(start)
        causes = [at for at in sorted(loop.blocks if loop else ()) if at in self.wanted and at in regions]
        causes = [at for at in causes if loop and loop.blocks <= regions[at].blocks]
        causes = [at for at in dict.fromkeys((*causes, start)) if at in self.wanted and at not in refused]
        return sorted(causes, key=lambda at: _distance(self.host.structure.post_dominators, self._end(at)))

    def _end(self, branch: int) -> int:
        block, after = self.host.blocks[branch], self.host.structure.post_dominators
        if branch == self._whole:
            return EXIT
        if branch in self._wide_ends:
            return self._wide_ends[branch]
        if ends := [fork.end for fork in self.inliner.forks.values() if fork.start == branch]:
            return min(ends, key=lambda end: _distance(after, end))
        if block.ending is Ending.CALL and block.successors:
            return block.successors[0]
        return after.get(branch, EXIT)

    def _widened(self, branch: int, body: int) -> tuple[int, int]:
        """A start and an end, as far apart as they can be with no further import between them."""
        structure, start, end = self.host.structure, branch, self._end(branch)

        def imports(first: int, last: int) -> int | None:
            region = self._region(first, last)
            return len(region.stand_ins()) if isinstance(region, Region) else None

        if (needed := imports(start, end)) is None:
            return start, end
        for earlier in islice(ancestors(structure.immediate_dominators, start), _MAX_WIDENING):
            after = {*ancestors(structure.post_dominators, earlier), EXIT}
            later = next(at for at in (end, *ancestors(structure.post_dominators, end), EXIT) if at in after)
            if (earlier == self.host.address != body) or imports(earlier, later) != needed:
                break
            start, end = earlier, later
        for later in islice(ancestors(structure.post_dominators, end), _MAX_WIDENING):
            if imports(start, later) != needed:
                break
            end = later
        return start, end

    def _region(self, start: int, end: int) -> Region | Refusal:
        if (start, end) not in self._made:
            try:
                self._made[start, end] = self._clone(start, end)
            except Refusal as refusal:
                self._made[start, end] = refusal
        return self._made[start, end]

    def _clone(self, start: int, end: int) -> Region:
        region = self.inliner.clone(start, end, 1)
        region = self._recursive(region, end) if region.too_deep else region
        for block in self.host.blocks.values():
            region.interposable |= block.contract.interposable | interposable(block) if block.contract else set()
        return self._tidied(region)

    def _tidied(self, region: Region) -> Region:
        if region.calls and (region.targets or region.stand_ins()) and not region.recursive:
            # An argument can put a callee's jump table out of reach, or the path on which a length would be too long.
            self._prune(region)
        keep_tails(region, lambda at, channel: (*self.inliner.origin(at), channel) in self.found)
        return region

    def _recursive(self, shallow: Region, end: int) -> Region:
        """Inline to a depth that no real path passes."""
        calls, declared = sorted(map(clone_ids.address_of, shallow.too_deep)), dict(self.policy.loops)
        count = next((declared[at] for at in calls if declared.get(at)), None)
        for depth in _DEPTHS if count is None else (count + 1,):
            try:
                region = self.inliner.clone(shallow.start, end, depth)
            except Refusal:
                if count is not None:
                    raise
                break
            self._prune(region)
            region.recursive |= region.too_deep
            if not region.too_deep:
                self.recursions[region.start] = Replaced(
                    "inlined to the greatest depth that it can reach", (), "proven"
                )
                return region
            if count is not None:
                premise = (assumptions.DECLARED_BOUND, f"{count} at {calls[0]:#x}")
                self.recursions[region.start] = Replaced("inlined to the declared depth", (premise,), "declared")
                return region
        raise Refusal(Reason.DEEP_RECURSION, at=calls[0])

    def _prune(self, region: Region) -> None:
        """Lead each edge that no real path takes into a trap instead."""
        summarizer = self.contexts.analysis.summarizer
        function = expanded(self.host, [region])
        run = run_with_remainders(partial(summarizer.strict_runs.settled, function, region.saves, prunes=True))
        if region.entry not in run.entering:
            return  # the region itself is dead code, and must keep its way in
        region.too_deep &= run.entering.keys()
        cut(region, region.blocks.keys() - run.entering.keys(), self.inliner.trap_for)
        for at, block in region.blocks.items():
            taken = [to for to in block.successors if at in run.arriving(to)]
            if len(taken) == 1 and at not in region.targets and region.aborts.keys().isdisjoint(block.successors):
                block.successors = tuple(
                    to if to in taken else self.inliner.trap_for(region, at) for to in block.successors
                )


def _distance(post_dominators: Mapping[int, int], block: int) -> int:
    """From the function's exit."""
    steps = 0
    while block != EXIT:
        block, steps = post_dominators.get(block, EXIT), steps + 1
    return steps


class CloneChooser(Chooser):
    """Its one region is the whole function, as a predicated clone."""

    def __init__(
        self, function: Function, contexts: Contexts, policy: Policy, found: Found, contracts: Contracts
    ) -> None:
        size = sum(len(block.operations) + 1 for block in function.blocks.values())
        limits = replace(contexts.limits, region_size=contexts.limits.region_size + size)
        super().__init__(function, (), InlineHints(), contexts.within(limits), policy, found)
        self._call_clones(contracts)

    def choose(self, refused: dict[int, Refusal]) -> Iterator[tuple[Region, list[int]]]:
        """Raises Refusal."""
        region = self.inliner.predicated()
        if region.too_deep:
            raise Refusal(Reason.CLONE_RECURSIVE)
        yield self._tidied(region), [region.start]


def _with_contracts(function: Function, contracts: Contracts, contexts: Contexts) -> Function:
    """Outside regions too, a call then forgets less, and shows what can be read and written."""
    blocks = dict(function.blocks)
    for at, block in function.blocks.items():
        callee = block.callee if block.ending is Ending.CALL and block.successors else None
        if callee and callee.address is not None and contexts.program.image.is_own(callee.address):
            contract = contracts(callee.address)
            if isinstance(contract, Contract):
                if contract.interposable or interposable(block):
                    contract = replace(contract, changes=contract.changes | _BY_LAZY_BINDING)
                blocks[at] = replace(block, callee=replace(callee, contract=contract))
    return Function(function.address, function.name, blocks)


def _cuts(function: Function, starts: Collection[int], choices: Collection[Choice]) -> set[int]:
    """Where blocks must begin so that a region holds no more than it needs. A table stays with its jump."""
    moves = {choice.at for choice in choices if choice.is_move}
    first = (function.operation_at(at) for at in starts)
    last = (function.operation_at(at) for at in moves.union(*(choice.uses for choice in choices)))
    return moves | {op.address for op in first if op and op.target} | {op.end for op in last if op}
