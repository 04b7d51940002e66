"""The pass that replaces integer divisions with code that takes a fixed number of steps."""

from dataclasses import replace
from functools import partial

from vectbin.codegen import operands
from vectbin.codegen.decode import operand_of
from vectbin.codegen.outcomes import Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.passes.division.strategy import Shape, is_integer_division, shape_of
from vectbin.passes.division.stub import divide
from vectbin.passes.unit import Unit, attempt_each


def expand_divisions(unit: Unit) -> dict[int, Outcome]:
    """It follows the pass over loads, which may have put a stub in a division's place."""
    return attempt_each(unit.pending("division"), partial(_expand, unit))


def _expand(unit: Unit, address: int) -> Replaced:
    rewritten = unit.rewritten
    block = rewritten.function.block_of[address]
    position = [operation.address for operation in block.operations].index(address)
    operation = block.operations[position]
    if isinstance(unit.outcomes.get((address, "load")), Refusal):
        raise Refusal(Reason.DIVISOR_REMAINS)
    if not is_integer_division(operation):
        raise Refusal(Reason.FLOAT_DIVISION)
    if operation.access.memory:
        operands.check_plain_address(operation)
    elif operands.uses_stack_pointer(operation):
        raise Refusal(Reason.DIVISOR_IS_STACK)

    shape, live = shape_of(unit.extents.views, block, position), rewritten.live[address]
    if address in rewritten.instead:
        rewritten.instead[address] = _with_fetched_divisor(rewritten.instead[address], shape, live)
    else:
        rewritten.instead[address] = divide(shape, operand_of(operation.instruction, 0), live)
    return Replaced(shape.method.value)


def _with_fetched_divisor(fetch: Stub, shape: Shape, live: int) -> Stub:
    """`fetch` gets the divisor into a scratch register, and ends by dividing by that. Its division is replaced."""
    *before, division = fetch.insts
    if not division.own or division.operands[0].kind != "general":
        raise Refusal(Reason.DIVISOR_FROM_SWEEP)
    own = divide(shape, division.operands[0], live)
    dead, reserved = fetch.dead & own.dead, fetch.reserved | own.reserved
    return replace(fetch, insts=(*before, *own.insts), dead=dead, reserved=reserved, tags=fetch.tags | own.tags)
