"""Change one of the program's instructions, and give its machine code."""

from iced_x86 import Code, Encoder, Instruction, OpKind, Register

from vectbin.ir import registers
from vectbin.ir.effects import memory_operand

_CODES = {name: code for name, code in vars(Code).items() if name.isupper()}
UNALIGNED = {
    code: _CODES[name.replace(aligned, plain)]
    for aligned, plain in (("MOVAP", "MOVUP"), ("MOVDQA", "MOVDQU"))
    for name, code in _CODES.items()
    if aligned in name and name.replace(aligned, plain) in _CODES
}
"""For each aligned move, the one that takes any address."""


def encode(instruction: Instruction, address: int = 0) -> bytes:
    """Raises ValueError if it has no encoding."""
    encoder = Encoder(64)
    encoder.encode(instruction, address)
    return bytes(encoder.take_buffer())


def with_register(instruction: Instruction, register: int) -> Instruction:
    """In place of its memory operand."""
    changed, position = instruction.copy(), memory_operand(instruction)
    changed.set_op_kind(position, OpKind.REGISTER)
    changed.set_op_register(position, register)
    changed.segment_prefix = Register.NONE
    return changed


def with_address(instruction: Instruction, base: int, offset: int) -> Instruction:
    """With `[base + offset]` for its memory operand, aligned or not."""
    changed = displaced(instruction, offset - instruction.memory_displacement)
    changed.code = UNALIGNED.get(changed.code, changed.code)
    changed.memory_base = registers.general_register(base)
    changed.memory_index, changed.memory_index_scale = Register.NONE, 1
    changed.segment_prefix = Register.NONE
    return changed


def displaced(instruction: Instruction, distance: int) -> Instruction:
    changed = instruction.copy()
    changed.memory_displacement = (instruction.memory_displacement + distance) % (1 << 64)
    changed.memory_displ_size = int(bool(changed.memory_displacement))  # the encoder widens it as needed
    return changed
