"""The pass over loads and stores at secret addresses."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby

from vectbin.codegen import operands
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.aliases import orders_memory
from vectbin.passes.memory.avx2_sse2.builder import Abilities
from vectbin.passes.memory.avx2_sse2.loads import check_consumer, harden_loads
from vectbin.passes.memory.avx2_sse2.readability import readable
from vectbin.passes.memory.avx2_sse2.spill_area import SpillArea, region_without_vectors
from vectbin.passes.memory.avx2_sse2.stores import harden_stores
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.loop_batch import is_tight_loop
from vectbin.passes.memory.sites import StoreSite, describe_load, describe_store
from vectbin.passes.unit import Unit


def lower_accesses(unit: Unit) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    wanted, stores, abilities = set(unit.pending("load", "store")), unit.pending("store"), Abilities.of(unit)
    for block in dict.fromkeys(unit.rewritten.function.block_of[address] for address in sorted(wanted)):
        for spills in _spill_areas(
            BlockContext(unit, block), wanted, abilities, region_without_vectors(unit, block.address)
        ):
            outcomes |= _harden(spills, wanted, stores)
    return outcomes


def _spill_areas(
    context: BlockContext, wanted: Collection[int], abilities: Abilities, lender: int | None
) -> Iterator[SpillArea]:
    """One for each run of instructions that do not mind where the stack pointer is, and for each site that does."""
    operations, stands_still = context.operations, context.terms.block.address in context.rewritten.regions
    if is_tight_loop(context):
        yield SpillArea(context, range(len(operations)), abilities, is_loop=True)
        return
    for minds, members in groupby(
        range(len(operations)), lambda at: not stands_still and orders_memory(operations[at])
    ):
        run = list(members)
        sites = [position for position in run if operations[position].address in wanted]
        if minds:
            yield from (SpillArea(context, range(site, site + 1), abilities, is_own=True) for site in sites)
        elif sites:
            yield SpillArea(context, range(run[0], sites[-1] + 1), abilities, lender=lender)


def _harden(spills: SpillArea, wanted: Collection[int], stores: Collection[int]) -> dict[int, Outcome]:
    context, outcomes = spills.context, dict[int, Outcome]()
    lookups: list[Lookup] = []
    grounds, sites = {}, dict[int, StoreSite | Lookup | None]()
    for position in (position for position in spills.run if context.operations[position].address in wanted):
        operation, sites[position] = context.operations[position], None
        try:
            if operation.address in stores:
                bits = 256 if spills.abilities.macros == "avx2" else 128
                sites[position] = describe_store(context, position, spills.keep, bits)
            else:
                lookup = describe_load(context, position)
                check_consumer(operation)
                if spills.in_region and operands.uses_stack_pointer(operation):
                    raise Refusal(Reason.PUSH_IN_REGION)
                lookup, owner, assumed = readable(context, lookup, spills.abilities.masks)
                grounds[operation.address] = owner, assumed
                lookups.append(lookup)
                sites[position] = lookup
        except Refusal as refusal:
            outcomes[operation.address] = refusal
    for at, outcome in harden_loads(spills, lookups).items():
        owner, assumed = grounds[at]
        outcomes[at] = replace(outcome, owner=owner, assumed=assumed) if isinstance(outcome, Swept) else outcome
    outcomes |= harden_stores(spills, sites)
    spills.finish()
    return outcomes
