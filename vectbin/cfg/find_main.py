"""Find a program's `main`, with or without symbols."""

from iced_x86 import Decoder, Instruction, Mnemonic, Register

from vectbin.elf.image import Image
from vectbin.ir.x86 import WIDE_IMMEDIATES

_STEPS = 48


def find_main(image: Image) -> int | None:
    """The function that the start-up code hands to the C library. None for a library, or for other start-up code."""
    if not image.is_program:
        return None
    named = {symbol.address for symbol in image.symbols if symbol.name == "main" and symbol.is_function}
    if len(named) == 1:
        return named.pop()
    address, passed, may_descend = image.entry, None, True
    for _ in range(_STEPS):
        instruction = Decoder(64, image.read(address, 15), ip=address).decode()
        address = instruction.next_ip
        if instruction.mnemonic in (Mnemonic.CALL, Mnemonic.JMP):
            if passed is not None and any(start <= passed < end for start, end in image.code_ranges):
                return passed
            if not (may_descend and instruction.near_branch_target):
                break
            # musl's start-up code passes it from a second function.
            address, may_descend = instruction.near_branch_target, False
        elif instruction.is_invalid or instruction.mnemonic == Mnemonic.RET:
            break
        elif instruction.op0_register in (Register.RDI, Register.EDI):
            passed = _constant(instruction, image)
    return None


def _constant(instruction: Instruction, image: Image) -> int | None:
    if instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind in WIDE_IMMEDIATES:
        return int(instruction.immediate(1)) if image.fixed_address else None
    if not instruction.is_ip_rel_memory_operand:
        return None
    address: int = instruction.ip_rel_memory_address
    if instruction.mnemonic == Mnemonic.LEA:
        return address
    slot = image.relocations.get(address)
    return slot.target if slot else int.from_bytes(image.read(address, 8), "little")
