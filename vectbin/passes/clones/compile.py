"""Make each clone once, whoever calls it."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.interp.contracts import Signature
from vectbin.analysis.interp.declared import followed
from vectbin.cfg.returned_flags import flags_on_entry, returned_flags
from vectbin.codegen.outcomes import Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Clone
from vectbin.ir.contract import Contract
from vectbin.passes import manager
from vectbin.passes.attempts import FunctionRewriter, RewriteContext
from vectbin.passes.clones.contracts import contract_of
from vectbin.passes.linearize.grants import Grants
from vectbin.passes.linearize.plan import RegionsRefused
from vectbin.passes.linearize.planning import Planning
from vectbin.passes.linearize.select_regions import CloneChooser
from vectbin.passes.unit import Target
from vectbin.support.deadline import OutOfTime

_FIRST_NUMBER = 2
"""Those below are a function's own copies."""

T = TypeVar("T")


class _Planned(NamedTuple):
    planning: Planning
    contract: Contract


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
        self._planned: dict[tuple[int, Signature], _Planned | Refusal] = {}
        self._numbers: dict[int, dict[Hashable, int]] = defaultdict(dict)
        self._made: dict[tuple[int, int, Target], Clone | Refusal] = {}

    def contract(self, function: int) -> Contract | Refusal:
        planned = self._planned_for(function, frozenset())
        return planned if isinstance(planned, Refusal) else planned.contract

    def clone(self, function: int, signature: Signature, grants: Grants, target: Target) -> Clone | Refusal:
        numbers = self._numbers[function]
        number = numbers.setdefault((signature, tuple(grants.items())), _FIRST_NUMBER + len(numbers))
        if isinstance(planned := self._planned_for(function, signature), Refusal):
            return planned
        if (key := (function, number, target)) not in self._made:
            self._made[key] = _or_refusal(lambda: self._make(planned.planning, grants, number, target))
        return self._made[key]

    def _planned_for(self, function: int, signature: Signature) -> _Planned | Refusal:
        if (key := (function, signature)) not in self._planned:
            self._planned[key] = Refusal(Reason.CLONE_RECURSIVE)
            try:
                self._planned[key] = _or_refusal(lambda: self._plan(function, signature))
            except OutOfTime:
                del self._planned[key]
                raise
        return self._planned[key]

    def _plan(self, address: int, signature: Signature) -> _Planned:
        shared, contexts = self._shared, self._shared.contexts.with_signature(signature)
        program, told = contexts.program, contexts.analysis.summarizer.policy
        if not contexts.is_analysed(address):
            raise Refusal(Reason.CLONE_UNANALYSED)
        if followed(told, address) or any(item.function == address for item in told.ranges):
            raise Refusal(Reason.CLONE_ASSERTED)
        if returned_flags(program.xrefs, address) | flags_on_entry(program.xrefs, address):
            raise Refusal(Reason.CLONE_FLAGS)
        chooser = CloneChooser(program.function(address), contexts, shared.policy, shared.found, self.contract)
        planning, found = Planning(chooser, {}, shared.fruitless), []
        # Most callees have none, which shows before their loops are searched for bounds.
        planning.check = lambda: found.append(contract_of(planning.facts, planning.regions[address]))
        manager.plan_regions(planning, shared.statistics)
        return _Planned(planning, found[0])

    def _make(self, planning: Planning, grants: Grants, number: int, target: Target) -> Clone:
        address = planning.function.address
        attempt = FunctionRewriter(self._shared, address, ()).as_clone(target, planning, grants, number)
        outcomes = list(attempt.outcomes)
        entry = next(pair for pair in outcomes if pair[0] == (address, address, "branch"))
        outcomes.remove(entry)
        assert isinstance(entry[1], Replaced)
        return Clone(attempt.rewritten, outcomes, entry[1].assumed, attempt.slots)


def _or_refusal(make: Callable[[], T]) -> T | Refusal:
    try:
        return make()
    except Refusal as refusal:
        return refusal
    except RegionsRefused as error:
        return next(iter(error.refusals.values()))
    except OverBudget:
        return Refusal(Reason.OVER_BUDGET)
