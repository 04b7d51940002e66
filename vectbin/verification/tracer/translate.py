"""Copy each block of the program, as it is first reached, with code that records what the observer sees.

The program's own instructions run on the CPU, with the registers, stack and return addresses that they would have
in place. That is far faster than a trap at each step.
"""

import struct
from array import array
from bisect import bisect_right
from copy import copy
from dataclasses import dataclass

from iced_x86 import Code, Decoder, FlowControl, Instruction, Mnemonic, Register, RegisterExt

from vectbin.codegen import watch
from vectbin.ir.instruction import MAX_LENGTH
from vectbin.options import Channels
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.failure import TooLong
from vectbin.verification.tracer.instrument import Instrumenter, MemoryValue, Observable, masks
from vectbin.verification.tracer.observer import INFO, Observation, address_operand, observations

WINDOW = 512
"""Bytes of the program that a block is taken from."""
NO_ADDRESS = b"\xff" * 8
_ENOUGH_WORDS = agent.MOST_WORDS - 128
_MOST_BLOCKS = 1 << agent.TABLE_BITS - 1
_EXIT_BYTES = 35
_LOW_REGISTERS = (Register.RAX, Register.RCX, Register.RDX, Register.RBX, Register.RSI, Register.RDI)
_REPEAT_PREFIXES = b"\xf2\xf3"


@dataclass(frozen=True)
class CopiedBlock:
    addresses: tuple[int, ...]
    """Of its instructions."""
    first_word: int
    """Where its record starts in `Translator.masks`."""


class Translator:
    """The translations for processes that have the same code at the same addresses."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._out = Instrumenter(agent.assembled().code)
        self.code = self._out.code
        self.table = array("I", bytes(4 << agent.TABLE_BITS))
        self.filled: list[tuple[int, int]] = []
        """For each translation in turn, its slot in the table and where its code starts."""
        self.blocks: list[CopiedBlock] = []
        self.masks = array("Q")
        """For each word of each block's record, the bits that count."""
        self.observations: list[tuple[int, int, Observation]] = []
        """The first word, the instruction's address and the observation, in the order of the words."""
        self.instructions: dict[int, bytes] = {}
        self.starts: set[int] = set()
        """The addresses that have a translation."""
        self._offsets = array("I")
        self._origins = array("Q")

    def origin(self, address: int) -> int:
        """The program's address that an address in a translation stands for."""
        position = bisect_right(self._offsets, address - agent.CODE) - 1
        return self._origins[position] if position >= 0 and address < agent.CODE + len(self.code) else address

    def leading_to(self, address: int) -> set[int]:
        """The instructions before one in its block, which no log shows if that one faults."""
        holders = (block.addresses for block in self.blocks if address in block.addresses)
        return {earlier for earlier in min(holders, key=len, default=()) if earlier < address}

    def translate(self, address: int, window: bytes) -> None:
        """`window` holds the code at `address`, and is empty if there is none."""
        if len(self.filled) == _MOST_BLOCKS or len(self.code) > agent.CODE_SIZE - (1 << 20):
            raise TooLong("ran more code than the recorder has room for")
        slot = (address * agent.HASH_FACTOR >> 64 - agent.TABLE_BITS) % len(self.table)
        while self.table[slot]:
            slot = (slot + 1) % len(self.table)
        self.starts.add(address)
        self.filled.append((slot, len(self.code)))
        self.code += struct.pack("<Q", address)
        self.table[slot] = len(self.code)

        first_word, addresses = len(self.masks), list[int]()
        position = address
        for instruction in Decoder(64, window, ip=address):
            repeats = instruction.is_string_instruction and (instruction.has_rep_prefix or instruction.has_repne_prefix)
            if instruction.is_invalid or (repeats and addresses) or len(self.masks) - first_word > _ENOUGH_WORDS:
                break
            addresses.append(position)
            self._stands_for(position)
            raw = window[position - address : instruction.next_ip - address]
            self.instructions[position] = raw
            position = instruction.next_ip
            if repeats:
                return self._repetition(instruction, raw)
            pending = self._observe(instruction, first_word)
            if instruction.flow_control != FlowControl.NEXT:
                return self._transfer(instruction, raw, self._number(addresses, first_word))
            self._copy(instruction, raw)
            self._emit(pending)
            if position - address > WINDOW - MAX_LENGTH:
                break
        if addresses:
            return self._leave(self._number(addresses, first_word), position)
        # Let it fault where it is.
        self._stands_for(address)
        return self._out.relative(b"\xff\x25", agent.NEXT)

    def forget(self, addresses: range) -> list[int]:
        """Other code may come there. Returns the offsets of the words by which their translations were found."""
        gone = {address for address in self.starts if address in addresses}
        self.starts -= gone
        offsets = [at for _, at in (self.filled if gone else ()) if struct.unpack_from("<Q", self.code, at)[0] in gone]
        for offset in offsets:
            self.code[offset : offset + len(NO_ADDRESS)] = NO_ADDRESS
        return offsets

    def _stands_for(self, address: int) -> None:
        self._offsets.append(len(self.code))
        self._origins.append(address)

    def _number(self, addresses: list[int], first_word: int) -> int:
        self.blocks.append(CopiedBlock(tuple(addresses), first_word))
        return len(self.blocks) - 1 << agent.WORD_BITS | len(self.masks) - first_word

    def _observe(self, instruction: Instruction, first_word: int) -> list[tuple[Observable, int]]:
        """Record what is seen before the instruction, and return what is to be recorded after it."""
        now: list[tuple[Observable, int]] = []
        later: list[tuple[Observable, int]] = []
        for observation in observations(instruction, self._channels):
            self.observations.append((len(self.masks), instruction.ip, observation))
            for source in observation.sources:
                afterwards = isinstance(source, MemoryValue) and source.afterwards
                (later if afterwards else now).append((source, agent.RECORD + 8 * (len(self.masks) - first_word)))
                self.masks.extend(masks(source))
        self._emit(now)
        return later

    def _emit(self, copies: list[tuple[Observable, int]]) -> None:
        for source, to in copies:
            self._out.observe(source, to)

    def _copy(self, instruction: Instruction, raw: bytes) -> None:
        if watch.is_test(instruction):
            self.code += b"\x39\xc0"  # cmp eax, eax, or the trace would show when the thread was preempted
        elif not instruction.is_ip_rel_memory_operand:
            self.code += raw
        elif instruction.code == Code.LEA_R64_M:
            target, number = instruction.ip_rel_memory_address, RegisterExt.number(instruction.op0_register)
            self.code += struct.pack("<BBQ", 0x48 | number >> 3, 0xB8 | number & 7, target)
        else:
            # The copy is out of a displacement's reach.
            used = {RegisterExt.full_register(use.register) for use in INFO.info(instruction).used_registers()}
            base = next(register for register in _LOW_REGISTERS if register not in used)
            moved = copy(instruction)
            moved.memory_base, moved.memory_displacement, moved.memory_displ_size = base, 0, 0
            self._out.store(agent.BORROWED, RegisterExt.number(base))
            self._out.load_constant(RegisterExt.number(base), instruction.ip_rel_memory_address)
            self._out.encode(moved)
            self._out.load(RegisterExt.number(base), agent.BORROWED)

    def _transfer(self, instruction: Instruction, raw: bytes, number: int) -> None:
        out, following = self._out, instruction.next_ip
        target: int | None = None
        if instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
            self.code += (bytes([raw[-5] - 0x10]) if instruction.is_jcc_near else raw[:-1]) + bytes([_EXIT_BYTES])
            self._leave(number, following)
            target = instruction.near_branch_target
        elif instruction.is_jmp_short_or_near or instruction.is_call_near:
            target = instruction.near_branch_target
        elif instruction.is_jmp_near_indirect or instruction.is_call_near_indirect:
            if instruction.op0_register:
                out.store(agent.NEXT, RegisterExt.number(instruction.op0_register))
            else:
                out.contents(MemoryValue(address_operand(instruction), 8), agent.NEXT)
        elif instruction.mnemonic == Mnemonic.RET:
            out.relative(b"\x8f\x05", agent.NEXT)
            if instruction.op_count:
                self.code += b"\x48\x8d\xa4\x24" + struct.pack("<i", instruction.immediate16)  # lea rsp, [rsp + n]
        elif instruction.mnemonic == Mnemonic.XBEGIN:
            # A transaction may always abort.
            self.code += b"\xb8" + bytes(4)
            target = instruction.near_branch_target
        else:
            self._copy(instruction, raw)
            self._stands_for(following)
            target = following
        if instruction.is_call_near or instruction.is_call_near_indirect:
            # push low; mov dword ptr [rsp + 4], high
            self.code += struct.pack("<BI4sI", 0x68, following & 0xFFFFFFFF, b"\xc7\x44\x24\x04", following >> 32)
        self._leave(number, target)

    def _repetition(self, instruction: Instruction, raw: bytes) -> None:
        """One element at a time, so that each is observed."""
        here, following = instruction.ip, instruction.next_ip
        self.code += bytes([0xE3, 2, 0xEB, _EXIT_BYTES])  # jrcxz, over a jump over the exit
        self._leave(self._number([here], len(self.masks)), following)
        first_word, once = len(self.masks), raw.translate(None, _REPEAT_PREFIXES)
        pending = self._observe(Decoder(64, once, ip=here).decode(), first_word)
        self.code += once
        self._emit(pending)
        self.code += b"\x48\x8d\x49\xff"  # lea rcx, [rcx - 1]
        number = self._number([here], first_word)
        if instruction.rflags_written:
            self.code += bytes([0x75 if instruction.has_repne_prefix else 0x74, _EXIT_BYTES])
            self._leave(number, following)
        self._leave(number, here)

    def _leave(self, number: int, target: int | None) -> None:
        """`_EXIT_BYTES` of code, given a target."""
        if target is not None:
            self._out.store_dword(agent.NEXT, target)
            self._out.store_dword(agent.NEXT + 4, target >> 32)
        self._out.store_dword(agent.LEAVING, number)
        self._out.relative(b"\xe9", agent.label("dispatch"))
