"""Replace a block's loads at secret addresses with VeCT's packed loads or gathers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.constants import data
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches
from vectbin.passes.memory.avx512 import index_vector
from vectbin.passes.memory.avx512.batch_sweep import BatchSweep
from vectbin.passes.memory.avx512.fetches import Fetch
from vectbin.passes.memory.avx512.gather import DWORDS, MAX_TARGETS
from vectbin.passes.memory.avx512.padded_copy import CopyView
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.lanes import lanes_of
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.table_base import TableBase

_MAX_REGISTERS = 9
"""A sweep cannot borrow those that hold its indices, and needs a few."""


_TABLES = {
    "dummy slots": "a dummy-slot copy",
    "packed copy": "an aligned copy of the table",
    "in place": "the table in place",
}


class TableSource(NamedTuple):
    """Where a lookup's bytes are read from: a copy in the pool, a dummy-slot copy, or else the table in place."""

    constant: bytes | None = None
    view: CopyView | None = None


class VectLoad(BatchSweep):
    def __init__(self, context: BlockContext, batch: Batch, base: TableBase | None, table: TableSource) -> None:
        super().__init__(batch, base)
        first, self._table = batch.first, table
        self._is_unproven = first.reach.evidence is Readability.UNPROVEN and table.view is None
        self._gathers = _may_gather(context, first, table)
        whole = table.view is None or table.view.keeps_whole(first.reach.step, first.size)
        self._is_single = len(batch.members) == 1 and whole and not self._gathers
        self._is_masked = not self._gathers and (self._is_single or self._is_unproven)
        self.strategy = "gather" if self._gathers else "packed"
        self.layout = "dummy slots" if table.view else "packed copy" if table.constant else "in place"
        kind = "gathers" if self._gathers else "masked packed loads" if self._is_masked else "packed loads"
        self.method = f"{kind} over {_TABLES[self.layout]}"

    def fetch(self) -> None:
        code, batch, out, (constant, view) = self.code, self.batch, self.result, self._table
        if self.base:
            self.base.compute(code, code.general("table"), code.general("offset"))
        if self.by_operand:
            self.enter_offset()
        index_vector.compute(code, batch, self._is_unproven)
        if view:
            view.locate(code, code.vector("entry"), batch.piece)
        elif constant:
            code.put("lea", code.general("table"), data(constant))
        if self._is_masked:
            code.tags.add("masked")

        kind: Literal["lines", "readable", "unproven"] = "unproven" if self._is_unproven else "readable"
        size, count = view.copy.bytes if view else batch.first.extent, len(lanes_of(batch))
        fetch = Fetch(code, out, size, "lines" if view or constant else kind, batch.piece, count)
        if self._is_single:
            fetch.one_packed(batch.first.size)
            return
        (fetch.gathered if self._gathers else fetch.packed)()
        if batch.piece == 1 and count > 1:
            code.put("vpmovdb", out.xmm, out)


def vect_batches(
    context: BlockContext, lookups: Sequence[Lookup], views: Mapping[int, CopyView]
) -> Iterator[tuple[Batch, TableSource]]:
    """`views` has the lookups that read a dummy-slot copy, by their instruction's address."""
    tables = {}
    for lookup in lookups:
        table = TableSource(view=views.get(lookup.operation.address))
        if lookup.is_constant:
            table = TableSource(lookup.image.read(lookup.start, lookup.extent).ljust(DWORDS * 4, b"\0"))
        tables[as_plain(lookup, table)] = table
    return ((batch, tables[batch.first]) for batch in _group(context, tables))


def vect_load(context: BlockContext, batch: Batch, table: TableSource) -> VectLoad:
    """Raises Refusal."""
    needs_start = table == TableSource() or batch.members[0].source is None
    return VectLoad(
        context, batch, context.base(batch.first.reach, batch.first.position) if needs_start else None, table
    )


def as_plain(lookup: Lookup, table: TableSource) -> Lookup:
    """With the evidence that makes its lanes offsets in the table: in dwords if it can, and in bytes if not."""
    if table == TableSource():
        return lookup
    skewed = table.view is not None and table.view.bias % 4 != 0
    return lookup.with_evidence(Readability.UNPROVEN if skewed else Readability.READABLE)


def _group(context: BlockContext, tables: dict[Lookup, TableSource]) -> list[Batch]:
    """Each batch has the lookups in one table whose indices are known by the time of its first."""
    found: list[Batch] = []
    waiting = list(tables)
    while waiting:
        first = waiting[0]
        live = context.live[first.position]
        sources = batches.sources(context.terms, first, first.position, live)
        batch = Batch([Member(first, sources[0] if sources else None)])
        unfinished = sum(other.members[-1].lookup.position > first.position for other in found)
        if sources and context.options.batch and unfinished < context.room:
            peers = (x for x in waiting if tables[x] == tables[first] and _same_table(context, first, x, tables[x]))
            known = ((x, batches.sources(context.terms, x, first.position, live)) for x in peers)
            members = [Member(x, ways[-1]) for x, ways in known if ways]
            members = members[: _share(len(members), batch.lanes_of(first), _may_gather(context, first, tables[first]))]
            while batches.word_count(members) > DWORDS or _registers(members) > _MAX_REGISTERS:
                members.pop()
            batch = Batch(members) if len(members) > 1 else batch
        found.append(batch)
        waiting = [x for x in waiting if all(x is not member.lookup for member in batch.members)]
    return found


def _may_gather(context: BlockContext, lookup: Lookup, table: TableSource) -> bool:
    """A gather touches every line, so all must be readable."""
    return context.options.strategy == "gather" and (
        lookup.reach.evidence is not Readability.UNPROVEN or bool(table.view)
    )


def _share(count: int, lanes_each: int, gathers: bool) -> int:
    """How many of `count` lookups the first sweep takes. A gather is slow when full, so the shares are even."""
    most = max((MAX_TARGETS if gathers else DWORDS) // lanes_each, 1)
    sweeps = -(-count // most)
    return -(-count // sweeps)


def _registers(members: list[Member]) -> int:
    return len({register for member in members if member.source for register in member.source[1].registers()})


def _same_table(context: BlockContext, first: Lookup, other: Lookup, table: TableSource) -> bool:
    def shape(x: Lookup) -> tuple[object, ...]:
        return x.reach.start, x.reach.near, x.reach.span, x.size, x.is_dword_aligned, x.reach.evidence

    unchanged = table.constant is not None or context.terms.is_untouched(
        first.position, other.position, first.reach.place
    )
    return other.numbering is not None and shape(first) == shape(other) and unchanged
