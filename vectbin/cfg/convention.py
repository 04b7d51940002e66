"""Tell a System V function from one that may be `ms_abi`, whose callers keep values in rsi, rdi and xmm6-15."""

from iced_x86 import Mnemonic, OpKind

from vectbin.elf.image import Image
from vectbin.ir import registers
from vectbin.ir.instruction import MAX_LENGTH, Flow, Operation

_MAX_STEPS = 256
_SAVES = {getattr(Mnemonic, name) for name in ("PUSH", "MOV", "MOVNTI", "XCHG", "MOVQ", "VMOVQ", "PINSRQ", "VPINSRQ")}


def is_system_v(image: Image, function: int) -> bool:
    """Whether some path computes with what arrives in rdi or rsi. Under `ms_abi`, those values can only be saved."""
    pending, seen = [(function, registers.bits((registers.RDI, registers.RSI)))], set[int]()
    while pending and len(seen) < _MAX_STEPS:
        at, arrived = pending.pop()
        if at in seen or not arrived or not image.segment_at(at):
            continue
        seen.add(at)
        operation = Operation(at, image.read(at, MAX_LENGTH))
        saved = _saved(operation) & arrived
        if operation.access.reads & arrived & ~saved:
            return True
        # Once saved, a register may be read for no reason, as by `or edi, -1`.
        arrived &= ~(saved | operation.access.writes)
        if operation.flow in (Flow.JUMP, Flow.BRANCH) and operation.target:
            pending.append((operation.target, arrived))
        if operation.flow in (Flow.NEXT, Flow.BRANCH):
            pending.append((max(operation.end, at + 1), arrived))
    return False


def _saved(operation: Operation) -> int:
    """The registers that it copies whole."""
    instruction = operation.instruction
    operands = range(instruction.op_count if instruction.mnemonic in _SAVES else 0)
    named = (instruction.op_register(n) for n in operands if instruction.op_kind(n) == OpKind.REGISTER)
    return registers.bits(field.location for name in named for field in registers.fields(name) if field.width == 64)
