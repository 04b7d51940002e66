"""Answer a batch of lookups that no network has taken, as in a region. It fetches them as a network's batch would."""

from vectbin.codegen.inst import Operand
from vectbin.codegen.linear_scan import linear_scan, with_registers
from vectbin.codegen.outcomes import Swept
from vectbin.ir import registers
from vectbin.passes.costs import bytewise as costs
from vectbin.passes.memory.avx2_sse2 import indices
from vectbin.passes.memory.avx2_sse2.builder import REGISTERS, NarrowBuilder, unit_for
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lanes import Lane, lanes_of, result_offset
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.memory.vectorize import routing, xor_forms
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder, needed
from vectbin.passes.memory.vectorize.bytewise import fetch
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES, as_dwords, byte_of
from vectbin.passes.memory.vectorize.bytewise.layouts import Table
from vectbin.passes.memory.vectorize.bytewise.rows import VECTOR, RowTable
from vectbin.passes.memory.vectorize.xor_forms import Form

_MAX_ENTRIES, _MAX_SIZE = 256, 8
_FIXED_COST = 16
"""In instructions."""


class BatchSweep:
    def __init__(self, batch: Batch, live: int) -> None:
        self._batch, self._live, first = batch, live, batch.first
        self.size = max(result_offset(batch, member) + member.lookup.size for member in batch.members)
        self.size += -self.size % BYTES
        tables = dict(enumerate(map(_table, batch.lookups))) if first.is_constant else {}
        self._copies = fetch.Copies(tables, has_boxes=not live & registers.FLAGS)
        self._lanes = [Lane(member, 0) for member in batch.members] if first.is_constant else lanes_of(batch)
        cost = self._copies.cost if first.is_constant else costs.rows(first.extent, batch.piece, len(self._lanes))
        self.cost = _FIXED_COST + cost + 2 * len(batch.members)

    @staticmethod
    def takes(batch: Batch) -> bool:
        first = batch.first
        if batch.members[0].source is None:
            return False
        if first.is_constant:
            return len(first.planes[0]) <= _MAX_ENTRIES and all(x.size <= _MAX_SIZE for x in batch.lookups)
        return first.extent % VECTOR == 0 and first.extent <= _MAX_ENTRIES * batch.piece

    def outcomes(self) -> dict[int, Swept]:
        lookups, methods = self._batch.lookups, dict(self._copies.methods())
        chosen = (
            (lookup, methods.get(at) or fetch.by_blends(len(lookups), False)) for at, lookup in enumerate(lookups)
        )
        return {lookup.operation.address: method.outcome(lookup) for lookup, method in chosen}

    def write(self, code: NarrowBuilder, cell: Operand, base: TableBase | None) -> None:
        """Raises Refusal."""
        batch, vectors = self._batch, VectorBuilder(4, self._live)
        indices.as_bytes(code, batch, self._lanes)
        index = vectors.copy(indices.INDICES.xmm)
        if base:
            base.compute(code, code.general("table"), code.general("count"))
            table = RowTable(code.general("table") + 0, batch.piece, batch.first.extent)
            pieces = dict.fromkeys(range(len(self._lanes)), fetch.Piece(0, batch.piece))
            found = fetch.in_place(vectors, index, [(table, pieces)])
            places = {at: (batch.piece * at, batch.piece) for at in found}
        else:
            found = self._copies.fetch(vectors, index)
            places = {at: (result_offset(batch, x), x.lookup.size) for at, x in enumerate(batch.members)}
        results = {start + n: byte_of(found[at], n) for at, (start, size) in places.items() for n in range(size)}
        _store(vectors, cell, results)
        insts = needed(vectors.insts, set())
        assigned = linear_scan(insts, {}, (), lambda x: REGISTERS if x.kind == "vector" else [x.number])
        vectors.hand_over(with_registers(insts, assigned), code)


def _table(lookup: Lookup) -> Table:
    """With powers of two for its length and its size."""
    length, unused = unit_for(len(lookup.planes[0])), [b""] * (unit_for(lookup.size) - lookup.size)
    planes = tuple(plane.ljust(length, b"\0") for plane in (*lookup.planes, *unused))
    return Table(planes, planes)


def _store(code: VectorBuilder, cell: Operand, results: dict[int, Form]) -> None:
    """Each vector that they come from is used up before the next is made, so that the registers are enough."""
    pending = {
        start: as_dwords({at - start: form for at, form in results.items() if start <= at < start + BYTES})
        for start in {at - at % BYTES for at in results}
    }
    sources: list[Vector | None] = [*xor_forms.owners(*results.values()), None]
    for number, source in enumerate(sources):
        later = set(sources[number + 1 :]) - {None}
        for start, (lanes, cares) in sorted(pending.items()):
            rest = [xor_forms.only(form, later.__contains__) for form in lanes]
            if source in xor_forms.owners(*lanes) or not any(rest):
                total = routing.combine(code, [xor_forms.xor(*pair) for pair in zip(lanes, rest, strict=True)], cares)
                pending[start] = [xor_forms.xor(xor_forms.dword(total, n), x) for n, x in enumerate(rest)], cares
                if not any(rest):
                    code.put("vmovdqu32", cell + start, total.at(128))
                    del pending[start]
