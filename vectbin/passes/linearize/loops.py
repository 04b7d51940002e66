"""Give each loop of a region something that ends it on a decoy path, where its secret exits do not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType

from vectbin.analysis.bounds import trip_count
from vectbin.analysis.bounds.run_time import trip_counts
from vectbin.analysis.bounds.run_time.trip_counts import TripCount
from vectbin.analysis.bounds.trip_count import Proof
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.strict import StrictRun
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.elf.headers import PAGE
from vectbin.ir import clone_ids
from vectbin.ir.effects import MemoryUse
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import Loop
from vectbin.passes.linearize.comparisons import compares_buffers
from vectbin.passes.linearize.facts import Facts, Invariants
from vectbin.passes.linearize.region import Region
from vectbin.passes.linearize.schedule import Schedule
from vectbin.policy.limits import Limits
from vectbin.policy.model import Policy
from vectbin.results import assumptions
from vectbin.results.model import Bound

PATIENCE = 1 << 24
"""A public exit may never come on a path that cannot be real, so a decoy is dropped after this many iterations."""

_TYPE_BITS = 28
"""A proven bound from here on may well be no more than the width of a type."""

TANGLED = 12
"""Secret branches. An unrolled loop over a number of secret length has more, and a search there takes seconds."""
_SHORT = 8
"""Iterations. What earlier loops show could hardly better such a bound."""

_Matters = Callable[[Facts, Operation, MemoryUse], bool]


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
    computed: TripCount | None = None
    """A better bound, wherever it can be computed."""
    least: int = 0
    """What a learned bound starts from."""

    def as_computed(self) -> "LoopBound":
        return LoopBound("computed", None, exits=self.exits, assumed=((assumptions.COMPUTED_BOUND, ""),))


def bounds(facts: Facts, schedule: Schedule, policy: Policy, invariants: Invariants) -> dict[int, LoopBound]:
    """By the head of each loop. What the proofs show about its blocks is added to `invariants`. Raises Refusal."""
    found = {}
    for head, loop in schedule.loops.items():
        bound = found[head] = _bound(facts, schedule, loop, policy, invariants)
        is_open = bound.count is None and bound.kind != "learned"
        if is_open and not facts.limits.searches_bounds and not compares_buffers(facts.real, schedule.region):
            raise Refusal(Reason.NO_QUICK_BOUND, function=facts.function.name)
    if not facts.limits.searches_bounds and not any(bound.kind in ("declared", "learned") for bound in found.values()):
        weights = {at: len(block.operations) for at, block in schedule.region.blocks.items()}
        for head, loop in schedule.loops.items():
            weights |= {at: weights[at] * ((found[head].count or 0) + 1) for at in loop.blocks}
        if (cost := sum(weights.values())) > facts.limits.region_steps:
            raise Refusal(Reason.LONG_LOOP, steps=cost, function=facts.function.name)
    return found


def has_quick_bounds(real: StrictRun, region: Region, limits: Limits) -> bool:
    """What every loop must have where bounds are not searched for, told from the cheapest run."""
    return all(
        trip_count.counted(real, loop) is not None
        or trip_count.unrolled(real, loop, quick=True).rounds is not None
        or compares_buffers(real, region)
        or (_is_rankable(real, loop, limits) and _ranking().ends_quickly(real, loop))
        for loop in region.structure().loops()
    )


def _is_rankable(real: StrictRun, loop: Loop, limits: Limits) -> bool:
    """Where bounds are not searched for, a loop that fills a buffer is not worth it: its stores would mostly remain."""
    blocks = [real.function.blocks[at] for at in loop.blocks & real.entering.keys()]
    if sum(len(block.operations) for block in blocks) > limits.ranked_size:
        return False
    uses = ((use, state) for block in blocks for op, state in real.replay(block) for use in op.access.memory)
    return limits.searches_bounds or all(real.executor.evaluate(x.address, at).place for x, at in uses if x.writes)


def _ranking() -> ModuleType:
    """Its solver is slow to load, and most runs need none."""
    from vectbin.analysis.bounds import ranking

    return ranking


def _prove(facts: Facts, loop: Loop, invariants: Invariants, must_end: bool, may_end: bool) -> Proof:
    """About the real path, by ever dearer means. Each starts from what the others, and earlier loops, have shown.

    A count is worth a search if the loop `must_end` by one, and worth a ranking argument if it `may_end` by one.
    """
    limits, best = facts.limits, Proof()

    def add(proof: Proof) -> Proof:
        invariants.real |= proof.states or {}
        facts.strengthen(invariants)
        counts = (best.rounds, proof.rounds, trip_count.counted(facts.real, loop))
        return Proof(min((count for count in counts if count is not None), default=None), walk=best.walk or proof.walk)

    is_tangled = limits.searches_bounds and len(facts.secret) >= TANGLED
    if is_tangled and not _has_unplaced(facts, loop):
        # A run of the whole function for each of many short loops would take quadratic time.
        short = trip_count.unrolled(facts.real, loop, quick=True)
        if short.rounds is not None and short.rounds <= _SHORT:
            invariants.real |= short.states or {}
            return Proof(short.rounds)
    facts.strengthen(invariants)
    if is_tangled and len(facts.fruitless) >= limits.fruitless_searches:
        return add(trip_count.unrolled(facts.real, loop, quick=True))
    best = add(trip_count.unrolled(facts.real, loop, quick=not limits.searches_bounds))
    if (_has_unplaced(facts, loop) or (best.rounds is None and may_end)) and _is_rankable(facts.real, loop, limits):
        best = add(_ranking().ranked(facts.real, loop, quick=not limits.searches_bounds))
    is_unended = best.rounds is None and best.walk is None and must_end
    if limits.searches_bounds and (is_unended or _has_unbounded(facts, loop, _is_secret, real=True)):
        best = add(trip_count.explored(facts.real, loop))
    if is_tangled and best.rounds is best.walk is None and _has_unbounded(facts, loop, _is_secret, real=True):
        facts.fruitless.append(loop.head)
    return best


def _bound(facts: Facts, schedule: Schedule, loop: Loop, policy: Policy, invariants: Invariants) -> LoopBound:
    blocks, regions = schedule.region.blocks, schedule.structure.regions
    deciding = (at for at in sorted(loop.blocks & facts.secret) if at in regions and at in regions[at].cycle)
    exits = tuple(blocks[at].operations[-1].address for at in deciding if loop.head in regions[at].blocks)
    own = trip_count.counted(facts.decoy, loop)
    if own is None and facts.limits.searches_bounds and _has_unbounded(facts, loop, _on_stack, real=False):
        # Such a store makes a run forget the whole frame.
        own, states, _ = trip_count.explored(facts.decoy, loop)
        invariants.decoy |= states or {}
    if not exits and own is None and facts.limits.searches_bounds:
        own = trip_count.unrolled(facts.decoy, loop).rounds
    if not exits and own is not None:
        return LoopBound("public", own, enforced=False)
    public = not exits or _always_tests_public_exit(facts, schedule, loop)
    proof = _prove(facts, loop, invariants, own is None and not public, own is None) if exits else Proof()
    proven = proof.rounds
    if own is not None and (proven is None or own <= proven + 1):
        return LoopBound("public", own, enforced=False, exits=exits)

    declared = dict(policy.loops)
    named = next((at for at in map(clone_ids.address_of, exits) if at in declared), None)
    count = None if named is None else declared[named]
    is_loose = exits and named is None and (proven is None or proven >= _TYPE_BITS) and facts.limits.run_time_lengths
    computed = trip_counts.trip_count(facts.run_time.eliminator, loop) if is_loose and not public else None
    if proven is not None and (count is None or proven <= count):
        is_better = computed and not computed.form.is_constant and (computed.in_bits or proven > PAGE)
        return LoopBound("proven", proven, exits=exits, computed=computed if is_better else None)
    if count is not None:
        return LoopBound(
            "declared", count, exits=exits, assumed=((assumptions.DECLARED_BOUND, f"{count} at {named:#x}"),)
        )
    seen = (policy.learned.bound(clone_ids.address_of(at), "loop") for at in exits)
    least = min(min(filter(None, seen), default=0), PATIENCE)
    if named is not None:
        assumed = ((assumptions.LEARNED_BOUND, f"at {named:#x}"),)
        return LoopBound("learned", None, exits=exits, assumed=assumed, least=least)
    if proof.walk is not None:
        return LoopBound("array", proof.walk, exits=exits, assumed=((assumptions.ARRAY_BOUND, ""),))
    if public:
        return LoopBound("public", None, exits=exits, assumed=((assumptions.DECOY_LOOP, ""),))
    if (not policy.secrets and not computed) or (facts.has_new_secrets and facts.unlisted.issuperset(exits)):
        raise Refusal(Reason.UNBOUNDED_LOOP, at=exits[0])
    residue = Refusal(Reason.LEARNED_BOUND, at=exits[0])
    return LoopBound("learned", None, exits=exits, residue=residue, computed=computed, least=least)


def _has_unplaced(facts: Facts, loop: Loop) -> bool:
    return any(not trip_count.is_placed(address) for address in _addresses(facts, loop, _is_secret, real=True))


def _has_unbounded(facts: Facts, loop: Loop, matters: _Matters, real: bool) -> bool:
    addresses = _addresses(facts, loop, matters, real)
    return any(not roots.is_bounded(offsets) for address in addresses for _, offsets in address.parts)


def _addresses(facts: Facts, loop: Loop, matters: _Matters, real: bool) -> Iterator[Value]:
    operations = (operation for at in loop.blocks for operation in facts.function.blocks[at].operations)
    return (facts.address(op, use, real) for op in operations for use in op.access.memory if matters(facts, op, use))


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
