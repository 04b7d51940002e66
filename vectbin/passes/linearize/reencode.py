"""The program's own instruction, for a stack pointer that stands still or with its operand somewhere else."""

from iced_x86 import Code, EncodingKind, Instruction, Mnemonic, OpKind, Register

from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.relocate import relocated
from vectbin.codegen.stub import old_address
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.encode import as_text, encode
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RSP
from vectbin.passes.linearize import code as text

_CODES = {name: code for name, code in vars(Code).items() if name.isupper()}
_UNALIGNED = {
    code: _CODES[name.replace(aligned, plain)]
    for aligned, plain in (("MOVAP", "MOVUP"), ("MOVDQA", "MOVDQU"))
    for name, code in _CODES.items()
    if aligned in name and name.replace(aligned, plain) in _CODES
}
_ADJUSTMENTS = (Mnemonic.ADD, Mnemonic.SUB, Mnemonic.LEA, Mnemonic.MOV)
_MOVES = (Mnemonic.MOVUPS, Mnemonic.MOVUPD, Mnemonic.MOVDQU, Mnemonic.LDDQU)


def names_stack_pointer(operation: Operation) -> int | None:
    """The position of an operand that is the stack pointer itself."""
    instruction = operation.instruction
    named = (n for n in range(instruction.op_count) if instruction.op_kind(n) == OpKind.REGISTER)
    return next(
        (n for n in named if any(f.location == RSP for f in registers.fields(instruction.op_register(n)))), None
    )


def needs_alignment(operation: Operation) -> bool:
    """Whether a vector operand must be aligned, even in the form that `moved` gives the instruction."""
    instruction = operation.instruction
    if operation.access.memory[0].size < 16 or instruction.code in _UNALIGNED or instruction.mnemonic in _MOVES:
        return False
    return bool(instruction.encoding == EncodingKind.LEGACY or "movnt" in operation.text)


def may_be_misaligned(operation: Operation) -> bool:
    """Whether it faults on an unaligned operand that is not one of the compiler's own slots or constants."""
    instruction = operation.instruction
    if memory_operand(instruction) is None or not operation.access.memory:
        return False
    is_own = instruction.memory_base in (Register.RSP, Register.RIP) and instruction.memory_index == Register.NONE
    return not is_own and (instruction.code in _UNALIGNED or needs_alignment(operation))


def shifted(operation: Operation, shift: int, live_after: int, stand_in: int | None = None) -> list[str]:
    """The stack pointer is `shift` below the one that it expects. `stand_in` has the expected value, if it names it."""
    instruction = operation.instruction
    if operation.access.writes >> RSP & 1:
        return _without_moving_stack(operation, shift, live_after)
    if stand_in is None and instruction.memory_base not in (Register.RSP, Register.ESP):
        return relocated(operation, old_address)
    if instruction.is_ip_rel_memory_operand:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
    changed = _with_stand_in(operation, stand_in)
    if instruction.memory_base in (Register.RSP, Register.ESP):
        _set_displacement(changed, instruction.memory_displacement + shift)
    return [_encoded(operation, changed)]


def moved(operation: Operation, base: int, offset: int, stand_in: int | None = None) -> list[str]:
    """With `[base + offset]` for its memory operand, aligned or not."""
    changed = _with_stand_in(operation, stand_in)
    changed.code = _UNALIGNED.get(changed.code, changed.code)
    changed.memory_base = registers.general_register(base)
    changed.memory_index, changed.memory_index_scale = Register.NONE, 1
    _set_displacement(changed, offset)
    return [_encoded(operation, changed)]


def _with_stand_in(operation: Operation, stand_in: int | None) -> Instruction:
    changed, position = operation.instruction.copy(), names_stack_pointer(operation)
    for n in range(position or 0, changed.op_count) if stand_in is not None else ():
        fields = registers.fields(changed.op_register(n)) if changed.op_kind(n) == OpKind.REGISTER else ()
        if fields and fields[0].location == RSP and stand_in is not None:
            changed.set_op_register(n, registers.general_register(stand_in, fields[0].width))
    return changed


def _set_displacement(instruction: Instruction, offset: int) -> None:
    instruction.memory_displacement, instruction.memory_displ_size = offset % (1 << 64), 1


def _without_moving_stack(operation: Operation, shift: int, live_after: int) -> list[str]:
    instruction, position = operation.instruction, names_stack_pointer(operation)
    if instruction.code == Code.LEAVEQ:
        return ["mov rbp, [rbp]"]
    if instruction.code in (Code.PUSHQ_IMM8, Code.PUSHQ_IMM32):
        value = (instruction.immediate(0) + (1 << 63)) % (1 << 64) - (1 << 63)
        return [f"mov qword ptr [rsp{shift - 8:+}], {value}"]
    if instruction.code in (Code.PUSH_R64, Code.POP_R64) and position is None:
        register = text.name(registers.fields(instruction.op0_register)[0].location)
        pushes = instruction.code == Code.PUSH_R64
        return [f"mov [rsp{shift - 8:+}], {register}" if pushes else f"mov {register}, [rsp{shift:+}]"]
    adjusts = position == 0 and instruction.mnemonic in _ADJUSTMENTS and memory_operand(instruction) != 0
    if not adjusts or operation.access.flags_written & live_after:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
    return []


def _encoded(operation: Operation, instruction: Instruction) -> str:
    try:
        return as_text(encode(instruction))
    except ValueError:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address) from None
