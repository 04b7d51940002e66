"""The program's own instructions, as assembly text that means the same at another address."""

from collections.abc import Callable

from iced_x86 import Decoder

from vectbin.program.operation import Flow, Operation
from vectbin.rewrite.stub import Refusal, old_address

_JUMPS = ("jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja", "js", "jns", "jp", "jnp", "jl", "jge", "jle", "jg")


def relocated(operation: Operation, place_of: Callable[[int], str]) -> list[str]:
    """`place_of` gives the operand for a jump or call to an old address."""
    instruction, raw = operation.instruction, operation.raw
    if operation.target is None:
        if not instruction.is_ip_rel_memory_operand:
            return [_bytes(raw)]
        # Bytes rather than text, since prefixes that look redundant can be part of a TLS sequence.
        decoder = Decoder(64, raw, ip=operation.address)
        at = decoder.get_constant_offsets(decoder.decode()).displacement_offset
        distance = f".long {old_address(instruction.ip_rel_memory_address)} - . - {len(raw) - at}"
        return [_bytes(raw[:at]), distance, *([_bytes(raw[at + 4 :])] if raw[at + 4 :] else [])]
    target = place_of(operation.target)
    if operation.flow is Flow.CALL:
        if operation.target == operation.end:
            raise Refusal("the function reads its own address from the stack")
        return [f"call {target}"]
    if operation.flow is Flow.JUMP:
        return [f"jmp {target}"]
    if instruction.is_jcc_short_or_near:
        return [f"{_JUMPS[instruction.condition_code - 1]} {target}"]
    # `jrcxz` and `loop` reach only 127 bytes, so they hop over a short jump onto a long one.
    return [_bytes(raw[:-1] + b"\2"), "jmp 1f", f"jmp {target}", "1:"]


def _bytes(data: bytes) -> str:
    return ".byte " + ",".join(map(str, data))
