"""Run a load's own instruction on the element that a sweep fetched."""

from iced_x86 import Mnemonic, OpCodeOperandKind, OpKind

from vectbin.codegen import locations, operands
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Flow, Operation

MAX_ELEMENT = 16

_DIFFERENT_IN_REGISTER_FORM = {
    *(Mnemonic.MOVSS, Mnemonic.MOVSD, Mnemonic.VMOVSS, Mnemonic.VMOVSD, Mnemonic.INSERTPS, Mnemonic.VINSERTPS)
}


def element_size(operation: Operation) -> int:
    """The bytes that a load reads. Raises Refusal unless its instruction can take them from somewhere else."""
    instruction, memory = operation.instruction, operation.access.memory
    read = [use for use in memory if use.reads]
    if operation.flow is not Flow.NEXT or instruction.is_string_instruction or memory_operand(instruction) is None:
        raise Refusal(Reason.ODD_LOAD)
    if len(read) != 1 or not read[0].certain or operation.semantics.mask:
        raise Refusal(Reason.MASKED_LOAD)
    if read[0].size > MAX_ELEMENT:
        raise Refusal(Reason.WIDE_LOAD, size=MAX_ELEMENT)
    if (
        instruction.mnemonic in (Mnemonic.BT, Mnemonic.MOVNTDQA, Mnemonic.VMOVNTDQA)
        and instruction.op1_kind != OpKind.IMMEDIATE8
    ):
        raise Refusal(Reason.ODD_LOAD)
    locations.check_plain_address(operation)
    return read[0].size


def consumer(operation: Operation, size: int, results: Virtual, offset: int, live_after: int) -> Stub:
    """The instruction, with its memory operand replaced by `size` bytes at `offset` in `results`."""
    instruction, access = operation.instruction, operation.access
    data = operands.data_registers(operation)
    dead = ~(live_after & ~access.writes) & ~data
    reserved = data | access.writes
    spare = Virtual(Bank.VECTOR)
    needs = (results, spare) if offset >= 16 else (results,)

    def take(assigned: Assignment, location: int) -> str:
        out = registers.general_name(location, 64 if size == 8 else 32)
        return f"take_scalar {out}, {assigned[results]}, {offset}, {size}, {assigned[spare] if offset >= 16 else 0}"

    target = registers.fields(instruction.op0_register) if instruction.op0_kind == OpKind.REGISTER else ()
    if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX) and target and target[0].width >= 32:
        return Stub(lambda assigned: [take(assigned, target[0].location)], needs, dead, reserved)

    element = operands.general_stand_in(operation)
    if element is not None and size in (1, 2, 4, 8):

        def in_register(assigned: Assignment) -> list[str]:
            return [take(assigned, assigned[element]), operands.with_general(operation, assigned[element])]

        return Stub(in_register, (*needs, element), dead, reserved)

    same = instruction.mnemonic not in _DIFFERENT_IN_REGISTER_FORM and not instruction.is_broadcast
    if operands.form(operation) == OpCodeOperandKind.XMM_OR_MEM and same:
        vector = Virtual(Bank.SSE)

        def in_vector(assigned: Assignment) -> list[str]:
            taken = f"take_vector {assigned[vector]}, {assigned[results]}, {offset}"
            return [taken, operands.with_xmm(operation, assigned[vector])]

        return Stub(in_vector, (results, vector), dead & ~reserved, reserved)

    if operands.uses_stack_pointer(operation):
        raise Refusal(Reason.ODD_LOAD)

    def on_stack(assigned: Assignment) -> list[str]:
        return [
            f"take_vector {assigned[spare]}, {assigned[results]}, {offset}",
            f"vmovdqu32 xmmword ptr [rsp], xmm{assigned[spare]}",
            operands.with_stack(operation),
            *operands.wipe_stack(assigned[spare]),
        ]

    return Stub(on_stack, (results, spare), dead, reserved, stack=MAX_ELEMENT)
