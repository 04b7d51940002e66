"""Functions that start by taking their return address: `setjmp` where it has no name, and ways to find one's place."""

from collections.abc import Callable, Iterator

from iced_x86 import Mnemonic, OpKind, Register

from vectbin.program.operation import Flow, Operation

_STEPS = 40
_RETURN_ADDRESS, _CALLERS_STACK = (Mnemonic.MOV, 0), (Mnemonic.LEA, 8)


def saves_context(operation_at: Callable[[int], Operation], address: int) -> bool:
    """Whether the function takes both its return address and its caller's stack pointer."""
    return {_RETURN_ADDRESS, _CALLERS_STACK} <= set(map(_stack_read, _opening(operation_at, address)))


def takes_return_address(operation_at: Callable[[int], Operation], address: int) -> bool:
    """Whether the function pops it, or hands it back or moves it on. One that only records it is a compiler's."""
    *before, last = _opening(operation_at, address)
    if last.instruction.mnemonic == Mnemonic.POP:
        return True
    records = any(op.semantics.stores and op.instruction.memory_base != Register.RSP for op in before)
    return last.flow is Flow.RETURN and _RETURN_ADDRESS in map(_stack_read, before) and not records


def _opening(operation_at: Callable[[int], Operation], address: int) -> Iterator[Operation]:
    """Up to the first instruction that branches or moves the stack pointer."""
    for _ in range(_STEPS):
        yield (operation := operation_at(address))
        instruction = operation.instruction
        if operation.flow not in (Flow.NEXT, Flow.JUMP) or instruction.is_stack_instruction:
            return
        if instruction.op0_kind == OpKind.REGISTER and instruction.op0_register == Register.RSP:
            return
        address = operation.target or operation.end


def _stack_read(operation: Operation) -> tuple[int, int] | None:
    instruction = operation.instruction
    is_read = instruction.op1_kind == OpKind.MEMORY and instruction.memory_base == Register.RSP
    is_read &= instruction.op0_register != Register.RSP
    return (instruction.mnemonic, instruction.memory_displacement) if is_read else None
