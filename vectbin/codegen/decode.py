"""From iced's decoded instructions to machine instructions and operands."""

from collections.abc import Callable

from iced_x86 import Instruction, MemorySizeExt, OpKind, Register, RegisterExt

from vectbin.codegen.inst import RAX, Inst, Operand, in_file, number
from vectbin.ir import registers
from vectbin.ir.semantics import signed
from vectbin.ir.x86 import IMMEDIATES, mnemonic_of

_SEGMENTS = {Register.FS: "fs:", Register.GS: "gs:"}


def decode(instruction: Instruction, place: Callable[[int], str] | None = None) -> Inst:
    """`place` names an address that is given relative to the instruction."""
    operands = tuple(operand_of(instruction, n, place) for n in range(instruction.op_count))
    mask = Operand("mask", 64, RegisterExt.number(instruction.op_mask)) if instruction.has_op_mask else None
    name = mnemonic_of(instruction)
    return Inst("shl" if name == "sal" else name, operands, mask, instruction.zeroing_masking, instruction.is_broadcast)


def register_operand(register: int) -> Operand:
    width = 8 * RegisterExt.size(register)
    if RegisterExt.is_vector_register(register):
        return Operand("vector", width, RegisterExt.number(register))
    if not RegisterExt.is_gpr(register):
        return Operand("other")
    field = registers.fields(register)[0]
    return Operand("high byte" if field.offset else "general", width, field.location)


def address_of(instruction: Instruction) -> Operand:
    """That of its memory operand, without the segment. The instruction is the input file's."""
    if instruction.is_ip_rel_memory_operand:
        return in_file(instruction.ip_rel_memory_address)
    base, index = ((r and register_operand(r)) or None for r in (instruction.memory_base, instruction.memory_index))
    displacement = signed(instruction.memory_displacement, (base or index or RAX).width)
    return Operand("memory", 0, displacement, base, index, instruction.memory_index_scale)


def operand_of(instruction: Instruction, position: int, place: Callable[[int], str] | None = None) -> Operand:
    kind = instruction.op_kind(position)
    if kind == OpKind.REGISTER:
        return register_operand(instruction.op_register(position))
    if kind in IMMEDIATES:
        return number(signed(instruction.immediate(position), 64))
    if kind != OpKind.MEMORY or instruction.is_vsib:
        return Operand("other")
    address = address_of(instruction)
    if place and instruction.is_ip_rel_memory_operand:
        address = Operand("memory", symbol=f"rip+{place(address.number)}")
    width, segment = 8 * MemorySizeExt.size(instruction.memory_size), _SEGMENTS.get(instruction.segment_prefix, "")
    return address._replace(width=width, segment=segment)
