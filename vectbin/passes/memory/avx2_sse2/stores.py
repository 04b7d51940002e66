"""Replace a store at a secret address: its instruction writes to a cell, and a sweep blends that into the object."""

from math import gcd

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.inst import PREDICATE, Operand
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.passes.memory import shared_stores
from vectbin.passes.memory.avx2_sse2.builder import X12, NarrowBuilder
from vectbin.passes.memory.avx2_sse2.loads import on_cell
from vectbin.passes.memory.avx2_sse2.readability import argument_bytes
from vectbin.passes.memory.avx2_sse2.selects import CELL_BYTES, Select
from vectbin.passes.memory.avx2_sse2.spill_area import SpillArea
from vectbin.passes.memory.sites import StoreSite


def harden_store(spills: SpillArea, store: StoreSite) -> Swept:
    """Raises Refusal."""
    position = store.position
    needs_old = store.is_update and not store.is_fused
    if needs_old and not store.is_readable and not spills.abilities.masks:
        named = argument_bytes(spills.context.rewritten.function.name, store.reach.place, store.extent)
        raise Refusal(Reason.UNREADABLE, bytes=named, size=None)
    cell = spills.cell(position, position, shared_stores.BYTES if store.shared else CELL_BYTES)
    if store.traps:
        spills.sweep(position, store.base, _guard(spills.builder(store.live), store))
    if needs_old:
        lookup = store.old_value(spills.context.extents.image, Readability.READABLE)
        lookup = (
            lookup.with_evidence(Readability.UNPROVEN) if store.reach.run_time and spills.abilities.masks else lookup
        )
        Select(spills.abilities.macros, lookup).place(spills, cell, store.base, store.live)
    code = spills.builder(store.live)
    if store.is_fused:
        store.operand_to(code, cell)
    else:
        spills.add(position, on_cell(store.operation, cell))
    if store.shared:
        store.sweep_shared(code, cell)
    else:
        store.locate(code)
        _blend(code, store, cell)
    spills.sweep(position, store.base, code)
    spills.instead(position, Stub())
    return store.swept("load, blend and store in place")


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
