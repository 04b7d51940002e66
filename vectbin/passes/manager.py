"""Rewrite one function: linearize what can be, then replace single instructions, inside the regions too."""

from collections.abc import Collection
from dataclasses import dataclass, field

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interp.transfer import Channel
from vectbin.cfg.returned_flags import handed_flags, returned_flags
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Leak, Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.elf.bindings import Binding
from vectbin.ir import clone_ids, registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.liveness import live_before
from vectbin.options import Options
from vectbin.passes import triage
from vectbin.passes.instructions import replace_instructions
from vectbin.passes.linearize.facts import Facts, Found, Invariants
from vectbin.passes.linearize.frame import Anchors
from vectbin.passes.linearize.live_through import passing_uppers
from vectbin.passes.linearize.loops import has_quick_bounds
from vectbin.passes.linearize.lower import Linear
from vectbin.passes.linearize.pointer_splits import Choice, choices
from vectbin.passes.linearize.readability import DecoyExtents
from vectbin.passes.linearize.region import Region, expanded
from vectbin.passes.linearize.select_regions import Chooser, InlineHints
from vectbin.policy.limits import Limits
from vectbin.policy.model import Policy

_CLEARED: Outcome = Replaced("no secret reaches it in the linearized code")
_UNSETTLED: Outcome = Refusal(Reason.NOT_HARDENED)

Site = tuple[int, int, Channel]
"""A function, an address and a channel."""


@dataclass
class Result:
    rewritten: Rewritten
    outcomes: list[tuple[Site, Outcome]]
    """A site can have several, if it was cloned, and can belong to a function that was inlined."""
    slots: dict[Binding, int] = field(default_factory=dict)
    """The loader must have bound each of these to the function that was inlined for it."""

    @property
    def refusals(self) -> int:
        return len({site for site, outcome in self.outcomes if isinstance(outcome, Refusal)})


@dataclass
class Rewriter:
    contexts: Contexts
    policy: Policy
    options: Options
    pool: Pool
    found: Found
    _first_tries: dict[int, Result] = field(default_factory=dict, init=False)
    """A function may be rewritten a second time, to inline its calls."""

    @property
    def limits(self) -> Limits:
        return self.contexts.analysis.summarizer.limits

    def rewrite(self, address: int, leaks: Collection[Leak], calls: Collection[int] = ()) -> Result:
        """`calls` are inlined, or followed for the pointers that they pass, so that what the caller knows settles
        sites in their callees. Raises OverBudget.
        """
        best = self._first_tries.get(address) or self._rewrite(address, leaks, InlineHints())
        if not self.limits.inlines_to_settle or not (calls or best.refusals):
            return best
        self._first_tries[address] = best
        wishes = InlineHints(calls, self._choices(address, leaks, calls))
        if calls or wishes.choices:
            wider = self._rewrite(address, leaks, wishes)
            best = wider if wider.refusals <= best.refusals else best
        if best.refusals:
            whole = self._rewrite(address, leaks, wishes._replace(whole=True))
            best = whole if whole.refusals < best.refusals else best
        return best

    def _choices(self, address: int, leaks: Collection[Leak], calls: Collection[int]) -> list[Choice]:
        users = {*calls, *(at for at, channel in leaks if channel in ("load", "store"))}

        def uses_pointer(block: Block, operation: Operation) -> bool:
            return operation.address in users or (operation.target in calls and operation.target in block.successors)

        runs = self.contexts.views(address).tainted
        return list({x.at: x for run, secret in runs for x in choices(run, secret, uses_pointer)}.values())

    def _rewrite(self, address: int, leaks: Collection[Leak], wishes: InlineHints) -> Result:
        program = self.contexts.analysis.summarizer.program
        function = program.function(address)
        jumps = {at for at, channel in leaks if channel == "branch" and _is_jump(function, at)}
        others = [leak for leak in leaks if leak[0] not in jumps or leak[1] != "branch"]
        if jumps and not triage.may_linearize(self.contexts, function, leaks):
            refusal = Refusal(Reason.TANGLED, function=function.name)
            skipped = others if triage.only_follows_pointers(self.contexts, function, others) else []
            plain = self._plain(function, [] if skipped else others)
            plain.outcomes += [((address, *leak), refusal) for leak in skipped if leak[1] != "call"]
            plain.outcomes += [((address, at, "branch"), refusal) for at in sorted(jumps)]
            return plain
        chooser = Chooser(function, jumps, wishes, self.contexts, self.policy, self.found)
        host, secret = chooser.host, chooser.wanted
        refused: dict[int, Refusal] = {}
        result: Result | None = None
        for _ in range(0 if not secret else self.limits.region_attempts):
            failures: dict[int, Refusal] = {}
            try:
                regions = chooser.choose(refused)
                result = self._with_regions(chooser, regions, leaks, failures) if regions else None
            except OverBudget:
                refused |= dict.fromkeys(secret - refused.keys(), Refusal(Reason.PATHS_OVER_BUDGET))
                break
            if not failures or wishes.whole:
                break
            refused |= {cause: refusal for start, refusal in failures.items() for cause in chooser.causes[start]}
        if result is None:
            result = self._plain(function, others)
        for at in jumps:
            block = host.block_of[at].address
            if at in result.rewritten.function.block_of and block not in result.rewritten.detours:
                refusal = refused.get(block) or Refusal(Reason.OUTER_BRANCH)
                result.outcomes.append(((address, at, "branch"), refusal))
        return result

    def start(self, function: Function) -> Rewritten:
        """The function with no change yet."""
        survey, address = self.contexts.analysis.summarizer.program.xrefs, clone_ids.address_of(function.address)
        flags = returned_flags(survey, address), handed_flags(survey, function)
        live = live_before(function, survey.wide_state_kept_for(address), *flags)
        free = registers.AVX512_ONLY
        for locations in set(live.values()):
            free &= ~locations
        return Rewritten(function, live, free)

    def _plain(self, function: Function, leaks: Collection[Leak]) -> Result:
        if all(channel == "call" and not triage.may_stand_in(self.contexts, function, at) for at, channel in leaks):
            return Result(Rewritten(function, {}, 0), [])
        rewritten = self.start(function)
        extents = Extents(self.contexts.views(function.address), self.policy, self.limits)
        outcomes = replace_instructions(rewritten, extents, leaks, self.options, self.pool)
        return Result(rewritten, [((function.address, *leak), outcome) for leak, outcome in outcomes.items()])

    def _with_regions(
        self, chooser: Chooser, regions: list[Region], leaks: Collection[Leak], failures: dict[int, Refusal]
    ) -> Result | None:
        """None if a region was refused, which is then in `failures` by its start."""
        host, inliner = chooser.host, chooser.inliner
        function = expanded(host, regions)

        def vet(real: StrictRun) -> None:
            for region in regions if not self.limits.searches_bounds and not self.policy.loops else ():
                if not has_quick_bounds(real, region):
                    failures[region.start] = Refusal(Reason.NO_QUICK_BOUND, function=host.name)
            if failures:
                raise next(iter(failures.values()))

        try:
            facts = Facts(function, regions, self.contexts, inliner, self.found, vet)
        except Refusal:
            return None
        linears, invariants = [], Invariants()
        for region in regions:
            try:
                linears.append(Linear(facts, region, self.policy, self.options, invariants))
            except Refusal as refusal:
                failures[region.start] = refusal
        if failures:
            return None
        facts.strengthen(invariants)

        rewritten = self.start(function)
        for at, uppers in passing_uppers(function).items():
            if at in rewritten.live:
                rewritten.live[at] |= uppers
                rewritten.passing |= uppers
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
        return Result(rewritten, sites, {slot: to for linear in linears for slot, to in linear.slots.items()})


def _is_jump(function: Function, at: int) -> bool:
    operation = function.operation_at(at)
    return operation is not None and operation.flow in (Flow.BRANCH, Flow.INDIRECT_JUMP, Flow.CALL)
