"""The state in which the unwinder enters a landing pad."""

from vectbin.analysis.domain import values
from vectbin.analysis.domain.state import AbstractMachine, State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.transfer import Executor
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RSP


def at_pad(machine: AbstractMachine, block: Block, state: State) -> State:
    """`state` is the one after the block's call, or before its instruction that traps."""
    state, at = State(state.registers.copy(), state.objects.copy()), block.operations[-1].address
    if block.pushed:
        pushed = values.constant(block.pushed)
        state.registers[RSP] = values.apply("add", machine.get(state, RSP), pushed)
    # It restores only the callee-saved registers. `rax` gets the exception, and `rdx` the handler that it matched.
    for location in set(registers.GENERAL) - {RSP, *registers.CALLEE_SAVED}:
        state.registers[location] = values.unknown(0, 64).numbered((at, ("pad", location)))
    return state


def trap_condition(executor: Executor, operation: Operation, state: State) -> Value | None:
    """For a division, the divisor, which decides whether the handler runs."""
    if not operation.semantics.divides:
        return None
    if loaded := executor.load(operation, state):
        return loaded[0]
    fields = registers.fields(operation.instruction.op_register(operation.instruction.op_count - 1))
    return executor.machine.get(state, fields[0].location)
