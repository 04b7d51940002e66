"""Replace a block's stores at secret addresses with sweeps, alone or in batches.

A batch ends at a read-modify-write, and at any access that is likely to fall in its object. One through an unrelated
pointer is compared with the object at run time, and if it does fall there, the stores so far are made first.
"""

from collections.abc import Mapping, Sequence

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.inst import Operand, virtual
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.stub import Stub
from vectbin.ir.x86 import LINE
from vectbin.passes.block_context import BlockContext
from vectbin.passes.costs import stores as costs
from vectbin.passes.memory.aliases import Aliases, Relation
from vectbin.passes.memory.avx512 import blend, store_batch, write_back
from vectbin.passes.memory.avx512.batch_sweep import BatchSweep
from vectbin.passes.memory.avx512.copy_scopes import CopyScope, is_aligned
from vectbin.passes.memory.avx512.gather import DWORDS, MAX_TARGETS
from vectbin.passes.memory.avx512.padded_copy import CopyView
from vectbin.passes.memory.avx512.permute_tree import PermuteTree
from vectbin.passes.memory.avx512.run_time_load import RunTimeLoad
from vectbin.passes.memory.avx512.store_batch import StoreBatch
from vectbin.passes.memory.avx512.vect_loads import TableSource, VectLoad, as_plain
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.sites import StoreSite

_MAX_OPEN = 2
"""Batches at a time. Each keeps up to four vector registers."""


class BlockStores:
    def __init__(
        self, context: BlockContext, stores: Sequence[StoreSite], scopes: Mapping[int, CopyScope], aliases: Aliases
    ) -> None:
        """`scopes` has the scope of each instruction that is in one, by its address."""
        self.context, self.scopes, self.aliases = context, scopes, aliases
        self.batches: list[StoreBatch] = []
        waiting = list(stores)
        while waiting:
            batch = self._batch(waiting)
            self.batches += [batch] if batch else []
            taken = [store for store, _ in batch.members] if batch else waiting[:1]
            waiting = [store for store in waiting if store not in taken]

    def harden(self, store: StoreSite) -> Swept:
        context, view, address = self.context, self._view(store), store.operation.address
        batch = next((batch for batch in self.batches if (store, view) in batch.members), None)
        stubs = []
        if store.traps:
            copies = self.scopes[address].copies if address in self.scopes else []
            stubs.append(write_back.guard(store, self.open_at(store.position), copies))
        fused = None if view or batch or store.is_shared else blend.lane_operation(store, context.terms.block)
        if fused:
            last = blend.update(store, fused)
        elif store.is_shared and store.is_fused and not view:
            last = blend.swaps(store, None)
        else:
            old, value = self._old_value(store, view, stubs) if store.is_update else None, virtual("vector")
            stubs.append(blend.producer(store, old, value))
            if batch:
                last = batch.stub(store, view, value)
            elif view:
                last = blend.slot_store(store, view, value)
            else:
                last = (blend.swaps if store.is_shared else blend.blend)(store, value)
        context.place(store.position, store.base, stubs)
        context.rewritten.instead[address] = last

        sharing = len(batch.members) if batch else 1
        if view is None:
            return store.swept(f"load, {'update' if fused else 'blend'} and store in place", sharing=sharing)
        strategy, kind = ("gather", "scatters") if batch and batch.scatters else ("packed", "masked packed stores")
        return store.swept(f"{kind} to a dummy-slot copy", strategy, "dummy slots", sharing)

    def open_at(self, position: int) -> list[StoreBatch]:
        return [batch for batch in self.batches if batch.is_open_at(position)]

    def doubtful(self, batch: StoreBatch) -> list[int]:
        """The positions within a batch of the accesses that may fall in its object."""
        own = {store.position for store, _ in batch.members}
        between = (n for n in range(batch.first.position, batch.last.position) if n not in own)
        return [n for n in between if self._relation(n, batch.members[0]) is not Relation.APART]

    def _view(self, store: StoreSite) -> CopyView | None:
        scope = self.scopes.get(store.operation.address)
        return scope.views.get(store.operation.address) if scope else None

    def _relation(self, position: int, member: tuple[StoreSite, CopyView | None]) -> Relation:
        store, view = member
        target = (view.copy.place, view.copy.size) if view else (store.reach.place, store.extent)
        return self.aliases.relation(self.context.operations[position], target)

    def _batch(self, waiting: Sequence[StoreSite]) -> StoreBatch | None:
        """The first store and those that can join it. None if it is better made alone, and can be."""
        context, first = self.context, waiting[0]
        view, later = self._view(first), {store.position: store for store in waiting[1:]}
        batch = StoreBatch(first, view, view is not None and context.options.strategy == "gather")
        may_wait = context.options.batch and context.room and len(self.open_at(first.position)) < _MAX_OPEN
        may_wait = may_wait and (view is not None or not first.is_shared)
        for position in range(first.position + 1, max(later, default=0) + 1) if may_wait else ():
            if position in later and self._can_join(batch, later[position]):
                batch.members.append((later[position], self._view(later[position])))
            elif self._relation(position, (first, view)) not in (Relation.APART, Relation.UNLIKELY):
                break
        if len(batch.members) > 1 and (context.options.strategy != "auto" or self._pays(batch)):
            return batch
        del batch.members[1:]
        return batch if view and (batch.scatters or not view.keeps_whole(first.reach.step, first.size)) else None

    def _can_join(self, batch: StoreBatch, store: StoreSite) -> bool:
        first, view = batch.first.reach, self._view(store)
        if view:
            moved = view.copy.moves and (first.start, first.near) != (store.reach.start, store.reach.near)
            same = view.copy is batch.copy and not moved
        else:
            same = (first.start, first.near, batch.first.extent) == (store.reach.start, store.reach.near, store.extent)
            same = same and batch.copy is None and not store.is_shared
        lanes = batch.lanes_before(store.position) + store_batch.lanes_of(store, view)
        scope = self.scopes.get(store.operation.address) is self.scopes.get(batch.first.operation.address)
        return same and scope and not store.is_update and lanes <= (MAX_TARGETS if batch.scatters else DWORDS)

    def _pays(self, batch: StoreBatch) -> bool:
        first, lanes, count = batch.first, batch.lanes_before(batch.last.position + 1), len(batch.members)
        shape = first.extent, is_aligned(first.reach)
        return costs.batch_in_place(*shape, lanes, len(self.doubtful(batch))) < count * costs.blend(*shape)

    def _old_value(self, store: StoreSite, view: CopyView | None, stubs: list[Stub]) -> Operand:
        """Add the sweep that fetches what a read-modify-write reads."""
        evidence = store.reach.evidence if store.extent % LINE else Readability.READABLE  # a tree reads whole lines
        table = TableSource(view=view)
        batch = Batch([Member(as_plain(store.old_value(self.context.extents.image, evidence), table), None)])
        sweep: BatchSweep
        if store.reach.is_computed:
            sweep = RunTimeLoad(batch.first, store.base)
        else:
            sweep = VectLoad(self.context, batch, store.base, table) if view else PermuteTree(batch, store.base)
        stubs.append(sweep.stub(store.live))
        return sweep.result
