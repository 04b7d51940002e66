"""Code that looks at return addresses: `setjmp` where it has no name, and what works only in its own place."""

from collections.abc import Callable, Iterator

from iced_x86 import Mnemonic, OpKind, Register

from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow, Operation

_STEPS = 40
_RETURN_ADDRESS, _CALLERS_STACK = (Mnemonic.MOV, 0), (Mnemonic.LEA, 8)
_LAST_RETURN = (Mnemonic.MOV, (1 << 64) - 8)


def saves_context(operation_at: Callable[[int], Operation], address: int) -> bool:
    """Whether the function takes both its return address and its caller's stack pointer."""
    return {_RETURN_ADDRESS, _CALLERS_STACK} <= set(map(_stack_read, _opening(operation_at, address)))


def drops_return_address(operation_at: Callable[[int], Operation], address: int) -> bool:
    """Whether the first thing that the function does to the stack is to raise it."""
    *_, last = (operation.instruction for operation in _opening(operation_at, address))
    amounts = {Mnemonic.ADD: last.immediate8to64, Mnemonic.LEA: last.memory_displacement}
    return last.mnemonic == Mnemonic.POP or (last.op0_register == Register.RSP and amounts.get(last.mnemonic) == 8)


def tie_to_place(operation_at: Callable[[int], Operation], function: Function) -> str | None:
    """Why the function's calls would go wrong if they were made from another address."""
    for block in (block for block in function.blocks.values() if block.ending is Ending.CALL):
        if block.callee and block.callee.address and _takes_return_address(operation_at, block.callee.address):
            return "reads its own address from the stack, through a callee"
        if any(_LAST_RETURN in map(_stack_read, _opening(operation_at, after)) for after in block.successors):
            return "checks where its calls return to, as under speculative load hardening"
        if _is_resumed_past_return(operation_at, function, block):
            return "has a callee resume it past a return, as with split stacks"
    return None


def _is_resumed_past_return(operation_at: Callable[[int], Operation], function: Function, call: Block) -> bool:
    after = operation_at(call.operations[-1].end)
    if after.flow is not Flow.RETURN or function.operation_at(after.end):
        return False
    jump = operation_at(after.end)
    return jump.flow is Flow.JUMP and jump.target != function.address and jump.target in function.block_of


def _takes_return_address(operation_at: Callable[[int], Operation], address: int) -> bool:
    """Whether the function pops it, or hands it back or moves it on. One that only records it is a compiler's."""
    *before, last = _opening(operation_at, address)
    if last.instruction.mnemonic == Mnemonic.POP:
        return True
    stored = {(op.instruction.memory_base, op.instruction.memory_displacement) for op in before if op.semantics.stores}
    hands_back = _RETURN_ADDRESS in map(_stack_read, before) and all(base == Register.RSP for base, _ in stored)
    return last.flow is Flow.RETURN and (hands_back or (Register.RSP, 0) in stored)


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
