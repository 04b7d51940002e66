"""Lay a constant table out for a single lookup: its elements side by side, or a byte of code for each."""

from dataclasses import dataclass
from functools import lru_cache

from vectbin.passes.memory.avx2_sse2.builder import GROUP, MacroSet, unit_for
from vectbin.passes.memory.planes import coordinates

_CODE_BITS = 8
_GROUP_COST = {"avx2": 11, "sse2": 16}
_FIXED_COST, _DECODE_COST = 30, 12
"""In instructions."""


@dataclass(frozen=True)
class PackedElements:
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


def select_cost(macros: MacroSet, extent: int) -> float:
    return _FIXED_COST + _GROUP_COST[macros] * extent / GROUP[macros]


def cost(macros: MacroSet, packed: PackedElements, size: int) -> float:
    return select_cost(macros, len(packed.data)) + _DECODE_COST * -(-size // 4) * (packed.terms is not None)


@lru_cache(maxsize=256)
def pack(macros: MacroSet, table: bytes, step: int, size: int) -> PackedElements:
    """The cheaper layout of the elements of `size` bytes at each multiple of `step`. It fills whole vectors."""
    elements, unit = [table[at : at + size] for at in range(0, len(table) - size + 1, step)], unit_for(size)
    layouts = [PackedElements(_padded(macros, b"".join(element.ljust(unit, b"\0") for element in elements)), unit)]
    first, *_ = numbers = [int.from_bytes(element, "little") for element in elements]
    if found := coordinates(numbers):
        layouts.append(PackedElements(_padded(macros, found[0]), 1, found[1], first))
    return min(layouts, key=lambda layout: cost(macros, layout, size))


def _padded(macros: MacroSet, data: bytes) -> bytes:
    return data + bytes(-len(data) % (GROUP[macros] // 4))
