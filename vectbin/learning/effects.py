"""Machine code that does to the shadow what one instruction does to secrets.

A move copies its bytes' shadows, and any other instruction makes all its results secret if one input is. A branch
spreads nothing.
"""

from typing import NamedTuple

from iced_x86 import (
    Code,
    FlowControl,
    Instruction,
    InstructionInfo,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
    RflagsBits,
)

from vectbin.learning.shadow import (
    ADDRESS,
    ADDRESS_REGISTERS,
    FLAGS,
    LARGEST_OPERAND,
    MET,
    RAX,
    RCX,
    SECRET_MASK,
    STEERS,
    WORD,
    Bytes,
    Writer,
    of_register,
    state,
)
from vectbin.verification.tracer.instrument import EffectiveAddress
from vectbin.verification.tracer.observer import INFO

_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE, OpAccess.COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_FLAG_GROUPS = (RflagsBits.CF, RflagsBits.OF, RflagsBits.ZF | RflagsBits.SF | RflagsBits.PF)


def _mnemonics(names: str) -> frozenset[int]:
    both = (getattr(Mnemonic, prefix + name, None) for name in names.upper().split() for prefix in ("", "V"))
    return frozenset(filter(None, both))


_MOVES = _mnemonics("""mov movzx movd movq movups movaps movupd movapd movdqa movdqu movdqa32 movdqa64 movdqu8 movdqu16
    movdqu32 movdqu64 lddqu movnti movntdq movntps movntdqa movsb movsw movsd movsq movss stosb stosw stosd stosq push
    pop leave""")
_JOINS = _mnemonics("punpcklqdq movlhps movhps")
"""How compilers store a pointer and a length at once."""
_OFFSETS = _mnemonics("add sub lea inc dec neg and")
"""They make a pointer of one pointer, and a length of two."""
_IGNORED = _mnemonics("nop zeroupper endbr64 ret")
_DIVISIONS = _mnemonics("div idiv")
_SCANS = _mnemonics("bsf bsr")


class Effect(NamedTuple):
    addresses: tuple[EffectiveAddress, ...]
    code: bytes
    computes: bool
    """Whether it leaves in `rax` if a secret went into a computation."""
    shows: bool
    """Whether it leaves in `STEERS` if an observer saw a secret."""
    decides: bool = False
    """Whether such a secret goes no further, though it has a say in what happens next."""
    loaded: tuple[Bytes, ...] = ()
    stored: tuple[Bytes, ...] = ()


def effect_of(instruction: Instruction, notes_reads: bool, is_own: bool) -> Effect:
    """With `notes_reads`, it keeps `READ`. It `is_own` if it is in the files."""
    if instruction.mnemonic in _IGNORED or instruction.is_save_restore_instruction:
        return Effect((), b"", False, False)
    return _Operands(instruction, INFO.info(instruction)).effect(notes_reads, is_own)


class _Operands:
    def __init__(self, instruction: Instruction, info: InstructionInfo) -> None:
        self._instruction, self._out = instruction, Writer()
        self._addresses: list[EffectiveAddress] = []
        self._sources: list[Bytes] = []
        self._results: list[Bytes] = []
        indices = set[int]()
        for use in info.used_memory():
            indices.update(map(RegisterExt.full_register, filter(None, (use.base, use.index))))
            size = MemorySizeExt.size(use.memory_size)
            if 0 < size <= LARGEST_OPERAND and not instruction.is_vsib and len(self._addresses) < 2:
                place = Bytes(ADDRESS_REGISTERS[len(self._addresses)][0], 0, size)
                self._addresses.append(EffectiveAddress(use.base, use.index, use.scale, use.displacement, use.segment))
                self._add(place, use.access)
        self._indices = list(filter(None, map(of_register, sorted(indices))))
        named = (n for n in range(instruction.op_count) if instruction.op_kind(n) == OpKind.REGISTER)
        indices -= {RegisterExt.full_register(instruction.op_register(n)) for n in named}
        reads, writes = list[Bytes](), list[Bytes]()
        for used in info.used_registers():
            part, access = of_register(used.register), used.access
            if part and RegisterExt.full_register(used.register) not in indices:
                is_scan = access == OpAccess.COND_WRITE and instruction.mnemonic in _SCANS
                reads += [part] * (access in _READS and not is_scan)
                writes += [part] * (access in _WRITES)
        self._sources, self._results = self._sources + reads, self._results + writes
        if instruction.mnemonic in _MOVES:
            self._as_move(info)

    def _add(self, place: Bytes, access: int) -> None:
        self._sources += [place] * (access in _READS)
        self._results += [place] * (access in _WRITES)

    def _as_move(self, info: InstructionInfo) -> None:
        """Leave out the registers that only make its address, even if it overwrites one of them."""
        instruction, memory = self._instruction, [place for place in self._sources if place.base != Register.RSI]
        if instruction.mnemonic == Mnemonic.LEAVE:
            self._results = list(filter(None, [of_register(Register.RBP)]))
        elif memory and not instruction.op_mask and info.op0_access != OpAccess.READ_WRITE:
            self._sources = memory
        elif instruction.op_count == 2 and instruction.op1_kind == OpKind.REGISTER and not instruction.op_mask:
            self._sources = list(filter(None, [of_register(instruction.op1_register)]))

    def effect(self, notes_reads: bool, is_own: bool) -> Effect:
        instruction, out = self._instruction, self._out
        loaded = [place for place in self._sources if place.base != Register.RSI]
        for piece in (piece for place in loaded for piece in place.pieces()) if notes_reads else ():
            out.load(RAX, piece)
            out.note_read(piece)
        flags = [state(FLAGS + n, 1) for n, group in enumerate(_FLAG_GROUPS) if instruction.rflags_read & group]
        is_transfer = instruction.flow_control != FlowControl.NEXT
        shown = self._indices + (self._sources + flags) * (is_transfer or instruction.mnemonic in _DIVISIONS)
        shows = bool(shown) and instruction.mnemonic != Mnemonic.SYSCALL
        if shows:
            out.gather(shown)
            out.fill([state(STEERS)])
        # In the host it is mostly an interpreter's pointer, by which all of its heap would become secret.
        is_hosts_field = (
            not (is_own or instruction.memory_index) and MemorySizeExt.size(instruction.memory_size) == WORD
        )
        extra = []
        if self._indices and not is_transfer:
            if loaded:
                out.pointer_among(self._indices)
                out.put(Instruction.create_reg_i32(Code.SHR_RM32_IMM8, Register.ECX, 1))
                out.read(Code.IMUL_R64_RM64, Register.RCX, state(SECRET_MASK))
                out.registers(Code.OR_R64_RM64, Register.RAX, Register.RCX)
                # The bytes stay secret for whoever is handed them next.
                out.add_secrets(loaded if is_own else self._copied(loaded[0]), RCX)
            if is_hosts_field:
                out.clear_rax_if(is_in_files=False)
            out.fill(extra := [state(ADDRESS)])
        computes = False
        if is_transfer:
            out.gather(())
            out.fill(self._results + [x for x in [of_register(Register.RAX)] if x and not instruction.op_count])
        elif not self._copy(extra):
            computes = self._compute(self._sources + flags + extra)
        decides = shows and (is_transfer or (is_hosts_field and bool(loaded)))
        stored = tuple(place for place in self._results if place.base != Register.RSI)
        return Effect(tuple(self._addresses), out.take(), computes, shows, decides, tuple(loaded), stored)

    def _copied(self, loaded: Bytes) -> list[Bytes]:
        """The C library's wider loads read past the end of a string."""
        return [loaded._replace(size=min(loaded.size, 2 * WORD))] * (self._instruction.mnemonic in _MOVES)

    def _copy(self, extra: list[Bytes]) -> bool:
        """Whether it is a move. `extra` is what its address adds to each byte."""
        instruction, out = self._instruction, self._out
        if len(self._results) != 1 or instruction.op_mask:
            return False
        (result,), sources = self._results, self._sources
        if instruction.mnemonic in _JOINS and result.base == Register.RSI and instruction.op0_register:
            low, high = (self._operand(number) for number in range(instruction.op_count)[-2:])
            if RegisterExt.size(instruction.op0_register) != 2 * WORD or not (low and high):
                return False
            pairs = [(high._replace(size=WORD), WORD), (low._replace(size=WORD), 0)]
        elif instruction.mnemonic in _MOVES and len(sources) == 1:
            size = min(sources[0].size, result.size, {Mnemonic.MOVD: 4, Mnemonic.MOVQ: 8}.get(instruction.mnemonic, 64))
            pairs = [(piece, piece.offset - sources[0].offset) for piece in sources[0]._replace(size=size).pieces()]
        else:
            return False
        end = 0
        for piece, offset in pairs:
            out.load(RAX, piece)
            for place in extra:
                out.read(Code.OR_R64_RM64, Register.RAX, place)
            if piece.base != Register.RSI and not instruction.is_stack_instruction:
                out.write(Code.ADD_RM64_R64, state(MET), Register.RAX)
            out.fill([Bytes(result.base, result.offset + offset, piece.size)])
            end = max(end, offset + piece.size)
        if end < result.size:
            out.gather(())
            out.fill([Bytes(result.base, result.offset + end, result.size - end)])
        return True

    def _operand(self, number: int) -> Bytes | None:
        if self._instruction.op_kind(number) == OpKind.REGISTER:
            return of_register(self._instruction.op_register(number))
        return Bytes(Register.RDX, 0, WORD)

    def _compute(self, inputs: list[Bytes]) -> bool:
        instruction, out = self._instruction, self._out
        is_choice = bool(instruction.condition_code) and len(self._sources) > 1
        out.gather(inputs)
        if inputs:
            out.write(Code.ADD_RM64_R64, state(MET), Register.RAX)
        modified = [n for n, group in enumerate(_FLAG_GROUPS) if instruction.rflags_modified & group]
        out.fill([state(FLAGS, 4)] if len(modified) == len(_FLAG_GROUPS) else [state(FLAGS + n, 1) for n in modified])
        words = [place for place in self._sources if place.size == WORD]
        if words and (is_choice or instruction.mnemonic in _OFFSETS):
            out.pointer_among(words, Code.OR_R8_RM8 if is_choice else Code.XOR_R8_RM8)
            out.registers(Code.OR_R64_RM64, Register.RAX, Register.RCX)
        out.fill(self._results)
        return bool(inputs) and instruction.mnemonic not in _MOVES
