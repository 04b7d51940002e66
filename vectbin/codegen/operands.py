"""What can take the place of the memory operand of one of the program's instructions."""

from iced_x86 import EncodingKind, Mnemonic, OpCodeOperandKind, Register

from vectbin.codegen.inst import Operand, virtual
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.encode import UNALIGNED
from vectbin.ir.instruction import Operation

_GENERAL_FORMS = {
    OpCodeOperandKind.R8_OR_MEM: 8,
    OpCodeOperandKind.R16_OR_MEM: 16,
    OpCodeOperandKind.R32_OR_MEM: 32,
    OpCodeOperandKind.R64_OR_MEM: 64,
}
_LEGACY_BYTES = registers.bits((registers.RAX, registers.RCX, registers.RDX, registers.RBX))
_UNALIGNED_MOVES = (Mnemonic.MOVUPS, Mnemonic.MOVUPD, Mnemonic.MOVDQU, Mnemonic.LDDQU)


def general_stand_in(operation: Operation) -> Operand | None:
    """A scratch register, if a general register will do."""
    width = _GENERAL_FORMS.get(_form(operation))
    return virtual("general", _LEGACY_BYTES * has_high_byte(operation)).at(width) if width else None


def takes_xmm(operation: Operation) -> bool:
    return bool(_form(operation) == OpCodeOperandKind.XMM_OR_MEM)


def has_high_byte(operation: Operation) -> bool:
    """Whether it names `ah` or its kin, beside which no register that needs a prefix can be encoded."""
    return any(field.offset for field in operation.access.operands + operation.access.results)


def needs_alignment(operation: Operation) -> bool:
    """Whether a vector operand must be aligned, even though an aligned move becomes an unaligned one."""
    instruction = operation.instruction
    if (
        operation.access.memory[0].size < 16
        or instruction.code in UNALIGNED
        or instruction.mnemonic in _UNALIGNED_MOVES
    ):
        return False
    return bool(instruction.encoding == EncodingKind.LEGACY or "movnt" in operation.text)


def data_registers(operation: Operation) -> int:
    """The locations whose values the instruction needs for more than its address."""
    access = operation.access
    kept = (field for field in access.results if field.width < 64)
    return registers.bits(field.location for field in (*access.operands, *kept))


def uses_stack_pointer(operation: Operation) -> bool:
    """Whether the instruction would go wrong while added code has moved the stack pointer."""
    return any(field.location == registers.RSP for field in operation.access.operands + operation.access.results)


def has_plain_address(operation: Operation, or_thread_local: bool = False) -> bool:
    """Whether a `lea` gives the address that it accesses, or else its distance from the thread pointer."""
    instruction = operation.instruction
    used = (field for name in (instruction.memory_base, instruction.memory_index) for field in registers.fields(name))
    odd = (Register.GS,) if or_thread_local else (Register.FS, Register.GS)
    return instruction.memory_segment not in odd and all(field.width == 64 for field in used)


def check_plain_address(operation: Operation, or_thread_local: bool = False) -> None:
    if not has_plain_address(operation, or_thread_local):
        raise Refusal(Reason.ODD_ADDRESS)


def _form(operation: Operation) -> int:
    return int(operation.instruction.op_code().op_kind(memory_operand(operation.instruction)))
