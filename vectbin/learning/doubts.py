"""Machine code for the bytes that a secret may have decided, though none was copied there.

Those are the bytes that a secret store of unknown extent may have hit, and all the data that the host stores once it
has branched on enough of a secret to build a key that way. A load of data makes them secret. A load of a pointer, a
length or a mode does not, and only the analysis can tell which it is, so a wide load in the files is first noted.
"""

from collections.abc import Iterable
from functools import cache

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register, RegisterExt

from vectbin.analysis.domain.memory import SMALLEST_FIELD
from vectbin.learning import shadow
from vectbin.learning.shadow import DECISIONS, DOUBT, HOSTS_DOUBT, RAX, RCX, STEERS, STORED, Bytes, Writer, state

_ENOUGH_BRANCHES = 4
"""Between two calls of the files. Fewer are how a program checks a result."""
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
        out.to_shadow(piece.base, dict(shadow.ADDRESS_REGISTERS)[piece.base])
        out.load(RAX, piece)
        yield piece


@cache
def on_call() -> bytes:
    out = Writer()
    out.put(Instruction.create_mem_i32(Code.MOV_RM64_IMM32, state(DECISIONS).operand, 0))
    return out.take()


@cache
def on_decision(is_branch: bool) -> bytes:
    """For an instruction of the host whose effect `decides`. One load is enough."""
    out, enough = Writer(), _ENOUGH_BRANCHES if is_branch else 1
    out.load(RAX, state(STEERS, 1))
    out.clear_rax_if(is_in_files=True)
    out.write(Code.ADD_RM64_R64, state(DECISIONS), Register.RAX)
    out.number(Code.SHL_RM64_IMM8, Register.RAX, DOUBT.bit_length() - 1)
    out.read(Code.IMUL_R64_RM64, Register.RAX, state(shadow.SECRET_MASK))
    out.put(Instruction.create_mem_i32(Code.CMP_RM64_IMM8, state(DECISIONS).operand, enough))
    out.registers(Code.CMOVB_R64_RM64, Register.RAX, Register.RCX)
    out.add_bits([state(HOSTS_DOUBT)])
    return out.take()


def on_store(instruction: Instruction, stored: tuple[Bytes, ...]) -> tuple[bytes, int | None]:
    """For the host. Also gives the number of a register, if that has to be at `STORED`."""
    if instruction.is_stack_instruction or instruction.is_string_instruction:
        return b"", None
    if stored[0].size < SMALLEST_FIELD or instruction.mnemonic in _MIXERS:
        return _put_in_doubt(stored[0], False), None
    source = instruction.op1_register if instruction.op1_kind == OpKind.REGISTER else Register.NONE
    if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVBE) and RegisterExt.is_gpr(source):
        return _put_in_doubt(stored[0], True), RegisterExt.number(source)
    return b"", None


@cache
def _put_in_doubt(place: Bytes, if_large: bool) -> bytes:
    """The top byte of a pointer, a length or a mode is 0 or -1."""
    out = Writer()
    out.load(RAX, state(HOSTS_DOUBT))
    out.clear_rax_if(is_in_files=True)
    if if_large:
        top = state(STORED + place.size - 1, 1).operand
        out.put(Instruction.create_mem(Code.INC_RM8, top))
        out.put(Instruction.create_mem_i32(Code.CMP_RM8_IMM8, top, 2))
        out.registers(Code.CMOVB_R64_RM64, Register.RAX, Register.RCX)
    out.add_bits([place])
    return out.take()
