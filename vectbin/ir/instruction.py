"""One decoded instruction."""

from enum import Enum, auto
from functools import cached_property
from typing import TypeVar

from iced_x86 import Decoder, FlowControl, Formatter, FormatterSyntax, Instruction, Mnemonic, OpKind, Register

from vectbin.ir import lift_generic, lift_vex, registers
from vectbin.ir.effects import Access, describe
from vectbin.ir.semantics import Semantics, leaves
from vectbin.ir.x86 import STRING_COPIES, STRING_FILLS

MAX_LENGTH = 15

_FORMATTER = Formatter(FormatterSyntax.INTEL)
_FORMATTER.hex_prefix, _FORMATTER.hex_suffix, _FORMATTER.uppercase_hex = "0x", "", False
_FORMATTER.space_after_operand_separator = True
_FORMATTER.branch_leading_zeros = _FORMATTER.show_branch_size = False

# VEX routes a bit test through scratch memory below the stack, which would read as the program's own access.
_NOT_FOR_VEX = {Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC, Mnemonic.XLATB, *lift_generic.KEEP_UPPER_HALF}
_SCALAR = registers.bits(registers.GENERAL) | registers.FLAGS

Meaning = TypeVar("Meaning")
_accesses: dict[bytes, Access] = {}
_semantics: dict[bytes, Semantics] = {}
"""Both are of instructions that mean the same at every address."""


def text_of(instruction: Instruction) -> str:
    return str(_FORMATTER.format(instruction))


class Flow(Enum):
    NEXT = auto()
    BRANCH = auto()
    JUMP = auto()
    INDIRECT_JUMP = auto()
    CALL = auto()
    SYSTEM_CALL = auto()
    RETURN = auto()
    TRAP = auto()
    INVALID = auto()


def flow_of(instruction: Instruction) -> Flow:
    if instruction.is_invalid or instruction.mnemonic == Mnemonic.XBEGIN:
        return Flow.INVALID
    if instruction.mnemonic in (Mnemonic.HLT, Mnemonic.INT3):
        return Flow.TRAP
    match instruction.flow_control:
        case FlowControl.NEXT | FlowControl.XBEGIN_XABORT_XEND:
            return Flow.NEXT
        case FlowControl.CONDITIONAL_BRANCH:
            return Flow.BRANCH
        case FlowControl.UNCONDITIONAL_BRANCH:
            return Flow.JUMP
        case FlowControl.INDIRECT_BRANCH if instruction.is_jmp_near_indirect:
            return Flow.INDIRECT_JUMP
        case FlowControl.CALL | FlowControl.INDIRECT_CALL if instruction.mnemonic == Mnemonic.CALL:
            return Flow.INVALID if instruction.is_call_far_indirect else Flow.CALL
        case FlowControl.CALL | FlowControl.INTERRUPT:
            return Flow.SYSTEM_CALL
        case FlowControl.RETURN if instruction.mnemonic == Mnemonic.RET:
            return Flow.RETURN
        case FlowControl.EXCEPTION:
            return Flow.TRAP
    return Flow.INVALID


class Operation:
    def __init__(self, address: int, code: bytes) -> None:
        """Decode the instruction at the start of `code`."""
        self.instruction = Decoder(64, code, ip=address).decode()
        self.address = address
        self.raw = code[: self.instruction.len]
        self.end = address + len(self.raw)
        self.flow = flow_of(self.instruction)
        self.target: int | None = self.instruction.near_branch_target or None

    def __repr__(self) -> str:
        return f"{self.address:#x}: {self.text}"

    @property
    def text(self) -> str:
        return text_of(self.instruction)

    @property
    def is_fence(self) -> bool:
        return self.instruction.mnemonic in (Mnemonic.MFENCE, Mnemonic.LFENCE, Mnemonic.SFENCE, Mnemonic.CPUID)

    @property
    def may_allocate(self) -> bool:
        """Whether it sets the stack pointer by another register, as `alloca` does."""
        instruction = self.instruction
        is_by_register = instruction.op0_register == Register.RSP and instruction.op1_kind == OpKind.REGISTER
        return bool(is_by_register and instruction.mnemonic in (Mnemonic.SUB, Mnemonic.MOV))

    @property
    def is_repeat(self) -> bool:
        """Whether it is a `rep movs` or a `rep stos`."""
        instruction = self.instruction
        repeats = instruction.is_string_instruction and instruction.has_rep_prefix
        return bool(repeats and instruction.mnemonic in (*STRING_COPIES, *STRING_FILLS))

    @cached_property
    def access(self) -> Access:
        return _accesses.get(self.raw) or self._kept(_accesses, describe(self.instruction))

    @cached_property
    def semantics(self) -> Semantics:
        access = self.access
        return _semantics.get(self.raw) or self._kept(_semantics, self._lift(access))

    def _kept(self, known: dict[bytes, Meaning], meaning: Meaning) -> Meaning:
        if not self.instruction.is_ip_rel_memory_operand:
            known[self.raw] = meaning
        return meaning

    def _lift(self, access: Access) -> Semantics:
        instruction = self.instruction
        if self.flow is not Flow.NEXT:
            return lift_generic.transfer(instruction, access)
        scalar = not (access.reads | access.writes) & ~_SCALAR and not instruction.is_string_instruction
        if scalar and access.writes | len(access.memory) and instruction.mnemonic not in _NOT_FOR_VEX:
            lifted = lift_vex.lift(self.raw, self.address, access.flags_read, access.flags_written)
            if lifted is not None and _agrees(lifted, access):
                return lifted
        return lift_generic.generic(instruction, access)


def _agrees(lifted: Semantics, access: Access) -> bool:
    """VEX decodes a few new instructions as old ones, so its account must match the decoder's."""
    expressions = [
        *(write.data for write in lifted.writes),
        *(load.address for load in lifted.loads),
        *(part for store in lifted.stores for part in (store.address, store.data)),
    ]
    read = registers.bits(leaf.value for leaf in leaves(*expressions) if leaf.op == "register")
    written = registers.bits(write.field.location for write in lifted.writes)
    return (
        written == access.writes & ~registers.FLAGS
        and not read & ~(access.reads | access.writes)
        and len(lifted.loads) == sum(use.reads for use in access.memory)
        and len(lifted.stores) == sum(use.writes for use in access.memory)
    )
