"""Answer a batch of lookups with permute trees over the whole table."""

from vectbin.analysis.bounds.extents import LINE, Evidence, Guard
from vectbin.codegen import locations
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.passes.memory import table_packing
from vectbin.passes.memory.avx512 import index_vector
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.table_base import Base

VECTORS = 12
"""The most vector registers that one sweep needs, with its result and those that hold borrowed general registers."""
_TREE_LINES = 16
_MAX_UNROLLED_TREES = 2
_MAX_UNMASKED = 2048
"""A larger table spans two pages more often than not."""


class Sweep:
    def __init__(self, batch: Batch, base: Base | None, pool: Pool) -> None:
        """`base` is None for a constant table."""
        self.batch, self.base, self.pool = batch, base, pool
        self.result = Virtual(Bank.VECTOR)
        self._scratch: dict[str, Virtual] = {}
        self._masked = batch.first.reach.evidence is Evidence.UNPROVEN
        self._by_operand = batch.members[0].source is None
        self._assigned: Assignment | None = None

    @property
    def method(self) -> str:
        kind = "masked permute tree" if self._masked else "permute tree"
        table = "a packed copy of the table" if self.base is None else "the table in place"
        shared = f", one sweep for {len(self.batch.members)} lookups" if len(self.batch.members) > 1 else ""
        return f"{kind} over {table}{shared}{', behind a range guard' * bool(self.batch.first.reach.guard)}"

    def stub(self, live: int) -> Stub:
        self._render(Assignment(_Anything(), 0, ""))  # a dry run shows which scratch registers it uses
        reads = self.base.reads if self.base else 0
        for member in self.batch.members:
            reads |= member.source[1].reads if member.source else member.lookup.operation.access.reads
        tags: set[Tag] = {"masked"} if self._masked else set()
        tags |= {"guard"} if self.batch.first.reach.guard else set()
        needs = (self.result, *(self.base.saved if self.base else ()), *self._scratch.values())
        return Stub(self._render, needs, ~live & ~reads, reads, tags=frozenset(tags))

    def _render(self, assigned: Assignment) -> list[str]:
        self._assigned = assigned
        return self._live(self.base, assigned) if self.base else self._constant(assigned)

    def _virtual(self, name: str, bank: Bank = Bank.VECTOR) -> Virtual:
        if name not in self._scratch:
            self._scratch[name] = Virtual(bank, 1 << registers.RCX) if name == "rcx" else Virtual(bank)
        return self._scratch[name]

    def _number(self, name: str, used: bool = True) -> int:
        """The register for a role; masks have names that start with k."""
        assert self._assigned is not None
        return self._assigned[self._virtual(name, Bank.MASK if name[0] == "k" else Bank.VECTOR)] if used else 0

    def _general(self, name: str) -> str:
        assert self._assigned is not None
        return self._assigned.name(self._virtual(name, Bank.GENERAL))

    def _indices(self, assigned: Assignment) -> list[str]:
        return index_vector.compute(
            self.batch, self.pool, assigned, self._virtual("entry"), self._virtual("t1"), self._masked
        )

    def _constant(self, assigned: Assignment) -> list[str]:
        pieces = [
            lane.member.lookup.planes[lane.offset : lane.offset + 4] for lane in index_vector.lanes_of(self.batch)
        ]
        packed = table_packing.pack(plane for piece in pieces for plane in piece)
        lines, result, masks_for = self._indices(assigned), assigned[self.result], None
        for number, column in enumerate(packed):
            pattern = column.pattern(pieces)
            out = result if number == 0 else self._number("column")
            last = column is packed[-1]
            lines += self._fetch(
                out, self.pool.address(column.data()), column.lines, column.width, last, masks_for != column.width
            )
            masks_for = column.width
            if pattern is not None:
                lines.append(f"arrange {result}, {out}, {self.pool.address(pattern)}, {int(number > 0)}")
        return lines

    def _live(self, base: Base, assigned: Assignment) -> list[str]:
        lookup, piece, result = self.batch.first, self.batch.piece, assigned[self.result]
        reach = lookup.reach
        count = -(-(reach.span + lookup.size + (LINE - 1) * self._masked) // LINE)
        lines, table = [], ""
        if base.is_direct and not self._masked and not self._by_operand:
            table = base.operand(assigned)
        else:
            table = self._general("table")
            lines += base.compute(assigned, self._virtual("table"), self._virtual("spare", Bank.GENERAL))
        if self._by_operand:
            lines += self._offset_from_operand(assigned, table)
        lines += self._indices(assigned)
        skips = self._masked and not assigned.predicate and reach.span + lookup.size <= _MAX_UNMASKED
        lines += self._within_one_page(assigned, table) if skips else []
        if self._masked:
            lines.append(
                f"align_to_line {table}, {self._number('entry')}, {self._number('t1')}, {self._general('spare')}, "
                f"{self.pool.number(LINE - 1, 8)}"
            )
            lines += [f"miss_unless_real {self._number('entry')}, {assigned.predicate}"] * bool(assigned.predicate)
        lines += self._fetch(result, table, count, piece, last=True, fresh_masks=True)
        lines += [f"{assigned.label}_swept:"] * skips
        if piece == 1 and len(index_vector.lanes_of(self.batch)) > 1:
            lines.append(f"vpmovdb xmm{result}, zmm{result}")
        if reach.guard is None:
            return lines
        outside = [
            f"lea {table}, [{table}+{self._general('spare')}]",
            f"load_plainly {result}, {table}, {lookup.size}, {self._number('kl')}",
        ]
        outside = ["ud2"] if reach.guard is Guard.DECLARED else outside
        return [*lines, f"jmp {assigned.label}_done", f"{assigned.label}_outside:", *outside, f"{assigned.label}_done:"]

    def _within_one_page(self, assigned: Assignment, table: str) -> list[str]:
        """The program reads some entry of the table, so one that lies within a page needs no mask."""
        lookup = self.batch.first
        count = -(-(lookup.reach.span + lookup.size) // LINE)
        self._general("rcx")
        self._masked = False
        plain = self._fetch(assigned[self.result], table, count, self.batch.piece, last=True, fresh_masks=True)
        self._masked = True
        test = f"unless_within_page {table}, {count * LINE}, {assigned.label}_masked"
        return [test, *plain, f"jmp {assigned.label}_swept", f"{assigned.label}_masked:"]

    def _offset_from_operand(self, assigned: Assignment, table: str) -> list[str]:
        lookup, offset = self.batch.first, self._general("spare")
        lines = locations.offset_from(lookup.operation, assigned, table, offset)
        if lookup.reach.guard:
            self._general("rcx")
            span, spare = self.pool.number(lookup.reach.span, 8), self._number("t1")
            rest = f"{spare}, {self._number('kl')}, {assigned.predicate or ''}"
            lines.append(f"guard_offset {offset}, {span}, {assigned.label}_outside, {rest}")
        return [*lines, f"enter_word {self._number('entry')}, 0, 8, {offset}"]

    def _fetch(self, out: int, table: str, count: int, width: int, last: bool, fresh_masks: bool) -> list[str]:
        """Look the entries up in `count` lines of elements of `width` bytes. Only the `last` fetch may spoil them."""
        entry = index = self._number("entry")
        lines = []
        if width < 4:
            index = entry if last else self._number("index")
            lines.append(f"locate_narrow {index}, {self._number('shift')}, {entry}, {width - 1}")
        elif count > _TREE_LINES and not last:
            index = self._number("index")
            lines.append(f"vmovdqa32 zmm{index}, zmm{entry}")
        tail = (self.batch.first.reach.span + self.batch.first.size) % LINE * self.batch.first.ends_early
        if tail:
            count -= 1
            constants = f"{self.pool.number(-LINE // 4 * count)}, {self.pool.number((1 << tail) - 1, 8)}"
            scratch = f"{self._number('tail')}, {self._number('ktail')}, {self._number('t1')}"
            lines.append(f"tree_tail {scratch}, {index}, {table}+{count * LINE}, {constants}")
        if fresh_masks:
            masks = (self._number(name, count > least) for name, least in (("k5", 2), ("k6", 4), ("k7", 8)))
            lines.append(f"tree_masks {index}, {count}, {self._number('t1')}, {', '.join(map(str, masks))}")
        lines += self._tree(out, index, table, 0, min(count, _TREE_LINES))
        lines += self._further_trees(out, index, table, count - _TREE_LINES)
        if tail:
            lines.append(f"vpblendmd zmm{out} {{k{self._number('ktail')}}}, zmm{self._number('tail')}, zmm{out}")
        if width < 4:
            lines.append(f"vpsrlvd zmm{out}, zmm{out}, zmm{self._number('shift')}")
        return lines

    def _further_trees(self, out: int, index: int, table: str, count: int) -> list[str]:
        def one(table: str, at: int, size: int) -> list[str]:
            fresh = self._number("fresh")
            return [
                f"tree_advance {index}, {self.pool.number(-256)}",
                *self._tree(fresh, index, table, at, size),
                f"tree_keep {out}, {fresh}, {index}, {self._number('kl')}",
            ]

        lines, at = [], _TREE_LINES * LINE
        if count > _MAX_UNROLLED_TREES * _TREE_LINES:
            pointer = self._general("table")
            self._general("rcx")
            lines += [f"lea {pointer}, [{table}]", f"mov ecx, {count // _TREE_LINES}", "2:"]
            lines += [*one(pointer, at, _TREE_LINES), f"tree_repeat 2b, {pointer}"]
            table, count = pointer, count % _TREE_LINES
        for done in range(0, count, _TREE_LINES):
            lines += one(table, at + done * LINE, min(count - done, _TREE_LINES))
        return lines

    def _tree(self, out: int, index: int, table: str, at: int, count: int) -> list[str]:
        masked = self._masked
        need, spare = self._number("need", masked), self._number("pair", masked)
        levels = (("k5", "t1", 2), ("k6", "t2", 4), ("k7", "t3", 8))
        rest = ", ".join(
            f"{self._number(k, count > least)}, {self._number(t, count > least)}" for k, t, least in levels
        )
        tree = f"tree_16 {out}, {index}, {table}, {at}, {count}, {need}, {self._number('kl', masked)}, {spare}, {rest}"
        return [f"tree_needs {need}, {index}, {spare}", tree] if masked else [tree]


class _Anything(dict[Virtual, int]):
    def __missing__(self, key: Virtual) -> int:
        return 1
