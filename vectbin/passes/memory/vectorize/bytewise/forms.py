"""Forms, taken a byte at a time."""

from collections.abc import Iterable, Mapping

from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.passes.memory.vectorize.xor_forms import Form

BYTES = 16
"""Of a vector."""


def byte_of(form: Form, number: int) -> Form:
    return xor_forms.shifted(form, -8 * number, 8)


def byte_in(vector: Vector, position: int) -> Form:
    return byte_of(xor_forms.dword(vector, position // 4), position % 4)


def joined(parts: Iterable[tuple[int, Form]]) -> Form:
    """From bytes, each with its number."""
    return xor_forms.xor(*(xor_forms.shifted(part, 8 * number) for number, part in parts))


def as_dwords(parts: Mapping[int, Form]) -> tuple[list[Form], list[int]]:
    """The lanes of a vector with these bytes at some positions, and the bits of each that matter."""
    lanes = [[(at % 4, part) for at, part in parts.items() if at // 4 == lane] for lane in range(max(parts) // 4 + 1)]
    return list(map(joined, lanes)), [sum(0xFF << 8 * number for number, _ in lane) for lane in lanes]


def repeating(period: int) -> dict[int, range]:
    """The `twins` of a vector whose lanes repeat after so many."""
    return {lane: range(lane % period, 4, period) for lane in range(4)}
