"""Rewrite one function: linearize what can be, then replace single instructions, inside the regions too."""

from collections.abc import Collection
from dataclasses import dataclass

from vectbin.analysis.context import Contexts
from vectbin.analysis.execute import Channel
from vectbin.analysis.extents import Extents
from vectbin.analysis.labels import OverBudget
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.program import registers
from vectbin.program.function import Function
from vectbin.program.liveness import live_before
from vectbin.program.operation import Flow
from vectbin.rewrite.branches.evidence import DecoyExtents
from vectbin.rewrite.branches.facts import Facts, Found
from vectbin.rewrite.branches.frame import Anchors
from vectbin.rewrite.branches.inline import Inliner, Region, expanded
from vectbin.rewrite.branches.linear import Linear
from vectbin.rewrite.branches.regions import Chooser, split_at
from vectbin.rewrite.outcomes import Outcome, Replaced
from vectbin.rewrite.passes import Leak, replace_instructions
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Refusal, Rewritten

_ATTEMPTS = 4
"""When a region is refused, those nested in it are tried next."""
_CLEARED: Outcome = Replaced("no secret reaches it in the linearized code")
_UNSETTLED: Outcome = Refusal("this kind of instruction is not hardened")

Site = tuple[int, int, Channel]
"""A function, an address and a channel."""


@dataclass
class Result:
    rewritten: Rewritten
    outcomes: list[tuple[Site, Outcome]]
    """A site can have several, if it was cloned, and can belong to a function that was inlined."""
    inlined: set[int]
    """The functions whose code the regions hold."""


@dataclass
class Rewriter:
    contexts: Contexts
    policy: Policy
    options: Options
    pool: Pool
    found: Found

    def rewrite(self, address: int, leaks: Collection[Leak]) -> Result:
        """Raises OverBudget."""
        program = self.contexts.analysis.summarizer.program
        function = program.function(address)
        jumps = {at for at, channel in leaks if channel == "branch" and _is_jump(function, at)}
        refused: dict[int, Refusal] = {}
        host = split_at(function, jumps) if jumps else function
        secret = {host.block_of[at].address for at in jumps}
        chooser = Chooser(Inliner(program, host, self.contexts.callees), self.contexts, self.policy, self.found)
        result = None
        for _ in range(_ATTEMPTS if jumps else 0):
            failures: dict[int, Refusal] = {}
            try:
                regions = chooser.choose(secret, refused)
                result = self._with_regions(chooser, regions, leaks, failures) if regions else None
            except OverBudget:
                refused |= dict.fromkeys(secret - refused.keys(), Refusal("its paths are past the analysis budget"))
                break
            if not failures:
                break
            refused |= {cause: refusal for start, refusal in failures.items() for cause in chooser.causes[start]}
        if result is None:
            result = self._plain(function, [leak for leak in leaks if leak[0] not in jumps or leak[1] != "branch"])
        for at in jumps:
            block = host.block_of[at].address
            if at in result.rewritten.function.block_of and block not in result.rewritten.detours:
                refusal = refused.get(block) or Refusal("a branch around it could not be linearized")
                result.outcomes.append(((address, at, "branch"), refusal))
        return result

    def _start(self, function: Function) -> Rewritten:
        live = live_before(
            function, self.contexts.analysis.summarizer.program.survey.wide_state_kept_for(function.address)
        )
        free = registers.AVX512_ONLY
        for locations in set(live.values()):
            free &= ~locations
        return Rewritten(function, live, free)

    def _plain(self, function: Function, leaks: Collection[Leak]) -> Result:
        rewritten = self._start(function)
        if not leaks:
            return Result(rewritten, [], set())
        extents = Extents(self.contexts.views(function.address), self.policy)
        outcomes = replace_instructions(rewritten, extents, leaks, self.options, self.pool)
        return Result(rewritten, [((function.address, *leak), outcome) for leak, outcome in outcomes.items()], set())

    def _with_regions(
        self, chooser: Chooser, regions: list[Region], leaks: Collection[Leak], failures: dict[int, Refusal]
    ) -> Result | None:
        """None if a region was refused, which is then in `failures` by its start."""
        host, inliner = chooser.host, chooser.inliner
        function = expanded(host, regions)
        facts = Facts(function, regions, self.contexts, inliner, self.found)
        linears = []
        for region in regions:
            try:
                linears.append(Linear(facts, region, self.policy))
            except Refusal as refusal:
                failures[region.start] = refusal
        if failures:
            return None
        if invariants := {at: state for linear in linears for at, state in linear.invariants.items()}:
            facts.strengthen(invariants)

        rewritten = self._start(function)
        rewritten.predicated = frozenset(block for linear in linears for block in linear.predicated)
        rewritten.detours = dict.fromkeys(
            at for region in regions for at in (region.start, *region.blocks, *region.aborts)
        )
        outside = (at for at in function.blocks if at in host.blocks and at not in rewritten.detours)
        own = {at for block in outside for at in (block, *(op.address for op in host.blocks[block].operations))}
        wanted = sorted(facts.leaks.union(leak for leak in leaks if leak[0] in own))
        anchors = {x.region.entry: Anchors(facts, x.region, x.frame, rewritten.live[x.region.start]) for x in linears}
        extents = DecoyExtents(facts, regions, self.policy, anchors)
        outcomes = replace_instructions(rewritten, extents, wanted, self.options, self.pool)
        for linear in linears:
            region = linear.region
            try:
                rewritten.detours[region.start] = linear.finish(rewritten, extents, outcomes)
            except Refusal as refusal:
                failures[region.start] = refusal
            outcomes |= linear.outcomes()
            outcomes |= {(call, "call"): chooser.recursions[region.start] for call in region.recursive}
        if failures:
            return None
        outcomes = dict.fromkeys(facts.cleared, _CLEARED) | dict.fromkeys(sorted(facts.leaks), _UNSETTLED) | outcomes
        sites = [((*inliner.origin(at), channel), outcome) for (at, channel), outcome in outcomes.items()]
        return Result(rewritten, sites, {inliner.origin(at)[0] for region in regions for at in region.blocks})


def _is_jump(function: Function, at: int) -> bool:
    operation = function.operation_at(at)
    return operation is not None and operation.flow in (Flow.BRANCH, Flow.INDIRECT_JUMP, Flow.CALL)
