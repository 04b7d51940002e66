"""Copy each block with code that follows secrets through it, and notes in place which instructions met one."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from iced_x86 import Code, Decoder, FlowControl, Instruction, Mnemonic, Register, RegisterExt

from vectbin.analysis.domain.memory import SMALLEST_FIELD
from vectbin.learning import doubts, returns, shadow
from vectbin.learning.effects import Effect, effect_of
from vectbin.learning.marks import ARGUMENTS, Mark, marking
from vectbin.learning.modules import Modules, swallow
from vectbin.learning.shadow import Writer, state
from vectbin.options import Channels
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.failure import TooLong
from vectbin.verification.tracer.instrument import EffectiveAddress, Observable
from vectbin.verification.tracer.translate import Translator

STATE = agent.WORDS
"""A thread's state takes the place of its log of observations, which stays empty."""
COMPUTED, SHOWED, INDEX_BITS, TIMES, WAS_BUSY, LOADED, CALLED_IN_DOUBT, _SLOT_BYTES = range(0, 64, 8)
"""In the slot of each instruction of the files: whether it computed with a secret; whether it showed one, itself or in
other code that it called; if it is probed, the bits that were set in its index, and how often it ran; whether a
secret was met before its call returned; the shadows that it loaded; and for a function's first, whether a host in doubt
called it.
"""
_RAX, _RCX, _RDX, _RSI, _RDI = 0, 1, 2, 6, 7
_BORROWED = {number: agent.RECORD + 8 * number for number in (_RAX, _RCX, _RDX, _RSI, _RDI)}
_SAVED_FLAGS = agent.RECORD + 64
_PARTS = agent.RECORD + 72
_SET_ALL_FLAGS = {Mnemonic.ADD, Mnemonic.SUB, Mnemonic.CMP, Mnemonic.AND, Mnemonic.OR, Mnemonic.XOR, Mnemonic.TEST}


class Hooks(NamedTuple):
    """What is to be done at an instruction of the files, which is mostly a function's first."""

    marks: tuple[Mark, ...] = ()
    is_probed: bool = False
    takes_data: bool = False
    """Whether it is a load that ends the doubt of its bytes."""


class Plan(NamedTuple):
    """What the blocks of a run do besides following secrets. The addresses are the image's."""

    starts: Collection[int]
    """Those of all functions."""
    hooks: Mapping[int, Hooks]
    notes_reads: bool
    """Whether they keep `shadow.READ`. If not, they note which calls meet a secret."""


@lru_cache(maxsize=1 << 16)
def _effect(raw: bytes, notes_reads: bool, is_own: bool) -> Effect:
    return effect_of(Decoder(64, raw).decode(), notes_reads, is_own)


class TaintTranslator(Translator):
    def __init__(self, locate: Callable[[int], int | None], plan: Plan) -> None:
        """`locate` gives the image's address for one in the process."""
        super().__init__(Channels())
        self._locate, self._plan, self._notes_reads = locate, plan, plan.notes_reads
        self._pending = bytearray()
        """The code for instructions that have no address. It need not run before the next one that has."""
        self._is_first = True
        self._flags_are_dead: set[int] = set()
        """Before these instructions of the block in hand."""
        self.slots: dict[int, int] = {}
        """By an instruction's address in the image, its offset in the state."""
        self.modules = Modules()
        self.ends: list[tuple[int | None, int | None]] = []
        """The image's addresses of each block's first and last instruction, which outlast the file's unloading."""
        self.end = shadow.SLOTS
        self.probes: dict[int, tuple[int, int]] = {}
        """By the address after its trap: the instruction, and the offset of its countdown, which may be `ARRIVALS`."""

    def translate(self, address: int, window: bytes) -> None:
        self._flags_are_dead = set(_with_dead_flags(Decoder(64, window, ip=address)))
        super().translate(address, window)

    def _observe(self, instruction: Instruction, first_word: int) -> list[tuple[Observable, int]]:
        at, raw = self._locate(instruction.ip), self.instructions[instruction.ip]
        hooks = Hooks() if at is None else self._plan.hooks.get(at, Hooks())
        if at is not None and (hooks.marks or hooks.is_probed or at in self._plan.starts):
            self._flush()
            self._enter(at, hooks)
        if sizes := self.modules.allocator.get(instruction.ip):
            self._pending += swallow(sizes) + _SHOW_FOR_CALLER
        if instruction.is_string_instruction:
            raw = raw.translate(None, b"\xf2\xf3")
        effect = _effect(raw, self._notes_reads, at is not None)
        if effect.loaded and not instruction.is_stack_instruction:
            if hooks.takes_data or effect.loaded[0].size < SMALLEST_FIELD:
                self._pending += doubts.end(effect.loaded, at is not None)
            elif at is not None:
                self._pending += doubts.note(effect.loaded, self._slot(at) + LOADED)
        if at is not None and hooks.is_probed and effect.shows and effect.addresses and instruction.memory_index:
            self._note_index(instruction, at)
        self._pending += effect.code
        if at is None:
            self._note_outside(instruction, effect)
        else:
            self._note(instruction, at, effect)
        if not self._notes_reads and (instruction.is_call_near or instruction.is_call_near_indirect):
            self._pending += returns.before_call(shadow.UNUSED if at is None else self._slot(at) + WAS_BUSY)
        elif not self._notes_reads and instruction.mnemonic == Mnemonic.RET:
            self._pending += returns.before_return()
        if effect.addresses:
            self._flush(effect.addresses, instruction)
        self._is_first &= instruction.mnemonic == Mnemonic.ENDBR64
        return []

    def _note_outside(self, instruction: Instruction, effect: Effect) -> None:
        """What other code shows is put down to the last call out of the files."""
        self._pending += _SHOW_FOR_CALLER * effect.shows
        self._pending += returns.before_outer_return() * (instruction.mnemonic == Mnemonic.RET)
        if effect.decides and not self.modules.is_c_library(instruction.ip):
            self._pending += doubts.on_decision()
        elif effect.stored:
            code, register = doubts.on_store(instruction, effect.stored)
            self._pending += code
            if register is not None:
                self._out.store(STATE + shadow.STORED, register)

    def _note(self, instruction: Instruction, at: int, effect: Effect) -> None:
        flow = instruction.flow_control
        is_stub = self._is_first and flow == FlowControl.INDIRECT_BRANCH and instruction.is_ip_rel_memory_operand
        is_transfer = flow != FlowControl.NEXT and not is_stub
        if not (effect.computes or effect.shows or is_transfer):
            return
        slot = self._slot(at)
        self._pending += _at_state(b"\x48\x09\x86", slot + COMPUTED) * effect.computes  # or [rsi + slot], rax
        if effect.shows:
            self._pending += _at_state(b"\x48\x8b\x86", shadow.STEERS) + _at_state(b"\x48\x09\x86", slot + SHOWED)
        if is_transfer:
            blamed = (
                shadow.UNUSED
                if flow == FlowControl.RETURN
                else slot + (COMPUTED if flow == FlowControl.CONDITIONAL_BRANCH else SHOWED)
            )
            self._pending += _at_state(b"\xc7\x86", shadow.CALLER) + struct.pack("<I", blamed)
            self._pending += _at_state(b"\x48\x89\xa6", shadow.DEPTH)  # mov [rsi + DEPTH], rsp

    def _note_index(self, instruction: Instruction, at: int) -> None:
        """Either of its two registers may be the index, so add up the bits of the smaller."""
        base, index = (RegisterExt.full_register(x) for x in (instruction.memory_base, instruction.memory_index))
        if not (RegisterExt.is_gpr(base) and RegisterExt.is_gpr(index)):
            return
        self._out.store(_PARTS, RegisterExt.number(base))
        self._out.store(_PARTS + 8, RegisterExt.number(index))
        self._pending += _smaller_part(instruction.memory_index_scale) + _at_state(
            b"\x48\x09\x86", self._slot(at) + INDEX_BITS
        )
        self._pending += _at_state(b"\x48\xff\x86", self._slot(at) + TIMES)  # inc qword ptr [rsi + slot]

    def _slot(self, at: int) -> int:
        if at not in self.slots:
            self.slots[at] = self._reserve(_SLOT_BYTES)
        return self.slots[at]

    def _reserve(self, size: int) -> int:
        if STATE + self.end + size > agent.WORDS_END:
            raise TooLong("ran more code than the recorder has room for")
        self.end += size
        return self.end - size

    def _number(self, addresses: list[int], first_word: int) -> int:
        self._flush()
        self._is_first = True
        self.ends.append((self._locate(addresses[0]), self._locate(addresses[-1])))
        return super()._number(addresses, first_word)

    def _flush(self, addresses: tuple[EffectiveAddress, ...] = (), instruction: Instruction | None = None) -> None:
        if not self._pending:
            return
        out, borrowed = self._out, [_RAX, _RCX, _RSI, *(_RDX, _RDI)[: len(addresses)]]
        for number in borrowed:
            out.store(_BORROWED[number], number)
        for position, address in enumerate(addresses):
            if instruction and instruction.is_ip_rel_memory_operand and not address.base:
                address = address._replace(displacement=instruction.ip_rel_memory_address)
            out.address_to_rax(address)
            if position < len(addresses) - 1:
                out.store(agent.KEPT_ADDRESS, _RAX)
                out.load(_RAX, _BORROWED[_RAX])
        if addresses:
            self.code += b"\x48\x89\xc7" if addresses[1:] else b"\x48\x89\xc2"  # mov rdi or rdx, rax
        if addresses[1:]:
            out.load(_RDX, agent.KEPT_ADDRESS)
        keeps_flags = not (instruction and instruction.ip in self._flags_are_dead)
        self._prepare(keeps_flags)
        for modrm, address in zip(b"\x14\x3c", addresses, strict=False):
            if address.segment == Register.FS:
                self.code += b"\x64\x48\x03" + bytes([modrm, 0x25]) + bytes(4)  # add rdx or rdi, fs:[0]
        self.code += _to_shadows(len(addresses)) + self._pending
        self._pending.clear()
        self._restore(borrowed, keeps_flags)

    def _prepare(self, keeps_flags: bool = True) -> None:
        if keeps_flags:
            self.code += b"\x9f\x0f\x90\xc0"  # lahf; seto al
            self._out.store(_SAVED_FLAGS, _RAX)
        self._out.relative(b"\x48\x8d\x35", STATE)  # lea rsi

    def _restore(self, borrowed: list[int], keeps_flags: bool = True) -> None:
        if keeps_flags:
            self._out.load(_RAX, _SAVED_FLAGS)
            self.code += b"\x04\x7f\x9e"  # add al, 0x7f; sahf
        for number in borrowed:
            self._out.load(number, _BORROWED[number])

    def _enter(self, function: int, hooks: Hooks) -> None:
        for mark in hooks.marks:
            self._mark(mark)
        if function in self._plan.starts:
            self._trap_arrival(function)
            self._pending += doubts.on_call(self._slot(function) + CALLED_IN_DOUBT)
        if hooks.is_probed:
            self._trap(function, self._reserve(_SLOT_BYTES))

    def _trap_arrival(self, function: int) -> None:
        """Only if the files have returned since their last transfer, so that this call comes from outside."""
        self._out.store(agent.BORROWED, _RCX)
        self._out.load(_RCX, STATE + shadow.CALLER)
        self.code += _at_state(b"\x8d\x89", -shadow.UNUSED) + b"\xe3\x09"  # lea ecx, [rcx - UNUSED]; jrcxz
        self._out.load(_RCX, agent.BORROWED)
        self.code += b"\xeb\x00"  # jmp over the rest
        start = len(self.code)
        self._out.load(_RCX, agent.BORROWED)
        self._trap(function, shadow.ARRIVALS)
        self.code[start - 1] = len(self.code) - start

    def _trap(self, at: int, countdown: int) -> None:
        """Without touching the flags: trap if the count is 0, and else lower it."""
        self._out.store(agent.BORROWED, _RCX)
        self._out.load(_RCX, STATE + countdown)
        self.code += b"\xe3\x02\xeb\x0a"  # jrcxz, over a jump over the trap
        self._out.load(_RCX, agent.BORROWED)
        self.code += b"\xcc"
        self.probes[agent.CODE + len(self.code)] = at, countdown
        self.code += b"\xeb\x12\x48\x8d\x49\xff"  # jmp over the rest; lea rcx, [rcx - 1]
        self._out.store(STATE + countdown, _RCX)
        self._out.load(_RCX, agent.BORROWED)

    def _mark(self, mark: Mark) -> None:
        out, index = self._out, mark.place.index
        for number, saved in _BORROWED.items():
            out.store(saved, number)
        if index < len(ARGUMENTS):
            out.encode(Instruction.create_reg_reg(Code.MOV_R64_RM64, Register.RDX, ARGUMENTS[index]))
        self._prepare()
        self.code += marking(mark)
        self._restore(list(_BORROWED))


def _with_dead_flags(code: Iterable[Instruction]) -> Iterator[int]:
    """The instructions, up to the first transfer, from which on the flags are set before they are read."""
    waiting: list[int] = []
    for instruction in code:
        if instruction.flow_control != FlowControl.NEXT:
            return
        waiting = [] if instruction.rflags_read else [*waiting, instruction.ip]
        if instruction.mnemonic in _SET_ALL_FLAGS:
            yield from waiting
            waiting = []


@cache
def _to_shadows(addresses: int) -> bytes:
    writer = Writer()
    for names in shadow.ADDRESS_REGISTERS[:addresses]:
        writer.to_shadow(*names)
    return writer.take()


@cache
def _smaller_part(scale: int) -> bytes:
    """Code that leaves in `rax` the base or the scaled index, as `_PARTS` has them."""
    writer = Writer()
    writer.read(Code.MOV_R64_RM64, Register.RAX, state(_PARTS - STATE))
    writer.read(Code.MOV_R64_RM64, Register.RCX, state(_PARTS + 8 - STATE))
    writer.number(Code.SHL_RM64_IMM8, Register.RCX, scale.bit_length() - 1)
    writer.registers(Code.CMP_R64_RM64, Register.RCX, Register.RAX)
    writer.registers(Code.CMOVB_R64_RM64, Register.RAX, Register.RCX)
    return writer.take()


def _at_state(head: bytes, offset: int) -> bytes:
    return head + struct.pack("<i", offset)


_SHOW_FOR_CALLER = (
    _at_state(b"\x8b\x8e", shadow.CALLER)  # mov ecx, [rsi + CALLER]
    + _at_state(b"\x48\x8b\x86", shadow.STEERS)  # mov rax, [rsi + STEERS]
    + b"\x48\x09\x04\x0e"  # or [rsi + rcx], rax
)
