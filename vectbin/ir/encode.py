"""Machine code for an instruction that was changed or made."""

from iced_x86 import Encoder, Instruction


def encode(instruction: Instruction, address: int = 0) -> bytes:
    """Raises ValueError if it has no encoding."""
    encoder = Encoder(64)
    encoder.encode(instruction, address)
    return bytes(encoder.take_buffer())


def as_text(code: bytes) -> str:
    return ".byte " + ",".join(map(str, code))
