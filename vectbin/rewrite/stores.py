"""Replace a store at a secret address with a sweep over the bytes that it owns."""

from vectbin.analysis import roots
from vectbin.analysis.extents import Reach
from vectbin.analysis.wording import argument_index
from vectbin.report.text import quote
from vectbin.rewrite import blends, sweeps
from vectbin.rewrite.batches import Batch, Member
from vectbin.rewrite.block import UNBOUNDED, Workbench
from vectbin.rewrite.lookup import Lookup
from vectbin.rewrite.outcomes import Swept
from vectbin.rewrite.stub import Bank, Refusal, Virtual

_SHARED = "another thread may be using the bytes that the store would have to rewrite"


def harden_store(bench: Workbench, position: int) -> Swept:
    """Raises Refusal."""
    operation = bench.operations[position]
    size = blends.element_size(operation)
    reach, owner = bench.extents.owned(bench.terms, position, size)
    if reach is None or owner is None:
        raise _not_owned(bench, position, reach, size)
    base = bench.base(reach, position)
    live = bench.live[position] | bench.live[position + 1] | base.reads
    stubs, old, value = [], None, Virtual(Bank.VECTOR)
    if operation.access.memory[0].reads:
        lookup = Lookup(operation, position, size, reach, bench.extents.image)
        sweep = sweeps.Sweep(Batch([Member(lookup, None)]), base, bench.pool)
        stubs, old = [sweep.stub(live)], sweep.result
    bench.place(position, base, [*stubs, blends.producer(operation, size, old, value, live)])
    bench.rewritten.instead[operation.address] = blends.blend(operation, size, reach, base, value, live, bench.pool)
    method = "load, blend and store in place" + ", behind a range guard" * bool(reach.guard)
    return Swept(reach, size, method, "blend", "in place", owner)


def _not_owned(bench: Workbench, position: int, reach: Reach | None, size: int) -> Refusal:
    reason = _SHARED if reach else UNBOUNDED
    place = reach.place if reach else bench.extents.origin(bench.terms, position)
    if len(place.parts) != 1:
        return Refusal(reason)
    root, offsets = place.parts[0]
    index = argument_index(root)
    if index is None or offsets.low < 0 or not (roots.is_bounded(offsets) if reach else offsets.exact):
        return Refusal(reason)
    stop = offsets.high + reach.span + size if reach else "END"
    extent = quote(f"{bench.rewritten.function.name}:arg{index}[{offsets.low}:{stop}]")
    remedy = f"if no other thread uses these bytes, add --secret {extent}"
    return Refusal(reason, remedy if reach else f"{remedy}, with the offset at which the object ends")
