"""The program's own instructions and addresses, as code that means the same in another place."""

from collections.abc import Callable

from iced_x86 import Decoder

from vectbin.codegen.inst import Inst, Operand, in_file, inst, old_address, raw, symbol, variable
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.instruction import Flow, Operation

CONDITIONS = ("o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g")
"""By x86 condition code, which is iced's less one."""
Naming = Callable[[int], str]


def condition_of(branch: Operation, negated: bool = False) -> str:
    return CONDITIONS[branch.instruction.condition_code - 1 ^ negated]


def jump(target: str, name: str = "jmp") -> Inst:
    return inst(name, symbol(target))


def relocated(operation: Operation, code: Naming = old_address, data: Naming = old_address) -> list[Inst]:
    """`code` names the target of a jump or call by its old address, and `data` any other address."""
    instruction, encoded = operation.instruction, operation.raw
    if operation.target is None:
        if not instruction.is_ip_rel_memory_operand:
            return [raw(encoded)]
        # Bytes rather than text, since prefixes that look redundant can be part of a TLS sequence.
        decoder = Decoder(64, encoded, ip=instruction.ip)
        at = decoder.get_constant_offsets(decoder.decode()).displacement_offset
        distance = Inst(f".long {data(instruction.ip_rel_memory_address)} - . - {len(encoded) - at}")
        return [raw(encoded[:at]), distance, *([raw(encoded[at + 4 :])] if encoded[at + 4 :] else [])]
    target = code(operation.target)
    if operation.flow is Flow.CALL:
        if operation.target == operation.end:
            raise Refusal(Reason.READS_OWN_ADDRESS)
        return [jump(target, "call")]
    if operation.flow is Flow.JUMP:
        return [jump(target)]
    if instruction.is_jcc_short_or_near:
        return [jump(target, f"j{condition_of(operation)}")]
    # `jrcxz` and `loop` reach only 127 bytes, so they hop over a short jump onto a long one.
    return [raw(encoded[:-1] + b"\2"), jump("1f"), jump(target), inst(":", symbol("1"))]


def pointer_to(register: Operand, function: int) -> list[Inst]:
    """Load an address as the program holds it: that of its copy, for a function with no room for a jump."""
    there, here = inst("lea", register, variable(f"entry_{function:x}")), inst("lea", register, in_file(function))
    return [Inst(f".ifdef redirected_{function:x}"), there, Inst(".else"), here, Inst(".endif")]
