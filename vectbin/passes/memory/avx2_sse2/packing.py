"""Lay a constant table out for a single lookup: its elements side by side, or a byte of code for each."""

from dataclasses import dataclass
from functools import lru_cache

from vectbin.passes.memory.avx2_sse2.writer import GROUP, Form, unit_for

_CODE_BITS = 8
_GROUP_COST = {"avx2": 11, "sse2": 16}
_FIXED_COST, _DECODE_COST = 30, 12
"""In instructions."""


@dataclass(frozen=True)
class Packed:
    data: bytes
    unit: int
    """The bytes of an entry."""
    terms: tuple[int, ...] | None = None
    """If the entries are codes: what each bit of one XORs into `first`, to give the element."""
    first: int = 0

    def decoder(self, dword: int) -> list[int]:
        """For one dword of the elements, what the macro `decode` takes."""
        terms = [*(self.terms or ()), *[0] * _CODE_BITS][:_CODE_BITS]
        return [*(1 << bit for bit in range(_CODE_BITS)), *(x >> 32 * dword for x in (*terms, self.first))]


def select_cost(form: Form, extent: int) -> float:
    return _FIXED_COST + _GROUP_COST[form] * extent / GROUP[form]


def cost(form: Form, packed: Packed, size: int) -> float:
    return select_cost(form, len(packed.data)) + _DECODE_COST * -(-size // 4) * (packed.terms is not None)


@lru_cache(maxsize=256)
def pack(form: Form, table: bytes, step: int, size: int) -> Packed:
    """The cheaper layout of the elements of `size` bytes at each multiple of `step`. It fills whole vectors."""
    elements, unit = [table[at : at + size] for at in range(0, len(table) - size + 1, step)], unit_for(size)
    layouts = [Packed(_padded(form, b"".join(element.ljust(unit, b"\0") for element in elements)), unit)]
    first, *_ = numbers = [int.from_bytes(element, "little") for element in elements]
    if found := _codes([number ^ first for number in numbers]):
        layouts.append(Packed(_padded(form, found[0]), 1, found[1], first))
    return min(layouts, key=lambda layout: cost(form, layout, size))


def _padded(form: Form, data: bytes) -> bytes:
    return data + bytes(-len(data) % (GROUP[form] // 4))


def _codes(numbers: list[int]) -> tuple[bytes, tuple[int, ...]] | None:
    """Each number's coordinates over GF(2), and the basis, if eight vectors are enough.

    They are for an S-box that was multiplied out, or whose bits were spread over a word.
    """
    basis: list[int] = []
    codes = bytearray()
    for number in numbers:
        code, rest = 0, number
        for bit, vector in enumerate(basis):
            if rest & vector & -vector:  # no later vector has this one's lowest bit
                code, rest = code | 1 << bit, rest ^ vector
        if rest:
            if len(basis) == _CODE_BITS:
                return None
            code |= 1 << len(basis)
            basis.append(rest)
        codes.append(code)
    return bytes(codes), tuple(basis)
