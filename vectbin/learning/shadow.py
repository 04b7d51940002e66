"""A shadow of the registers and of memory, and a writer of the machine code that keeps it.

Each byte has a shadow byte. It holds `SECRET` if the byte was computed from a secret, and the first byte of a pointer
holds `POINTER` if all that it points to is secret, which is how a secret of unknown length is followed. `DOUBT` is for
the bytes that a secret may have decided, as `doubts` explains.

The code runs before its instruction. It finds the thread's state at `rsi`, and the shadows of the instruction's
addresses in `rdx` and `rdi`. It may change those two, `rax`, `rcx` and the flags.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from iced_x86 import (
    Code,
    Encoder,
    Instruction,
    MemoryOperand,
    Register,
    RegisterExt,
)

from vectbin.support import cpu
from vectbin.verification.tracer.instrument import HIGH_BYTES
from vectbin.verification.tracer.ptrace import Tracee

Span = tuple[int, int]

SECRET, POINTER, DOUBT = 1, 2, 4
SECRET_WORD = int.from_bytes(bytes([SECRET]) * 8, "little")

SHADOW_BIT, READ_BIT, ADDRESS_BITS = 44, 43, 32
MEMORY = 1 << SHADOW_BIT
"""The shadow of all memory, by the low half of an address."""
SKEW = -0x5840
"""Added to that half. Addresses that differ only in their high bits evict each other from AMD's first cache."""
READ = MEMORY | 1 << READ_BIT
"""The same again, where each read adds the shadow that it found."""

# Offsets in a thread's state. All before REGISTERS_END is public when it is zero.
_GENERAL, FLAGS, _OTHERS, _VECTORS, REGISTERS_END = 0, 0x80, 0x100, 0x200, 0xA00
SECRET_MASK, STEERS, ADDRESS, CALLER, ARRIVALS, DEPTH, MET = range(REGISTERS_END, REGISTERS_END + 56, 8)
"""`CALLER` is for the last transfer in the files, `DEPTH` the stack pointer there, and `ARRIVALS` how many calls from
outside to let pass. `MET` changes whenever a secret is loaded or computed with.
"""
HOSTS_DOUBT, STORED, UNUSED, SLOTS = range(MET + 8, MET + 40, 8)
"""The first two are for `doubts`."""

WORD = 8
LARGEST_OPERAND = 64
_LOADS = {8: Code.MOV_R64_RM64, 4: Code.MOV_R32_RM32, 2: Code.MOVZX_R32_RM16, 1: Code.MOVZX_R32_RM8}
_STORES = {8: Code.MOV_RM64_R64, 4: Code.MOV_RM32_R32, 2: Code.MOV_RM16_R16, 1: Code.MOV_RM8_R8}
_ORS = {8: Code.OR_RM64_R64, 4: Code.OR_RM32_R32, 2: Code.OR_RM16_R16, 1: Code.OR_RM8_R8}
RAX = {8: Register.RAX, 4: Register.EAX, 2: Register.AX, 1: Register.AL}
RCX = {8: Register.RCX, 4: Register.ECX, 2: Register.CX, 1: Register.CL}
ADDRESS_REGISTERS = ((Register.RDX, Register.EDX), (Register.RDI, Register.EDI))


class Bytes(NamedTuple):
    """A part of the shadow."""

    base: int
    offset: int
    size: int

    def pieces(self) -> Iterator["Bytes"]:
        sizes = [WORD] * (self.size // WORD) + [size for size in (4, 2, 1) if self.size & size]
        for number, size in enumerate(sizes):
            yield Bytes(self.base, self.offset + sum(sizes[:number]), size)

    @property
    def operand(self) -> MemoryOperand:
        return MemoryOperand(self.base, displ=self.offset, displ_size=1)


def of_address(address: int, plane: int = MEMORY) -> int:
    return plane + (address + SKEW) % (1 << ADDRESS_BITS)


def add(thread: Tracee, addresses: range, bit: int) -> None:
    held = thread.read(at := of_address(addresses.start), len(addresses))
    thread.write(at, held.translate(_with_bit(bit)))


@cache
def _with_bit(bit: int) -> bytes:
    return bytes(byte | bit for byte in range(256))


def stretches(shadows: bytes, first: int = 0) -> list[Span]:
    """Those of secret bytes, if the first byte is at that offset."""
    edges = np.flatnonzero(np.diff(np.frombuffer(b"\0" + shadows + b"\0", np.uint8) & SECRET)) + first
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def state(offset: int, size: int = WORD) -> Bytes:
    return Bytes(Register.RSI, offset, size)


def of_register(register: int) -> Bytes | None:
    """None for the stack pointer and for those that hold no data."""
    number = RegisterExt.number(RegisterExt.full_register(register))
    if RegisterExt.is_gpr(register) and RegisterExt.full_register(register) != Register.RSP:
        return state(_GENERAL + WORD * number + (register in HIGH_BYTES), RegisterExt.size(register))
    if RegisterExt.is_vector_register(register):
        return state(_VECTORS + LARGEST_OPERAND * number, min(RegisterExt.size(register), cpu.vector_bytes()))
    if RegisterExt.is_k(register) or RegisterExt.is_mm(register):
        return state(_OTHERS + WORD * (number + 8 * RegisterExt.is_mm(register)))
    return None


class Writer:
    """Appends instructions that may be placed anywhere."""

    def __init__(self) -> None:
        self._encoder = Encoder(64)

    def take(self) -> bytes:
        return bytes(self._encoder.take_buffer())

    def put(self, instruction: Instruction) -> None:
        self._encoder.encode(instruction, 0)

    def registers(self, code: int, first: int, second: int) -> None:
        self.put(Instruction.create_reg_reg(code, first, second))

    def number(self, code: int, register: int, number: int) -> None:
        self.put(Instruction.create_reg_i32(code, register, number))

    def read(self, code: int, register: int, place: Bytes) -> None:
        self.put(Instruction.create_reg_mem(code, register, place.operand))

    def write(self, code: int, place: Bytes, register: int) -> None:
        self.put(Instruction.create_mem_reg(code, place.operand, register))

    def load(self, names: dict[int, int], piece: Bytes) -> None:
        self.read(_LOADS[piece.size], names[max(piece.size, 4)], piece)

    def fill(self, places: Iterable[Bytes]) -> None:
        """With `rax`."""
        for piece in (piece for place in places for piece in place.pieces()):
            self.write(_STORES[piece.size], piece, RAX[piece.size])

    def add_secrets(self, places: Iterable[Bytes], register: dict[int, int] = RAX) -> None:
        """Those of a register."""
        self.read(Code.AND_R64_RM64, register[WORD], state(SECRET_MASK))
        self.add_bits(places, register)

    def add_bits(self, places: Iterable[Bytes], register: dict[int, int] = RAX) -> None:
        for piece in (piece for place in places for piece in place.pieces()):
            self.write(_ORS[piece.size], piece, register[piece.size])

    def gather(self, places: Iterable[Bytes]) -> None:
        """Leave in `rax` the shadow of a secret word if any of these has a secret byte, and else zero."""
        self.registers(Code.XOR_R32_RM32, Register.EAX, Register.EAX)
        pieces = [piece for place in places for piece in place.pieces()]
        for piece in pieces:
            if piece.size == WORD:
                self.read(Code.OR_R64_RM64, Register.RAX, piece)
            else:
                self.load(RCX, piece)
                self.registers(Code.OR_R64_RM64, Register.RAX, Register.RCX)
        if pieces:
            self.read(Code.AND_R64_RM64, Register.RAX, state(SECRET_MASK))
            self.put(Instruction.create_reg(Code.NEG_RM64, Register.RAX))
            self.registers(Code.SBB_R64_RM64, Register.RAX, Register.RAX)
            self.read(Code.AND_R64_RM64, Register.RAX, state(SECRET_MASK))

    def pointer_among(self, places: Iterable[Bytes], code: int = Code.XOR_R8_RM8) -> None:
        """Leave `POINTER` in `rcx` if an odd number of these is such a pointer, and else zero."""
        self.registers(Code.XOR_R32_RM32, Register.ECX, Register.ECX)
        for place in places:
            self.read(code, Register.CL, place)
        self.number(Code.AND_RM32_IMM8, Register.ECX, POINTER)

    def clear_rax_if(self, is_in_files: bool) -> None:
        """If the thread is in a call of the files, or else if it is in none."""
        self.number(Code.MOV_R32_IMM32, Register.ECX, 0)
        self.put(Instruction.create_mem_i32(Code.CMP_RM32_IMM32, state(CALLER, 4).operand, UNUSED))
        self.registers(Code.CMOVNE_R64_RM64 if is_in_files else Code.CMOVE_R64_RM64, Register.RAX, Register.RCX)

    def to_shadow(self, wide: int, narrow: int) -> None:
        self.read(Code.LEA_R32_M, narrow, Bytes(wide, SKEW, WORD))
        self.number(Code.BTS_RM64_IMM8, wide, SHADOW_BIT)

    def note_read(self, place: Bytes) -> None:
        self.number(Code.BTC_RM64_IMM8, place.base, READ_BIT)
        self.write(_ORS[place.size], place, RAX[place.size])
        self.number(Code.BTC_RM64_IMM8, place.base, READ_BIT)
