"""Run a load's own instruction on the element that a sweep fetched."""

from iced_x86 import Encoder, Instruction, Mnemonic, OpCodeOperandKind, OpKind, Register

from vectbin.program import registers
from vectbin.program.access import memory_operand
from vectbin.program.operation import Flow, Operation
from vectbin.rewrite import holders
from vectbin.rewrite.stub import ANY_GENERAL, Assignment, Bank, Refusal, Stub, Virtual

MAX_ELEMENT = 16

_GENERAL_FORMS = {
    OpCodeOperandKind.R8_OR_MEM: 8,
    OpCodeOperandKind.R16_OR_MEM: 16,
    OpCodeOperandKind.R32_OR_MEM: 32,
    OpCodeOperandKind.R64_OR_MEM: 64,
}
_DIFFERENT_IN_REGISTER_FORM = {
    *(Mnemonic.MOVSS, Mnemonic.MOVSD, Mnemonic.VMOVSS, Mnemonic.VMOVSD, Mnemonic.INSERTPS, Mnemonic.VINSERTPS)
}
_LEGACY_BYTES = registers.bits((registers.RAX, registers.RCX, registers.RDX, registers.RBX))


def element_size(operation: Operation) -> int:
    """The bytes that a load reads. Raises Refusal unless its instruction can take them from somewhere else."""
    instruction, memory = operation.instruction, operation.access.memory
    read = [use for use in memory if use.reads]
    if operation.flow is not Flow.NEXT or instruction.is_string_instruction or memory_operand(instruction) is None:
        raise Refusal("this kind of instruction cannot take its operand from a sweep")
    if len(read) != 1 or read[0].writes or not read[0].certain or operation.semantics.mask:
        raise Refusal("gathers, prefetches and masked loads are not hardened")
    if read[0].size > MAX_ELEMENT:
        raise Refusal(f"elements of more than {MAX_ELEMENT} bytes are not hardened")
    if (
        instruction.mnemonic in (Mnemonic.BT, Mnemonic.MOVNTDQA, Mnemonic.VMOVNTDQA)
        and instruction.op1_kind != OpKind.IMMEDIATE8
    ):
        raise Refusal("this kind of instruction cannot take its operand from a sweep")
    holders.check_plain_address(operation)
    return read[0].size


def uses_stack_pointer(operation: Operation) -> bool:
    """Whether the instruction would go wrong while added code has moved the stack pointer."""
    return any(field.location == registers.RSP for field in operation.access.operands + operation.access.results)


def consumer(operation: Operation, size: int, results: Virtual, offset: int, live_after: int) -> Stub:
    """The instruction, with its memory operand replaced by `size` bytes at `offset` in `results`."""
    instruction, access = operation.instruction, operation.access
    position = memory_operand(instruction)
    assert position is not None
    form = instruction.op_code().op_kind(position)
    data = registers.bits(
        field.location for field in access.operands + access.results if field in access.operands or field.width < 64
    )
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

    if form in _GENERAL_FORMS and size in (1, 2, 4, 8):
        high_byte = any(field.offset for field in access.operands + access.results)
        element = Virtual(Bank.GENERAL, _LEGACY_BYTES if high_byte else ANY_GENERAL)

        def in_register(assigned: Assignment) -> list[str]:
            name = registers.general_register(assigned[element], _GENERAL_FORMS[form])
            return [take(assigned, assigned[element]), _encoded(_with_register(instruction, position, name))]

        return Stub(in_register, (*needs, element), dead, reserved)

    same = instruction.mnemonic not in _DIFFERENT_IN_REGISTER_FORM and not instruction.is_broadcast
    if form == OpCodeOperandKind.XMM_OR_MEM and same:
        vector = Virtual(Bank.SSE)

        def in_vector(assigned: Assignment) -> list[str]:
            changed = _with_register(instruction, position, Register.XMM0 + assigned[vector])
            return [f"take_vector {assigned[vector]}, {assigned[results]}, {offset}", _encoded(changed)]

        return Stub(in_vector, (results, vector), dead & ~reserved, reserved)

    if uses_stack_pointer(operation):
        raise Refusal("this kind of instruction cannot take its operand from a sweep")

    def on_stack(assigned: Assignment) -> list[str]:
        return [
            f"take_vector {assigned[spare]}, {assigned[results]}, {offset}",
            f"vmovdqu32 xmmword ptr [rsp], xmm{assigned[spare]}",
            _encoded(_from_stack(instruction)),
            f"vpxord xmm{assigned[spare]}, xmm{assigned[spare]}, xmm{assigned[spare]}",
            f"vmovdqu32 xmmword ptr [rsp], xmm{assigned[spare]}",
        ]

    return Stub(on_stack, (results, spare), dead, reserved, stack=MAX_ELEMENT)


def _with_register(instruction: Instruction, position: int, register: int) -> Instruction:
    changed = instruction.copy()
    changed.set_op_kind(position, OpKind.REGISTER)
    changed.set_op_register(position, register)
    changed.segment_prefix = Register.NONE
    return changed


def _from_stack(instruction: Instruction) -> Instruction:
    changed = instruction.copy()
    changed.memory_base, changed.memory_index, changed.memory_index_scale = Register.RSP, Register.NONE, 1
    changed.memory_displacement = changed.memory_displ_size = 0
    return changed


def _encoded(instruction: Instruction) -> str:
    encoder = Encoder(64)
    encoder.encode(instruction, 0)
    return ".byte " + ",".join(map(str, encoder.take_buffer()))
