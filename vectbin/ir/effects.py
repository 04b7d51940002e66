"""What an instruction reads and writes, from iced-x86."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from iced_x86 import (
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
    UsedMemory,
)

from vectbin.ir import registers
from vectbin.ir.registers import Field
from vectbin.ir.semantics import Expr, binary, constant, register, resize
from vectbin.ir.x86 import READS, WRITES

_FACTORY = InstructionInfoFactory()
_ACCESSES = READS | WRITES
_MAYBE_WRITES = {OpAccess.COND_WRITE, OpAccess.READ_COND_WRITE}
_SHIFTS = {getattr(Mnemonic, name) for name in "SHL SAL SHR SAR ROL ROR RCL RCR SHLD SHRD".split()}  # noqa: SIM905
_CACHE_CONTROL = {code for name, code in vars(Mnemonic).items() if name.startswith(("PREFETCH", "CLFLUSH", "CLWB"))}
_X87 = {code for name, code in vars(Mnemonic).items() if name.startswith("F")}
_X87_STATE = (Field(registers.X87),)
_SAVE_AREA_BYTES = 4096


class MemoryUse(NamedTuple):
    address: Expr
    size: int
    reads: bool
    writes: bool
    certain: bool


@dataclass(frozen=True, slots=True)
class Access:
    operands: tuple[Field, ...]
    """Registers read as data, which includes those that may keep their value."""
    results: tuple[Field, ...]
    memory: tuple[MemoryUse, ...]
    flags_read: int
    flags_written: int
    reads: int
    """Every location whose value matters: operands, address registers, and registers written in part."""
    writes: int


def describe(instruction: Instruction) -> Access:
    info = _FACTORY.info(instruction)
    memory = [use for use in info.used_memory() if use.access in _ACCESSES]
    addressing = [name for use in memory for name in (use.base, use.index)]
    operands: list[Field] = []
    results: list[Field] = []
    reads = 0
    for use in info.used_registers():
        name, how = use.register, use.access
        fields = registers.fields(name)
        if how in WRITES:
            results += fields
            reads |= _locations(fields) if fields and fields[0].width < 64 else 0
        if how == OpAccess.READ and name in addressing:
            addressing.remove(name)
            reads |= _locations(fields)
        elif how in READS or how in _MAYBE_WRITES or fields == _X87_STATE:
            operands += fields
    if instruction.mnemonic in _X87:  # iced lists neither the register that a load pushes nor the status word
        operands.append(Field(registers.X87))
        results.append(Field(registers.X87))
    if instruction.is_save_restore_instruction:
        state = map(Field, registers.members(registers.EVERYTHING >> registers.X87 << registers.X87))
        operands += state
        results += operands if any(use.access == OpAccess.READ for use in memory) else ()
    if instruction.mnemonic == Mnemonic.VZEROUPPER:
        operands, results = [], list(map(Field, registers.members(registers.UPPER_HALVES)))

    flags_written = registers.flag_locations(instruction.rflags_modified)
    flags_read = registers.flag_locations(instruction.rflags_read)
    if _may_keep_flags(instruction):
        flags_read |= flags_written
    uses = tuple(_memory_use(instruction, use) for use in memory)
    if instruction.mnemonic in _CACHE_CONTROL:
        uses = (MemoryUse(operand_address(instruction), 1, reads=True, writes=False, certain=False),)
    return Access(
        operands=tuple(dict.fromkeys(operands)),
        results=tuple(dict.fromkeys(results)),
        memory=uses,
        flags_read=flags_read,
        flags_written=flags_written,
        reads=reads | flags_read | _locations(operands),
        writes=flags_written | _locations(results),
    )


def _locations(fields: Iterable[Field]) -> int:
    return registers.bits(map(attrgetter("location"), fields))


def memory_operand(instruction: Instruction) -> int | None:
    """The position of the explicit memory operand."""
    return next((n for n in range(instruction.op_count) if instruction.op_kind(n) == OpKind.MEMORY), None)


def operand_address(instruction: Instruction) -> Expr:
    """The address of the explicit memory operand."""
    if instruction.is_ip_rel_memory_operand:
        return Expr("address", 64, value=instruction.ip_rel_memory_address)
    return _address(
        instruction.memory_segment,
        instruction.memory_base,
        instruction.memory_index,
        instruction.memory_index_scale,
        instruction.memory_displacement,
    )


def _may_keep_flags(instruction: Instruction) -> bool:
    """A shift by zero and a repeat of zero leave the flags alone."""
    if instruction.is_string_instruction:
        return bool(instruction.has_repe_prefix or instruction.has_repne_prefix)
    return instruction.mnemonic in _SHIFTS and instruction.op_kind(instruction.op_count - 1) == OpKind.REGISTER


def _memory_use(instruction: Instruction, use: UsedMemory) -> MemoryUse:
    if instruction.is_ip_rel_memory_operand and use.base == Register.NONE:
        address = operand_address(instruction)
    else:
        address = _address(use.segment, use.base, use.index, use.scale, use.displacement)
    if instruction.mnemonic in (Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC) and instruction.op1_register:
        # A bit number in a register reaches beyond the operand.
        number = register(registers.fields(instruction.op1_register)[0])
        address = binary("add", address, Expr("mix", 64, (number,)))
    size = MemorySizeExt.size(use.memory_size)
    certain = bool(size) and use.access not in _MAYBE_WRITES and not instruction.is_vsib and not instruction.has_op_mask
    return MemoryUse(address, size or _SAVE_AREA_BYTES, use.access in READS, use.access in WRITES, certain)


@lru_cache(maxsize=4096)
def _address(segment: int, base: int, index: int, scale: int, displacement: int) -> Expr:
    parts = []
    if base != Register.NONE:
        parts.append(register(registers.fields(base)[0]))
    width = parts[0].width if parts else 64
    if RegisterExt.is_vector_register(index):
        parts.append(Expr("mix", width, tuple(map(register, registers.fields(index)))))
    elif index != Register.NONE:
        position = register(registers.fields(index)[0])
        width = width if parts else position.width
        parts.append(binary("shl", resize(position, width), constant(scale.bit_length() - 1, 8)))
    address = constant(0, width)
    for part in (*parts, constant(displacement, width)):
        address = binary("add", address, part)
    address = resize(address, 64)
    if segment in (Register.FS, Register.GS):
        return binary("add", Expr("thread", 64), address)
    return address
