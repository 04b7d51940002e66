"""The pass that writes each region out, with the stubs of the other passes in it."""

from collections.abc import Mapping
from dataclasses import replace

from vectbin.analysis.bounds.extents import Readability
from vectbin.analysis.bounds.ownership import Owner
from vectbin.codegen import operands
from vectbin.codegen.outcomes import Assumed, Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import clone_ids
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.division.strategy import is_integer_division
from vectbin.passes.linearize import if_convert
from vectbin.passes.linearize.calls import clone_for
from vectbin.passes.linearize.cpu_features import needs_target
from vectbin.passes.linearize.decoys import Decoy, Decoys
from vectbin.passes.linearize.flow import Flows
from vectbin.passes.linearize.plan import RegionPlan, each_region
from vectbin.passes.linearize.readability import DecoyExtents
from vectbin.passes.linearize.shadows import Shadows
from vectbin.passes.linearize.slots import Slots
from vectbin.passes.unit import Unit
from vectbin.results import assumptions


def check_features(unit: Unit) -> dict[int, Outcome]:
    """Before any work is spent on a region's stubs. Raises RegionsRefused."""
    each_region({plan.region.start: plan for plan in unit.plans}, lambda plan: needs_target(plan, unit.target.features))
    return {}


def linearize_regions(unit: Unit) -> dict[int, Outcome]:
    """Raises RegionsRefused."""
    found = each_region({plan.region.start: plan for plan in unit.plans}, lambda plan: _linearize(unit, plan))
    return {at: outcome for outcomes in found for at, outcome in outcomes.items()}


def _linearize(unit: Unit, plan: RegionPlan) -> Mapping[int, Outcome]:
    rewritten, extents, region = unit.rewritten, unit.extents, plan.region
    assert isinstance(extents, DecoyExtents)
    settled = _settled(unit, plan)
    if moves := if_convert.as_moves(plan.facts, region, rewritten):
        rewritten.regions[region.start] = moves
        return plan.outcomes("conditional moves", set[Assumed]())

    slots = Slots(plan.facts, plan.schedule, plan.frame, rewritten.instead)
    _check_return_addresses(plan, slots)
    decoys = Decoys(plan, slots, extents, extents.anchors[region.entry], unit)
    chosen: dict[int, Decoy] = {}
    for block in (region.blocks[at] for at in sorted(plan.predicated)):
        for operation in block.operations:
            at = operation.address
            stubbed = at in rewritten.instead or at in rewritten.before
            if stubbed and operands.uses_stack_pointer(operation) and operation.flow is not Flow.CALL:
                raise Refusal(Reason.DECOY_INSTRUCTION, at=at)
            if operation.flow is Flow.CALL and block.contract:
                rewritten.clones[at] = clone_for(unit, decoys, block)
            elif not (at in settled and at in rewritten.instead) and (decoy := decoys.of(block, operation)):
                if stubbed:
                    raise Refusal(Reason.DECOY_INSTRUCTION, at=at)
                chosen[at] = decoy
    for at, block in region.blocks.items():
        for root in slots.roots_of(slots.changed_by(block) & slots.of_host()):
            if at in plan.predicated and extents.ownership.local_owner(at, root) is Owner.ANYONE:
                raise Refusal(Reason.DECOY_SHARED_LOCAL)
            if root != slots.root and not decoys.anchors.find(root):
                raise Refusal(Reason.DECOY_FAR_SLOT)
    shadows = Shadows(plan.facts, plan.schedule, decoys.can_fetch)
    if replaced := {*shadows.loads, *shadows.updates} & rewritten.instead.keys():
        raise Refusal(Reason.READS_BACK, at=min(replaced))
    if shadows.fields:
        decoys.assumed.add((assumptions.SHADOWED_FIELD, ""))
    if any(decoy.is_masked for decoy in chosen.values()):
        rewritten.room = max(rewritten.room, unit.target.decoy_room(unit))
    code = Flows(unit, plan, decoys, chosen, shadows).write()
    rewritten.regions[region.start] = replace(code, needs_target=needs_target(plan, unit.target.features))
    method = "every path runs, under a predicate" + ", with predicated clones of callees" * bool(region.clone_calls())
    return plan.outcomes(method, decoys.assumed, rewritten.trip_counts)


def _settled(unit: Unit, plan: RegionPlan) -> set[int]:
    """The accesses and calls whose stubs see to decoys themselves. Raises Refusal if a site that matters has none."""
    inside = {operation.address: operation for operation in plan.operations}
    leaks = sorted(leak for leak in plan.facts.leaks if leak[0] in inside)
    for at, channel in leaks:
        outcome = unit.outcomes.get((at, channel), Refusal(Reason.ODD_KIND))
        if isinstance(outcome, Refusal) and not _may_remain(inside[at], channel):
            raise Refusal(Reason.DECOY_SITE, channel=channel, at=at, cause=outcome)
        if plan.facts.has_new_secrets and at in plan.facts.unlisted and _rests_on_assumptions(outcome):
            raise Refusal(Reason.UNLISTED_SITE, at=at)
    return {at for at, channel in leaks if channel != "division"}


def _rests_on_assumptions(outcome: Outcome) -> bool:
    sure = (Readability.CONSTANT, Readability.READABLE)
    return isinstance(outcome, Swept) and bool(
        outcome.assumed or outcome.reach.guard or outcome.reach.evidence not in sure
    )


def _may_remain(operation: Operation, channel: str) -> bool:
    """Whether a decoy can run the instruction even though it is not replaced."""
    if channel == "division":
        return not is_integer_division(operation)
    return channel == "branch" and operation.flow is not Flow.NEXT


def _check_return_addresses(plan: RegionPlan, slots: Slots) -> None:
    """An inlined call stores none."""
    homes = {instance: slots.stack[call] - 8 for call, instance in plan.region.calls.items() if call in slots.stack}
    for operation in plan.region.operations():
        home = homes.get(clone_ids.instance_of(operation.address))
        places = (plan.facts.address(operation, use).place for use in operation.access.memory if use.reads)
        if home is not None and (slots.root, home) in places:
            raise Refusal(Reason.CALLEE_READS_RETURN)
