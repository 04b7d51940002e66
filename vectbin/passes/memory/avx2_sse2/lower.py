"""The pass over loads and stores at secret addresses."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from operator import or_

from vectbin.analysis.bounds.extents import Extents
from vectbin.codegen import operands
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir import registers
from vectbin.options import Options
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.alias import orders_memory
from vectbin.passes.memory.avx2_sse2 import decoys
from vectbin.passes.memory.avx2_sse2.loads import check_consumer, harden_loads
from vectbin.passes.memory.avx2_sse2.readability import readable
from vectbin.passes.memory.avx2_sse2.spill_area import BORROWED, Abilities, Room
from vectbin.passes.memory.avx2_sse2.stores import harden_store
from vectbin.passes.memory.avx512.loads import describe
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.store_site import describe_store


def prepare(rewritten: Rewritten, options: Options, pool: Pool) -> Abilities:
    """Keep the other passes, and the regions, from using AVX-512."""
    uppers = reduce(or_, rewritten.live.values(), 0) & registers.UPPER_HALVES
    # Even a 128-bit AVX instruction clears the rest of its register, of which AVX2 can save only a part.
    is_wide = options.targets[0] == "avx2" and not uppers & BORROWED
    abilities = Abilities("avx2" if is_wide else "sse2", is_wide and not options.channels.doit, is_wide and not uppers)
    rewritten.target, rewritten.free, rewritten.room = options.targets[0], 0, decoys.ROOM * abilities.masks
    rewritten.decoy_load = partial(decoys.decoy_load, rewritten.function.name, abilities.masks, pool)
    return abilities


def harden_narrow(
    rewritten: Rewritten,
    extents: Extents,
    loads: Collection[int],
    stores: Collection[int],
    options: Options,
    pool: Pool,
    abilities: Abilities,
) -> dict[int, Outcome]:
    """Add stubs for these loads and stores, and return what became of each."""
    outcomes: dict[int, Outcome] = {}
    wanted = {*loads, *stores}
    for block in dict.fromkeys(rewritten.function.block_of[address] for address in sorted(wanted)):
        for room in _rooms(BlockContext(rewritten, block, extents, options, pool), wanted, abilities):
            outcomes |= _harden(room, wanted, stores)
    return outcomes


def _rooms(bench: BlockContext, wanted: Collection[int], abilities: Abilities) -> Iterator[Room]:
    """One for each run of instructions that do not mind where the stack pointer is, and for each site that does."""
    operations, stands_still = bench.operations, bench.terms.block.address in bench.rewritten.detours
    for minds, members in groupby(
        range(len(operations)), lambda at: not stands_still and orders_memory(operations[at])
    ):
        run = list(members)
        sites = [position for position in run if operations[position].address in wanted]
        if minds:
            yield from (Room(bench, range(site, site + 1), abilities, is_own=True) for site in sites)
        elif sites:
            yield Room(bench, range(run[0], sites[-1] + 1), abilities)


def _harden(room: Room, wanted: Collection[int], stores: Collection[int]) -> dict[int, Outcome]:
    bench, outcomes = room.bench, dict[int, Outcome]()
    lookups: list[Lookup] = []
    grounds = {}
    for position in room.run:
        operation = bench.operations[position]
        try:
            if operation.address in stores:
                outcomes[operation.address] = harden_store(room, describe_store(bench, position, room.base))
            elif operation.address in wanted:
                lookup = describe(bench, position)
                check_consumer(operation)
                if room.in_region and operands.uses_stack_pointer(operation):
                    raise Refusal(Reason.PUSH_IN_REGION)
                lookup, owner, guesses = readable(bench, lookup, room.abilities.masks)
                grounds[operation.address] = owner, guesses
                lookups.append(lookup)
        except Refusal as refusal:
            outcomes[operation.address] = refusal
    for at, outcome in harden_loads(room, lookups).items():
        owner, guesses = grounds[at]
        outcomes[at] = replace(outcome, owner=owner, guesses=guesses) if isinstance(outcome, Swept) else outcome
    room.finish()
    return outcomes
