"""Decode code with Capstone, which shares nothing with LLVM, the encoder, or with iced-x86, vectbin's decoder.

Capstone 5 does not know some recent extensions, such as AVX512-FP16 and AVX-VNNI. A stub may run such an instruction
of the program's own, and for that one iced-x86 has the only word.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import capstone
from iced_x86 import Decoder, Instruction, Mnemonic, Register

from vectbin.errors import InternalError
from vectbin.ir.instruction import MAX_LENGTH, Operation

_CAPSTONE = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
_REGISTERS = {name.lower(): number for name, number in vars(Register).items() if isinstance(number, int)}
_MISREAD = ("ud0", "ud1")
"""Capstone takes their operands for the next instruction."""


def disassemble(code: bytes, address: int) -> Iterator[tuple[int, int, str]]:
    """The address, size and text of each instruction. An operand that is relative to rip shows as its address."""
    offset = 0
    while window := code[offset : offset + MAX_LENGTH]:
        if (decoded := _decode(window, address + offset)) is None:
            operation = Operation(address + offset, window)
            decoded = max(len(operation.raw), 1), operation.text
        size, text = decoded
        text = re.sub(r" ([+-]) ", r"\1", text)  # as the rest of a report spells an address
        if relative := re.search(r"\[rip([+-]\w+)?\]", text):
            text = text.replace(relative[0], f"[{address + offset + size + int(relative[1] or '0', 0):#x}]")
        yield address + offset, size, text
        offset += size


def check_decoding(code: bytes, address: int) -> None:
    """Raises InternalError unless both decoders find the same instructions, and the same registers in each address.

    The second scan rests on just that: what runs, and what chooses the memory that it touches.
    """
    for instruction in Decoder(64, code):
        raw = code[instruction.ip : instruction.next_ip]
        if fault := "it is not an instruction" if instruction.is_invalid else _disagreement(raw):
            raise InternalError(f"the added code at {address + instruction.ip:#x} ({raw.hex()}) is in doubt: {fault}")


@lru_cache(maxsize=1 << 16)
def _disagreement(raw: bytes) -> str | None:
    # With bytes to spare, Capstone can find a longer instruction too.
    if (decoded := _decode(raw.ljust(MAX_LENGTH, b"\x90"), 0)) is None:
        return None
    (size, text), instruction = decoded, Decoder(64, raw).decode()
    words = re.findall(r"\w+", " ".join(re.findall(r"\[.*?\]", text)))
    named = [_REGISTERS[word] for word in words if word in _REGISTERS]
    if size == len(raw) and _address_registers(instruction) in (named, None):
        return None
    return f"Capstone reads {size} bytes as `{text}`, and iced-x86 {len(raw)} as `{instruction}`"


def _address_registers(instruction: Instruction) -> list[int] | None:
    """None if the opcode implies them."""
    if instruction.is_string_instruction or instruction.mnemonic == Mnemonic.XLATB:
        return None
    return [register for register in (instruction.memory_base, instruction.memory_index) if register]


def _decode(code: bytes, address: int) -> tuple[int, str] | None:
    """The size and text of the first instruction, if Capstone knows it."""
    for _, size, mnemonic, operands in _CAPSTONE.disasm_lite(code, address, 1):
        if mnemonic not in _MISREAD:
            return size, f"{mnemonic} {operands}".rstrip()
    return None
