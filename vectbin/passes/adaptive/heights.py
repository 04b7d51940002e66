"""Which registers point into a function's frame, and how much of the stack it uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from iced_x86 import Instruction, MemorySizeExt, Mnemonic, OpKind, Register, RegisterExt

from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RBP, RED_ZONE, RSP
from vectbin.ir.semantics import signed
from vectbin.ir.x86 import IMMEDIATES

Known = Mapping[int, int]
"""For some registers, their distance from the return address. The stack pointer is always among them."""
ANY_ARGUMENTS = 1 << 30
"""In place of a number of bytes."""


@dataclass
class Heights:
    at_block: dict[int, Known]
    before: dict[int, Known] = field(default_factory=dict)
    """By the address of each operation."""
    arguments: int = 0
    """The bytes above its return address that it uses."""
    has_red_zone: bool = False

    @cached_property
    def frame(self) -> int:
        """With the red zone, and so that calls below it are aligned."""
        lowest = min(known[RSP] for known in (*self.before.values(), *self.at_block.values()))
        return (RED_ZONE - lowest) // 16 * 16 + 24

    def is_free_below(self, stack_pointer: int) -> bool:
        """Whether no path that waits between two blocks keeps anything down there."""
        return not self.has_red_zone and all(stack_pointer <= known[RSP] for known in self.at_block.values())


def heights_of(function: Function) -> Heights:
    """Raises Refusal unless the stack pointer is known everywhere."""
    found = Heights({function.address: {RSP: 0}})
    pending = [function.address]
    while pending:
        block = function.blocks[pending.pop()]
        known = found.at_block[block.address]
        for operation in block.operations:
            found.before[operation.address] = known
            known = _after(operation, known)
        for successor in block.successors:
            old = found.at_block.get(successor)
            common = known if old is None else dict(old.items() & known.items())
            if RSP not in common:
                raise Refusal(Reason.ADAPTIVE_STACK, at=successor)
            if common != old:
                found.at_block[successor] = common
                pending.append(successor)
    for block in (function.blocks[at] for at in found.at_block):
        for operation in block.operations:
            _note_use(found, operation)
    return found


def whole(register: int) -> int | None:
    """The location of one of iced's registers, if it is a general one of 64 bits."""
    return register - Register.RAX if RegisterExt.is_gpr64(register) else None


def in_frame(instruction: Instruction, known: Known) -> int | None:
    """Where its memory operand would be with an index of zero."""
    base = whole(instruction.memory_base)
    if base is None or base not in known or instruction.memory_segment in (Register.FS, Register.GS):
        return None
    return known[base] + signed(instruction.memory_displacement, 64)


def _after(operation: Operation, known: Known) -> Known:
    instruction = operation.instruction
    if operation.flow is Flow.CALL:
        return {register: at for register, at in known.items() if not registers.CALLER_SAVED >> register & 1}
    if operation.flow is Flow.RETURN:
        if known[RSP] or instruction.op_count:
            raise Refusal(Reason.ADAPTIVE_STACK, at=operation.address)
        return known
    results, writes = _results(instruction, known), operation.access.writes
    if not results and not writes & registers.bits(known):
        return known
    after = {register: at for register, at in known.items() if not writes >> register & 1} | results
    if after.get(RSP, 1) > 0 or after[RSP] % 8:
        raise Refusal(Reason.ADAPTIVE_STACK, at=operation.address)
    return after


def _results(instruction: Instruction, known: Known) -> dict[int, int]:
    mnemonic, target = instruction.mnemonic, whole(instruction.op0_register)
    step = instruction.stack_pointer_increment
    if (mnemonic, step) == (Mnemonic.PUSH, -8) or ((mnemonic, step) == (Mnemonic.POP, 8) and target not in (None, RSP)):
        return {RSP: known[RSP] + step}
    if mnemonic == Mnemonic.LEAVE and RBP in known:
        return {RSP: known[RBP] + 8}
    if target is None or instruction.op0_kind != OpKind.REGISTER:
        return {}
    if mnemonic == Mnemonic.MOV and instruction.op1_kind == OpKind.REGISTER:
        source = whole(instruction.op1_register)
        return {target: known[source]} if source is not None and source in known else {}
    if mnemonic == Mnemonic.LEA and not instruction.memory_index:
        at = in_frame(instruction, known)
        return {} if at is None else {target: at}
    if mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and target in known and instruction.op1_kind in IMMEDIATES:
        amount = signed(instruction.immediate(1), 64)
        return {target: known[target] + (amount if mnemonic == Mnemonic.ADD else -amount)}
    return {}


def _note_use(found: Heights, operation: Operation) -> None:
    instruction, known = operation.instruction, found.before[operation.address]
    if instruction.mnemonic == Mnemonic.NOP:
        return
    named = [at for register, at in _results(instruction, known).items() if register != RSP]
    at = None if memory_operand(instruction) is None else in_frame(instruction, known)
    if at is not None and (instruction.memory_index or instruction.mnemonic == Mnemonic.LEA):
        named += [at] * (whole(instruction.op0_register) != RSP)
    elif at is not None:
        stop = at + MemorySizeExt.size(instruction.memory_size)
        if at < 8 and stop > 0:
            raise Refusal(Reason.READS_OWN_ADDRESS)
        found.arguments = max(found.arguments, (stop - 1) // 8 * 8)
        found.has_red_zone |= at < known[RSP]
    found.has_red_zone |= any(at < known[RSP] for at in named)
    found.arguments = ANY_ARGUMENTS if any(at >= 0 for at in named) else found.arguments
