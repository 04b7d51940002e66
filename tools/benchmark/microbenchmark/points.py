"""The points of the two figures, and the C function that stands for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

OPERATIONS = ("load", "store")
SIZES = (10, 100, 1000, 10_000)
ACCESSES_BY_SIZE = {32: 12, 64: 6}
"""Figure 15's number of accesses, for each width."""
COUNTS = {32: range(2, 16), 64: range(2, 8)}
SIZE_BY_COUNT = {32: 1000, 64: 500}
"""Figure 16's array. The paper's text does not give its size; this one is small enough for a dummy-slot copy."""
_IN_REGISTERS = 8
"""Further indices wait on the stack. Fifteen do not fit in registers, and a sweep needs a few of its own."""


@dataclass(frozen=True, order=True)
class Point:
    operation: str
    bits: int
    elements: int
    accesses: int

    @property
    def name(self) -> str:
        return f"{self.operation}_int{self.bits}_{self.elements}_x{self.accesses}"

    @property
    def bytes(self) -> int:
        return self.elements * self.bits // 8

    @property
    def secrets(self) -> list[str]:
        return [*self.owned, f"{self.name}:arg1[:]"]

    @property
    def owned(self) -> list[str]:
        return [f"{self.name}:arg0[0:{self.bytes}]"]


def by_size(operation: str, bits: int) -> list[Point]:
    return [Point(operation, bits, size, ACCESSES_BY_SIZE[bits]) for size in SIZES]


def by_count(operation: str, bits: int) -> list[Point]:
    return [Point(operation, bits, SIZE_BY_COUNT[bits], count) for count in COUNTS[bits]]


SERIES = {15: by_size, 16: by_count}


def of_figures(figures: Iterable[int]) -> list[Point]:
    series = (SERIES[figure](operation, bits) for figure in figures for operation in OPERATIONS for bits in COUNTS)
    return sorted({point for points in series for point in points})


def source(points: Sequence[Point]) -> str:
    return "\n".join(['#include "accesses.h"', *map(_function, points)])


def _function(point: Point) -> str:
    """Each step makes the point's accesses. Every access has an effect of its own, and their order shows."""
    bits, numbers = point.bits, range(point.accesses)
    indices = [f'INDEX(i{n}, secrets[{n}], {point.elements}, "+{"r" if n < _IN_REGISTERS else "m"}");' for n in numbers]
    if point.operation == "load":
        accesses = [f"sum = 3 * sum + load_{bits}(array, {point.elements}, i{n});" for n in numbers]
    else:
        accesses = [f"store_{bits}(array, {point.elements}, i{n}, sum + {n});" for n in numbers]
        accesses.append("sum = 3 * sum + 99;")
    body = "\n        ".join(indices + accesses)
    return f"""uint64_t {point.name}(uint{bits}_t *array, const uint16_t *secrets, uint64_t steps)
{{
    uint{bits}_t sum = (uint{bits}_t)0x9e3779b97f4a7c15;
    for (; steps--; secrets += {point.accesses}) {{
        {body}
    }}
    return sum;
}}"""
