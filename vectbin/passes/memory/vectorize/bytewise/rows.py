"""Sweep a table as it lies in memory, 32 bytes at a time, for up to 16 bytes of its elements.

Each vector replaces the one so far wherever the index is at least that of its first entry. Two such chains run side by
side and share that mask, and a low bit of the index then chooses between them. One lookup takes its bytes from the
vector that is left at the end. Several take theirs from each vector before it is blended.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from vectbin.codegen.constants import data, lanes
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.planes import ZERO
from vectbin.passes.memory.vectorize import pages
from vectbin.passes.memory.vectorize.builder import COPY, Deferred, Vector, VectorBuilder
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES
from vectbin.passes.memory.vectorize.pages import Masked

MAX_STRIDE = BYTES
VECTOR, _SIGN = 32, 128
BANKED_BYTES = 4 * 256
_UNROLLED_VECTORS = 8
_GROUPS = bytes(0xFF00 >> group & 0xFF for group in range(8)) * 4
_BANK = bytes(VECTOR) + bytes([7] * VECTOR) + _GROUPS + bytes([1] * VECTOR) + struct.pack("<8I", *reversed(range(8)))
"""What `avx2_bank` calls `k`."""


class Pick(NamedTuple):
    """A byte of the result."""

    position: int
    """Of its index."""
    offset: int
    """In the entry."""


class RowTable(NamedTuple):
    address: Operand
    stride: int
    size: int
    is_unproven: bool = False
    """Then each dword of the picks must be one of an element."""
    is_aligned: bool = False


class RowSweeper:
    """For one vector of indices, in one arm of a branch."""

    def __init__(self, code: VectorBuilder, index: Vector) -> None:
        self._code, self._index = code, Deferred(lambda: code.make("vinserti128", 256, index, index.at(128), 1))

    def sweep(self, table: RowTable, picks: Sequence[Pick]) -> Vector:
        """There is a pick for each of 16 bytes."""
        sweep, position = _Sweep(self._code, Vector(self._index.register), table, picks), picks[0].position
        is_single = self.can_bank(table) and picks == [Pick(position, byte % 4) for byte in range(BYTES)]

        def fetch(masked: Masked | None) -> Vector:
            return self.bank(table, [position]) if is_single and not masked else sweep.run(masked)

        if table.is_unproven:
            return pages.sweep(self._code, table.address, sweep.count, sweep.offsets, [4] * 4, fetch)
        return fetch(None)

    def can_bank(self, table: RowTable) -> bool:
        return (table.stride, table.size) == (4, BANKED_BYTES) and self._code.has_flags

    def bank(self, first: RowTable, positions: Sequence[int]) -> Vector:
        """One dword from each of some tables that follow one another. They are in the last lanes, and one in all."""
        code, counter, start = self._code, self._code.general("first"), first.address
        index = code.make("vpshufb", 256, self._index, data(bytes(positions).ljust(BYTES, b"\0") * 2))
        if start.base is None:
            code.put("lea", table := code.general("second" if first.is_aligned else "fourth"), start)
            start = table + 0
        where = [start + counter] * 2
        if not first.is_aligned:  # a load that spans two lines counts twice
            aligned, numbers = code.general("second"), code.general("third")
            code.put("lea", aligned, start)
            code.put("lea", numbers, lanes(range(-7, 8)) + (VECTOR - 4))
            code.put("mov", counter, aligned)
            code.put("and", counter.at(32), VECTOR - 4)
            code.put("sub", aligned, counter)
            code.put("sub", numbers, counter)
            index = code.make("vpsubb", 256, index, code.make("vpbroadcastb", 256, (numbers + 0).at(8)))
            where[1:] = aligned + counter, numbers + 0
        out, *others = code.scratch(128), index.at(256), *(code.scratch(256) for _ in range(5))
        code.macro("avx2_bank", out, *others, len(positions), data(_BANK), counter.at(32), *where)
        return code.copy(out)


class _Sweep:
    def __init__(self, code: VectorBuilder, index: Vector, table: RowTable, picks: Sequence[Pick]) -> None:
        self._code, self._index, self._table, self._picks = code, index, table, picks
        self.count, self._shift = -(-table.size // VECTOR), table.stride.bit_length() - 1
        self._is_alone = len({pick.position for pick in picks}) == 1

    def offsets(self) -> Vector:
        """Of each dword of the picks."""
        code, firsts = self._code, self._picks[::4]
        control = data(b"".join(bytes([pick.position, ZERO, ZERO, ZERO]) for pick in firsts))
        scaled = code.make("vpslld", 128, code.make("vpshufb", 128, self._index, control), self._shift)
        return code.make("vpord", 128, scaled, lanes(pick.offset for pick in firsts))

    def run(self, masked: Masked | None) -> Vector:
        code = self._code
        entry = self._apply("vpshufb", self._index, data(bytes(pick.position for pick in self._picks) * 2))
        even, *odd = self._chains(entry, masked)
        both = self._apply("vpblendvb", even, *odd, self._bit(entry, 5)) if odd else even
        row = code.make("vpblendvb", 128, both, code.make("vextracti128", 128, both.at(256), 1), self._bit(entry, 4))
        return code.make("vpshufb", 128, row, self._columns(entry, 128)) if self._is_alone else row

    def _chains(self, entry: Vector, masked: Masked | None) -> list[Vector]:
        address = self._table.address
        columns = None if self._is_alone else self._columns(entry, 256)

        def fetched(number: int) -> Vector:
            vector = masked.load(number) if masked else self._apply("vmovdqu32", address + VECTOR * number)
            return self._apply("vpshufb", vector, columns) if columns else vector

        chains = list(map(fetched, range(min(2, self.count))))
        if self._code.has_flags and self.count % 2 == 0 and self.count > _UNROLLED_VECTORS:
            return self._loop(entry, chains, columns, masked)
        for start in range(2, self.count, 2):
            reached = self._at_least(entry, start * VECTOR // self._table.stride)
            for way, number in enumerate(range(start, min(start + 2, self.count))):
                vector = fetched(number) if masked or columns else address + VECTOR * number
                chains[way] = self._apply("vpblendvb", chains[way], vector, reached)
        return chains

    def _loop(self, entry: Vector, chains: list[Vector], columns: Vector | None, masked: Masked | None) -> list[Vector]:
        code, counter, address = self._code, self._code.general("first"), self._table.address
        if address.base is None:
            code.put("lea", table := code.general("third" if masked else "second"), address)
            address = table + 0
        # The mask starts from half the index, so that there is room to lower it.
        entries = 2 * VECTOR // self._table.stride
        mask, drop = self._apply("vpavgb", entry, _repeated(255 - entries)), self._apply(COPY, _repeated(entries // 2))
        spare = code.scratch(256) if masked or columns else ""
        optional = spare, *(x.register if x else "" for x in (columns, masked.needed if masked else None))
        code.macro(
            "avx2_rows",
            *(vector.at(256) for vector in (*chains, mask, drop)),
            *(address + counter, counter.at(32), VECTOR * self.count),
            *optional,
            *((masked.pages + counter, lanes([])) if masked else ()),
        )
        return [self._apply(COPY, chain) for chain in chains]  # as new values, since the old ones may have been spilled

    def _columns(self, entry: Vector, width: int) -> Vector:
        """Where each pick is in its row of 16 bytes."""
        code = self._code
        scaled = code.make("vpsllw", width, entry, self._shift) if self._shift else entry
        start = code.make("vpandd", width, scaled, _repeated(BYTES - self._table.stride))
        offsets = bytes(pick.offset for pick in self._picks)
        return code.make("vpord", width, start, data(offsets * 2)) if any(offsets) else start

    def _bit(self, entry: Vector, bit: int) -> Vector:
        """A bit of the offset in the table, as the sign of each byte."""
        return self._apply("vpsllw", entry, 7 - bit + self._shift)

    def _at_least(self, entry: Vector, least: int) -> Vector:
        if least == _SIGN:
            return entry
        return self._apply("vpaddusb" if least < _SIGN else "vpsubusb", entry, _repeated(abs(least - _SIGN)))

    def _apply(self, name: str, *sources: Vector | Operand | int) -> Vector:
        return self._code.make(name, 256, *sources)


def _repeated(byte: int) -> Operand:
    return data(bytes([byte]) * VECTOR)
