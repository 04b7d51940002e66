"""Rewrite one function: try regions until some can be linearized, and keep the attempt that leaves the fewest sites."""

from collections import ChainMap
from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.labels import OverBudget
from vectbin.codegen.outcomes import Leak, Outcome, Replaced, SiteKey, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.elf.bindings import Binding
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.options import Options
from vectbin.passes import manager, triage
from vectbin.passes.linearize.facts import Found
from vectbin.passes.linearize.grants import Grants
from vectbin.passes.linearize.live_through import passing_uppers
from vectbin.passes.linearize.loops import TANGLED
from vectbin.passes.linearize.plan import RegionsRefused, each_region
from vectbin.passes.linearize.planning import Planning
from vectbin.passes.linearize.pointer_splits import Choice, choices, list_loads
from vectbin.passes.linearize.readability import DecoyExtents
from vectbin.passes.linearize.select_regions import Chooser, InlineHints
from vectbin.passes.linearize.shared_sweeps import keeps_public
from vectbin.passes.memfuncs import byte_loops
from vectbin.passes.unit import Clones, Target, Unit
from vectbin.policy.limits import hasty
from vectbin.policy.model import Policy
from vectbin.support.statistics import Statistics

_CLEARED: Outcome = Replaced("no secret reaches it in the linearized code")
_NEED_WIDTH = (Reason.DECOY_STORE, Reason.STEERING_LOAD, Reason.READS_BACK)
"""They may be settled by what the code before or after a branch does."""
_NEED_CLONES = (Reason.LARGE_REGION, Reason.PATHS_OVER_BUDGET, Reason.MANY_STATES)
_MOST_LOOPED = 3
_TAIL_RUNS = 8
"""How often a loop's tail is taken to run."""
_UNSETTLED: Outcome = Refusal(Reason.NOT_HARDENED)


@dataclass(frozen=True)
class RewriteContext:
    """What the rewriting of all functions shares."""

    contexts: Contexts
    policy: Policy
    options: Options
    found: Found
    statistics: Statistics
    clones: Clones | None = None
    fruitless: list[int] = field(default_factory=list)


@dataclass
class RewriteAttempt:
    rewritten: Rewritten
    outcomes: list[tuple[SiteKey, Outcome]]
    """A site can have several, if it was cloned, and can belong to a function that was inlined."""
    slots: dict[Binding, int] = field(default_factory=dict)
    """The loader must have bound each of these to the function that was inlined for it."""
    swept: int = 0
    """The bytes of all its sweeps, if it has regions."""

    @property
    def cost(self) -> tuple[int, int, int]:
        residues = sum(isinstance(outcome, Replaced) and bool(outcome.residue) for _, outcome in self.outcomes)
        return self.refusals, residues, self.swept

    @property
    def refusals(self) -> int:
        return len({site for site, outcome in self.outcomes if isinstance(outcome, Refusal)})

    def left(self, calls: Iterable[int]) -> int:
        """One of the `calls` that is still made leaves the callee's sites, which `refusals` does not count."""
        kept = self.rewritten.function.block_of.keys() - self.rewritten.regions.keys()
        return self.refusals + (not kept.isdisjoint(calls))


class _Input(NamedTuple):
    """What the passes start from, on any target."""

    rewritten: Rewritten
    extents: Extents
    leaks: list[Leak]


class FunctionRewriter:
    """It keeps what does not depend on the target, so that a second target costs only its own passes."""

    def __init__(self, shared: RewriteContext, address: int, leaks: Collection[Leak]) -> None:
        self.shared, self.contexts, self.leaks = shared, shared.contexts, leaks
        self.function = self.contexts.program.function(address)
        self._jumps = {at for at, channel in leaks if channel == "branch" and _is_jump(self.function, at)}
        self._others = [leak for leak in leaks if leak[0] not in self._jumps or leak[1] != "branch"]
        limits = self.contexts.limits
        if len(self._jumps) >= TANGLED and len(shared.fruitless) >= limits.fruitless_searches:
            self.contexts = self.contexts.within(hasty(limits))
        self._choosers: dict[InlineHints, Chooser] = {}
        self._plannings: dict[tuple[Chooser, frozenset[int]], tuple[Planning, _Input | Exception | None]] = {}
        self._sharing: dict[Planning, tuple[Planning, _Input] | None] = {}

    def first_attempt(self, target: Target) -> RewriteAttempt:
        """With only the regions that its secret branches need. Raises OverBudget, as does `best_attempt`."""
        contexts, function = self.contexts, self.function
        if not self._jumps or triage.may_linearize(contexts, function, self.leaks):
            return self._attempt(target, InlineHints())
        is_skipped = triage.only_follows_pointers(contexts, function, self._others)
        plain = RewriteAttempt(Rewritten(function, {}, 0), []) if is_skipped else self._without_regions(target)
        left = [leak for leak in self._others if is_skipped and leak[1] != "call"]
        left += [(at, "branch") for at in sorted(self._jumps)]
        plain.outcomes += [
            ((function.address, *leak), Refusal(Reason.TANGLED, function=function.name)) for leak in left
        ]
        return plain

    def best_attempt(self, target: Target, first: RewriteAttempt, calls: tuple[int, ...]) -> RewriteAttempt:
        """`calls` are inlined, or followed for the pointers that they pass, to settle sites in their callees."""
        if not self.contexts.limits.inlines_to_settle or not (calls or first.refusals):
            return first
        hints = InlineHints(calls, self._choices(calls))
        best = self._with_byte_loops(target, self._best_of(target, first, hints), hints)
        wants_room = self._remaining_for(best, _NEED_WIDTH) or best.left(calls) > best.refusals
        is_cramped = wants_room and any(chooser.overflowed for chooser in self._choosers.values())
        if self.shared.clones is None or not (is_cramped or self._remaining_for(best, _NEED_CLONES)):
            return best
        plain = InlineHints(contracts=self.shared.clones.contract)
        cloned = self._best_of(target, self._attempt(target, plain), hints._replace(contracts=plain.contracts))
        return cloned if cloned.left(calls) < best.left(calls) else _explained_by(best, cloned)

    def as_clone(self, target: Target, planning: Planning, grants: Grants, number: int) -> RewriteAttempt:
        """The function under a predicate, as `planning` has it. Raises RegionsRefused or OverBudget."""
        start = self._input_of(planning, grants)
        start.rewritten.number = number
        return self._with_regions(target, planning, start)

    def _best_of(self, target: Target, best: RewriteAttempt, hints: InlineHints) -> RewriteAttempt:
        """An attempt, or a better one with wider regions."""
        calls = hints.calls
        if calls or hints.choices:
            wider = self._attempt(target, hints)
            best = wider if wider.refusals <= best.refusals else best
        if best.left(calls):
            whole = self._attempt(target, hints._replace(whole=True))
            best = whole if whole.left(calls) < best.left(calls) else best
        if narrow := self._remaining_for(best, _NEED_WIDTH):
            wider = self._attempt(target, hints._replace(widened=narrow))
            best = wider if wider.refusals < best.refusals else best
        return best

    def _with_byte_loops(self, target: Target, best: RewriteAttempt, hints: InlineHints) -> RewriteAttempt:
        """Where calls have no stand-in. A region tells of one such call at a time."""
        latest = best
        for _ in range(_MOST_LOOPED):
            lacking = {byte_loops.without_stand_in(outcome, at) for (_, at, _), outcome in latest.outcomes}
            if not (more := sorted(at for at in lacking if at is not None and at not in hints.looped)):
                break
            hints = hints._replace(looped=(*hints.looped, *more))
            latest = self._attempt(target, hints)
            best = latest if latest.left(hints.calls) < best.left(hints.calls) else best
        return best

    def _remaining_for(self, attempt: RewriteAttempt, reasons: Container[Reason]) -> tuple[int, ...]:
        """The function's branches that remain for one of these."""
        refused = (site for site, why in attempt.outcomes if isinstance(why, Refusal) and why.reason in reasons)
        return tuple(sorted(self._jumps.intersection(at for _, at, _ in refused)))

    def _choices(self, calls: Collection[int]) -> tuple[Choice, ...]:
        users = {*calls, *(at for at, channel in self.leaks if channel in ("load", "store"))}

        def uses_pointer(block: Block, operation: Operation) -> bool:
            return operation.address in users or (operation.target in calls and operation.target in block.successors)

        views = self._plain.extents.views
        lists = list_loads(views.strict, self._plain.rewritten.live)
        found = (x for run, secret in views.tainted for x in choices(run, secret, uses_pointer, lists))
        return tuple({x.at: x for x in found}.values())

    def _attempt(self, target: Target, hints: InlineHints) -> RewriteAttempt:
        if hints not in self._choosers:
            shared = self.shared
            self._choosers[hints] = Chooser(
                self.function, self._jumps, hints, self.contexts, shared.policy, shared.found
            )
        chooser, refused, result = self._choosers[hints], dict[int, Refusal](), None
        for _ in range(self.contexts.limits.region_attempts if chooser.wanted else 0):
            planning, planned = self._plan(chooser, refused)
            refused = planning.refused | refused
            try:
                if isinstance(planned, Exception):
                    raise planned
                result = planned and self._cheapest(target, planning, planned)
                break
            except OverBudget:
                refused = dict.fromkeys(chooser.wanted, Refusal(Reason.PATHS_OVER_BUDGET)) | refused
                break
            except RegionsRefused as error:
                if hints.whole:
                    break
                refused |= {cause: why for start, why in error.refusals.items() for cause in planning.causes[start]}
        result = result or self._without_regions(target)
        for at in self._jumps:
            block = chooser.host.block_of[at].address
            if at in result.rewritten.function.block_of and block not in result.rewritten.regions:
                refusal = refused.get(block) or Refusal(Reason.OUTER_BRANCH)
                result.outcomes.append(((self.function.address, at, "branch"), refusal))
        return result

    def _plan(self, chooser: Chooser, refused: Mapping[int, Refusal]) -> tuple[Planning, _Input | Exception | None]:
        """With what the passes start from; or why they cannot; or None if there is no region."""
        key = chooser, frozenset(refused)
        if key not in self._plannings:
            planning = Planning(chooser, refused, self.shared.fruitless)
            try:
                manager.plan_regions(planning, self.shared.statistics)
                self._plannings[key] = planning, self._input_of(planning) if planning.regions else None
            except (RegionsRefused, OverBudget) as error:
                self._plannings[key] = planning, error
        return self._plannings[key]

    @cached_property
    def _plain(self) -> _Input:
        extents = Extents(self.contexts.views(self.function.address), self.shared.policy, self.contexts.limits)
        return _Input(Rewritten.of(self.contexts.program, self.function), extents, self._others)

    def _input_of(self, planning: Planning, grants: Grants | None = None) -> _Input:
        function, host, regions = planning.function, planning.chooser.host, planning.regions.values()
        rewritten = Rewritten.of(self.contexts.program, function)
        for at, uppers in passing_uppers(function).items():
            if at in rewritten.live:
                rewritten.live[at] |= uppers
                rewritten.passing |= uppers
        rewritten.predicated = frozenset(block for plan in planning.plans for block in plan.predicated)
        rewritten.regions = dict.fromkeys(at for x in regions for at in (x.start, *x.blocks, *x.aborts))
        outside = (at for at in function.blocks if at in host.blocks and at not in rewritten.regions)
        own = {at for block in outside for at in (block, *(op.address for op in host.blocks[block].operations))}
        leaks = sorted(planning.facts.leaks.union(leak for leak in self.leaks if leak[0] in own))
        extents = DecoyExtents(planning.facts, planning.plans, self.shared.policy, rewritten.live, grants or {})
        return _Input(rewritten, extents, leaks)

    def _run_passes(self, target: Target, start: _Input, planning: Planning | None = None) -> Unit:
        rewritten = start.rewritten.fresh(has_avx512=target.vector_bits == 512)
        plans = planning.plans if planning else ()
        shared = self.shared
        unit = Unit(rewritten, start.extents, shared.options, target, start.leaks, self.contexts, plans, shared.clones)
        manager.run_passes(unit, self.shared.statistics)
        return unit

    def _without_regions(self, target: Target) -> RewriteAttempt:
        function = self.function
        if self.leaks and all(
            channel == "call" and not triage.may_stand_in(self.contexts, function, at) for at, channel in self._others
        ):
            return RewriteAttempt(Rewritten(function, {}, 0), [])
        unit = self._run_passes(target, self._plain)
        return RewriteAttempt(
            unit.rewritten, [((function.address, *leak), outcome) for leak, outcome in unit.outcomes.items()]
        )

    def _cheapest(self, target: Target, planning: Planning, start: _Input) -> RewriteAttempt:
        """With fewer sweeps, if that makes nothing worse. Raises as `_with_regions` does."""
        if planning not in self._sharing:
            self._sharing[planning] = None
            with suppress(RegionsRefused, OverBudget):
                if other := planning.with_fewer_sweeps(start.rewritten.live):
                    manager.plan_regions(other, self.shared.statistics)
                    if keeps_public(planning.facts, other.facts, planning.chooser.inliner):
                        self._sharing[planning] = other, self._input_of(other)
        shared = None
        if sharing := self._sharing[planning]:
            with suppress(RegionsRefused, OverBudget):
                shared = self._with_regions(target, *sharing)
        try:
            apart = self._with_regions(target, planning, start)
        except RegionsRefused:
            if shared is None:
                raise
            return shared
        return shared if shared and shared.cost <= apart.cost else apart

    def _pruned(self, planning: Planning) -> list[SiteKey]:
        """The function's own sites that lie on no real path, and so are left out of its regions."""
        kept = {planning.chooser.inliner.origin(operation.address) for operation in planning.function.operations()}
        function = self.function
        returning = (block for at, block in function.blocks.items() if at not in function.structure.no_return)
        gone = {op.address for x in returning for op in x.operations if (function.address, op.address) not in kept}
        return [(function.address, *leak) for leak in self.leaks if leak[0] in gone]

    def _with_regions(self, target: Target, planning: Planning, start: _Input) -> RewriteAttempt:
        """Raises RegionsRefused or OverBudget."""
        chooser, facts = planning.chooser, planning.facts
        assert isinstance(start.extents, DecoyExtents)
        start.extents.drop_anchors()
        unit = self._run_passes(target, start, planning)
        outcomes = (
            dict.fromkeys(facts.cleared, _CLEARED) | dict.fromkeys(sorted(facts.leaks), _UNSETTLED) | unit.outcomes
        )
        for region in planning.regions.values():
            outcomes |= {(call, "call"): chooser.recursions[region.start] for call in region.recursive}
            for at, load in region.swept_with.items():
                if (at, "load") in outcomes:
                    outcomes[at, "load"] = _of_both_arms(unit.outcomes.get((load, "load"), _UNSETTLED))
        looped = each_region(planning.regions, lambda region: byte_loops.call_outcomes(region.byte_loops, outcomes))
        outcomes |= ChainMap(*looped)
        sites = [((*chooser.inliner.origin(at), channel), outcome) for (at, channel), outcome in outcomes.items()]
        sites += [(site, _CLEARED) for site in self._pruned(planning)]
        slots = {slot: to for plan in planning.plans for slot, to in plan.slots.items()}
        for clone in dict.fromkeys(unit.rewritten.clones.values()):
            sites += [pair for pair in clone.outcomes if pair not in sites]
            slots |= clone.slots
        function = unit.rewritten.function
        sweeps = ((function.block_of[at].address, x) for (at, _), x in unit.outcomes.items() if isinstance(x, Swept))
        swept = sum((x.reach.span + x.size) * (_TAIL_RUNS if at in function.tails else 1) for at, x in sweeps)
        return RewriteAttempt(unit.rewritten, sites, slots, swept)


def _explained_by(attempt: RewriteAttempt, cloned: RewriteAttempt) -> RewriteAttempt:
    """Where a region was too large, with what stood in the way of clones."""
    better = {site: why for site, why in cloned.outcomes if isinstance(why, Refusal)}
    large = {site for site, why in attempt.outcomes if isinstance(why, Refusal) and why.reason in _NEED_CLONES}
    return replace(attempt, outcomes=[(x, better.get(x, why) if x in large else why) for x, why in attempt.outcomes])


def _of_both_arms(outcome: Outcome) -> Outcome:
    return replace(outcome, method=f"{outcome.method}, for both arms") if isinstance(outcome, Swept) else outcome


def _is_jump(function: Function, at: int) -> bool:
    operation = function.operation_at(at)
    return operation is not None and operation.flow in (Flow.BRANCH, Flow.INDIRECT_JUMP, Flow.CALL)
