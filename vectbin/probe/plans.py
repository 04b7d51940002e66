"""Which instructions are timed, on which operands, and beside which controls."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from vectbin.elf.headers import PAGE
from vectbin.probe.model import OBSERVERS, Observer, ProbeTarget

LINE = 64
_WORDS = LINE // 4
_OFF = -1
_CONTROLS: dict[Observer, tuple[tuple[str, int], ...]] = {
    "execution": (("within a line", 0), ("across two lines", LINE - 2)),
    "flush": (("another page", 2 * PAGE), ("a watched line", 0)),
    "conflict": (("another word", LINE // 2), ("the watched word", 0)),
}

Direction = Literal["load", "store"]


@dataclass(frozen=True)
class Stimulus:
    name: str
    data: bytes
    allowed: bool = True


@dataclass(frozen=True)
class Workload:
    """A kernel of stubs/probe/ and its arguments."""

    kernel: str
    operands: tuple[Stimulus, ...]
    watched: int
    """From the first line accessed."""
    lines: int


@dataclass(frozen=True)
class VectorAccess:
    macro: str
    instruction: str
    rule: int
    kind: Direction
    operands: tuple[Stimulus, ...]
    lines: int = 1


class TrialPlan:
    """One access under one observer, and the scalar access that is known to leak to it."""

    def __init__(self, access: VectorAccess, observer: Observer) -> None:
        self.rule, self.instruction, self.observer = access.rule, access.instruction, observer
        # A word one page on has the same low address bits as the first word, which is all that a conflict takes.
        watched = PAGE if observer == "conflict" else 0
        twin = Stimulus(f"{access.operands[0].name} again", access.operands[0].data)
        self.test = Workload(f"{access.macro}_{observer}", (*access.operands, twin), watched, access.lines)
        """Its last operand is a twin of its first."""
        control = tuple(Stimulus(name, _padded(struct.pack("<q", offset))) for name, offset in _CONTROLS[observer])
        self.control = Workload(f"scalar_{access.kind}_{observer}", control, watched, access.lines)


def plans(target: ProbeTarget) -> list[TrialPlan]:
    return [TrialPlan(access, observer) for access in accesses(target) for observer in OBSERVERS]


def accesses(target: ProbeTarget) -> list[VectorAccess]:
    if target == "avx2":
        return [
            VectorAccess("avx2_load", "vpmaskmovd load", 1, "load", _masks(8, "load", in_lanes=True)),
            VectorAccess("avx2_store", "vpmaskmovd store", 2, "store", _masks(8, "store", in_lanes=True)),
            VectorAccess("avx2_gather", "vpgatherdd", 3, "load", _index_groups(8), lines=4),
        ]
    return [
        VectorAccess("avx512_load", "vmovdqu32 load", 1, "load", _masks(16, "load")),
        VectorAccess("avx512_load_bytes", "vmovdqu8 load", 1, "load", _masks(64, "load")),
        VectorAccess("avx512_store", "vmovdqu32 store", 2, "store", _masks(16, "store")),
        VectorAccess("avx512_store_bytes", "vmovdqu8 store", 2, "store", _masks(64, "store")),
        VectorAccess("avx512_gather", "vpgatherdd", 3, "load", _index_groups(16), lines=8),
        VectorAccess("avx512_scatter", "vpscatterdd", 3, "store", _index_groups(16), lines=8),
    ]


def _masks(lanes: int, kind: Direction, in_lanes: bool = False) -> tuple[Stimulus, ...]:
    """Masks that differ in how many lanes are set, and for each count in which."""
    full, half, top = (1 << lanes) - 1, lanes // 2, 1 << lanes - 1
    masks = (1, 2, 1 << half, top, 3, 1 | top, full >> half, full ^ full >> half, full // 3, full - 1, full, 0)

    def encode(mask: int) -> bytes:
        return _dwords([-(mask >> lane & 1) for lane in range(lanes)]) if in_lanes else struct.pack("<Q", mask)

    return tuple(
        Stimulus(f"0x{mask:0{lanes // 4}x}", _padded(encode(mask)), allowed=bool(mask) or kind == "load")
        for mask in masks
    )


def _index_groups(lanes: int) -> tuple[Stimulus, ...]:
    lines = range(lanes // 2)

    def spread(*patterns: Sequence[int]) -> list[int]:
        """Lines take the patterns of words in turn."""
        return [line * _WORDS + word for line in lines for word in patterns[line % len(patterns)]]

    def crowd(line: int) -> Iterator[int]:
        yield from spread([0])
        yield from (line * _WORDS + word + 1 for word in lines)

    same_lines = {
        "words 0, 1": spread([0, 1]),
        "words 2, 3": spread([2, 3]),
        "words 7, 15": spread([7, 15]),
        "word 0 twice": spread([0, 0]),
        "words vary by line": spread([4, 9], [1, 14], [6, 11], [3, 12]),
        "reversed": spread([0, 1])[::-1],
        "3 words, then 1": spread([0, 1, 10], [1]),
        "first line crowded": list(crowd(lines[0])),
        "last line crowded": list(crowd(lines[-1])),
    }
    others = {
        "every other line": spread([0, 1, 2, 3], []),
        "one line": list(range(lanes)),
        "half the mask": spread([0, 1])[: lanes // 2] + [_OFF] * (lanes // 2),
        "empty mask": [_OFF] * lanes,
    }
    return tuple(
        Stimulus(name, _padded(_dwords(indices)), allowed=name in same_lines)
        for name, indices in (same_lines | others).items()
    )


def _dwords(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _padded(data: bytes) -> bytes:
    return data.ljust(LINE, b"\0")
