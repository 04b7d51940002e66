"""Make each clone once, whoever calls it."""

from dataclasses import replace

from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.interp.declared import followed
from vectbin.cfg.returned_flags import flags_on_entry, returned_flags
from vectbin.codegen.outcomes import Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Clone
from vectbin.ir.contract import Contract
from vectbin.passes import manager
from vectbin.passes.attempts import FunctionRewriter, RewriteContext
from vectbin.passes.clones.contracts import contract_of
from vectbin.passes.linearize.grants import Grants, number_of
from vectbin.passes.linearize.plan import RegionsRefused
from vectbin.passes.linearize.planning import Planning
from vectbin.passes.linearize.select_regions import CloneChooser
from vectbin.passes.unit import Target


def with_clones(shared: RewriteContext) -> RewriteContext:
    """Unless functions are rewritten and checked each by itself, or their instructions replaced afterwards."""
    limits = shared.contexts.limits
    if limits.bottom_up or not limits.inlines_to_settle or shared.options.channels:
        return shared
    return replace(shared, clones=_Clones(shared))


class _Clones:
    def __init__(self, shared: RewriteContext) -> None:
        # What is computed at run time is kept in an outer frame, and the way into that would lose the predicate.
        contexts = shared.contexts.within(replace(shared.contexts.limits, run_time_lengths=False))
        policy = replace(shared.policy, owned=())  # a decoy may be handed other objects than any real call
        self._shared = replace(shared, contexts=contexts, policy=policy, clones=self)
        self._planned: dict[int, tuple[Planning, Contract] | Refusal] = {}
        self._made: dict[tuple[int, int, Target], Clone | Refusal] = {}

    def contract(self, function: int) -> Contract | Refusal:
        if function not in self._planned:
            self._planned[function] = Refusal(Reason.CLONE_RECURSIVE)
            try:
                self._planned[function] = self._plan(function)
            except (Refusal, RegionsRefused, OverBudget) as error:
                self._planned[function] = _refusal(error)
            except BaseException:
                del self._planned[function]
                raise
        planned = self._planned[function]
        return planned if isinstance(planned, Refusal) else planned[1]

    def clone(self, function: int, grants: Grants, target: Target) -> Clone | Refusal:
        key = function, number_of(grants), target
        if key not in self._made:
            try:
                self._made[key] = self._make(function, grants, target)
            except (Refusal, RegionsRefused, OverBudget) as error:
                self._made[key] = _refusal(error)
        return self._made[key]

    def _plan(self, address: int) -> tuple[Planning, Contract]:
        shared = self._shared
        contexts, policy, xrefs = shared.contexts, shared.policy, shared.contexts.program.xrefs
        if not contexts.is_analysed(address):
            raise Refusal(Reason.CLONE_UNANALYSED)
        told = contexts.analysis.summarizer.policy
        if followed(told, address) or any(item.function == address for item in told.ranges):
            raise Refusal(Reason.CLONE_ASSERTED)
        if returned_flags(xrefs, address) | flags_on_entry(xrefs, address):
            raise Refusal(Reason.CLONE_FLAGS)
        chooser = CloneChooser(contexts.program.function(address), contexts, policy, shared.found, self.contract)
        planning, found = Planning(chooser, {}, shared.fruitless), []
        # Most callees have none, which shows before their loops are searched for bounds.
        planning.check = lambda: found.append(contract_of(planning.facts, planning.regions[address]))
        manager.plan_regions(planning, shared.statistics)
        return planning, found[0]

    def _make(self, address: int, grants: Grants, target: Target) -> Clone:
        planned = self._planned[address]
        assert not isinstance(planned, Refusal)
        attempt = FunctionRewriter(self._shared, address, ()).as_clone(target, planned[0], grants)
        outcomes = list(attempt.outcomes)
        entry = next(pair for pair in outcomes if pair[0] == (address, address, "branch"))
        outcomes.remove(entry)
        assert isinstance(entry[1], Replaced)
        return Clone(attempt.rewritten, outcomes, entry[1].assumed, attempt.slots)


def _refusal(error: Refusal | RegionsRefused | OverBudget) -> Refusal:
    if isinstance(error, RegionsRefused):
        return next(iter(error.refusals.values()))
    return error if isinstance(error, Refusal) else Refusal(Reason.OVER_BUDGET)
