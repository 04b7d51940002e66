"""The program's own instruction, with a register or a stack slot in place of its memory operand."""

from iced_x86 import Instruction, OpCodeOperandKind, OpKind, Register

from vectbin.codegen.stub import ANY_GENERAL, Bank, Virtual
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.encode import as_text, encode
from vectbin.ir.instruction import Operation

_GENERAL_FORMS = {
    OpCodeOperandKind.R8_OR_MEM: 8,
    OpCodeOperandKind.R16_OR_MEM: 16,
    OpCodeOperandKind.R32_OR_MEM: 32,
    OpCodeOperandKind.R64_OR_MEM: 64,
}
_LEGACY_BYTES = registers.bits((registers.RAX, registers.RCX, registers.RDX, registers.RBX))


def form(operation: Operation) -> int:
    """What the encoding allows in the place of the memory operand."""
    return int(operation.instruction.op_code().op_kind(memory_operand(operation.instruction)))


def general_stand_in(operation: Operation) -> Virtual | None:
    """A scratch register that can take the memory operand's place, if a general register can."""
    if form(operation) not in _GENERAL_FORMS:
        return None
    high_byte = any(field.offset for field in operation.access.operands + operation.access.results)
    return Virtual(Bank.GENERAL, _LEGACY_BYTES if high_byte else ANY_GENERAL)


def data_registers(operation: Operation) -> int:
    """The locations whose values the instruction needs for more than its address."""
    access = operation.access
    kept = (field for field in access.results if field.width < 64)
    return registers.bits(field.location for field in (*access.operands, *kept))


def uses_stack_pointer(operation: Operation) -> bool:
    """Whether the instruction would go wrong while added code has moved the stack pointer."""
    return any(field.location == registers.RSP for field in operation.access.operands + operation.access.results)


def with_general(operation: Operation, location: int) -> str:
    return _with_register(operation, registers.general_register(location, _GENERAL_FORMS[form(operation)]))


def with_xmm(operation: Operation, number: int) -> str:
    return _with_register(operation, Register.XMM0 + number)


def with_stack(operation: Operation) -> str:
    """With `[rsp]`."""
    return with_base(operation, registers.RSP)


def with_base(operation: Operation, location: int) -> str:
    """With the address that a register holds."""
    changed = operation.instruction.copy()
    changed.memory_base = registers.general_register(location)
    changed.memory_index, changed.memory_index_scale = Register.NONE, 1
    changed.memory_displacement = changed.memory_displ_size = 0
    return _encoded(changed)


def with_lowered_stack(operation: Operation, lowered: int) -> str:
    """With the same address, which is based on a stack pointer that is now `lowered` bytes further down."""
    changed = operation.instruction.copy()
    changed.memory_displacement = (changed.memory_displacement + lowered) % (1 << 64)
    changed.memory_displ_size = 8
    return _encoded(changed)


def wipe_stack(spare: int) -> list[str]:
    return [f"vpxord xmm{spare}, xmm{spare}, xmm{spare}", f"vmovdqu32 xmmword ptr [rsp], xmm{spare}"]


def _with_register(operation: Operation, register: int) -> str:
    changed, position = operation.instruction.copy(), memory_operand(operation.instruction)
    changed.set_op_kind(position, OpKind.REGISTER)
    changed.set_op_register(position, register)
    changed.segment_prefix = Register.NONE
    return _encoded(changed)


def _encoded(instruction: Instruction) -> str:
    return as_text(encode(instruction))
