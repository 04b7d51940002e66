"""What the observer also sees under `--doit`, `--silent-stores` and `--comp-simp`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from iced_x86 import FlowControl, Instruction, Mnemonic
from numpy.typing import NDArray

from vectbin.options import Channels
from vectbin.postlink.doit import is_listed
from vectbin.postlink.trivial import unsafe_operands
from vectbin.verification.tracer.instrument import HIGH_BYTES, STATUS_FLAGS, FlagValues, MemoryValue, RegisterValue
from vectbin.verification.tracer.observer import Observation, Words, accesses, address_operand, inputs, mask, stores

_LARGEST_STORE = 64


def channel_probes(instruction: Instruction, channels: Channels) -> Iterator[Observation]:
    if not channels or instruction.flow_control != FlowControl.NEXT:
        return
    lanes = mask(instruction)
    if channels.doit:
        is_division = instruction.mnemonic in (Mnemonic.DIV, Mnemonic.IDIV)
        if not is_listed(instruction, channels.doit) and not is_division:
            flags = (FlagValues(instruction.rflags_read),) if instruction.rflags_read & STATUS_FLAGS else ()
            if sources := (*inputs(instruction), *flags):
                yield Observation("operand", sources)
        if lanes and not instruction.is_vsib and accesses(instruction):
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
        for before in stores(instruction)[:1]:
            if 0 < before.size <= _LARGEST_STORE:
                yield Observation("silent store", (before, before._replace(afterwards=True)), _is_unchanged)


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
