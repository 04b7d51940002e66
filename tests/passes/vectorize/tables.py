"""Tables with each kind of structure that the layouts look for, and some with none."""

import random
from functools import cache
from typing import Literal

Families = dict[str, tuple[int, list[list[int]]]]


def times(byte: int, factor: int, polynomial: int = 0x11D) -> int:
    doubled = byte << 1 ^ polynomial * (byte >> 7)
    return (byte if factor & 1 else 0) ^ times(doubled, factor >> 1, polynomial) if factor else 0


def checksum(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ 0xA833982B * (byte & 1)
    return byte


@cache
def families() -> Families:
    """The size of an element, and four tables."""
    generator = random.Random(1)
    box, other = (generator.sample(range(256), 256) for _ in range(2))

    def noise(bits: int) -> list[int]:
        return [generator.getrandbits(bits) for _ in range(256)]

    def mixed(factors: list[int]) -> list[int]:
        return [int.from_bytes(bytes(times(byte, factor) for factor in factors), "little") for byte in box]

    words, masks, wide = noise(32), (0x3FCFF3FC, 0xFC3FCFF3, 0xF3FC3FCF, 0xCFF3FC3F), [1, 3, 4, 5, 6, 8, 11, 7]
    return {
        "unrelated": (4, [noise(32) for _ in range(4)]),
        "rotated": (4, [[(word << n | word >> 32 - n) & 0xFFFFFFFF for word in words] for n in (0, 8, 16, 24)]),
        "masks": (4, [[byte * 0x01010101 & mask for byte in (box, other)[n % 2]] for n, mask in enumerate(masks)]),
        "disjoint": (4, [[word & 0x11111111 << n for word in noise(32)] for n in range(4)]),
        "flagged": (4, [[byte << 8 * (n % 3) | 0x5A000000 for byte in box] for n in range(4)]),
        "linear": (4, [[checksum(byte) >> n ^ n for byte in range(256)] for n in range(4)]),
        "diffused": (8, [mixed([wide[at ^ n] for at in range(8)]) for n in range(4)]),
        "qwords": (8, [noise(64) for _ in range(4)]),
        "words": (2, [noise(16) for _ in range(4)]),
        "bytes": (1, [box, other, box, noise(4)]),
    }


def affine(generator: random.Random) -> list[int]:
    """A random one-to-one map of bytes that is affine over GF(2)."""
    values = [generator.randrange(256)]
    while len(values) < 256:
        step = generator.choice([byte for byte in range(256) if byte not in values]) ^ values[0]
        values += [value ^ step for value in values]
    return values


@cache
def inverses(polynomial: int) -> list[int]:
    return [next((y for y in range(256) if times(x, y, polynomial) == 1), 0) for x in range(256)]


def inversion(generator: random.Random, polynomial: int = 0x11D) -> list[int]:
    """Between two random affine maps."""
    before, after = affine(generator), affine(generator)
    return [after[inverses(polynomial)[byte]] for byte in before]


@cache
def algebraic() -> Families:
    """More families. `forward` and `backward` are the tables of FIPS 197's rounds, in either order of bytes."""
    generator = random.Random(2)
    first, second = inversion(generator), inversion(generator, 0x163)
    turned = ([(x << n | x >> 8 - n) & 0xFF for n in range(5)] for x in inverses(0x11B))
    box = [a ^ b ^ c ^ d ^ e ^ 0x63 for a, b, c, d, e in turned]

    def columns(box: list[int], factors: list[int], order: Literal["little", "big"]) -> list[list[int]]:
        rows = (factors[-n:] + factors[:-n] for n in range(4))
        return [[int.from_bytes(bytes(times(x, factor, 0x11B) for factor in row), order) for x in box] for row in rows]

    return {
        "forward": (4, columns(box, [2, 1, 1, 3], "little")),
        "backward": (4, columns(list(map(box.index, range(256))), [14, 9, 13, 11], "big")),
        "inverted_words": (4, columns(first, [5, 1, 7, 0], "little")),
        "inverted_bytes": (1, [first, second, box, affine(generator)]),
    }


def assembly() -> str:
    """Each family is there read-only as `fixed_NAME`, also exported as `shared_NAME`, and writable as `open_NAME`."""
    lines = []
    for section, prefix in ((".section .rodata", "fixed"), (".section .rodata", "shared"), (".data", "open")):
        lines.append(section)
        for name, (size, tables) in (families() | algebraic()).items():
            data = b"".join(entry.to_bytes(size, "little") for table in tables for entry in table)
            symbol = f"shared_{name}"
            lines += [f".globl {symbol}; .type {symbol}, @object; .size {symbol}, {len(data)}"] * (prefix == "shared")
            lines += [
                ".p2align 6",
                *[".zero 36"] * (name == "rotated"),
                f"{prefix}_{name}: .byte {','.join(map(str, data))}",
            ]
    return "\n".join([*lines, ".zero 64", ".text", ""])
