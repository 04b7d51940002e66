"""Replace a block's loads at secret addresses with VeCT's packed loads or gathers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from vectbin.analysis.bounds.extents import Evidence, Guard
from vectbin.codegen import locations, operands
from vectbin.codegen.builder import Roles, make_stub
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Bank, Stub, Virtual
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches, consumers
from vectbin.passes.memory.avx512 import index_vector
from vectbin.passes.memory.avx512.fetches import Fetch
from vectbin.passes.memory.avx512.gather import DWORDS, MAX_TARGETS
from vectbin.passes.memory.avx512.padded_copy import View
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.table_base import Base
from vectbin.results.model import Layout

_MAX_REGISTERS = 9
"""A sweep cannot borrow those that hold its indices, and needs a few."""


@dataclass(frozen=True)
class Table:
    """Where a lookup's bytes are read from: a copy in the pool, a dummy-slot copy, or else the table in place."""

    constant: bytes | None = None
    view: View | None = None


class VectLoad:
    """One sweep."""

    def __init__(self, bench: BlockContext, batch: Batch, base: Base | None, table: Table) -> None:
        self.batch, self.base, self.table, self.pool = batch, base, table, bench.pool
        self.result = Virtual(Bank.VECTOR)
        first, count = batch.first, len(index_vector.lanes_of(batch))
        self._unproven = first.reach.evidence is Evidence.UNPROVEN and table.view is None
        self._gathers = _may_gather(bench, first, table)
        whole = table.view is None or table.view.keeps_whole(first.reach.step, first.size)
        self._single = len(batch.members) == 1 and whole and not self._gathers
        kind: Literal["lines", "readable", "unproven"] = "unproven" if self._unproven else "readable"
        size = table.view.shadow.bytes if table.view else first.reach.span + first.size
        self._fetch = Fetch(self.pool, size, "lines" if table != Table() else kind, batch.piece, count)

    def outcome(self, lookup: Lookup) -> Swept:
        layout: Layout = "dummy slots" if self.table.view else "packed copy" if self.table.constant else "in place"
        where = {"dummy slots": "a dummy-slot copy", "packed copy": "an aligned copy of the table"}
        kind = "gathers" if self._gathers else "masked packed loads" if self._is_masked else "packed loads"
        shared = f", one sweep for {len(self.batch.members)} lookups" * (len(self.batch.members) > 1)
        guard = ", behind a range guard" * bool(lookup.reach.guard)
        method = f"{kind} over {where.get(layout, 'the table in place')}{shared}{guard}"
        return Swept(lookup.reach, lookup.size, method, "gather" if self._gathers else "packed", layout)

    def stub(self, live: int) -> Stub:
        reads = self.base.reads if self.base else 0
        for member in self.batch.members:
            reads |= member.source[1].reads if member.source else member.lookup.operation.access.reads
        tags: list[Tag] = ["gather"] if self._gathers else ["masked"] if self._is_masked else []
        return make_stub(self._write, live, reads, [*tags, "guard"] if self.batch.first.reach.guard else tags)

    @property
    def _is_masked(self) -> bool:
        return self._single or self._unproven

    def _write(self, roles: Roles) -> list[str]:
        first, assigned, out = self.batch.first, roles.assigned, roles.assigned[self.result]
        table, entry, outside = roles.general("table"), roles.virtual("entry"), roles.label()
        code = []
        if self.base:
            code += self.base.compute(
                assigned, roles.virtual("table", Bank.GENERAL), roles.virtual("spare", Bank.GENERAL)
            )
        if self.batch.members[0].source is None:
            code += self._offset_from_operand(roles, outside)
        code += index_vector.compute(self.batch, self.pool, assigned, entry, roles.virtual("line"), self._unproven)
        if self.table.view:
            code += self.table.view.locate(roles, assigned[entry], self.batch.piece, table)
        elif self.table.constant:
            code.append(f"lea {table}, [{self.pool.address(self.table.constant)}]")

        if self._single:
            code += self._fetch.one_packed(roles, out, first.size)
        else:
            code += self._fetch.gathered(roles, out) if self._gathers else self._fetch.packed(roles, out)
            code += [f"vpmovdb xmm{out}, zmm{out}"] * (self.batch.piece == 1 and self._fetch.lanes > 1)
        if first.reach.guard is None:
            return code
        done = roles.label()
        plain = [
            f"lea {table}, [{table}+{roles.general('spare')}]",
            f"load_plainly {out}, {table}, {first.size}, {roles.mask('hit')}",
        ]
        return [
            *code,
            f"jmp {done}",
            f"{outside}:",
            *(["ud2"] if first.reach.guard is Guard.DECLARED else plain),
            f"{done}:",
        ]

    def _offset_from_operand(self, roles: Roles, outside: str) -> list[str]:
        first, offset = self.batch.first, roles.general("spare")
        code = locations.offset_from(first.operation, roles.assigned, roles.general("table"), offset)
        if first.reach.guard:
            roles.counter()
            rest = f"{roles.vector('line')}, {roles.mask('hit')}, {roles.assigned.predicate or ''}"
            code.append(f"guard_offset {offset}, {self.pool.number(first.reach.span, 8)}, {outside}, {rest}")
        return [*code, f"enter_word {roles.vector('entry')}, 0, 8, {offset}"]


def harden_vect_loads(bench: BlockContext, lookups: Sequence[Lookup], views: dict[int, View]) -> dict[int, Outcome]:
    """`views` has the lookups that read a dummy-slot copy, by their instruction's address."""
    tables = {}
    for lookup in lookups:
        table, reach = Table(view=views.get(lookup.operation.address)), lookup.reach
        if lookup.is_constant:
            root, offsets = reach.place.parts[0]
            table = Table(
                bench.extents.image.read(root.key + offsets.low, reach.span + lookup.size).ljust(DWORDS * 4, b"\0")
            )
        tables[as_plain(lookup, table)] = table

    outcomes: dict[int, Outcome] = {}
    for batch in _group(bench, tables):
        try:
            outcomes |= _sweep(bench, batch, tables[batch.first])
        except Refusal as refusal:
            outcomes |= {member.lookup.operation.address: refusal for member in batch.members}
    return outcomes


def as_plain(lookup: Lookup, table: Table) -> Lookup:
    """With the evidence that makes its lanes offsets in the table: in dwords if it can, and in bytes if not."""
    if table == Table():
        return lookup
    skewed = table.view is not None and table.view.bias % 4 != 0
    return replace(lookup, reach=replace(lookup.reach, evidence=Evidence.UNPROVEN if skewed else Evidence.READABLE))


def _sweep(bench: BlockContext, batch: Batch, table: Table) -> dict[int, Outcome]:
    first, lookups = batch.first, [member.lookup for member in batch.members]
    needs_start = table == Table() or batch.members[0].source is None
    base = bench.base(first.reach, first.position) if needs_start else None
    if registers.AVX512_ONLY & ~bench.rewritten.free and any(operands.uses_stack_pointer(x.operation) for x in lookups):
        raise Refusal(Reason.FEW_VECTORS)
    load = VectLoad(bench, batch, base, table)
    replacements = {
        x.operation.address: consumers.consumer(
            x.operation, x.size, load.result, index_vector.result_offset(batch, member), bench.live[x.position + 1]
        )
        for member, x in zip(batch.members, lookups, strict=True)
    }
    bench.place(first.position, base, [load.stub(bench.live[first.position])])
    bench.rewritten.instead |= replacements
    return {x.operation.address: load.outcome(x) for x in lookups}


def _group(bench: BlockContext, tables: dict[Lookup, Table]) -> list[Batch]:
    """Each batch has the lookups in one table whose indices are known by the time of its first."""
    found: list[Batch] = []
    waiting = list(tables)
    while waiting:
        first = waiting[0]
        live = bench.live[first.position]
        sources = batches.sources(bench.terms, first, first.position, live)
        batch = Batch([Member(first, sources[0] if sources else None)])
        unfinished = sum(other.members[-1].lookup.position > first.position for other in found)
        if sources and bench.options.batch and unfinished < bench.room:
            peers = (x for x in waiting if tables[x] == tables[first] and _same_table(bench, first, x, tables[x]))
            known = ((x, batches.sources(bench.terms, x, first.position, live)) for x in peers)
            members = [Member(x, ways[-1]) for x, ways in known if ways]
            members = members[: _share(len(members), batch.lanes_of(first), _may_gather(bench, first, tables[first]))]
            while _words(members) > DWORDS or _registers(members) > _MAX_REGISTERS:
                members.pop()
            batch = Batch(members) if len(members) > 1 else batch
        found.append(batch)
        waiting = [x for x in waiting if all(x is not member.lookup for member in batch.members)]
    return found


def _may_gather(bench: BlockContext, lookup: Lookup, table: Table) -> bool:
    """A gather touches every line, so all must be readable."""
    return bench.options.strategy == "gather" and (lookup.reach.evidence is not Evidence.UNPROVEN or bool(table.view))


def _share(count: int, lanes_each: int, gathers: bool) -> int:
    """How many of `count` lookups the first sweep takes. A gather is slow when full, so the shares are even."""
    most = max((MAX_TARGETS if gathers else DWORDS) // lanes_each, 1)
    sweeps = -(-count // most)
    return -(-count // sweeps)


def _words(members: list[Member]) -> int:
    """An upper bound on the dwords that hold their indices."""
    return sum(1 + high for high, _ in {(m.source[0].high, m.source[1]) for m in members if m.source})


def _registers(members: list[Member]) -> int:
    return len({member.source[1].location for member in members if member.source})


def _same_table(bench: BlockContext, first: Lookup, other: Lookup, table: Table) -> bool:
    def shape(x: Lookup) -> tuple[object, ...]:
        return x.reach.start, x.reach.near, x.reach.span, x.size, x.is_dword_aligned, x.reach.evidence

    unchanged = table.constant is not None or bench.terms.is_untouched(
        first.position, other.position, first.reach.place
    )
    return other.numbering is not None and shape(first) == shape(other) and unchanged
