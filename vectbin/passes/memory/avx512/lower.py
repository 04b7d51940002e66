"""The pass that replaces loads and stores at secret addresses with sweeps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from vectbin.analysis.bounds.extents import LINE, Evidence, Extents, Guard
from vectbin.analysis.bounds.ownership import Owner
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir.function import Block
from vectbin.options import Options
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.alias import Aliases, Span
from vectbin.passes.memory.avx512 import write_back
from vectbin.passes.memory.avx512.copy_scopes import Planner, Region, Site, owner_of
from vectbin.passes.memory.avx512.loads import describe, harden_loads
from vectbin.passes.memory.avx512.padded_copy import PaddedCopy
from vectbin.passes.memory.avx512.stores import BlockStores
from vectbin.passes.memory.avx512.vect_loads import harden_vect_loads
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.store_site import Store, describe_store
from vectbin.results import assumptions


def harden_accesses(
    rewritten: Rewritten,
    extents: Extents,
    loads: Collection[int],
    stores: Collection[int],
    options: Options,
    pool: Pool,
) -> dict[int, Outcome]:
    """Add stubs for these loads and stores, and return what became of each."""
    benches: dict[Block, BlockContext] = {}
    sites: dict[int, Site] = {}
    outcomes: dict[int, Outcome] = {}
    wanted = {*loads, *stores}
    for block in dict.fromkeys(rewritten.function.block_of[address] for address in sorted(wanted)):
        bench = benches[block] = BlockContext(rewritten, block, extents, options, pool)
        for position, at in enumerate(operation.address for operation in block.operations):
            try:
                if at in wanted:
                    sites[at] = bench, describe_store(bench, position) if at in stores else describe(bench, position)
            except Refusal as refusal:
                outcomes[at] = refusal

    secret = {at: _span(sites.get(at)) for at in (*wanted, *rewritten.instead)}
    aliases = Aliases(rewritten.function, extents.views, secret)
    planned = Planner(rewritten, sites, aliases).regions() if stores and options.strategy != "auto" else []
    regions = {operation.address: region for region in planned for operation in region.operations}
    held: dict[Block, BlockStores] = {}
    for block, bench in benches.items():
        own = [sites[operation.address][1] for operation in block.operations if operation.address in sites]
        held[block] = BlockStores(bench, [site for site in own if isinstance(site, Store)], regions, aliases)
        _fill_copies(bench, own, regions)
        outcomes |= {site.operation.address: held[block].harden(site) for site in own if isinstance(site, Store)}
        outcomes |= _harden_loads(bench, [site for site in own if isinstance(site, Lookup)], regions)
        _check_batches(held[block])
    for region in planned:
        _keep_up(rewritten, region, held)
        stack = (assumptions.SPARE_STACK, f"{rewritten.enclosures[-1].lowered} bytes")
        for at, owner in region.owners.items():
            outcome = outcomes[at]
            assert isinstance(outcome, Swept), "left alone, the site would miss the copy"
            guesses = (stack, *[(assumptions.PRIVATE_COPY, "")] * (owner is Owner.DECLARED))
            outcomes[at] = replace(outcome, owner=owner, guesses=guesses)
    return outcomes


def _span(site: Site | None) -> Span | None:
    """All that a site can touch, unless a guard lets it go further."""
    if site is None or site[1].reach.guard not in (None, Guard.DECLARED):
        return None
    return site[1].reach.place, site[1].reach.span + site[1].size


def _fill_copies(bench: BlockContext, sites: Sequence[Store | Lookup], regions: Mapping[int, Region]) -> None:
    """Before each site that uses a copy, unless the copy surely stands for its object already."""
    by_position = {site.position: site for site in sites}
    filled: dict[PaddedCopy, object] = {}
    for position, operation in enumerate(bench.operations):
        if (region := regions.get(operation.address)) is None:
            continue
        for shadow in region.checked.get(operation, ()):
            filled.pop(shadow, None)
        if view := region.views.get(operation.address):
            reach = by_position[position].reach
            which = (reach.start, reach.near) if view.shadow.moves else ()
            if filled.get(view.shadow) != which:
                base = bench.base(reach, position)
                bench.place(position, base, [write_back.fill(view, base, bench.live[position])])
            filled[view.shadow] = which


def _harden_loads(bench: BlockContext, lookups: Sequence[Lookup], regions: Mapping[int, Region]) -> dict[int, Outcome]:
    addresses = (lookup.operation.address for lookup in lookups)
    views = {at: regions[at].views[at] for at in addresses if at in regions and at in regions[at].views}
    owners: dict[int, Owner] = {}
    by_trees: list[Lookup] = []
    by_vect: list[Lookup] = []
    for lookup in lookups:
        reach, at = lookup.reach, lookup.operation.address
        is_tree = bench.options.strategy == "auto" and at not in views
        extent = reach.span + lookup.size
        is_masked = reach.evidence is Evidence.UNPROVEN and reach.guard in (None, Guard.OBJECT)
        is_sure = reach.place.place or bench.terms.block.address not in bench.rewritten.predicated
        # A tree prefers whole lines, and needs at least one.
        sizes = [extent + -extent % LINE, *[extent] * (extent > LINE)] if is_tree else [extent]
        for size in sizes if is_masked and is_sure else ():
            if owner := owner_of(bench, lookup.position, (reach.place, size), quick=True):
                readable = replace(reach, evidence=Evidence.READABLE)
                owners[at], lookup = owner, replace(lookup, reach=readable, ends_early=size % LINE > 0)
                break
        (by_trees if is_tree else by_vect).append(lookup)
    outcomes = harden_loads(bench, by_trees) | harden_vect_loads(bench, by_vect, views)
    owned = ((at, outcome) for at, outcome in outcomes.items() if at in owners)
    return outcomes | {at: replace(outcome, owner=owners[at]) for at, outcome in owned if isinstance(outcome, Swept)}


def _check_batches(stores: BlockStores) -> None:
    """Those in place. The check of a copy sees to the batch that is open on it."""
    bench = stores.bench
    for batch in (batch for batch in stores.batches if batch.shadow is None):
        for position in stores.doubtful(batch):
            operation = bench.operations[position]
            stub = write_back.check(operation, position, None, batch, bench.live[position])
            bench.rewritten.before.setdefault(operation.address, []).insert(0, stub)


def _keep_up(rewritten: Rewritten, region: Region, held: Mapping[Block, BlockStores]) -> None:
    """Checks go first, since another stub at the same place may read the instruction's operand."""
    for operation, shadows in region.checked.items():
        block = rewritten.function.block_of[operation.address]
        position = block.operations.index(operation)
        batches = {batch.shadow: batch for batch in held[block].open_at(position)} if block in held else {}
        live = rewritten.live[operation.address]
        stubs = [write_back.check(operation, position, shadow, batches.get(shadow), live) for shadow in shadows]
        rewritten.before.setdefault(operation.address, [])[:0] = stubs
    for operation, shadow in region.redirected.items():
        rewritten.instead[operation.address] = write_back.redirect(operation, shadow, rewritten.live[operation.address])
    rewritten.enclosures.append(write_back.enclose(region))
