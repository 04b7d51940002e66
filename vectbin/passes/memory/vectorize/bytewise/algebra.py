"""Find from a table's contents whether it is affine over GF(2), or an affine image of inversion in GF(2^8).

All fields of 256 elements are linear images of one another, and squaring is linear. So one search also finds the
inversions of other fields, and powers such as x^247. Every answer has been compared with every entry.
"""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

IDENTITY = bytes(range(256))
_POLYNOMIAL = 0x11B


def times(byte: int, factor: int) -> int:
    """In the field that the CPU's instructions use."""
    return byte * (factor & 1) ^ times(byte << 1 ^ _POLYNOMIAL * (byte >> 7), factor >> 1) if factor else 0


def _inverses() -> bytes:
    powers = [1]
    while len(powers) < 255:
        powers.append(times(powers[-1], 3))
    return bytes(powers[-powers.index(byte)] if byte else 0 for byte in range(256))


INVERSE = _inverses()


class Box(NamedTuple):
    """What a pair of AES-NI instructions do to 16 bytes, given a key of zero."""

    last: str
    """It looks each byte up in `table`, and moves it."""
    whole: str
    """It then multiplies each dword by a matrix."""
    table: bytes
    sources: tuple[int, ...]
    """For each byte of the result, where it was."""
    factors: tuple[int, ...]
    """The first column of the matrix. The others are its rotations."""


def _boxes() -> tuple[Box, Box]:
    spread = (x ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4 for x in INVERSE)
    table = bytes(x & 0xFF ^ x >> 8 ^ 0x63 for x in spread)
    there, back = (tuple((at + step * (at % 4)) % 16 for at in range(16)) for step in (4, -4))
    return (
        Box("vaesenclast", "vaesenc", table, there, (2, 1, 1, 3)),
        Box("vaesdeclast", "vaesdec", bytes(map(table.index, IDENTITY)), back, (14, 9, 13, 11)),
    )


BOXES = _boxes()
"""The first is an affine map of `INVERSE`."""


@lru_cache(maxsize=4096)
def affine_map(keys: bytes, values: bytes) -> bytes | None:
    """The table of an affine map that takes each key to its value, if there is one. Its length is a power of two."""
    bits, linear = max(keys).bit_length(), {0: 0}
    if keys == values:
        return IDENTITY[: 1 << bits]
    if not all(_extend(linear, key ^ keys[0], value ^ values[0]) for key, value in zip(keys, values, strict=True)):
        return None
    for bit in range(bits):
        _extend(linear, 1 << bit, 0)
    return bytes(linear[key ^ keys[0]] ^ values[0] for key in range(1 << bits))


def is_affine(table: bytes) -> bool:
    return affine_map(IDENTITY[: len(table)], table) is not None


@lru_cache(maxsize=256)
def map_to_inversion(table: bytes) -> bytes | None:
    """The table of an affine map such that `table` is affine in the inverses of its values, if there is one."""
    origin = _origin(table) if len(set(table)) == 256 else None
    if origin is None:
        return None
    centred = bytes(table[x ^ origin] ^ table[origin] for x in range(256))
    # A factor passes through inversion, so 1 may as well stay 1. One of these others is in no smaller field.
    for second in (2, 4, 8, 16):
        for guess in range(2, 256):
            if linear := _completed(centred, {0: 0, 1: 1, second: guess, second ^ 1: guess ^ 1}):
                return bytes(linear[x ^ origin] for x in range(256))
    return None


def _origin(table: bytes) -> int | None:
    """The index that stands for zero. Of the differences over one step, only that from there comes four times."""
    found = set(range(256))
    for step in (1, 2, 4):
        differences = [table[x] ^ table[x ^ step] for x in range(256)]
        counts = Counter(differences)
        if sorted(counts.values()) != [2] * 126 + [4]:
            return None
        found &= {x for x in range(256) if counts[differences[x]] == 4}
    return min(found, default=None)


def _completed(table: bytes, inner: dict[int, int]) -> dict[int, int] | None:
    """The linear map with `table[x] == outer[INVERSE[inner[x]]]`. What is known of either map tells more of the other.

    This is the search for linear equivalence of Biryukov, De Cannière, Braeken and Preneel.
    """
    outer, known = {0: 0}, 0
    while known < len(inner):
        known = len(inner)
        if not all(_extend(outer, INVERSE[y], table[x]) for x, y in inner.items()):
            return None
        if not all(_extend(inner, table.index(value), INVERSE[y]) for y, value in outer.items()):
            return None
    return inner if known == 256 else None


def _extend(linear: dict[int, int], key: int, value: int) -> bool:
    """Add a point to a linear map that is known on a subspace. False if it has another value there."""
    if key not in linear:
        linear |= {key ^ other: value ^ image for other, image in linear.items()}
    return linear[key] == value
