"""The program's own instruction, for a stack pointer that stands still or with its operand somewhere else."""

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register

from vectbin.codegen import operands
from vectbin.codegen.decode import operand_of
from vectbin.codegen.inst import RBP, RSP, Inst, Operand, inst, raw
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.relocate import relocated
from vectbin.ir import encode, registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Operation

SIZES = (1, 2, 4, 8, 16, 32, 64)
PLAIN_LOADS = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.MOVSX, Mnemonic.MOVSXD)
BIT_TESTS = (Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)
_ADJUSTMENTS = (Mnemonic.ADD, Mnemonic.SUB, Mnemonic.LEA, Mnemonic.MOV)


def stack_pointer_operands(instruction: Instruction) -> list[int]:
    """The positions of the operands that are the stack pointer itself."""
    named = (n for n in range(instruction.op_count) if instruction.op_kind(n) == OpKind.REGISTER)
    return [n for n in named if any(f.location == registers.RSP for f in registers.fields(instruction.op_register(n)))]


def has_movable_operand(operation: Operation) -> bool:
    """Whether it surely makes one access, at the address of its operand, and would do the same with any other."""
    instruction, uses = operation.instruction, operation.access.memory
    if len(uses) != 1 or memory_operand(instruction) is None or not uses[0].certain or uses[0].size not in SIZES:
        return False
    is_special = instruction.has_lock_prefix or instruction.mnemonic in (Mnemonic.XCHG, *BIT_TESTS)
    return not (is_special or operation.semantics.mask or operation.semantics.control) and (
        operands.has_plain_address(operation) and "prefetch" not in operation.text
    )


def may_be_misaligned(operation: Operation) -> bool:
    """Whether it faults on an unaligned operand that is not one of the compiler's own slots or constants."""
    instruction = operation.instruction
    if memory_operand(instruction) is None or not operation.access.memory:
        return False
    is_own = instruction.memory_base in (Register.RSP, Register.RIP) and instruction.memory_index == Register.NONE
    return not is_own and (instruction.code in encode.UNALIGNED or operands.needs_alignment(operation))


def shifted(operation: Operation, shift: int, live_after: int, stand_in: Operand | None) -> list[Inst]:
    """The stack pointer is `shift` below the one that it expects. `stand_in` has the expected value, if it names it."""
    instruction = operation.instruction
    if operation.access.writes & RSP.locations:
        return _without_moving_stack(operation, shift, live_after)
    is_on_stack = instruction.memory_base in (Register.RSP, Register.ESP)
    if stand_in is None and not is_on_stack:
        return relocated(operation)
    if instruction.is_ip_rel_memory_operand:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
    return [_encoded(operation, encode.displaced(instruction, shift) if is_on_stack else instruction.copy(), stand_in)]


def moved(operation: Operation, base: Operand, offset: int, stand_in: Operand | None) -> Inst:
    """With `[base + offset]` for its memory operand, aligned or not."""
    return _encoded(operation, encode.with_address(operation.instruction, base.number, offset), stand_in)


def _without_moving_stack(operation: Operation, shift: int, live_after: int) -> list[Inst]:
    instruction, named = operation.instruction, stack_pointer_operands(operation.instruction)
    if instruction.code == Code.LEAVEQ:
        return [inst("mov", RBP, RBP + 0)]
    if instruction.code in (Code.PUSHQ_IMM8, Code.PUSHQ_IMM32, Code.PUSH_R64) and not named:
        return [inst("mov", (RSP + (shift - 8)).at(64), operand_of(instruction, 0))]
    if instruction.code == Code.POP_R64 and not named:
        return [inst("mov", operand_of(instruction, 0), RSP + shift)]
    adjusts = 0 in named and instruction.mnemonic in _ADJUSTMENTS and memory_operand(instruction) != 0
    if not adjusts or operation.access.flags_written & live_after:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
    return []


def _encoded(operation: Operation, changed: Instruction, stand_in: Operand | None) -> Inst:
    for position in stack_pointer_operands(changed):
        if stand_in:
            width = operand_of(changed, position).width
            changed.set_op_register(position, registers.general_register(stand_in.number, width))
    try:
        return raw(encode.encode(changed))
    except ValueError:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address) from None
