"""The machine code that a region has in place of an instruction which it cannot take as it is."""

from typing import NamedTuple

from iced_x86 import Code, Instruction, MemoryOperand, OpKind, Register

from vectbin.ir.encode import displaced, encode
from vectbin.passes.linearize.pointer_splits import Fork
from vectbin.passes.linearize.region import NOP

JUMP, RETURN, TRAP, CALL = b"\xeb\0", b"\xc3", b"\x0f\x0b", b"\xe8\0\0\0\0"
JUMP_IF_ZERO, _JUMP_UNLESS_ZERO = b"\x74\0", b"\x75\0"
ENTER, LEAVE = bytes.fromhex("488d6424f8"), bytes.fromhex("488d642408")  # lea rsp, [rsp - 8] and [rsp + 8]
_SPILL, _TARGET = -144, -152
"""Below the red zone: where a register waits, and where it puts the target of a jump through memory."""


class Branching(NamedTuple):
    test: list[bytes]
    taken: bytes
    otherwise: bytes | None


def as_branch(chooser: Instruction, fork: Fork) -> Branching:
    """A conditional move becomes a jump to a plain one, and a load from a list a jump between its entries."""
    at, move = chooser.ip, chooser.copy()
    if not fork.second:
        move.code = Code.MOV_R64_RM64
        return Branching([bytes((0x70 + chooser.condition_code - 1, 0))], encode(move, at), None)
    test = Instruction.create_reg_reg(Code.TEST_RM64_R64, move.memory_index, move.memory_index)
    move.memory_index, move.memory_index_scale = Register.NONE, 1
    second = displaced(move, fork.second * chooser.memory_index_scale)
    return Branching([encode(test), _JUMP_UNLESS_ZERO], encode(second, at), encode(move, at))


def for_push(push: Instruction) -> list[bytes]:
    """One from memory."""
    return _through_register(push, Instruction.create_reg(Code.PUSH_R64, Register.R11), _SPILL + 8)


def for_transfer(transfer: Instruction) -> list[bytes]:
    """An indirect call or jump becomes a jump through a register or a stack slot."""
    if transfer.op0_kind == OpKind.REGISTER:
        return [encode(Instruction.create_reg(Code.JMP_RM64, transfer.op0_register))]
    keep = Instruction.create_mem_reg(Code.MOV_RM64_R64, on_stack(_TARGET), Register.R11)
    return [
        *_through_register(transfer, keep, _SPILL),
        encode(Instruction.create_mem(Code.JMP_RM64, on_stack(_TARGET))),
    ]


def _through_register(old: Instruction, use: Instruction, spill: int) -> list[bytes]:
    """Load a memory operand into r11 by a plain move, which a sweep or a decoy can stand for, and `use` it.

    `spill` is where r11's own value lies after that.
    """
    load = old.copy()
    load.code, load.op1_kind, load.op0_kind = Code.MOV_R64_RM64, OpKind.MEMORY, OpKind.REGISTER
    load.op0_register = Register.R11
    save = Instruction.create_mem_reg(Code.MOV_RM64_R64, on_stack(_SPILL), Register.R11)
    restore = Instruction.create_reg_mem(Code.MOV_R64_RM64, Register.R11, on_stack(spill))
    return [NOP, *(encode(instruction, old.ip) for instruction in (save, load, use, restore))]


def on_stack(offset: int) -> MemoryOperand:
    return MemoryOperand(Register.RSP, displ=offset, displ_size=8)
