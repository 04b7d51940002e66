"""The pass that replaces loads and stores at secret addresses with sweeps."""

from collections import defaultdict
from collections.abc import Collection

from vectbin.analysis.extents import Extents
from vectbin.options import Options
from vectbin.program.function import Block
from vectbin.rewrite.block import Workbench
from vectbin.rewrite.loads import describe, harden_loads
from vectbin.rewrite.outcomes import Outcome
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stores import harden_store
from vectbin.rewrite.stub import Refusal, Rewritten


def harden_accesses(
    rewritten: Rewritten,
    extents: Extents,
    loads: Collection[int],
    stores: Collection[int],
    options: Options,
    pool: Pool,
) -> dict[int, Outcome]:
    """Add stubs for these loads and stores, and return what became of each."""
    by_block: dict[Block, set[int]] = defaultdict(set)
    for address in (*loads, *stores):
        by_block[rewritten.function.block_of[address]].add(address)
    outcomes: dict[int, Outcome] = {}
    for block, addresses in by_block.items():
        bench, lookups = Workbench(rewritten, block, extents, options, pool), []
        for position, operation in enumerate(block.operations):
            try:
                if operation.address in stores:
                    outcomes[operation.address] = harden_store(bench, position)
                elif operation.address in addresses:
                    lookups.append(describe(bench, position))
            except Refusal as refusal:
                outcomes[operation.address] = refusal
        outcomes |= harden_loads(bench, lookups)
    return outcomes
