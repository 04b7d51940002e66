"""What the observer sees of one instruction.

It reads iced's tables itself, and not through `ir/`, so that a mistake of the analysis is not repeated here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from iced_x86 import (
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)
from numpy.typing import NDArray

from vectbin.ir.x86 import READS, WRITES
from vectbin.options import Channels
from vectbin.postlink.doit import is_listed
from vectbin.postlink.trivial import unsafe_operands
from vectbin.results.evidence import LeakChannel
from vectbin.verification.tracer.instrument import (
    ALL_BITS,
    HIGH_BYTES,
    STATUS_FLAGS,
    EffectiveAddress,
    FlagValues,
    MemoryValue,
    Observable,
    RegisterValue,
    can_read,
)

Words = NDArray[np.uint64]
Projection = Callable[[Words], NDArray[np.generic]]
"""From a row of recorded words for each time that the instruction ran, to what is seen each time."""

INFO = InstructionInfoFactory()
_BIT_TESTS = (Mnemonic.BT, Mnemonic.BTC, Mnemonic.BTR, Mnemonic.BTS)
_NO_ACCESS = (Mnemonic.LEA, Mnemonic.NOP, Mnemonic.RESERVEDNOP)
_SIGN_MASKED = {
    Mnemonic.MASKMOVDQU: 1,
    Mnemonic.VMASKMOVDQU: 1,
    Mnemonic.VMASKMOVPS: 4,
    Mnemonic.VPMASKMOVD: 4,
    Mnemonic.VMASKMOVPD: 8,
    Mnemonic.VPMASKMOVQ: 8,
}
"""The bytes in a lane, where the mask is the top bit of each lane of a vector register."""
_LINE_BITS = 6
_LARGEST_OPERAND = 64


class Observation(NamedTuple):
    channel: LeakChannel
    sources: tuple[Observable, ...]
    rule: Projection | None = None
    """Without one, every recorded bit is seen."""


def observations(instruction: Instruction, channels: Channels) -> Iterator[Observation]:
    yield from _gather_or_scatter(instruction) if instruction.is_vsib else _addresses(instruction)
    is_division = instruction.mnemonic in (Mnemonic.DIV, Mnemonic.IDIV)
    if is_division:
        yield Observation("division", _inputs(instruction))
    if not channels or instruction.flow_control != FlowControl.NEXT:
        return
    lanes = _mask(instruction)
    if channels.doit:
        if not is_listed(instruction, channels.doit) and not is_division:
            flags = (FlagValues(instruction.rflags_read),) if instruction.rflags_read & STATUS_FLAGS else ()
            if sources := (*_inputs(instruction), *flags):
                yield Observation("operand", sources)
        if lanes and not instruction.is_vsib and _memory(instruction):
            yield Observation("mask", (lanes,))
    if channels.comp_simp:
        for operand in unsafe_operands(instruction):
            rule = _IsTrivial(operand.register in HIGH_BYTES, operand.size, operand.lane, operand.bits, operand.values)
            if operand.register:
                yield Observation("trivial operand", (RegisterValue(operand.register),), rule)
            elif not lanes:
                yield Observation("trivial operand", (MemoryValue(address_operand(instruction), operand.size),), rule)
    # Last, since the address that it keeps must outlive the instruction.
    if channels.silent_stores and not instruction.is_vsib:
        before = next((contents for contents, how in _memory(instruction) if how in WRITES), None)
        if before and 0 < before.size <= _LARGEST_OPERAND:
            yield Observation("silent store", (before, before._replace(afterwards=True)), _is_unchanged)


def address_operand(instruction: Instruction) -> EffectiveAddress:
    if instruction.is_ip_rel_memory_operand:
        return EffectiveAddress(0, 0, 1, instruction.ip_rel_memory_address, instruction.memory_segment)
    i = instruction
    return EffectiveAddress(
        i.memory_base, i.memory_index, i.memory_index_scale, i.memory_displacement, i.memory_segment
    )


def _memory(instruction: Instruction) -> list[tuple[MemoryValue, int]]:
    """The memory that it uses, implicit operands included, and how."""
    found = []
    for use in INFO.info(instruction).used_memory():
        address = EffectiveAddress(use.base, use.index, use.scale, use.displacement, use.segment)
        found.append((MemoryValue(address, MemorySizeExt.size(use.memory_size)), use.access))
    return found


def _inputs(instruction: Instruction) -> tuple[Observable, ...]:
    """The registers and the memory that it reads."""
    used = (use.register for use in INFO.info(instruction).used_registers() if use.access in READS)
    registers = [RegisterValue(register) for register in dict.fromkeys(used) if can_read(register)]
    # The lanes that a mask leaves out need not exist.
    whole = _mask(instruction) is None and not instruction.is_vsib
    read = (contents for contents, how in _memory(instruction) if whole and how in READS)
    return (*registers, *(contents for contents in read if contents.size <= _LARGEST_OPERAND))


def _mask(instruction: Instruction) -> RegisterValue | None:
    """The bits that choose the lanes of its access to memory."""
    if instruction.op_mask:
        lanes = _lanes(instruction) if instruction.is_vsib else MemorySizeExt.element_count(instruction.memory_size)
        return RegisterValue(instruction.op_mask, (1 << lanes) - 1)
    if instruction.is_vsib:
        return RegisterValue(instruction.op2_register, _signs(MemorySizeExt.size(instruction.memory_size)))
    if size := _SIGN_MASKED.get(instruction.mnemonic):
        return RegisterValue(instruction.op2_register if size == 1 else instruction.op1_register, _signs(size))
    return None


def _signs(lane_size: int) -> int:
    return sum(1 << bit for bit in range(8 * lane_size - 1, 64, 8 * lane_size))


def _addresses(instruction: Instruction) -> Iterator[Observation]:
    used = _memory(instruction)
    if not used and instruction.mnemonic not in _NO_ACCESS and instruction.op0_kind == OpKind.MEMORY:
        used = [(MemoryValue(address_operand(instruction), 0), OpAccess.READ)]  # a prefetch or a flush
    for contents, how in used:
        channel: LeakChannel = "store" if how in WRITES else "load"
        if contents.address.base or contents.address.scaled:
            yield Observation(channel, (contents.address,))
        if instruction.mnemonic in _BIT_TESTS and instruction.op1_kind == OpKind.REGISTER:
            # It reaches past its operand.
            yield Observation(channel, (RegisterValue(instruction.op1_register, ALL_BITS & -8 * contents.size),))
        if channel == "store" and (lanes := _mask(instruction)):
            yield Observation("empty mask", (lanes,), _is_empty)


def _is_empty(masks: Words) -> NDArray[np.generic]:
    return np.asarray(masks.any(axis=1))


def _lanes(instruction: Instruction) -> int:
    data = instruction.op0_register or instruction.op1_register
    indices: int = RegisterExt.size(instruction.memory_index) // (8 if instruction.is_vsib64 else 4)
    return min(indices, int(RegisterExt.size(data) // MemorySizeExt.size(instruction.memory_size)))


def _gather_or_scatter(instruction: Instruction) -> Iterator[Observation]:
    address, lanes = address_operand(instruction), _mask(instruction)
    assert lanes is not None
    yield Observation("mask", (lanes,))
    rule = _Lines(
        lanes=_lanes(instruction),
        index_size=8 if instruction.is_vsib64 else 4,
        index_words=RegisterExt.size(address.scaled) // 8,
        scale=address.scale,
        size=MemorySizeExt.size(instruction.memory_size),
        in_bits=bool(instruction.op_mask),
        displacement=(address.displacement + (1 << 31)) % (1 << 32) - (1 << 31),
    )
    base = EffectiveAddress(address.base, Register.NONE, 1, 0, address.segment)
    yield Observation("lines", (base, RegisterValue(address.scaled), lanes), rule)


@dataclass(frozen=True)
class _Lines:
    """The set of cache lines that a gather or a scatter touches, from its base, its indices and its mask."""

    lanes: int
    index_size: int
    index_words: int
    scale: int
    size: int
    in_bits: bool
    """Whether the mask has a bit a lane, rather than a lane's top bit."""
    displacement: int

    def __call__(self, words: Words) -> Words:
        indices = words[:, 1 : 1 + self.index_words].copy().view(f"<i{self.index_size}")[:, : self.lanes]
        chosen = words[:, 1 + self.index_words :].copy()
        if self.in_bits:
            active = chosen >> np.arange(self.lanes, dtype=np.uint64) & np.uint64(1)
        else:
            active = chosen.view(f"<u{self.size}")[:, : self.lanes]
        first = words[:, :1].astype(np.int64) + self.displacement + indices.astype(np.int64) * self.scale
        lines = np.hstack([np.where(active, byte >> _LINE_BITS, 0) for byte in (first, first + self.size - 1)])
        lines.sort(axis=1)
        lines[:, 1:][lines[:, 1:] == lines[:, :-1]] = 0
        mixed = lines.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xD6E8FEB86659FD93)
        return np.asarray((mixed ^ mixed >> np.uint64(32)).sum(axis=1), dtype=np.uint64)


def _is_unchanged(words: Words) -> NDArray[np.generic]:
    before, after = np.hsplit(words, 2)
    return np.asarray((before == after).all(axis=1))


@dataclass(frozen=True)
class _IsTrivial:
    """Whether any lane has one of the values in its low bits."""

    first_byte: int
    size: int
    lane: int
    bits: int
    values: tuple[int, ...]

    def __call__(self, words: Words) -> NDArray[np.generic]:
        operand = np.ascontiguousarray(words.view(np.uint8)[:, self.first_byte : self.first_byte + self.size])
        lanes = operand.view(f"<u{min(self.lane // 8, self.size)}").astype(np.uint64) & np.uint64((1 << self.bits) - 1)
        return np.asarray(np.isin(lanes, np.array(self.values, np.uint64)).any(axis=1))
