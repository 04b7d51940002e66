"""Replace a run's loads at secret addresses: a sweep fills a cell, and the instruction takes its operand from that."""

from collections.abc import Sequence

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RSP, STUB_BYTES, Operand, inst, xmm
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.passes.division.strategy import is_integer_division
from vectbin.passes.memory import batches
from vectbin.passes.memory.aliases import orders_memory
from vectbin.passes.memory.avx2_sse2.batch_sweep import BatchSweep
from vectbin.passes.memory.avx2_sse2.selects import CELL_BYTES, Select
from vectbin.passes.memory.avx2_sse2.spill_area import SpillArea
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lanes import result_offset
from vectbin.passes.memory.lookup import Lookup

_OPEN_BATCHES = 4


def check_consumer(operation: Operation) -> None:
    """Raises Refusal unless the instruction can take its operand from a cell."""
    if orders_memory(operation) and operation.instruction.mnemonic != Mnemonic.PUSH:
        raise Refusal(Reason.ODD_LOAD)
    if operands.needs_alignment(operation) and not operands.takes_xmm(operation):
        raise Refusal(Reason.ODD_LOAD)


def harden_loads(spills: SpillArea, lookups: Sequence[Lookup]) -> dict[int, Outcome]:
    context, macros = spills.context, spills.abilities.macros
    singles = {lookup: Select(macros, lookup) for lookup in lookups}
    proven = [
        x
        for x in lookups
        if x.reach.evidence is not Readability.UNPROVEN and not x.reach.is_computed and not _is_push(x)
    ]
    outcomes: dict[int, Outcome] = {}
    limit = _OPEN_BATCHES * context.options.batch
    for batch in batches.group(context.terms, proven, context.live.__getitem__, limit) if macros == "avx2" else ():
        sweep = BatchSweep(batch, context.live[batch.first.position]) if BatchSweep.takes(batch) else None
        if sweep and sweep.cost < sum(singles[member.lookup].cost for member in batch.members):
            try:
                outcomes |= _together(spills, batch, sweep)
            except Refusal:
                continue  # each gets its own reason below
    for lookup, select in singles.items():
        try:
            if lookup.operation.address not in outcomes:
                outcomes[lookup.operation.address] = _alone(spills, select)
        except Refusal as refusal:
            outcomes[lookup.operation.address] = refusal
    return outcomes


def _alone(spills: SpillArea, select: Select) -> Swept:
    lookup, position = select.lookup, select.lookup.position
    base = None if lookup.is_constant else spills.base(lookup.reach, position)
    cell = spills.cell(position, position, CELL_BYTES)
    select.place(spills, cell, base, spills.context.live[position])
    _consume(spills, lookup, cell)
    return select.outcome


def _together(spills: SpillArea, batch: Batch, sweep: BatchSweep) -> dict[int, Swept]:
    first, lookups = batch.first, batch.lookups
    base = None if first.is_constant else spills.base(first.reach, first.position)
    cell = spills.cell(first.position, lookups[-1].position, sweep.size)
    code = spills.builder(spills.context.live[first.position])
    sweep.write(code, cell, base)
    spills.sweep(first.position, base, code)
    for member in batch.members:
        _consume(spills, member.lookup, cell + result_offset(batch, member))
    return sweep.outcomes()


def _consume(spills: SpillArea, lookup: Lookup, cell: Operand) -> None:
    operation, position, code = lookup.operation, lookup.position, Builder()
    element = operands.general_stand_in(operation)
    live = spills.context.live[position + 1] & ~operation.access.writes
    if element and _is_push(lookup):
        code.put("mov", element, cell)
        code.put("mov", RSP + -lookup.size, element)
        spills.add(position, code.stub(live))
        spills.instead(position, Stub([inst("lea", RSP, STUB_BYTES + -lookup.size)]))
        return
    if element and is_integer_division(operation):  # the pass over divisions looks for this form
        code.put("mov", element, cell)
        code.own(operation, element)
    elif operands.needs_alignment(operation):
        used = operation.access.reads | operation.access.writes
        spare = xmm(next(n for n in range(16) if not used & registers.vector_bits(n)))
        kept = spills.cell(position, position, 16)
        code.put("movups", kept, spare)
        code.put("movups", spare, cell)
        code.own(operation, spare)
        code.put("movups", spare, kept)
    else:
        code.own(operation, cell)
    spills.instead(position, code.stub(live))


def on_cell(operation: Operation, cell: Operand) -> Stub:
    """The instruction, with the cell as its memory operand."""
    code = Builder()
    code.own(operation, cell)
    return code.stub(registers.EVERYTHING)


def _is_push(lookup: Lookup) -> bool:
    return bool(lookup.operation.instruction.mnemonic == Mnemonic.PUSH)
