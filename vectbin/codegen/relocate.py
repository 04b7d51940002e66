"""The program's own instructions, as assembly text that means the same at another address."""

from collections.abc import Callable

from iced_x86 import Decoder

from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import old_address
from vectbin.ir.encode import as_text
from vectbin.ir.instruction import Flow, Operation

CONDITIONS = ("o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g")
"""By x86 condition code, which is iced's less one."""


def relocated(operation: Operation, place_of: Callable[[int], str]) -> list[str]:
    """`place_of` gives the operand for a jump or call to an old address."""
    instruction, raw = operation.instruction, operation.raw
    if operation.target is None:
        if not instruction.is_ip_rel_memory_operand:
            return [as_text(raw)]
        # Bytes rather than text, since prefixes that look redundant can be part of a TLS sequence.
        decoder = Decoder(64, raw, ip=instruction.ip)
        at = decoder.get_constant_offsets(decoder.decode()).displacement_offset
        distance = f".long {old_address(instruction.ip_rel_memory_address)} - . - {len(raw) - at}"
        return [as_text(raw[:at]), distance, *([as_text(raw[at + 4 :])] if raw[at + 4 :] else [])]
    target = place_of(operation.target)
    if operation.flow is Flow.CALL:
        if operation.target == operation.end:
            raise Refusal(Reason.READS_OWN_ADDRESS)
        return [f"call {target}"]
    if operation.flow is Flow.JUMP:
        return [f"jmp {target}"]
    if instruction.is_jcc_short_or_near:
        return [f"j{CONDITIONS[instruction.condition_code - 1]} {target}"]
    # `jrcxz` and `loop` reach only 127 bytes, so they hop over a short jump onto a long one.
    return [as_text(raw[:-1] + b"\2"), "jmp 1f", f"jmp {target}", "1:"]
