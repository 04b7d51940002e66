"""The pass that replaces integer divisions with code that takes a fixed number of steps."""

from collections.abc import Collection
from dataclasses import replace

from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.codegen import locations, operands
from vectbin.codegen.outcomes import Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Assignment, Bank, Stub
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RAX, RDX, Field
from vectbin.passes.division.strategy import divisor_field, is_integer_division, shape_of
from vectbin.passes.division.stub import Divider


def harden_divisions(
    rewritten: Rewritten, views: AnalysisRuns, divisions: Collection[int], unswept: Collection[int]
) -> dict[int, Outcome]:
    """It follows the pass over loads. `unswept` holds the loads at secret addresses that remain."""
    outcomes: dict[int, Outcome] = {}
    for address in divisions:
        try:
            if address in unswept:
                raise Refusal(Reason.DIVISOR_REMAINS)
            outcomes[address] = _harden(rewritten, views, address)
        except Refusal as refusal:
            outcomes[address] = refusal
    return outcomes


def _harden(rewritten: Rewritten, views: AnalysisRuns, address: int) -> Replaced:
    block = rewritten.function.block_of[address]
    position = [operation.address for operation in block.operations].index(address)
    operation = block.operations[position]
    if not is_integer_division(operation):
        raise Refusal(Reason.FLOAT_DIVISION)
    field = divisor_field(operation)
    if field is None:
        locations.check_plain_address(operation)
    elif operands.uses_stack_pointer(operation):
        raise Refusal(Reason.DIVISOR_IS_STACK)

    shape = shape_of(views, block, position)
    divider = Divider(operation, shape)
    reserved = operation.access.reads | registers.bits((RAX, RDX))
    stub = Stub(divider.render, divider.needs, ~rewritten.live[address] & ~reserved, reserved)
    if address in rewritten.instead:
        stub = _with_fetched_divisor(operation, rewritten.instead[address], stub, divider)
    rewritten.instead[address] = replace(stub, tags=stub.tags | {"limit"})
    return Replaced(shape.method.value)


def _with_fetched_divisor(operation: Operation, fetch: Stub, own: Stub, divider: Divider) -> Stub:
    """`fetch` gets the divisor into a scratch register and divides by that. Its division is replaced."""
    general = [virtual for virtual in fetch.needs if virtual.bank is Bank.GENERAL]

    def render(assigned: Assignment) -> list[str]:
        lines = fetch.render(assigned)
        for location in (assigned[virtual] for virtual in general):
            if (division := operands.with_general(operation, location)) in lines:
                at, divisor = lines.index(division), Field(location, 0, divider.shape.width)
                return [*lines[:at], *divider.render(assigned, divisor), *lines[at + 1 :]]
        raise Refusal(Reason.DIVISOR_FROM_SWEEP)

    needs, reserved = (*fetch.needs, *own.needs), fetch.reserved | own.reserved
    return replace(fetch, render=render, needs=needs, dead=fetch.dead & own.dead, reserved=reserved)
