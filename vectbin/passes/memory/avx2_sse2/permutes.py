"""Answer a batch of lookups with one AVX2 sweep: by `vpshufb` on planes of constant bytes, or `vpermd` in place."""

from collections.abc import Sequence

from vectbin.codegen.stub import Bank
from vectbin.passes.memory.avx2_sse2 import indices, packing
from vectbin.passes.memory.avx2_sse2.indices import BYTES, DWORDS, ZERO
from vectbin.passes.memory.avx2_sse2.spill_area import Cell
from vectbin.passes.memory.avx2_sse2.writer import Writer
from vectbin.passes.memory.avx512 import index_vector
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.table_base import Base

_VECTOR = 32
_MAX_ENTRIES = 256
_PLANES = 4
"""At a time."""


class Shuffle:
    method, strategy = "byte shuffles over a packed copy of the table", "shuffle"

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._bytes = {
            index_vector.result_offset(batch, member) + byte: (number, plane)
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

    def write(self, code: Writer, cell: Cell, _: Base | None) -> list[str]:
        pool, assigned = code.pool, code.roles.assigned
        lines = indices.as_bytes(code, self.batch, [index_vector.Lane(member, 0) for member in self.batch.members])
        for first in range(0, len(self._planes), _PLANES):
            planes = self._planes[first : first + _PLANES]
            rows, sixteen = pool.address(self._rows(planes)), pool.address(bytes([BYTES] * _VECTOR))
            lines.append(code.macro("shuffle_begin", pool.address(bytes(BYTES) + bytes([self._half] * BYTES))))
            lines.append(code.macro("shuffle", rows, len(planes), self._half // BYTES, sixteen))
            for start in range(0, self.size, _VECTOR):
                patterns = pool.address(b"".join(self._pattern(plane, start) for plane in planes))
                lines.append(code.macro("arrange", cell.address(assigned, start), patterns, len(planes), first))
        return lines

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
        self.batch, self._lanes = batch, index_vector.lanes_of(batch)
        self._extent = batch.first.reach.span + batch.first.size
        sweeps = -(-len(self._lanes) // DWORDS)
        self.size = (1 + sweeps) * _VECTOR
        """The results, and after their first vector the indices, which later results may overwrite."""
        self.cost = sweeps * (packing.select_cost("avx2", self._extent) + 10) + 2 * len(batch.members)

    @staticmethod
    def takes(batch: Batch) -> bool:
        return not batch.first.is_constant and (batch.first.reach.span + batch.first.size) % _VECTOR == 0

    def write(self, code: Writer, cell: Cell, base: Base | None) -> list[str]:
        assert base is not None
        assigned, piece, constants = code.roles.assigned, self.batch.piece, code.constants(4)
        offsets = cell.address(assigned, _VECTOR)
        table, spare = (code.roles.virtual(role, Bank.GENERAL) for role in ("table", "count"))
        lines = base.compute(assigned, table, spare)
        vectors = range(0, len(self._lanes), DWORDS)
        # A loop may count in a register that holds a word, so all indices are made first.
        for first in reversed(vectors):
            lines += indices.as_dwords(code, self.batch, self._lanes[first : first + DWORDS], 8)
            lines += [f"vmovdqu ymmword ptr [{offsets}+{_VECTOR * bool(first)}], ymm8"] * (piece == 1 or first > 0)
        for first in vectors:
            waiting, result = f"{offsets}+{_VECTOR * bool(first)}", cell.address(assigned, first * piece)
            lines += [f"vmovdqu ymm8, ymmword ptr [{waiting}]"] * bool(first) + ["vpsrld ymm8, ymm8, 2"] * (piece == 1)
            lines.append(code.macro("permute_begin"))
            lines += code.sweep(self._extent, lambda at, size: code.macro("permute", at, size, constants), "count")
            if piece == 1:
                lines.append(code.macro("permute_bytes", result, waiting, code.pool.address(bytes((0, 4, 8, 12)) * 8)))
            else:
                lines.append(code.macro("store", result, 13, _VECTOR))
        return lines


def shared_sweep(batch: Batch) -> Shuffle | Permute | None:
    if batch.members[0].source is None:
        return None
    return Shuffle(batch) if Shuffle.takes(batch) else Permute(batch) if Permute.takes(batch) else None
