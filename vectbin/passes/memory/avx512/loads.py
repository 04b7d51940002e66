"""Replace a block's loads at secret addresses with permute trees."""

from collections.abc import Sequence

from vectbin.codegen import operands
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches, consumers
from vectbin.passes.memory.avx512 import index_vector, permute_tree
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lookup import Lookup
from vectbin.results.model import Layout


def describe(bench: BlockContext, position: int) -> Lookup:
    """Raises Refusal."""
    operation = bench.operations[position]
    size = consumers.element_size(operation)
    for reach in bench.extents.reaches(bench.terms, position, size):
        lookup = Lookup(operation, position, size, reach, bench.extents.image)
        if reach.index is None or batches.sources(bench.terms, lookup, position, bench.live[position]):
            bench.check_cost(reach, size)
            return lookup
    table = operation.instruction.ip if bench.extents.has_table(bench.terms, position) else None
    raise Refusal(Reason.UNBOUNDED, table=table)


def harden_loads(bench: BlockContext, lookups: Sequence[Lookup]) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    for batch in batches.group(bench.terms, lookups, bench.live.__getitem__, bench.room * bench.options.batch):
        try:
            outcomes |= _sweep(bench, batch)
        except Refusal as refusal:
            outcomes |= {member.lookup.operation.address: refusal for member in batch.members}
    return outcomes


def _sweep(bench: BlockContext, batch: Batch) -> dict[int, Outcome]:
    first = batch.first
    base = None if first.is_constant else bench.base(first.reach, first.position)
    sweep = permute_tree.Sweep(batch, base, bench.pool)
    lookups = [member.lookup for member in batch.members]
    if registers.AVX512_ONLY & ~bench.rewritten.free and any(operands.uses_stack_pointer(x.operation) for x in lookups):
        raise Refusal(Reason.FEW_VECTORS)
    replacements = {
        lookup.operation.address: consumers.consumer(
            lookup.operation,
            lookup.size,
            sweep.result,
            index_vector.result_offset(batch, member),
            bench.live[lookup.position + 1],
        )
        for member, lookup in zip(batch.members, lookups, strict=True)
    }
    bench.place(first.position, base, [sweep.stub(bench.live[first.position])])
    bench.rewritten.instead |= replacements
    layout: Layout = "packed copy" if base is None else "in place"
    return {x.operation.address: Swept(x.reach, x.size, sweep.method, "tree", layout) for x in lookups}
