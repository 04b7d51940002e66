"""Machine code that copies a piece of the program's state into the record, and changes none of that state."""

import struct
from typing import NamedTuple

from iced_x86 import Code, Encoder, Instruction, MemoryOperand, Register, RegisterExt, RflagsBits

from vectbin.verification.tracer import agent

ALL_BITS = (1 << 64) - 1
_RAX, _RCX = 0, 1
HIGH_BYTES = (Register.AH, Register.CH, Register.DH, Register.BH)
_SEGMENT_PREFIXES = {Register.FS: b"\x64", Register.GS: b"\x65"}
_LOAD_RCX = {8: b"\x48\x8b\x88", 4: b"\x8b\x88", 2: b"\x0f\xb7\x88", 1: b"\x0f\xb6\x88"}
"""From [rax + a dword], zero-extended."""
_VECTOR_STORES = {16: Code.EVEX_VMOVDQU64_XMMM128_K1Z_XMM, 32: Code.EVEX_VMOVDQU64_YMMM256_K1Z_YMM}
_LOW_VECTOR_STORES = {16: Code.MOVUPS_XMMM128_XMM, 32: Code.VEX_VMOVUPS_YMMM256_YMM}
_SET_IF = {RflagsBits.OF: 0x90, RflagsBits.CF: 0x92, RflagsBits.ZF: 0x94, RflagsBits.SF: 0x98, RflagsBits.PF: 0x9A}
STATUS_FLAGS = sum(_SET_IF)


class EffectiveAddress(NamedTuple):
    base: int
    scaled: int
    """The index register."""
    scale: int
    displacement: int
    segment: int


class RegisterValue(NamedTuple):
    """A register of any kind but x87's."""

    register: int
    bits: int = ALL_BITS


class MemoryValue(NamedTuple):
    address: EffectiveAddress
    size: int
    afterwards: bool = False
    """Read once the instruction has run, at the address of the last MemoryValue before it."""


class FlagValues(NamedTuple):
    bits: int


Observable = EffectiveAddress | RegisterValue | MemoryValue | FlagValues


def can_read(register: int) -> bool:
    kinds = (RegisterExt.is_gpr, RegisterExt.is_vector_register, RegisterExt.is_k, RegisterExt.is_mm)
    return any(is_kind(register) for is_kind in kinds)


def masks(source: Observable) -> list[int]:
    """For each word that it takes in the record, the bits that count."""
    if isinstance(source, MemoryValue):
        return [ALL_BITS] * len(_pieces(source.size))
    if isinstance(source, FlagValues):
        return [0xFF for flag in _SET_IF if flag & source.bits]
    if isinstance(source, EffectiveAddress):
        return [ALL_BITS]
    size = RegisterExt.size(source.register)
    if size >= 8:
        return [source.bits] * (size // 8)
    return [(source.bits & (1 << 8 * size) - 1) << 8 * (source.register in HIGH_BYTES)]


def _pieces(size: int) -> list[int]:
    return [8] * (size // 8) + [piece for piece in (4, 2, 1) if size & piece]


class Instrumenter:
    """Appends to the code that lies at `agent.CODE`."""

    def __init__(self, code: bytes) -> None:
        self.code = bytearray(code)
        self._encoder = Encoder(64)

    def relative(self, head: bytes, address: int, tail: bytes = b"") -> None:
        """An instruction whose bytes hold the distance to `address`."""
        distance = address - (agent.CODE + len(self.code) + len(head) + 4 + len(tail))
        self.code += head + struct.pack("<i", distance) + tail

    def store(self, address: int, number: int) -> None:
        """From the general register with that number."""
        self.relative(bytes([0x48 | number >> 3 << 2, 0x89, (number & 7) << 3 | 5]), address)

    def load(self, number: int, address: int) -> None:
        self.relative(bytes([0x48 | number >> 3 << 2, 0x8B, (number & 7) << 3 | 5]), address)

    def store_dword(self, address: int, value: int) -> None:
        self.relative(b"\xc7\x05", address, struct.pack("<I", value & 0xFFFFFFFF))

    def load_constant(self, number: int, value: int) -> None:
        self.code += struct.pack("<BBQ", 0x48, 0xB8 + number, value)

    def encode(self, instruction: Instruction) -> None:
        self._encoder.encode(instruction, agent.CODE + len(self.code))
        self.code += self._encoder.take_buffer()

    def observe(self, source: Observable, to: int) -> None:
        if isinstance(source, RegisterValue):
            self._register(source.register, to)
        elif isinstance(source, FlagValues):
            for position, opcode in enumerate(opcode for flag, opcode in _SET_IF.items() if flag & source.bits):
                self.relative(bytes([0x0F, opcode, 0x05]), to + 8 * position)
        elif isinstance(source, MemoryValue):
            self.contents(source, to)
        elif not source.scaled and RegisterExt.is_gpr64(source.base):
            # The displacement is the same under every secret.
            self._register(source.base, to)
        else:
            self.store(agent.BORROWED, _RAX)
            self.address_to_rax(source)
            self.store(to, _RAX)
            self.load(_RAX, agent.BORROWED)

    def contents(self, source: MemoryValue, to: int) -> None:
        self.store(agent.BORROWED, _RAX)
        self.store(agent.SECOND_BORROWED, _RCX)
        if source.afterwards:
            self.load(_RAX, agent.KEPT_ADDRESS)
        else:
            self.address_to_rax(source.address)
            self.store(agent.KEPT_ADDRESS, _RAX)
        offset = 0
        for position, size in enumerate(_pieces(source.size)):
            self.code += _SEGMENT_PREFIXES.get(source.address.segment, b"") + _LOAD_RCX[size]
            self.code += struct.pack("<i", offset)
            self.store(to + 8 * position, _RCX)
            offset += size
        self.load(_RCX, agent.SECOND_BORROWED)
        self.load(_RAX, agent.BORROWED)

    def address_to_rax(self, address: EffectiveAddress) -> None:
        base, index, scale, displacement, _ = address
        if not base and not index:
            self.load_constant(_RAX, displacement)
        elif index == Register.AL:
            self.code += b"\x0f\xb6\xc0\x48\x8d\x04\x03"  # xlat: movzx eax, al; lea rax, [rbx + rax]
        else:
            signed = (displacement + (1 << 31)) % (1 << 32) - (1 << 31)
            operand = MemoryOperand(base, index, scale, signed, 4 if RegisterExt.is_gpr32(base or index) else 8)
            self.encode(Instruction.create_reg_mem(Code.LEA_R64_M, Register.RAX, operand))

    def _register(self, register: int, to: int) -> None:
        if RegisterExt.is_gpr(register):
            self.store(to, RegisterExt.number(RegisterExt.full_register(register)))
            return
        if RegisterExt.is_k(register):
            code = Code.VEX_KMOVQ_M64_KR
        elif RegisterExt.is_mm(register):
            code = Code.MOVQ_MMM64_MM
        else:
            stores = _LOW_VECTOR_STORES if RegisterExt.number(register) < 16 else _VECTOR_STORES
            code = stores.get(RegisterExt.size(register), Code.EVEX_VMOVDQU64_ZMMM512_K1Z_ZMM)
        self.encode(Instruction.create_mem_reg(code, MemoryOperand(Register.RIP, displ=to, displ_size=8), register))
