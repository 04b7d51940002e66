"""The pass that replaces loads at secret addresses with sweeps."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from vectbin.analysis.extents import Extents, Reach
from vectbin.analysis.terms import BlockTerms
from vectbin.program import registers
from vectbin.program.function import Block
from vectbin.rewrite import bases, batches, consumers, lanes, sweeps
from vectbin.rewrite.batches import Batch
from vectbin.rewrite.lookup import Lookup
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Refusal, Rewritten


@dataclass(frozen=True)
class Swept:
    reach: Reach
    size: int
    method: str


def harden_loads(
    rewritten: Rewritten, extents: Extents, sites: Collection[int], pool: Pool
) -> dict[int, Swept | Refusal]:
    """Add stubs for the loads at `sites`, and return what became of each."""
    by_block: dict[Block, set[int]] = defaultdict(set)
    for address in sites:
        by_block[rewritten.function.block_of[address]].add(address)
    outcomes: dict[int, Swept | Refusal] = {}
    for block, addresses in by_block.items():
        _BlockPass(rewritten, BlockTerms(block, extents.views), extents, pool, outcomes).run(addresses)
    return outcomes


class _BlockPass:
    def __init__(
        self,
        rewritten: Rewritten,
        terms: BlockTerms,
        extents: Extents,
        pool: Pool,
        outcomes: dict[int, Swept | Refusal],
    ) -> None:
        self.rewritten, self.terms, self.extents, self.pool, self.outcomes = rewritten, terms, extents, pool, outcomes
        block = terms.block
        self.live = [rewritten.live[operation.address] for operation in block.operations]
        leaving = (rewritten.live.get(successor, registers.EVERYTHING) for successor in block.edges)
        self.live.append(registers.bits(location for live in leaving for location in registers.members(live)))
        vectors = sum(rewritten.free >> registers.vector_parts(number)[0] & 1 for number in range(16, 32))
        self.room = max(vectors - sweeps.VECTORS, 0)
        """How many values can wait in vector registers. With none, each site must save what it uses."""

    def run(self, addresses: set[int]) -> None:
        lookups = []
        for position, operation in enumerate(self.terms.block.operations):
            if operation.address in addresses:
                try:
                    lookups.append(self._lookup(position))
                except Refusal as refusal:
                    self.outcomes[operation.address] = refusal
        for batch in batches.group(self.terms, lookups, self.live.__getitem__, self.room):
            try:
                self._sweep(batch)
            except Refusal as refusal:
                self.outcomes |= {member.lookup.operation.address: refusal for member in batch.members}

    def _lookup(self, position: int) -> Lookup:
        operation = self.terms.block.operations[position]
        size = consumers.element_size(operation)
        for reach in self.extents.reaches(self.terms, position, size):
            lookup = Lookup(operation, position, size, reach, self.extents.image)
            if reach.index is None or batches.sources(self.terms, lookup, position, self.live[position]):
                return lookup
        remedy = f'add to the policy: tables = ["{operation.address:#x}:BYTES"], with the size of the table'
        raise Refusal("no bound was found for the secret part of the address", remedy)

    def _sweep(self, batch: Batch) -> None:
        first, rewritten = batch.first, self.rewritten
        base = None
        if not first.is_constant:
            splitter = self.extents.likely if first.reach.guard else self.extents.certain
            fixed = self.extents.image.fixed_address
            base = bases.locate(self.terms, splitter, first.reach, first.position, self.live, fixed)
        sweep = sweeps.Sweep(batch, base, self.pool)
        stub = sweep.stub(self.live[first.position])
        replacements = {
            member.lookup.operation.address: consumers.consumer(
                member.lookup.operation,
                member.lookup.size,
                sweep.result,
                lanes.result_offset(batch, member),
                self.live[member.lookup.position + 1],
            )
            for member in batch.members
        }
        crowded = registers.AVX512_ONLY & ~rewritten.free
        if (not self.room and base and base.captures) or (
            crowded and any(consumers.uses_stack_pointer(member.lookup.operation) for member in batch.members)
        ):
            raise Refusal("too few AVX-512 registers are free here")
        for position, captures in base.captures.items() if base else ():
            rewritten.before.setdefault(self.terms.block.operations[position].address, []).extend(captures)
        rewritten.before.setdefault(first.operation.address, []).append(stub)
        rewritten.instead |= replacements
        for member in batch.members:
            lookup = member.lookup
            self.outcomes[lookup.operation.address] = Swept(lookup.reach, lookup.size, sweep.method)
