"""Replace a run's loads at secret addresses: a sweep fills a cell, and the instruction takes its operand from that."""

from collections.abc import Sequence

from iced_x86 import Mnemonic, OpCodeOperandKind

from vectbin.analysis.bounds.extents import Evidence
from vectbin.codegen import operands
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Assignment, Stub
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.passes.division.strategy import is_integer_division
from vectbin.passes.linearize import reencode
from vectbin.passes.memory import batches
from vectbin.passes.memory.alias import orders_memory
from vectbin.passes.memory.avx2_sse2.permutes import Permute, Shuffle, shared_sweep
from vectbin.passes.memory.avx2_sse2.selects import CELL_BYTES, Select
from vectbin.passes.memory.avx2_sse2.spill_area import Cell, Room
from vectbin.passes.memory.avx2_sse2.writer import write_stub
from vectbin.passes.memory.avx512 import index_vector
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lookup import Lookup

_OPEN_BATCHES = 4


def check_consumer(operation: Operation) -> None:
    """Raises Refusal unless the instruction can take its operand from a cell."""
    if orders_memory(operation) and operation.instruction.mnemonic != Mnemonic.PUSH:
        raise Refusal(Reason.ODD_LOAD)
    if reencode.needs_alignment(operation) and operands.form(operation) != OpCodeOperandKind.XMM_OR_MEM:
        raise Refusal(Reason.ODD_LOAD)


def harden_loads(room: Room, lookups: Sequence[Lookup]) -> dict[int, Outcome]:
    bench, form = room.bench, room.abilities.form
    singles = {lookup: Select(form, lookup) for lookup in lookups}
    proven = [x for x in lookups if x.reach.evidence is not Evidence.UNPROVEN and not _is_push(x)]
    outcomes: dict[int, Outcome] = {}
    limit = _OPEN_BATCHES * bench.options.batch
    for batch in batches.group(bench.terms, proven, bench.live.__getitem__, limit) if form == "avx2" else ():
        sweep = shared_sweep(batch)
        if sweep and sweep.cost < sum(singles[member.lookup].cost for member in batch.members):
            try:
                outcomes |= _together(room, batch, sweep)
            except Refusal:
                continue  # each gets its own reason below
    for lookup, select in singles.items():
        try:
            if lookup.operation.address not in outcomes:
                outcomes[lookup.operation.address] = _alone(room, select)
        except Refusal as refusal:
            outcomes[lookup.operation.address] = refusal
    return outcomes


def _alone(room: Room, select: Select) -> Swept:
    lookup, position = select.lookup, select.lookup.position
    base = None if lookup.is_constant else room.base(lookup.reach, position)
    cell = room.cell(position, position, CELL_BYTES)
    select.place(room, cell, base, room.bench.live[position])
    _consume(room, lookup, cell)
    return select.outcome


def _together(room: Room, batch: Batch, sweep: Shuffle | Permute) -> dict[int, Outcome]:
    first, lookups = batch.first, [member.lookup for member in batch.members]
    base = None if first.is_constant else room.base(first.reach, first.position)
    cell, live = room.cell(first.position, lookups[-1].position, sweep.size), room.bench.live[first.position]
    reads = base.reads if base else 0
    for member in batch.members:
        reads |= member.source[1].reads if member.source else 0
    stub = write_stub("avx2", room.bench.pool, lambda code: sweep.write(code, cell, base), live, reads)
    room.sweep(first.position, base, stub, live)
    for member in batch.members:
        _consume(room, member.lookup, cell.further(index_vector.result_offset(batch, member)))
    method = sweep.method + f", one sweep for {len(lookups)} lookups" * (len(lookups) > 1)
    outcome = (method, sweep.strategy)
    return {
        x.operation.address: Swept(x.reach, x.size, *outcome, "in place" if base else "packed copy") for x in lookups
    }


def _consume(room: Room, lookup: Lookup, cell: Cell) -> None:
    operation, position = lookup.operation, lookup.position
    data = operands.data_registers(operation)
    dead, reserved = ~(room.bench.live[position + 1] & ~operation.access.writes) & ~data, data | operation.access.writes
    element = operands.general_stand_in(operation)
    if _is_push(lookup):
        assert element is not None

        def to_top(assigned: Assignment) -> list[str]:
            word, top = assigned.name(element, 8 * lookup.size), assigned.at(registers.RSP, -lookup.size)
            return [f"mov {word}, {cell.operand(assigned, lookup.size)}", f"mov [{top}], {word}"]

        room.add(position, Stub(to_top, (element,), dead, reserved))
        room.instead(position, Stub(lambda _: [f"lea rsp, [rsp-{lookup.size}]"], (), 0, 0))
    elif element and is_integer_division(operation):

        def in_register(assigned: Assignment) -> list[str]:
            """The pass over divisions looks for this form."""
            fetch = f"mov {assigned.name(element, 8 * lookup.size)}, {cell.operand(assigned, lookup.size)}"
            return [fetch, operands.with_general(operation, assigned[element])]

        room.instead(position, Stub(in_register, (element,), dead, reserved))
    elif reencode.needs_alignment(operation):
        spare = next(n for n in range(16) if not reserved & registers.bits(registers.vector_parts(n)))
        kept = room.cell(position, position, 16)

        def in_vector(assigned: Assignment) -> list[str]:
            lines = [f"movups [{kept.address(assigned)}], xmm{spare}", f"movups xmm{spare}, [{cell.address(assigned)}]"]
            return [*lines, operands.with_xmm(operation, spare), f"movups xmm{spare}, [{kept.address(assigned)}]"]

        room.instead(position, Stub(in_vector, (), 0, reserved))
    else:
        room.instead(position, on_cell(operation, cell))


def on_cell(operation: Operation, cell: Cell) -> Stub:
    """The instruction, with the cell as its memory operand."""
    return Stub(lambda assigned: reencode.moved(operation, registers.RSP, cell.position(assigned)), (), 0, 0)


def _is_push(lookup: Lookup) -> bool:
    return bool(lookup.operation.instruction.mnemonic == Mnemonic.PUSH)
