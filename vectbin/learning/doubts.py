"""Machine code for the bytes that a secret may have decided, though none was copied there.

Those are the bytes that a secret store of unknown extent may have hit, and all the data that the host stores once it
has branched on a secret. A load of data makes them secret. A load of a pointer, a length or a mode does not, and only
the analysis can tell which it is, so a wide load in the files is first noted. So is a call by such a host, for the sake
of the values that it passes.
"""

from collections.abc import Iterable
from functools import cache

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register, RegisterExt

from vectbin.learning.shadow import DOUBT, HOSTS_DOUBT, RAX, RCX, STEERS, STORED, WORD, Bytes, Writer, state

_LOWEST_ADDRESS, _ADDRESS_BITS = 1 << 22, 47
_MIXERS = (Mnemonic.OR, Mnemonic.XOR, Mnemonic.BTS)


@cache
def end(loaded: tuple[Bytes, ...], is_own: bool) -> bytes:
    """For a load of data. A host whose stores are all in doubt is spared, or its whole state would become secret."""
    out = Writer()
    for piece in _shadows(out, loaded):
        if not is_own:
            out.load(RCX, state(HOSTS_DOUBT))
            out.put(Instruction.create_reg(Code.NOT_RM64, Register.RCX))
            out.registers(Code.AND_R64_RM64, Register.RAX, Register.RCX)
        out.number(Code.SHR_RM64_IMM8, Register.RAX, DOUBT.bit_length() - 1)
        out.add_secrets([piece])
    return out.take()


def note(loaded: Iterable[Bytes], flag: int) -> bytes:
    """Adds the shadows of what is loaded to the word at that offset in the state."""
    out = Writer()
    for _ in _shadows(out, loaded):
        out.write(Code.OR_RM64_R64, state(flag), Register.RAX)
    return out.take()


def _shadows(out: Writer, loaded: Iterable[Bytes]) -> Iterable[Bytes]:
    """Has the shadow of each piece in `rax` in its turn."""
    for piece in (piece for place in loaded for piece in place.pieces()):
        out.load(RAX, piece)
        yield piece


def on_call(flag: int) -> bytes:
    """Sets the word at that offset in the state, if the caller is a host whose stores are in doubt."""
    return _put_in_doubt(state(flag), False)


@cache
def on_decision() -> bytes:
    """For an instruction of the host whose effect `decides`."""
    out = Writer()
    out.load(RAX, state(STEERS))
    out.clear_rax_if(is_in_files=True)
    out.number(Code.SHL_RM64_IMM8, Register.RAX, DOUBT.bit_length() - 1)
    out.add_bits([state(HOSTS_DOUBT)])
    return out.take()


def on_store(instruction: Instruction, stored: tuple[Bytes, ...]) -> tuple[bytes, int | None]:
    """For the host. Also gives the number of a register, if that has to be at `STORED`."""
    if instruction.is_stack_instruction or instruction.is_string_instruction:
        return b"", None
    is_number = instruction.op1_kind == OpKind.IMMEDIATE32TO64 and 0 != instruction.immediate32to64 < _LOWEST_ADDRESS
    if stored[0].size < WORD or is_number or instruction.mnemonic in _MIXERS:
        return _put_in_doubt(stored[0], False), None
    source = instruction.op1_register if instruction.op1_kind == OpKind.REGISTER else Register.NONE
    if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVBE) and RegisterExt.is_gpr(source):
        return _put_in_doubt(stored[0], True), RegisterExt.number(source)
    return b"", None


@cache
def _put_in_doubt(place: Bytes, unless_pointer: bool) -> bytes:
    """A pointer may be null. It is spared, since a function that only passes it on does not show what it is."""
    out, value = Writer(), state(STORED).operand
    out.load(RAX, state(HOSTS_DOUBT))
    out.clear_rax_if(is_in_files=True)
    if unless_pointer:
        out.put(Instruction.create_mem_i32(Code.CMP_RM64_IMM8, value, 0))
        out.registers(Code.CMOVE_R64_RM64, Register.RAX, Register.RCX)
        out.put(Instruction.create_mem_i32(Code.SUB_RM64_IMM32, value, _LOWEST_ADDRESS))
        out.put(Instruction.create_mem_i32(Code.SHR_RM64_IMM8, value, _ADDRESS_BITS))
        out.registers(Code.CMOVE_R64_RM64, Register.RAX, Register.RCX)
    out.add_bits([place])
    return out.take()
