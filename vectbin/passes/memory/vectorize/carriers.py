"""Planes that are equal, or masks of one another, or have no bit in common, are fetched as one: their *carrier*."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from vectbin.passes.memory.vectorize.candidates import plane_ones

Planes = tuple[bytes, ...]
"""A table: the first byte of every entry, the second, and so on."""
Sharing = Literal["equal", "same byte", "any"]
SHARINGS: tuple[Sharing, ...] = ("equal", "same byte", "any")


class Carriers(NamedTuple):
    planes: list[bytes]
    places: dict[bytes, tuple[int, int]]
    """For each plane that is not a constant, the number of its carrier and a mask for that."""


def find_carriers(tables: Sequence[Planes], sharing: Sharing) -> Carriers:
    carriers: list[bytes] = []
    homes: list[int] = []
    numbers: dict[bytes, int] = {}
    for byte, plane in ((byte, plane) for table in tables for byte, plane in enumerate(table)):
        if plane in numbers or len(set(plane)) == 1:
            continue
        allowed = (n for n, home in enumerate(homes) if sharing == "any" or (sharing == "same byte" and home == byte))
        numbers[plane] = number = next((n for n in allowed if _agree(carriers[n], plane)), len(carriers))
        if number == len(carriers):
            carriers.append(plane)
            homes.append(byte)
        carriers[number] = bytes(a | b for a, b in zip(carriers[number], plane, strict=True))
    masks = {plane: 0xFF if carriers[number] == plane else plane_ones(plane) for plane, number in numbers.items()}
    return Carriers(carriers, {plane: (number, masks[plane]) for plane, number in numbers.items()})


def entries_of(planes: Sequence[bytes]) -> list[int]:
    return [int.from_bytes(bytes(entry), "little") for entry in zip(*planes, strict=True)]


def _agree(carrier: bytes, plane: bytes) -> bool:
    common = plane_ones(carrier) & plane_ones(plane)
    return not any((a ^ b) & common for a, b in zip(carrier, plane, strict=True))
