"""Recognise `setjmp` and its like where they have no name, as in a stripped static program."""

from collections.abc import Callable

from iced_x86 import Mnemonic, OpKind, Register

from vectbin.program.operation import Flow, Operation

_STEPS = 40


def saves_context(operation_at: Callable[[int], Operation], address: int) -> bool:
    """Whether the function starts by taking both its return address and its caller's stack pointer."""
    taken = set()
    for _ in range(_STEPS):
        operation = operation_at(address)
        instruction = operation.instruction
        if operation.flow not in (Flow.NEXT, Flow.JUMP) or instruction.is_stack_instruction:
            break
        if instruction.op0_kind == OpKind.REGISTER and instruction.op0_register == Register.RSP:
            break
        if instruction.op1_kind == OpKind.MEMORY and instruction.memory_base == Register.RSP:
            taken.add((instruction.mnemonic, instruction.memory_displacement))
        address = operation.target or operation.end
    return {(Mnemonic.MOV, 0), (Mnemonic.LEA, 8)} <= taken
