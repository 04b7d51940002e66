"""Answer a batch of lookups with one AVX2 sweep: by `vpshufb` on planes of constant bytes, or `vpermd` in place."""

from collections.abc import Sequence

from vectbin.codegen.constants import data, lanes
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.avx2_sse2 import indices, packing
from vectbin.passes.memory.avx2_sse2.builder import NarrowBuilder
from vectbin.passes.memory.avx2_sse2.indices import BYTES, DWORDS, INDICES
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lanes import Lane, lanes_of, result_offset
from vectbin.passes.memory.planes import ZERO
from vectbin.passes.memory.table_base import TableBase

_VECTOR = 32
_MAX_ENTRIES = 256
_PLANES = 4
"""At a time."""


class Shuffle:
    method, strategy = "byte shuffles over a packed copy of the table", "shuffle"

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._bytes = {
            result_offset(batch, member) + byte: (number, plane)
            for number, member in enumerate(batch.members)
            for byte, plane in enumerate(member.lookup.planes)
        }
        """For each byte of the results, its lane and its plane."""
        planes = list(dict.fromkeys(plane for _, plane in self._bytes.values()))
        self._planes = [plane for plane in planes if any(plane)] or planes
        count = len(planes[0])
        self._half = 128 if count > 128 else -(-count // _VECTOR) * BYTES
        self.size = max(self._bytes) // _VECTOR * _VECTOR + _VECTOR
        each_plane = 3 * self._half // BYTES + 2 + 2 * self.size // _VECTOR
        self.cost = 16 + self._half // BYTES + len(batch.members) + len(self._planes) * each_plane

    @staticmethod
    def takes(batch: Batch) -> bool:
        return batch.first.is_constant and len(batch.first.planes[0]) <= _MAX_ENTRIES

    def write(self, code: NarrowBuilder, cell: Operand, _: TableBase | None) -> None:
        indices.as_bytes(code, self.batch, [Lane(member, 0) for member in self.batch.members])
        for first in range(0, len(self._planes), _PLANES):
            planes = self._planes[first : first + _PLANES]
            code.either("shuffle_begin", data(bytes(BYTES) + bytes([self._half] * BYTES)))
            code.either(
                "shuffle", data(self._rows(planes)), len(planes), self._half // BYTES, lanes([BYTES] * _VECTOR, 1)
            )
            for start in range(0, self.size, _VECTOR):
                patterns = data(b"".join(self._pattern(plane, start) for plane in planes))
                code.either("arrange", cell + start, patterns, len(planes), first)

    def _rows(self, planes: Sequence[bytes]) -> bytes:
        """From 128 entries on, the low half gives zero for an index of the high half, whose first row is then whole."""
        differences = []
        for plane in (plane.ljust(2 * self._half, b"\0") for plane in planes):
            is_whole = (at < BYTES or at // BYTES * BYTES == 128 for at in range(len(plane)))
            differences.append(bytes(plane[at] ^ plane[at - BYTES] * (not x) for at, x in enumerate(is_whole)))
        starts = range(0, self._half, BYTES)
        return b"".join(x[at : at + BYTES] for row in starts for x in differences for at in (row, row + self._half))

    def _pattern(self, plane: bytes, start: int) -> bytes:
        wanted = (self._bytes.get(at, (ZERO, plane)) for at in range(start, start + _VECTOR))
        return bytes(lane if source == plane else ZERO for lane, source in wanted)


class Permute:
    method, strategy = "permute tree over the table in place", "tree"

    def __init__(self, batch: Batch) -> None:
        self.batch, self._lanes = batch, lanes_of(batch)
        sweeps = -(-len(self._lanes) // DWORDS)
        self.size = (1 + sweeps) * _VECTOR
        """The results, and after their first vector the indices, which later results may overwrite."""
        self.cost = sweeps * (packing.select_cost("avx2", batch.first.extent) + 10) + 2 * len(batch.members)

    @staticmethod
    def takes(batch: Batch) -> bool:
        return not batch.first.is_constant and batch.first.extent % _VECTOR == 0

    def write(self, code: NarrowBuilder, cell: Operand, base: TableBase | None) -> None:
        assert base is not None
        piece, count = self.batch.piece, code.general("count")
        waiting = {first: cell + _VECTOR * (2 if first else 1) for first in range(0, len(self._lanes), DWORDS)}
        base.compute(code, code.general("table"), count)
        # A loop may count in a register that holds a word, so all indices are made first.
        for first in reversed(waiting):
            indices.as_dwords(code, self.batch, self._lanes[first : first + DWORDS])
            if piece == 1 or first:
                code.put("vmovdqu", waiting[first], INDICES)
        for first, offsets in waiting.items():
            if first:
                code.put("vmovdqu", INDICES, offsets)
            if piece == 1:
                code.put("vpsrld", INDICES, INDICES, 2)
            code.either("permute_begin")
            code.sweep(self.batch.first.extent, count, "permute", code.constants(4))
            if piece == 1:
                code.either("permute_bytes", cell + first, offsets, data(bytes((0, 4, 8, 12)) * 8))
            else:
                code.either("store", cell + first * piece, 13, _VECTOR)


def shared_sweep(batch: Batch) -> Shuffle | Permute | None:
    if batch.members[0].source is None:
        return None
    return Shuffle(batch) if Shuffle.takes(batch) else Permute(batch) if Permute.takes(batch) else None
