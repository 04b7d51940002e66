"""The pass that replaces loads and stores at secret addresses with sweeps."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from vectbin.analysis import roots
from vectbin.analysis.extents import Extents, Reach
from vectbin.analysis.ownership import Owner
from vectbin.analysis.terms import BlockTerms
from vectbin.analysis.wording import argument_index
from vectbin.program import registers
from vectbin.program.function import Block
from vectbin.report.text import quote
from vectbin.rewrite import bases, batches, blends, consumers, lanes, operands, sweeps
from vectbin.rewrite.bases import Base
from vectbin.rewrite.batches import Batch, Member
from vectbin.rewrite.lookup import Lookup
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Bank, Refusal, Rewritten, Stub, Virtual

_UNBOUNDED = "no bound was found for the secret part of the address"
_SHARED = "another thread may be using the bytes that the store would have to rewrite"
_CROWDED = "too few AVX-512 registers are free here"


@dataclass(frozen=True)
class Swept:
    reach: Reach
    size: int
    method: str
    owner: Owner | None = None
    """For a store."""


def harden_accesses(
    rewritten: Rewritten, extents: Extents, loads: Collection[int], stores: Collection[int], pool: Pool
) -> dict[int, Swept | Refusal]:
    """Add stubs for these loads and stores, and return what became of each."""
    by_block: dict[Block, set[int]] = defaultdict(set)
    for address in (*loads, *stores):
        by_block[rewritten.function.block_of[address]].add(address)
    outcomes: dict[int, Swept | Refusal] = {}
    for block, addresses in by_block.items():
        _BlockPass(rewritten, BlockTerms(block, extents.views), extents, pool, outcomes).run(addresses, stores)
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

    def run(self, addresses: set[int], stores: Collection[int]) -> None:
        lookups = []
        for position, operation in enumerate(self.terms.block.operations):
            if operation.address in addresses:
                try:
                    if operation.address in stores:
                        self._store(position)
                    else:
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
        raise Refusal(_UNBOUNDED, remedy)

    def _sweep(self, batch: Batch) -> None:
        first = batch.first
        base = None if first.is_constant else self._base(first.reach, first.position)
        sweep = sweeps.Sweep(batch, base, self.pool)
        lookups = [member.lookup for member in batch.members]
        if registers.AVX512_ONLY & ~self.rewritten.free and any(
            operands.uses_stack_pointer(x.operation) for x in lookups
        ):
            raise Refusal(_CROWDED)
        replacements = {
            lookup.operation.address: consumers.consumer(
                lookup.operation,
                lookup.size,
                sweep.result,
                lanes.result_offset(batch, member),
                self.live[lookup.position + 1],
            )
            for member, lookup in zip(batch.members, lookups, strict=True)
        }
        self._place(first.position, base, [sweep.stub(self.live[first.position])])
        self.rewritten.instead |= replacements
        self.outcomes |= {
            lookup.operation.address: Swept(lookup.reach, lookup.size, sweep.method) for lookup in lookups
        }

    def _store(self, position: int) -> None:
        operation = self.terms.block.operations[position]
        size = blends.element_size(operation)
        reach, owner = self.extents.owned(self.terms, position, size)
        if reach is None or owner is None:
            raise self._not_owned(position, reach, size)
        base = self._base(reach, position)
        live = self.live[position] | self.live[position + 1] | base.reads
        stubs, old, value = [], None, Virtual(Bank.VECTOR)
        if operation.access.memory[0].reads:
            lookup = Lookup(operation, position, size, reach, self.extents.image)
            sweep = sweeps.Sweep(Batch([Member(lookup, None)]), base, self.pool)
            stubs, old = [sweep.stub(live)], sweep.result
        self._place(position, base, [*stubs, blends.producer(operation, size, old, value, live)])
        self.rewritten.instead[operation.address] = blends.blend(operation, size, reach, base, value, live, self.pool)
        method = "load, blend and store in place" + ", behind a range guard" * bool(reach.guard)
        self.outcomes[operation.address] = Swept(reach, size, method, owner)

    def _not_owned(self, position: int, reach: Reach | None, size: int) -> Refusal:
        reason = _SHARED if reach else _UNBOUNDED
        place = reach.place if reach else self.extents.origin(self.terms, position)
        if len(place.parts) != 1:
            return Refusal(reason)
        root, offsets = place.parts[0]
        index = argument_index(root)
        if index is None or offsets.low < 0 or not (roots.is_bounded(offsets) if reach else offsets.exact):
            return Refusal(reason)
        stop = offsets.high + reach.span + size if reach else "END"
        extent = quote(f"{self.rewritten.function.name}:arg{index}[{offsets.low}:{stop}]")
        remedy = f"if no other thread uses these bytes, add --secret {extent}"
        return Refusal(reason, remedy if reach else f"{remedy}, with the offset at which the object ends")

    def _base(self, reach: Reach, position: int) -> Base:
        splitter = self.extents.likely if reach.guard else self.extents.certain
        base = bases.locate(self.terms, splitter, reach, position, self.live, self.extents.image.fixed_address)
        if base.captures and not self.room:
            raise Refusal(_CROWDED)
        return base

    def _place(self, position: int, base: Base | None, stubs: list[Stub]) -> None:
        for at, added in (*(base.captures.items() if base else ()), (position, stubs)):
            self.rewritten.before.setdefault(self.terms.block.operations[at].address, []).extend(added)
