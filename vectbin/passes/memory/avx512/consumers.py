"""Run a load's own instruction on the element that a sweep fetched."""

from iced_x86 import Mnemonic

from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import operand_of
from vectbin.codegen.inst import STUB_BYTES, Operand, virtual
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir.instruction import Operation

_DIFFERENT_IN_REGISTER_FORM = {
    *(Mnemonic.MOVSS, Mnemonic.MOVSD, Mnemonic.VMOVSS, Mnemonic.VMOVSD, Mnemonic.INSERTPS, Mnemonic.VINSERTPS)
}
_SSE = 0xFFFF


def consumer(operation: Operation, size: int, results: Operand, offset: int, live_after: int) -> Stub:
    """The instruction, with its memory operand replaced by `size` bytes at `offset` in `results`. Raises Refusal."""
    instruction, code = operation.instruction, Builder()

    def take(into: Operand) -> None:
        spare = code.vector("spare") if offset >= 16 else 0
        code.macro("take_scalar", into.at(64 if size == 8 else 32), results, offset, size, spare)

    target, element = operand_of(instruction, 0), operands.general_stand_in(operation)
    is_alike = instruction.mnemonic not in _DIFFERENT_IN_REGISTER_FORM and not instruction.is_broadcast
    if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX) and target.kind == "general" and target.width >= 32:
        take(target)
    elif element and size in (1, 2, 4, 8):
        take(element)
        code.own(operation, element)
        # The register that it only writes can stand in for its operand.
        return code.stub(live_after & ~operation.access.writes)
    elif operands.takes_xmm(operation) and is_alike:
        vector = virtual("vector", _SSE)
        code.macro("take_vector", vector, results, offset)
        code.own(operation, vector)
    elif operands.uses_stack_pointer(operation):
        raise Refusal(Reason.ODD_LOAD)
    else:
        code.macro("take_vector", code.vector("spare"), results, offset)
        code.put("vmovdqu32", STUB_BYTES, code.vector("spare").xmm)
        code.own(operation, STUB_BYTES)
        wipe_stack(code)
    return code.stub(live_after | operation.access.writes)


def wipe_stack(code: Builder) -> None:
    """Set aside 16 bytes for the stub, and leave them zero."""
    zero, code.stack = code.vector("spare").xmm, 16
    code.put("vpxord", zero, zero, zero)
    code.put("vmovdqu32", STUB_BYTES, zero)
