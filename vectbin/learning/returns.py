"""Machine code for calls and returns, which notes the calls that met a secret, and when a call of the files ends."""

from functools import cache

from iced_x86 import (
    Code,
    Instruction,
    Register,
)

from vectbin.learning.shadow import (
    CALLER,
    DEPTH,
    MET,
    RAX,
    READ_BIT,
    SHADOW_BIT,
    SKEW,
    UNUSED,
    WORD,
    Bytes,
    Writer,
    state,
)


def _at_return_address(offset: int) -> Writer:
    """Code that points `rcx` to the word of `READ` for a slot of the stack."""
    out = Writer()
    out.read(Code.LEA_R32_M, Register.ECX, Bytes(Register.RSP, offset + SKEW, WORD))
    out.number(Code.BTS_RM64_IMM8, Register.RCX, SHADOW_BIT)
    out.number(Code.BTS_RM64_IMM8, Register.RCX, READ_BIT)
    return out


def before_call(flag: int) -> bytes:
    """Has `before_return` set the dword at that offset in the state, if the call meets a secret. Both borrow `READ`."""
    out = _at_return_address(-WORD)
    out.load(RAX, state(MET, 4))
    out.fill([Bytes(Register.RCX, 0, 4)])
    out.put(Instruction.create_mem_i32(Code.MOV_RM32_IMM32, Bytes(Register.RCX, 4, 4).operand, flag - UNUSED))
    return out.take()


@cache
def before_return() -> bytes:
    out = _at_return_address(0)
    out.load(RAX, kept := Bytes(Register.RCX, 0, WORD))
    out.put(Instruction.create_mem_i32(Code.MOV_RM64_IMM32, kept.operand, 0))
    out.registers(Code.MOV_R64_RM64, Register.RCX, Register.RAX)
    out.number(Code.SHR_RM64_IMM8, Register.RCX, 32)
    out.read(Code.SUB_R32_RM32, Register.EAX, state(MET, 4))
    out.registers(Code.ADD_R64_RM64, Register.RCX, Register.RSI)
    out.write(Code.OR_RM32_R32, Bytes(Register.RCX, UNUSED, 4), Register.EAX)
    return out.take()


@cache
def before_outer_return() -> bytes:
    """For code outside the files, which ends a call of theirs if they have jumped to it."""
    out = Writer()
    out.number(Code.MOV_R32_IMM32, Register.EAX, UNUSED)
    out.read(Code.CMP_R64_RM64, Register.RSP, state(DEPTH))
    out.read(Code.CMOVB_R32_RM32, Register.EAX, state(CALLER))
    out.fill([state(CALLER, 4)])
    return out.take()
