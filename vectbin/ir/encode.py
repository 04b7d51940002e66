"""The machine code of one instruction, which may be one of the program's, changed."""

from functools import cache

import keystone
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
_HALVES = {
    _CODES[f"{name}_XMMM128_XMM"]: halves
    for names, halves in (
        ("MOVUPS MOVUPD MOVDQU MOVAPS MOVAPD MOVDQA", (Code.MOVQ_XMMM64_XMM, Code.MOVHPS_M64_XMM)),
        ("VEX_VMOVUPS VEX_VMOVUPD VEX_VMOVDQU", (Code.VEX_VMOVQ_XMMM64_XMM, Code.VEX_VMOVHPS_M64_XMM)),
    )
    for name in names.split()
}
"""AVX's aligned moves are left out, since compilers use them for atomic stores."""


def encode(instruction: Instruction, address: int = 0) -> bytes:
    """Raises ValueError if it has no encoding."""
    encoder = Encoder(64)
    encoder.encode(instruction, address)
    return bytes(encoder.take_buffer())


def assembled(text: str, address: int = 0) -> bytes:
    """Only for plain scalar instructions: Keystone gets some vector forms wrong."""
    return bytes(_assembler().asm(text, address)[0])


@cache
def _assembler() -> keystone.Ks:
    return keystone.Ks(keystone.KS_ARCH_X86, keystone.KS_MODE_64)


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


def halves(store: Instruction) -> list[Instruction]:
    """Two stores of 8 bytes that do the work of one of 16. Empty for any other instruction."""
    codes = _HALVES.get(store.code, ()) if store.op0_kind == OpKind.MEMORY else ()
    found = [displaced(store, 8 * number) for number in range(len(codes))]
    for half, code in zip(found, codes, strict=True):
        half.code = code
    return found
