"""Lay constant tables out afresh, so that bytes that several of them share are swept once.

A table is split into planes: the first byte of every entry, the second, and so on. Tables that are rotations or
masks of one another have the same planes. The distinct planes are packed, up to four at a time, into columns.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from vectbin.ir.x86 import LINE

ZERO = 0x80
"""Makes `vpshufb` write a zero."""


@dataclass(frozen=True)
class Column:
    planes: tuple[bytes, ...]

    @property
    def width(self) -> int:
        return 4 if len(self.planes) > 2 else len(self.planes)

    @property
    def lines(self) -> int:
        return -(-len(self.planes[0]) * self.width // LINE)

    def data(self) -> bytes:
        packed = bytearray(self.lines * LINE)
        for byte, plane in enumerate(self.planes):
            packed[byte : len(plane) * self.width : self.width] = plane
        return bytes(packed)

    def pattern(self, pieces: Sequence[Sequence[bytes]]) -> bytes | None:
        """The `vpshufb` control that gives each lane its planes from this column. None if they are in place."""
        if all(tuple(piece) == self.planes[: len(piece)] for piece in pieces):
            return None
        control = bytearray([ZERO] * LINE)
        for lane, piece in enumerate(pieces):
            for byte, plane in enumerate(piece):
                if plane in self.planes:
                    control[4 * lane + byte] = 4 * (lane % 4) + self.planes.index(plane)
        return bytes(control)


def pack(planes: Iterable[bytes]) -> list[Column]:
    wanted = list(dict.fromkeys(planes))
    distinct = [plane for plane in wanted if plane.count(0) < len(plane)] or wanted[:1]
    if len(wanted) <= 4 and len(distinct) > 2:
        distinct = wanted  # a zero plane costs nothing here, and keeping it may save the shuffle
    return [Column(tuple(distinct[at : at + 4])) for at in range(0, len(distinct), 4)]


def lines_for(planes: Iterable[bytes]) -> int:
    return _lines_for(tuple(dict.fromkeys(planes)))


@lru_cache(maxsize=1024)
def _lines_for(planes: tuple[bytes, ...]) -> int:
    return sum(column.lines for column in pack(planes))


def coordinates(entries: Sequence[int]) -> tuple[bytes, tuple[int, ...]] | None:
    """A byte for each entry, in which its XOR with the first is linear over GF(2); and what each bit stands for.

    None if eight bits are too few. They do for an S-box that was multiplied out, or whose bits were spread over a word.
    """
    span, basis = {0: 0}, []
    for difference in (entry ^ entries[0] for entry in entries):
        if difference not in span:
            if len(span) == 256:
                return None
            span |= {value ^ difference: code + len(span) for value, code in span.items()}
            basis.append(difference)
    return bytes(span[entry ^ entries[0]] for entry in entries), tuple(basis)
