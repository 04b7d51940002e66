"""Replace a block's stores at secret addresses with sweeps, alone or in batches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vectbin.analysis.bounds.extents import LINE, Evidence
from vectbin.codegen.builder import Roles, make_stub
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.stub import Bank, Stub, Virtual
from vectbin.passes.block_context import BlockContext
from vectbin.passes.costs import stores as costs
from vectbin.passes.memory import shared_stores
from vectbin.passes.memory.alias import Aliases, Relation
from vectbin.passes.memory.avx512 import blend, permute_tree, store_batch, write_back
from vectbin.passes.memory.avx512.copy_scopes import Region, is_aligned
from vectbin.passes.memory.avx512.gather import DWORDS, MAX_TARGETS
from vectbin.passes.memory.avx512.padded_copy import View
from vectbin.passes.memory.avx512.store_batch import Pending
from vectbin.passes.memory.avx512.vect_loads import Table, VectLoad, as_plain
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.store_site import Store

_MAX_OPEN = 2
"""Batches at a time. Each keeps up to four vector registers."""


class BlockStores:
    def __init__(
        self, bench: BlockContext, stores: Sequence[Store], regions: Mapping[int, Region], aliases: Aliases
    ) -> None:
        """`regions` has the region of each instruction that is in one, by its address."""
        self.bench, self.regions, self.aliases = bench, regions, aliases
        self.batches: list[Pending] = []
        waiting = list(stores)
        while waiting:
            batch = self._batch(waiting)
            self.batches += [batch] if batch else []
            taken = [store for store, _ in batch.members] if batch else waiting[:1]
            waiting = [store for store in waiting if store not in taken]

    def harden(self, store: Store) -> Swept:
        bench, view, address = self.bench, self._view(store), store.operation.address
        batch = next((batch for batch in self.batches if (store, view) in batch.members), None)
        stubs = []
        if store.reach.guard:
            shadows = self.regions[address].shadows if address in self.regions else []
            stubs.append(write_back.guard(store, self.open_at(store.position), shadows, bench.pool))
        fused = None if view or batch or store.is_shared else blend.lane_operation(store, bench.terms.block)
        if fused:
            last = blend.update(store, fused, bench.pool)
        else:
            old, value = self._old_value(store, view, stubs) if store.is_update else None, Virtual(Bank.VECTOR)
            stubs.append(blend.producer(store, old, value))
            if batch:
                last = batch.stub(store, view, value)
            elif view:
                last = blend.slot_store(store, view, value)
            else:
                last = _swaps(store, value) if store.is_shared else blend.blend(store, value, bench.pool)
        bench.place(store.position, store.base, stubs)
        bench.rewritten.instead[address] = last
        return _outcome(store, view, batch, bool(fused))

    def open_at(self, position: int) -> list[Pending]:
        return [batch for batch in self.batches if batch.is_open_at(position)]

    def doubtful(self, batch: Pending) -> list[int]:
        """The positions within a batch of the accesses that may fall in its object."""
        own = {store.position for store, _ in batch.members}
        between = (n for n in range(batch.first.position, batch.last.position) if n not in own)
        return [n for n in between if self._relation(n, batch.members[0]) is not Relation.APART]

    def _view(self, store: Store) -> View | None:
        region = self.regions.get(store.operation.address)
        return region.views.get(store.operation.address) if region else None

    def _relation(self, position: int, member: tuple[Store, View | None]) -> Relation:
        store, view = member
        target = (view.shadow.place, view.shadow.size) if view else (store.reach.place, store.extent)
        return self.aliases.relation(self.bench.operations[position], target)

    def _batch(self, waiting: Sequence[Store]) -> Pending | None:
        """The first store and those that can join it. None if it is better made alone, and can be."""
        bench, first = self.bench, waiting[0]
        view, later = self._view(first), {store.position: store for store in waiting[1:]}
        batch = Pending([(first, view)], view is not None and bench.options.strategy == "gather", bench.pool)
        may_wait = bench.options.batch and bench.room and len(self.open_at(first.position)) < _MAX_OPEN
        may_wait = may_wait and (view is not None or not first.is_shared)
        for position in range(first.position + 1, max(later, default=0) + 1) if may_wait else ():
            if position in later and self._can_join(batch, later[position]):
                batch.members.append((later[position], self._view(later[position])))
            elif self._relation(position, (first, view)) not in (Relation.APART, Relation.UNLIKELY):
                break
        if len(batch.members) > 1 and (bench.options.strategy != "auto" or self._pays(batch)):
            return batch
        del batch.members[1:]
        return batch if view and (batch.scatters or not view.keeps_whole(first.reach.step, first.size)) else None

    def _can_join(self, batch: Pending, store: Store) -> bool:
        first, view = batch.first.reach, self._view(store)
        if view:
            moved = view.shadow.moves and (first.start, first.near) != (store.reach.start, store.reach.near)
            same = view.shadow is batch.shadow and not moved
        else:
            same = (first.start, first.near, batch.first.extent) == (store.reach.start, store.reach.near, store.extent)
            same = same and batch.shadow is None and not store.is_shared
        lanes = batch.lanes_before(store.position) + store_batch.lanes_of(store, view)
        region = self.regions.get(store.operation.address) is self.regions.get(batch.first.operation.address)
        return same and region and not store.is_update and lanes <= (MAX_TARGETS if batch.scatters else DWORDS)

    def _pays(self, batch: Pending) -> bool:
        first, lanes, count = batch.first, batch.lanes_before(batch.last.position + 1), len(batch.members)
        shape = first.extent, is_aligned(first.reach)
        return costs.batch_in_place(*shape, lanes, len(self.doubtful(batch))) < count * costs.blend(*shape)

    def _old_value(self, store: Store, view: View | None, stubs: list[Stub]) -> Virtual:
        """Add the sweep that fetches what a read-modify-write reads."""
        reach = replace(store.reach, guard=None)
        if store.extent % LINE == 0:
            reach = replace(reach, evidence=Evidence.READABLE)  # a tree reads whole lines
        lookup = Lookup(store.operation, store.position, store.size, reach, self.bench.extents.image)
        batch = Batch([Member(as_plain(lookup, Table(view=view)), None)])
        sweep = (
            VectLoad(self.bench, batch, store.base, Table(view=view))
            if view
            else permute_tree.Sweep(batch, store.base, self.bench.pool)
        )
        stubs.append(sweep.stub(store.live))
        return sweep.result


def _swaps(store: Store, value: Virtual) -> Stub:
    def write(roles: Roles) -> list[str]:
        staged = f"vmovq qword ptr [rsp], xmm{roles.assigned[value]}"
        return shared_stores.sweep(roles, store, [staged, *store.locate(roles)], "rsp")

    return replace(make_stub(write, store.live, store.reads, ["retry"]), stack=shared_stores.BYTES)


def _outcome(store: Store, view: View | None, batch: Pending | None, fused: bool) -> Swept:
    shared = f", one sweep for {len(batch.members)} stores" if batch and len(batch.members) > 1 else ""
    rest = shared + ", behind a range guard" * bool(store.reach.guard)
    if view is None:
        method = f"load, {'update' if fused else 'blend'} and store in place{rest}"
        method = shared_stores.METHOD if store.is_shared else method
        return Swept(store.reach, store.size, method, "blend", "in place", store.owner)
    strategy, kind = ("gather", "scatters") if batch and batch.scatters else ("packed", "masked packed stores")
    return Swept(store.reach, store.size, f"{kind} to a dummy-slot copy{rest}", strategy, "dummy slots", store.owner)
