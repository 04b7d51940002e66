"""Sweep a table as it lies in memory, 32 bytes at a time, for up to 16 bytes of its elements.

Each vector replaces the one so far wherever the index is at least that of its first entry. A few such chains run side
by side and share that mask, and the low bits of the index then choose among them. One lookup takes its bytes from the
vector that is left at the end. Several take theirs from each vector before it is blended.
"""

from collections.abc import Sequence
from typing import NamedTuple

from vectbin.codegen.constants import data, lanes
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.planes import ZERO
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.memory.vectorize import pages
from vectbin.passes.memory.vectorize.builder import TreeBuilder, Vector
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES
from vectbin.passes.memory.vectorize.pages import Loads

VECTOR = 32
MAX_STRIDE = BYTES
_SIGN = 128


class Pick(NamedTuple):
    """A byte of the result."""

    position: int
    """Of its index."""
    offset: int
    """In the entry."""


class RowSweep:
    def __init__(self, code: TreeBuilder, index: Vector, stride: int, size: int, picks: Sequence[Pick]) -> None:
        """`index` is the same in both halves. The table has `size` bytes, and there is a pick for each of 16."""
        self._code, self._index, self._stride, self._picks = code, index, stride, picks
        self._count, self._shift = -(-size // VECTOR), stride.bit_length() - 1

    def at(self, address: Operand) -> Vector:
        return self._sweep(lambda number: address + VECTOR * number, self._entries())

    def unproven(self, base: TableBase) -> Vector:
        """Each dword of the picks must be one of an element."""
        firsts = self._picks[::4]
        self._index.at(256)  # both arms need it, and its code may be yet to come

        def offsets() -> Vector:
            control = data(b"".join(bytes([pick.position, ZERO, ZERO, ZERO]) for pick in firsts))
            scaled = self._code.make("vpslld", 128, self._code.make("vpshufb", 128, self._index, control), self._shift)
            return self._code.make("vpord", 128, scaled, lanes(pick.offset for pick in firsts))

        return pages.sweep(self._code, base, self._count, offsets, [4] * 4, lambda x: self._sweep(x, self._entries()))

    def _entries(self) -> Vector:
        return self._apply("vpshufb", self._index, data(bytes(pick.position for pick in self._picks) * 2))

    def _sweep(self, load: Loads, entry: Vector) -> Vector:
        code, is_alone = self._code, len({pick.position for pick in self._picks}) == 1
        ways, columns = 4 if is_alone else 2, None if is_alone else self._columns(entry, 256)

        def fetched(number: int, in_register: bool) -> Vector | Operand:
            vector = load(number)
            if isinstance(vector, Operand) and (columns or in_register):
                vector = self._apply("vmovdqu32", vector)
            return self._apply("vpshufb", vector, columns) if columns else vector

        chains = [fetched(number, True) for number in range(min(ways, self._count))]
        for first in range(ways, self._count, ways):
            reached = self._at_least(entry, first * VECTOR // self._stride)
            for way in range(min(ways, self._count - first)):
                chains[way] = self._apply("vpblendvb", chains[way], fetched(first + way, False), reached)
        for bit in range(5, 5 + (len(chains) - 1).bit_length()):
            mask, pairs = self._bit(entry, bit), (chains[at : at + 2] for at in range(0, len(chains), 2))
            chains = [self._apply("vpblendvb", *pair, mask) if pair[1:] else pair[0] for pair in pairs]
        (both,) = chains
        assert isinstance(both, Vector)
        upper = code.make("vextracti128", 128, both.at(256), 1)
        row = code.make("vpblendvb", 128, both, upper, self._bit(entry, 4))
        return row if columns else code.make("vpshufb", 128, row, self._columns(entry, 128))

    def _columns(self, entry: Vector, width: int) -> Vector:
        """Where each pick is in its row of 16 bytes."""
        code = self._code
        scaled = code.make("vpsllw", width, entry, self._shift) if self._shift else entry
        start = code.make("vpandd", width, scaled, _repeated(BYTES - self._stride))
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
