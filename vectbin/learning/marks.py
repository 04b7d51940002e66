"""Machine code that makes a named place secret or public in the shadow, when its function is entered."""

import struct
from typing import NamedTuple

from iced_x86 import Code, Instruction, Register, RegisterExt

from vectbin.analysis.domain.places import stack_offset
from vectbin.learning import shadow
from vectbin.learning.shadow import Bytes, Writer, state
from vectbin.policy.model import Argument

ARGUMENTS = (Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8, Register.R9)
_LONGEST_MARK = 1 << 16
_GUESSED_LENGTH = 256
"""Of a secret that starts within an object and has no end."""


class Mark(NamedTuple):
    place: Argument
    is_secret: bool


def marking(mark: Mark) -> bytes:
    """It finds an argument that came in a register in `rdx`."""
    writer, index = Writer(), mark.place.index
    if index < len(ARGUMENTS):
        writer.read(Code.LEA_R64_M, Register.RDI, state(8 * RegisterExt.number(ARGUMENTS[index])))
    else:
        _follow(writer, Bytes(Register.RSP, stack_offset(index), 8))
    return writer.take() + _from_argument(mark)


def _from_argument(mark: Mark) -> bytes:
    """Its value is in `rdx`, and its shadow's address in `rdi`. Of an array of pointers, only the first is followed."""
    place, writer = mark.place, Writer()
    is_open = place.stop is None and not place.start
    if not place.pointee or (is_open and mark.is_secret):
        word = shadow.POINTER if place.pointee else shadow.SECRET_WORD * mark.is_secret
        writer.put(Instruction.create_reg_u64(Code.MOV_R64_IMM64, Register.RAX, word))
        writer.fill([Bytes(Register.RDI, 0, 8)])
        code = writer.take()
    else:
        stop = place.start + _GUESSED_LENGTH if place.stop is None else place.stop
        writer.put(Instruction.create_reg_u64(Code.MOV_R64_IMM64, Register.RDI, place.start))
        writer.registers(Code.ADD_R64_RM64, Register.RDI, Register.RDX)
        writer.to_shadow(Register.RDI, Register.EDI)
        writer.number(Code.MOV_R32_IMM32, Register.ECX, min(stop - place.start, _LONGEST_MARK))
        writer.number(Code.MOV_R32_IMM32, Register.EAX, shadow.SECRET * mark.is_secret)
        code = _unless_null(writer.take() + b"\xf3\xaa")  # rep stosb
    for offset in reversed(place.path):
        _follow(writer, Bytes(Register.RDX, min(offset or 0, (1 << 31) - 1), 8))
        code = _unless_null(writer.take() + code)
    return code


def _follow(writer: Writer, field: Bytes) -> None:
    writer.read(Code.LEA_R64_M, Register.RDI, field)
    writer.read(Code.MOV_R64_RM64, Register.RDX, Bytes(Register.RDI, 0, 8))
    writer.to_shadow(Register.RDI, Register.EDI)


def _unless_null(code: bytes) -> bytes:
    return b"\x48\x85\xd2\x0f\x84" + struct.pack("<i", len(code)) + code  # test rdx, rdx; jz
