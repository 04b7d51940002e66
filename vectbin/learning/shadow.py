"""Machine code that does to a shadow of the registers and of memory what one instruction does to secrets.

Each byte has a shadow byte. It holds `SECRET` if the byte was computed from a secret, and the first byte of a pointer
holds `POINTER` if all that it points to is secret, which is how a secret of unknown length is followed. A move copies
its bytes' shadows, and any other instruction makes all its results secret if one input is. A branch spreads nothing.
`DOUBT` is for the bytes that a secret store of unknown extent may have hit. A load of data makes those `SECRET`.

The code runs before its instruction. It finds the thread's state at `rsi`, and the instruction's addresses in `rdx` and
`rdi`. It may change those two, `rax`, `rcx` and the flags.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from iced_x86 import (
    Code,
    Encoder,
    FlowControl,
    Instruction,
    InstructionInfo,
    MemoryOperand,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
    RflagsBits,
)

from vectbin.support import cpu
from vectbin.verification.tracer.instrument import HIGH_BYTES, EffectiveAddress
from vectbin.verification.tracer.observer import INFO
from vectbin.verification.tracer.ptrace import Tracee

SECRET, POINTER, DOUBT = 1, 2, 4
SECRET_WORD = int.from_bytes(bytes([SECRET]) * 8, "little")

_SHADOW_BIT, _READ_BIT, ADDRESS_BITS = 44, 43, 32
MEMORY = 1 << _SHADOW_BIT
"""The shadow of all memory, by the low half of an address."""
READ = MEMORY | 1 << _READ_BIT
"""The same again, where each read adds the shadow that it found."""

# Offsets in a thread's state. All before REGISTERS_END is public when it is zero.
_GENERAL, _FLAGS, _OTHERS, _VECTORS, REGISTERS_END = 0, 0x80, 0x100, 0x200, 0xA00
SECRET_MASK, STEERS, ADDRESS, CALLER, ARRIVALS, DEPTH, MET, UNUSED, SLOTS = range(REGISTERS_END, REGISTERS_END + 72, 8)
"""`CALLER` is for the last transfer in the files, `DEPTH` the stack pointer there, and `ARRIVALS` how many calls from
outside to let pass. `MET` changes whenever a secret is loaded or computed with.
"""

_WORD = 8
_LARGEST_OPERAND = 64
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE, OpAccess.COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_FLAG_GROUPS = (RflagsBits.CF, RflagsBits.OF, RflagsBits.ZF | RflagsBits.SF | RflagsBits.PF)
_LOADS = {8: Code.MOV_R64_RM64, 4: Code.MOV_R32_RM32, 2: Code.MOVZX_R32_RM16, 1: Code.MOVZX_R32_RM8}
_STORES = {8: Code.MOV_RM64_R64, 4: Code.MOV_RM32_R32, 2: Code.MOV_RM16_R16, 1: Code.MOV_RM8_R8}
_ORS = {8: Code.OR_RM64_R64, 4: Code.OR_RM32_R32, 2: Code.OR_RM16_R16, 1: Code.OR_RM8_R8}
_RAX = {8: Register.RAX, 4: Register.EAX, 2: Register.AX, 1: Register.AL}
_RCX = {8: Register.RCX, 4: Register.ECX, 2: Register.CX, 1: Register.CL}
_ADDRESS_REGISTERS = ((Register.RDX, Register.EDX), (Register.RDI, Register.EDI))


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


class Bytes(NamedTuple):
    """A part of the shadow."""

    base: int
    offset: int
    size: int

    def pieces(self) -> Iterator["Bytes"]:
        sizes = [_WORD] * (self.size // _WORD) + [size for size in (4, 2, 1) if self.size & size]
        for number, size in enumerate(sizes):
            yield Bytes(self.base, self.offset + sum(sizes[:number]), size)

    @property
    def operand(self) -> MemoryOperand:
        return MemoryOperand(self.base, displ=self.offset, displ_size=1)


def of_address(address: int, plane: int = MEMORY) -> int:
    return plane + address % (1 << ADDRESS_BITS)


def add(thread: Tracee, addresses: range, bit: int) -> None:
    held = thread.read(at := of_address(addresses.start), len(addresses))
    thread.write(at, held.translate(_with_bit(bit)))


@cache
def _with_bit(bit: int) -> bytes:
    return bytes(byte | bit for byte in range(256))


def state(offset: int, size: int = _WORD) -> Bytes:
    return Bytes(Register.RSI, offset, size)


def of_register(register: int) -> Bytes | None:
    """None for the stack pointer and for those that hold no data."""
    number = RegisterExt.number(RegisterExt.full_register(register))
    if RegisterExt.is_gpr(register) and RegisterExt.full_register(register) != Register.RSP:
        return state(_GENERAL + _WORD * number + (register in HIGH_BYTES), RegisterExt.size(register))
    if RegisterExt.is_vector_register(register):
        return state(_VECTORS + _LARGEST_OPERAND * number, min(RegisterExt.size(register), cpu.vector_bytes()))
    if RegisterExt.is_k(register) or RegisterExt.is_mm(register):
        return state(_OTHERS + _WORD * (number + 8 * RegisterExt.is_mm(register)))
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
            self.write(_STORES[piece.size], piece, _RAX[piece.size])

    def add_secrets(self, places: Iterable[Bytes], register: dict[int, int] = _RAX) -> None:
        """Those of a register."""
        self.read(Code.AND_R64_RM64, register[_WORD], state(SECRET_MASK))
        for piece in (piece for place in places for piece in place.pieces()):
            self.write(_ORS[piece.size], piece, register[piece.size])

    def gather(self, places: Iterable[Bytes]) -> None:
        """Leave in `rax` the shadow of a secret word if any of these has a secret byte, and else zero."""
        self.registers(Code.XOR_R32_RM32, Register.EAX, Register.EAX)
        pieces = [piece for place in places for piece in place.pieces()]
        for piece in pieces:
            if piece.size == _WORD:
                self.read(Code.OR_R64_RM64, Register.RAX, piece)
            else:
                self.load(_RCX, piece)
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

    def to_shadow(self, wide: int, narrow: int) -> None:
        self.registers(Code.MOV_R32_RM32, narrow, narrow)
        self.number(Code.BTS_RM64_IMM8, wide, _SHADOW_BIT)

    def note_read(self, place: Bytes) -> None:
        self.number(Code.BTC_RM64_IMM8, place.base, _READ_BIT)
        self.write(_ORS[place.size], place, _RAX[place.size])
        self.number(Code.BTC_RM64_IMM8, place.base, _READ_BIT)


class Effect(NamedTuple):
    addresses: tuple[EffectiveAddress, ...]
    code: bytes
    computes: bool
    """Whether it leaves in `rax` if a secret went into a computation."""
    shows: bool
    """Whether it leaves in `STEERS` if an observer saw a secret."""
    loaded: tuple[Bytes, ...] = ()


def effect_of(instruction: Instruction, notes_reads: bool, is_own: bool) -> Effect:
    """With `notes_reads`, it keeps `READ`. It `is_own` if it is in the files."""
    if instruction.mnemonic in _IGNORED or instruction.is_save_restore_instruction:
        return Effect((), b"", False, False)
    return _Operands(instruction, INFO.info(instruction)).effect(notes_reads, is_own)


def on_doubt(loaded: Iterable[Bytes], flag: int | None) -> bytes:
    """Code that adds the shadows of what is loaded to the word at `flag` in the state, or else ends their doubt."""
    out = Writer()
    for piece in (piece for place in loaded for piece in place.pieces()):
        out.to_shadow(piece.base, dict(_ADDRESS_REGISTERS)[piece.base])
        out.load(_RAX, piece)
        if flag is None:
            out.number(Code.SHR_RM64_IMM8, Register.RAX, DOUBT.bit_length() - 1)
            out.add_secrets([piece])
        else:
            out.write(Code.OR_RM64_R64, state(flag), Register.RAX)
    return out.take()


def swallow(registers: Iterable[int]) -> bytes:
    """Code that leaves in `STEERS` if one of the registers is secret, and makes them public."""
    out, places = Writer(), list(filter(None, map(of_register, registers)))
    out.gather(places)
    out.fill([state(STEERS)])
    out.gather(())
    out.fill(places)
    return out.take()


def _at_return_address(offset: int) -> Writer:
    """Code that points `rcx` to the word of `READ` for a slot of the stack."""
    out = Writer()
    out.read(Code.LEA_R32_M, Register.ECX, Bytes(Register.RSP, offset, _WORD))
    out.number(Code.BTS_RM64_IMM8, Register.RCX, _SHADOW_BIT)
    out.number(Code.BTS_RM64_IMM8, Register.RCX, _READ_BIT)
    return out


def before_call(flag: int) -> bytes:
    """Has `before_return` set the dword at that offset in the state, if the call meets a secret. Both borrow `READ`."""
    out = _at_return_address(-_WORD)
    out.load(_RAX, state(MET, 4))
    out.fill([Bytes(Register.RCX, 0, 4)])
    out.put(Instruction.create_mem_i32(Code.MOV_RM32_IMM32, Bytes(Register.RCX, 4, 4).operand, flag - UNUSED))
    return out.take()


@cache
def before_return() -> bytes:
    out = _at_return_address(0)
    out.load(_RAX, kept := Bytes(Register.RCX, 0, _WORD))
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
            if 0 < size <= _LARGEST_OPERAND and not instruction.is_vsib and len(self._addresses) < 2:
                place = Bytes(_ADDRESS_REGISTERS[len(self._addresses)][0], 0, size)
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
        for names, _ in zip(_ADDRESS_REGISTERS, self._addresses, strict=False):
            out.to_shadow(*names)
        loaded = [place for place in self._sources if place.base != Register.RSI]
        for piece in (piece for place in loaded for piece in place.pieces()) if notes_reads else ():
            out.load(_RAX, piece)
            out.note_read(piece)
        flags = [state(_FLAGS + n, 1) for n, group in enumerate(_FLAG_GROUPS) if instruction.rflags_read & group]
        is_transfer = instruction.flow_control != FlowControl.NEXT
        shown = self._indices + (self._sources + flags) * (is_transfer or instruction.mnemonic in _DIVISIONS)
        shows = bool(shown) and instruction.mnemonic != Mnemonic.SYSCALL
        if shows:
            out.gather(shown)
            out.fill([state(STEERS)])
        extra = []
        if self._indices and not is_transfer:
            if loaded:
                out.pointer_among(self._indices)
                out.put(Instruction.create_reg_i32(Code.SHR_RM32_IMM8, Register.ECX, 1))
                out.read(Code.IMUL_R64_RM64, Register.RCX, state(SECRET_MASK))
                out.registers(Code.OR_R64_RM64, Register.RAX, Register.RCX)
                # The bytes stay secret for whoever is handed them next.
                out.add_secrets(loaded * (is_own or self._is_exact_copy(loaded)), _RCX)
            if not is_own and MemorySizeExt.size(instruction.memory_size) == _WORD:
                # In the host it is mostly an interpreter's pointer, by which all of its heap would become secret.
                out.load(_RCX, state(CALLER, 4))
                out.number(Code.SUB_RM32_IMM32, Register.ECX, UNUSED)
                out.registers(Code.CMOVE_R64_RM64, Register.RAX, Register.RCX)
            out.fill(extra := [state(ADDRESS)])
        computes = False
        if is_transfer:
            out.gather(())
            out.fill(self._results + [x for x in [of_register(Register.RAX)] if x and not instruction.op_count])
        elif not self._copy(extra):
            computes = self._compute(self._sources + flags + extra)
        return Effect(tuple(self._addresses), out.take(), computes, shows, tuple(loaded))

    def _is_exact_copy(self, loaded: list[Bytes]) -> bool:
        """The C library's wider loads read past the end of a string."""
        return self._instruction.mnemonic in _MOVES and loaded[0].size <= 2 * _WORD

    def _copy(self, extra: list[Bytes]) -> bool:
        """Whether it is a move. `extra` is what its address adds to each byte."""
        instruction, out = self._instruction, self._out
        if len(self._results) != 1 or instruction.op_mask:
            return False
        (result,), sources = self._results, self._sources
        if instruction.mnemonic in _JOINS and result.base == Register.RSI and instruction.op0_register:
            low, high = (self._operand(number) for number in range(instruction.op_count)[-2:])
            if RegisterExt.size(instruction.op0_register) != 2 * _WORD or not (low and high):
                return False
            pairs = [(high._replace(size=_WORD), _WORD), (low._replace(size=_WORD), 0)]
        elif instruction.mnemonic in _MOVES and len(sources) == 1:
            size = min(sources[0].size, result.size, {Mnemonic.MOVD: 4, Mnemonic.MOVQ: 8}.get(instruction.mnemonic, 64))
            pairs = [(piece, piece.offset - sources[0].offset) for piece in sources[0]._replace(size=size).pieces()]
        else:
            return False
        end = 0
        for piece, offset in pairs:
            out.load(_RAX, piece)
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
        return Bytes(Register.RDX, 0, _WORD)

    def _compute(self, inputs: list[Bytes]) -> bool:
        instruction, out = self._instruction, self._out
        is_choice = bool(instruction.condition_code) and len(self._sources) > 1
        out.gather(inputs)
        if inputs:
            out.write(Code.ADD_RM64_R64, state(MET), Register.RAX)
        modified = [n for n, group in enumerate(_FLAG_GROUPS) if instruction.rflags_modified & group]
        out.fill([state(_FLAGS, 4)] if len(modified) == len(_FLAG_GROUPS) else [state(_FLAGS + n, 1) for n in modified])
        words = [place for place in self._sources if place.size == _WORD]
        if words and (is_choice or instruction.mnemonic in _OFFSETS):
            out.pointer_among(words, Code.OR_R8_RM8 if is_choice else Code.XOR_R8_RM8)
            out.registers(Code.OR_R64_RM64, Register.RAX, Register.RCX)
        out.fill(self._results)
        return bool(inputs) and instruction.mnemonic not in _MOVES
