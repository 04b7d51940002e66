"""Replace a store at a secret address: its instruction writes to a cell, and a sweep blends that into the object."""

from collections.abc import Mapping
from math import gcd

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.inst import PREDICATE, Operand
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.passes.memory import loop_batch, shared_stores
from vectbin.passes.memory.avx2_sse2.builder import X12, NarrowBuilder
from vectbin.passes.memory.avx2_sse2.loads import on_cell
from vectbin.passes.memory.avx2_sse2.readability import argument_bytes
from vectbin.passes.memory.avx2_sse2.selects import CELL_BYTES, Select
from vectbin.passes.memory.avx2_sse2.spill_area import SpillArea
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.loop_batch import LoopBatch
from vectbin.passes.memory.sites import StoreSite
from vectbin.passes.unit import attempt_each


def harden_stores(spills: SpillArea, sites: Mapping[int, StoreSite | Lookup | None]) -> dict[int, Outcome]:
    """`sites` is as for `LoopBatch.of`."""
    batch = LoopBatch.of(spills.context, sites) if spills.is_loop else None
    later = batch.stores if batch else ()
    now = {x.operation.address: x for x in sites.values() if isinstance(x, StoreSite) and x not in later}
    outcomes = attempt_each(now, lambda at: _harden(spills, now[at]))
    return outcomes | (_put_off(spills, batch) if batch else {})


def _put_off(spills: SpillArea, batch: LoopBatch) -> dict[int, Outcome]:
    """It comes last, so that its checks go before all else that reads an operand."""
    cell = spills.cell(spills.run[0], spills.run[-1], loop_batch.BYTES)
    for position in batch.flushes:
        batch.check(code := spills.builder(spills.context.live[position]), position, cell)
        spills.sweep(position, None, code, first=True)
    for store in batch.stores:
        if store.traps:
            spills.sweep(store.position, None, _guard(spills.builder(store.live), store))
        batch.note(code := spills.builder(store.live), store, cell)
        spills.sweep(store.position, None, code)
        spills.instead(store.position, Stub())
    spills.around(lambda code: batch.start(code, cell), lambda code: batch.finish(code, cell, code.live))
    return {store.operation.address: batch.outcome(store) for store in batch.stores}


def _harden(spills: SpillArea, store: StoreSite) -> Swept:
    """Raises Refusal."""
    position = store.position
    is_faster = store.is_fused and store.steps.needs_only_vectors and not spills.context.options.channels
    in_steps = store.is_shared or is_faster
    is_fused = store.is_fused and in_steps
    needs_old = store.is_update and not is_fused
    if needs_old and not store.is_readable and not spills.abilities.masks:
        named = argument_bytes(spills.context.rewritten.function.name, store.reach.place, store.extent)
        raise Refusal(Reason.UNREADABLE, bytes=named, size=None)
    cell = spills.cell(position, position, shared_stores.BYTES if in_steps else CELL_BYTES)
    if store.traps:
        spills.sweep(position, store.base, _guard(spills.builder(store.live), store))
    if needs_old:
        lookup = store.old_value(spills.context.extents.image, Readability.READABLE)
        lookup = (
            lookup.with_evidence(Readability.UNPROVEN) if store.reach.run_time and spills.abilities.masks else lookup
        )
        Select(spills.abilities.macros, lookup).place(spills, cell, store.base, store.live)
    code = spills.builder(store.live)
    if is_fused:
        store.operand_to(code, cell)
    else:
        spills.add(position, on_cell(store.operation, cell))
    if in_steps:
        store.sweep_in_steps(code, cell)
    else:
        store.locate(code)
        _blend(code, store, cell)
    spills.sweep(position, store.base, code)
    spills.instead(position, Stub())
    return store.swept(f"load, {'update' if is_fused else 'blend'} and store in place")


def _guard(code: NarrowBuilder, store: StoreSite) -> NarrowBuilder:
    outside, done = code.label(), code.label()
    store.locate(code)
    code.guard(store.reach.span, outside)
    code.put("jmp", done)
    code.place(outside)
    code.put("ud2")
    code.place(done)
    return code


def _blend(code: NarrowBuilder, store: StoreSite, cell: Operand) -> None:
    """An element that need not be aligned is stored in pieces that are."""
    unit, offset = gcd(store.reach.step, store.size), code.general("offset")
    spare, constants = offset if unit == store.size else code.general("count"), code.constants(unit)
    for piece in range(0, store.size, unit):
        if piece:
            code.put("lea", offset, offset + unit)
        code.move("movq", X12, offset)
        code.either("aim", constants)
        code.either("blend_begin", cell + piece, unit, constants, spare.at(32), PREDICATE)
        code.sweep(store.extent, spare, "blend", constants, *map(spare.at, (32, 16, 8)))
