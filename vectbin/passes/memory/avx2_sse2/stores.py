"""Replace a store at a secret address: its instruction writes to a cell, and a sweep blends that into the object."""

from dataclasses import replace
from math import gcd

from vectbin.analysis.bounds.extents import Evidence
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.stub import Stub
from vectbin.codegen.tags import Tag
from vectbin.passes.memory import shared_stores
from vectbin.passes.memory.avx2_sse2.loads import on_cell
from vectbin.passes.memory.avx2_sse2.selects import CELL_BYTES, Select
from vectbin.passes.memory.avx2_sse2.spill_area import Cell, Room
from vectbin.passes.memory.avx2_sse2.writer import Writer, write_stub
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.store_site import Store

_RETRY: tuple[Tag, ...] = ("retry",)


def harden_store(room: Room, store: Store) -> Swept:
    bench, form, position = room.bench, room.abilities.form, store.position
    cell = room.cell(position, position, CELL_BYTES)
    if store.reach.guard:
        guard = write_stub(form, bench.pool, lambda code: _guard(code, store), store.live, store.reads, ["guard"])
        room.sweep(position, store.base, guard, store.live | store.reads)
    if store.is_update:
        reach = replace(store.reach, guard=None, evidence=Evidence.READABLE)
        lookup = Lookup(store.operation, position, store.size, reach, bench.extents.image)
        Select(form, lookup).place(room, cell, store.base, store.live)
    room.add(position, on_cell(store.operation, cell))
    write, tags = (_swaps, _RETRY) if store.is_shared else (_blend, ())
    blend = write_stub(form, bench.pool, lambda code: write(code, store, cell), store.live, store.reads, tags)
    room.sweep(position, store.base, blend, store.live)
    room.instead(position, Stub(lambda _: [], (), 0, 0))
    method = "load, blend and store in place" + ", behind a range guard" * bool(store.reach.guard)
    method = shared_stores.METHOD if store.is_shared else method
    return Swept(store.reach, store.size, method, "blend", "in place", store.owner)


def _guard(code: Writer, store: Store) -> list[str]:
    outside, done = code.roles.label(), code.roles.label()
    lines = [*code.locate(store.base, store.operation), *code.guard(store.reach.span, outside)]
    return [*lines, f"jmp {done}", f"{outside}:", "ud2", f"{done}:"]


def _swaps(code: Writer, store: Store, cell: Cell) -> list[str]:
    locate = code.locate(store.base, store.operation)
    return shared_stores.sweep(code.roles, store, locate, cell.address(code.roles.assigned))


def _blend(code: Writer, store: Store, cell: Cell) -> list[str]:
    """An element that need not be aligned is stored in pieces that are."""
    unit, assigned, offset = gcd(store.reach.step, store.size), code.roles.assigned, code.general("offset")
    scratch, constants = "offset" if unit == store.size else "count", code.constants(unit)
    spare = [code.general(scratch, width) for width in (32, 16, 8)]
    lines = code.locate(store.base, store.operation)
    for piece in range(0, store.size, unit):
        lines += [f"lea {offset}, [{offset}+{unit}]"] * bool(piece)
        lines += [code.move("movq", "xmm12", offset), code.macro("aim", constants)]
        value = cell.address(assigned, piece)
        lines.append(code.macro("blend_begin", value, unit, constants, spare[0], assigned.predicate or ""))
        lines += code.sweep(store.extent, lambda at, size: code.macro("blend", at, size, constants, *spare), scratch)
    return lines
