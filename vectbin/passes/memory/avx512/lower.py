"""The pass that replaces loads and stores at secret addresses with sweeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from vectbin.analysis.bounds.extents import Readability
from vectbin.analysis.bounds.ownership import Owner
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import SCOPE_BYTES
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.ir.function import Block
from vectbin.ir.registers import RED_ZONE
from vectbin.ir.x86 import LINE
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches, loop_batch
from vectbin.passes.memory.aliases import Aliases
from vectbin.passes.memory.avx512 import write_back
from vectbin.passes.memory.avx512.copy_scopes import CopyScope, Described, ScopePlanner
from vectbin.passes.memory.avx512.padded_copy import PaddedCopy
from vectbin.passes.memory.avx512.permute_tree import PermuteTree
from vectbin.passes.memory.avx512.run_time_load import RunTimeLoad
from vectbin.passes.memory.avx512.stores import BlockStores
from vectbin.passes.memory.avx512.vect_loads import vect_batches, vect_load
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.loop_batch import LoopBatch, swept_bytes
from vectbin.passes.memory.sites import StoreSite, describe_load, describe_store
from vectbin.passes.unit import Unit
from vectbin.results import assumptions


def lower_accesses(unit: Unit) -> dict[int, Outcome]:
    rewritten, stores = unit.rewritten, unit.pending("store")
    contexts: dict[Block, BlockContext] = {}
    sites: dict[int, Described] = {}
    outcomes: dict[int, Outcome] = {}
    wanted = set(unit.pending("load", "store"))
    for block in dict.fromkeys(rewritten.function.block_of[address] for address in sorted(wanted)):
        context = contexts[block] = BlockContext(unit, block)
        for position, at in enumerate(operation.address for operation in block.operations):
            try:
                if at in wanted:
                    sites[at] = context, (describe_store if at in stores else describe_load)(context, position)
            except Refusal as refusal:
                outcomes[at] = refusal

    for context in contexts.values() if unit.options.strategy == "auto" else ():
        addresses = {n: x.address for n, x in enumerate(context.operations) if x.address in wanted}
        if batch := LoopBatch.of(context, {n: sites[at][1] if at in sites else None for n, at in addresses.items()}):
            outcomes |= _put_off(batch)
            sites = {at: site for at, site in sites.items() if at not in outcomes}

    secret = {at: swept_bytes(sites[at][1]) if at in sites else None for at in (*wanted, *rewritten.instead)}
    aliases = Aliases(rewritten.function, unit.extents.views, secret)
    planned = ScopePlanner(rewritten, sites, aliases).scopes() if stores and unit.options.strategy != "auto" else []
    scopes = {operation.address: scope for scope in planned for operation in scope.operations}
    held: dict[Block, BlockStores] = {}
    for block, context in contexts.items():
        own = [sites[operation.address][1] for operation in block.operations if operation.address in sites]
        held[block] = BlockStores(context, [site for site in own if isinstance(site, StoreSite)], scopes, aliases)
        _fill_copies(context, own, scopes)
        outcomes |= {site.operation.address: held[block].harden(site) for site in own if isinstance(site, StoreSite)}
        outcomes |= _harden_loads(context, [site for site in own if isinstance(site, Lookup)], scopes)
        _check_batches(held[block])
    for scope in planned:
        _keep_up(rewritten, scope, held)
        stack = (assumptions.SPARE_STACK, f"{rewritten.scopes[-1].lowered} bytes")
        for at, owner in scope.owners.items():
            outcome = outcomes[at]
            assert isinstance(outcome, Swept), "left alone, the site would miss the copy"
            assumed = (stack, *[(assumptions.PRIVATE_COPY, "")] * (owner is Owner.DECLARED))
            outcomes[at] = replace(outcome, owner=owner, assumed=assumed)
    return outcomes


def _put_off(batch: LoopBatch) -> dict[int, Outcome]:
    context, rewritten = batch.context, batch.context.rewritten

    def stub(live: int, write: Callable[[Builder], None]) -> Stub:
        write(code := Builder())
        return code.stub(live)

    def leave(code: Builder, live: int) -> None:
        batch.finish(code, SCOPE_BYTES, live)
        code.add(*wipe(SCOPE_BYTES, loop_batch.BYTES))

    for position in batch.flushes:
        check = partial(batch.check, position=position, at=SCOPE_BYTES)
        context.place(position, None, [stub(context.live[position], check)])
    for store in batch.stores:
        context.place(store.position, None, [write_back.guard(store, (), ())] * store.traps)
        rewritten.instead[store.operation.address] = stub(store.live, partial(batch.note, store=store, at=SCOPE_BYTES))
    scope = StackScope(
        frozenset(operation.address for operation in context.operations),
        frozenset([context.terms.block.address]),
        loop_batch.BYTES + RED_ZONE,
        lambda live: stub(live, partial(batch.start, at=SCOPE_BYTES)),
        lambda live: stub(live, partial(leave, live=live)),
    )
    rewritten.scopes.append(scope)
    return {store.operation.address: batch.outcome(store) for store in batch.stores}


def _fill_copies(context: BlockContext, sites: Sequence[StoreSite | Lookup], scopes: Mapping[int, CopyScope]) -> None:
    """Before each site that uses a copy, unless the copy surely stands for its object already."""
    by_position = {site.position: site for site in sites}
    filled: dict[PaddedCopy, object] = {}
    for position, operation in enumerate(context.operations):
        if (scope := scopes.get(operation.address)) is None:
            continue
        for copy in scope.checked.get(operation, ()):
            filled.pop(copy, None)
        if view := scope.views.get(operation.address):
            reach = by_position[position].reach
            which = (reach.start, reach.near) if view.copy.moves else ()
            if filled.get(view.copy) != which:
                base = context.base(reach, position)
                context.place(position, base, [write_back.fill(view, base, context.live[position])])
            filled[view.copy] = which


def _harden_loads(
    context: BlockContext, lookups: Sequence[Lookup], scopes: Mapping[int, CopyScope]
) -> dict[int, Outcome]:
    addresses = (lookup.operation.address for lookup in lookups)
    views = {at: scopes[at].views[at] for at in addresses if at in scopes and at in scopes[at].views}
    owners: dict[int, Owner] = {}
    by_trees: list[Lookup] = []
    by_vect: list[Lookup] = []
    outcomes: dict[int, Outcome] = {}
    for lookup in lookups:
        reach, at = lookup.reach, lookup.operation.address
        if reach.is_computed:
            try:
                outcomes |= RunTimeLoad(lookup, context.base(reach, lookup.position)).install(context)
            except Refusal as refusal:
                outcomes[at] = refusal
            continue
        is_tree = context.options.strategy == "auto" and at not in views
        extent = lookup.extent
        is_masked = reach.evidence is Readability.UNPROVEN and reach.is_placed
        is_sure = reach.place.place or not context.is_predicated
        # A tree prefers whole lines, and needs at least one.
        sizes = [extent + -extent % LINE, *[extent] * (extent > LINE)] if is_tree else [extent]
        for size in sizes if is_masked and is_sure else ():
            if owner := context.owner(lookup.position, reach.place, size, quick=True):
                owners[at], lookup = (
                    owner,
                    replace(lookup.with_evidence(Readability.READABLE), ends_early=size % LINE > 0),
                )
                break
        (by_trees if is_tree else by_vect).append(lookup)
    trees = batches.group(context.terms, by_trees, context.live.__getitem__, context.room * context.options.batch)
    for batch, table in (*((batch, None) for batch in trees), *vect_batches(context, by_vect, views)):
        try:
            outcomes |= (_tree(context, batch) if table is None else vect_load(context, batch, table)).install(context)
        except Refusal as refusal:
            outcomes |= {lookup.operation.address: refusal for lookup in batch.lookups}
    owned = ((at, outcome) for at, outcome in outcomes.items() if at in owners)
    return outcomes | {at: replace(outcome, owner=owners[at]) for at, outcome in owned if isinstance(outcome, Swept)}


def _tree(context: BlockContext, batch: Batch) -> PermuteTree:
    first = batch.first
    return PermuteTree(batch, None if first.is_constant else context.base(first.reach, first.position))


def _check_batches(stores: BlockStores) -> None:
    """Those in place. The check of a copy sees to the batch that is open on it."""
    context = stores.context
    for batch in (batch for batch in stores.batches if batch.copy is None):
        for position in stores.doubtful(batch):
            operation = context.operations[position]
            stub = write_back.check(operation, position, None, batch, context.live[position])
            context.rewritten.before.setdefault(operation.address, []).insert(0, stub)


def _keep_up(rewritten: Rewritten, scope: CopyScope, held: Mapping[Block, BlockStores]) -> None:
    """Checks go first, since another stub at the same place may read the instruction's operand."""
    for operation, copies in scope.checked.items():
        block = rewritten.function.block_of[operation.address]
        position = block.operations.index(operation)
        batches = {batch.copy: batch for batch in held[block].open_at(position)} if block in held else {}
        live = rewritten.live[operation.address]
        stubs = [write_back.check(operation, position, copy, batches.get(copy), live) for copy in copies]
        rewritten.before.setdefault(operation.address, [])[:0] = stubs
    for operation, copy in scope.redirected.items():
        rewritten.instead[operation.address] = write_back.redirect(operation, copy, rewritten.live[operation.address])
    rewritten.scopes.append(write_back.stack_scope(scope))
