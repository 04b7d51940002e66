"""Give each loop of a region something that ends it on a decoy path, where its secret exits do not."""

from collections.abc import Callable
from dataclasses import dataclass

from vectbin.analysis.bounds import trip_count
from vectbin.analysis.domain import roots
from vectbin.analysis.interp.strict import StrictRun
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import clone_ids
from vectbin.ir.effects import MemoryUse
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import Loop
from vectbin.passes.linearize.facts import Facts, Invariants
from vectbin.passes.linearize.region import Region
from vectbin.passes.linearize.schedule import Schedule
from vectbin.policy.model import Policy
from vectbin.results import assumptions
from vectbin.results.model import Bound

PATIENCE = 1 << 24
"""A public exit may never come on a path that cannot be real, so a decoy is dropped after this many iterations."""


@dataclass(frozen=True)
class LoopBound:
    kind: Bound
    count: int | None
    """The most times that the way back is taken, if that is known."""
    enforced: bool = True
    """False if the loop's own exits end it in time."""
    exits: tuple[int, ...] = ()
    """The secret branches that it stands in for."""
    assumed: tuple[Assumed, ...] = ()
    residue: Refusal | None = None


def bounds(facts: Facts, schedule: Schedule, policy: Policy, invariants: Invariants) -> dict[int, LoopBound]:
    """By the head of each loop. What the proofs show about its blocks is added to `invariants`. Raises Refusal."""
    found = {}
    for head, loop in schedule.loops.items():
        found[head] = _bound(facts, schedule, loop, policy, invariants)
        if not facts.limits.searches_bounds and found[head].count is None and found[head].kind != "learned":
            raise Refusal(Reason.NO_QUICK_BOUND, function=facts.function.name)
    if not facts.limits.searches_bounds and not any(bound.kind in ("declared", "learned") for bound in found.values()):
        weights = {at: len(block.operations) for at, block in schedule.region.blocks.items()}
        for head, loop in schedule.loops.items():
            weights |= {at: weights[at] * ((found[head].count or 0) + 1) for at in loop.blocks}
        if (cost := sum(weights.values())) > facts.limits.region_steps:
            raise Refusal(Reason.LONG_LOOP, steps=cost, function=facts.function.name)
    return found


def has_quick_bounds(real: StrictRun, region: Region) -> bool:
    """What every loop must have where bounds are not searched for, told from the cheapest run."""
    return all(
        trip_count.counted(real, loop) is not None or trip_count.unrolled(real, loop, quick=True).rounds is not None
        for loop in region.structure().loops()
    )


def _bound(facts: Facts, schedule: Schedule, loop: Loop, policy: Policy, invariants: Invariants) -> LoopBound:
    blocks, regions = schedule.region.blocks, schedule.structure.regions
    deciding = (at for at in sorted(loop.blocks & facts.secret) if at in regions and at in regions[at].cycle)
    exits = tuple(blocks[at].operations[-1].address for at in deciding if loop.head in regions[at].blocks)
    own = trip_count.counted(facts.decoy, loop)
    if own is None and facts.limits.searches_bounds and _has_unbounded(facts, loop, _on_stack, real=False):
        # Such a store makes a run forget the whole frame.
        own, states = trip_count.explored(facts.decoy, loop)
        invariants.decoy |= states or {}
    if not exits and own is None and facts.limits.searches_bounds:
        own = trip_count.unrolled(facts.decoy, loop).rounds
    if not exits and own is not None:
        return LoopBound("public", own, enforced=False)
    if loop.head in invariants.real:  # from a loop around it
        facts.strengthen(invariants)
    public = not exits or _always_tests_public_exit(facts, schedule, loop)
    proof = (
        trip_count.unrolled(facts.real, loop, quick=not facts.limits.searches_bounds) if exits else trip_count.Proof()
    )
    counts = [proof.rounds, trip_count.counted(facts.real, loop) if exits else None]
    unended = counts == [None, None] and own is None and not public
    unplaced = exits and proof.rounds is None and _has_unbounded(facts, loop, _is_secret, real=True)
    if (unended or unplaced) and facts.limits.searches_bounds:
        proof = max(trip_count.explored(facts.real, loop), proof, key=lambda found: found.states is not None)
        counts.append(proof.rounds)
    invariants.real |= proof.states or {}
    proven = min((count for count in counts if count is not None), default=None)
    if own is not None and (proven is None or own <= proven + 1):
        return LoopBound("public", own, enforced=False, exits=exits)

    declared = dict(policy.loops)
    named = next((at for at in map(clone_ids.address_of, exits) if at in declared), None)
    count = None if named is None else declared[named]
    if proven is not None and (count is None or proven <= count):
        return LoopBound("proven", proven, exits=exits)
    if count is not None:
        return LoopBound(
            "declared", count, exits=exits, assumed=((assumptions.DECLARED_BOUND, f"{count} at {named:#x}"),)
        )
    if named is not None:
        return LoopBound("learned", None, exits=exits, assumed=((assumptions.LEARNED_BOUND, f"at {named:#x}"),))
    if public:
        return LoopBound("public", None, exits=exits, assumed=((assumptions.DECOY_LOOP, ""),))
    if not policy.secrets:
        raise Refusal(Reason.UNBOUNDED_LOOP, at=exits[0])
    return LoopBound("learned", None, exits=exits, residue=Refusal(Reason.LEARNED_BOUND, at=exits[0]))


def _has_unbounded(
    facts: Facts, loop: Loop, matters: Callable[[Facts, Operation, MemoryUse], bool], real: bool
) -> bool:
    operations = (operation for at in loop.blocks for operation in facts.function.blocks[at].operations)
    addresses = (
        facts.address(op, use, real) for op in operations for use in op.access.memory if matters(facts, op, use)
    )
    return any(not roots.is_bounded(offsets) for address in addresses for _, offsets in address.parts)


def _is_secret(facts: Facts, operation: Operation, use: MemoryUse) -> bool:
    return (operation.address, "store" if use.writes else "load") in facts.leaks


def _on_stack(facts: Facts, operation: Operation, use: MemoryUse) -> bool:
    return use.writes and any(root.is_local for root, _ in facts.address(operation, use).parts)


def _always_tests_public_exit(facts: Facts, schedule: Schedule, loop: Loop) -> bool:
    """Whether each iteration passes a public branch that can leave, on a condition that the loop changes."""
    seen, pending, edges = set(), [loop.head], schedule.region.edges()
    while pending:
        at = pending.pop()
        successors = edges[at]
        if at in seen or (
            at not in facts.secret and not loop.blocks.issuperset(successors) and _varies(facts, loop, at)
        ):
            continue
        if loop.head in successors:
            return False
        seen.add(at)
        pending += loop.blocks.intersection(successors)
    return True


def _varies(facts: Facts, loop: Loop, at: int) -> bool:
    run, block_of = facts.views.tainted[0][0], facts.function.block_of
    *_, (_, state) = run.replay(facts.function.blocks[at])
    if state.compared is None:
        return True
    origins = (value.vn.definition[0] if value.vn else at for value in state.compared[:2] if not value.place)
    return any(made in block_of and block_of[made].address in loop.blocks for made in origins if made is not None)
