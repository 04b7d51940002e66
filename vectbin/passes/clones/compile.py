"""Make each clone once, whoever calls it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from vectbin.analysis.domain.labels import OverBudget, Source
from vectbin.analysis.interp.contracts import Signature, pointers_of
from vectbin.analysis.interp.declared import followed
from vectbin.cfg.returned_flags import flags_on_entry, returned_flags
from vectbin.codegen.outcomes import Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Clone
from vectbin.ir.contract import Contract
from vectbin.ir.registers import ARGUMENTS
from vectbin.passes import manager
from vectbin.passes.attempts import FunctionRewriter, RewriteContext
from vectbin.passes.clones.contracts import contract_of, may_access
from vectbin.passes.linearize.grants import Grants
from vectbin.passes.linearize.plan import RegionsRefused
from vectbin.passes.linearize.planning import Planning
from vectbin.passes.linearize.select_regions import CloneChooser
from vectbin.passes.unit import Target
from vectbin.support.deadline import OutOfTime

_FIRST_NUMBER = 2
"""Those below are a function's own copies."""

T = TypeVar("T")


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
        self._contracts: dict[int, Contract | Refusal] = {}
        self._plannings: dict[tuple[int, Signature], Planning] = {}
        self._numbers: dict[int, dict[Hashable, int]] = defaultdict(dict)
        self._made: dict[tuple[int, int, Target], Clone | Refusal] = {}

    def contract(self, function: int) -> Contract | Refusal:
        if function not in self._contracts:
            self._contracts[function] = Refusal(Reason.CLONE_RECURSIVE)
            try:
                self._contracts[function] = _or_refusal(lambda: self._find_contract(function))
            except OutOfTime:
                del self._contracts[function]
                raise
        return self._contracts[function]

    def clone(self, function: int, signature: Signature, grants: Grants, target: Target) -> Clone | Refusal:
        numbers = self._numbers[function]
        number = numbers.setdefault((signature, tuple(grants.items())), _FIRST_NUMBER + len(numbers))
        if (key := (function, number, target)) not in self._made:
            self._made[key] = _or_refusal(
                lambda: self._make(self._planned(function, signature), grants, number, target)
            )
        return self._made[key]

    def _find_contract(self, address: int) -> Contract:
        contexts = self._shared.contexts
        xrefs, told = contexts.program.xrefs, contexts.analysis.summarizer.policy
        if not contexts.is_analysed(address):
            raise Refusal(Reason.CLONE_UNANALYSED)
        if followed(told, address) or any(item.function == address for item in told.ranges):
            raise Refusal(Reason.CLONE_ASSERTED)
        if returned_flags(xrefs, address) | flags_on_entry(xrefs, address):
            raise Refusal(Reason.CLONE_FLAGS)
        # Which arguments are pointers is still to be found, so for now none is secret.
        arguments = [Source("register", start=register) for register in ARGUMENTS]
        planning = self._planning(address, frozenset(), arguments)
        # Most callees have none, which shows before their loops are searched for bounds.
        planning.check = lambda real: may_access(real, planning.regions[address])
        manager.plan_regions(planning, self._shared.statistics)
        return contract_of(planning.facts, planning.regions[address])

    def _planned(self, address: int, signature: Signature) -> Planning:
        if (address, signature) not in self._plannings:
            contract = self._contracts[address]
            assert isinstance(contract, Contract)
            planning = self._planning(address, signature, pointers_of(contract))
            manager.plan_regions(planning, self._shared.statistics)
            self._plannings[address, signature] = planning
        return self._plannings[address, signature]

    def _planning(self, address: int, signature: Signature, public: Iterable[Source]) -> Planning:
        shared, contexts = self._shared, self._shared.contexts.for_clone(signature, public)
        chooser = CloneChooser(contexts.program.function(address), contexts, shared.policy, shared.found, self.contract)
        return Planning(chooser, {}, shared.fruitless)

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
