"""Answer a batch of lookups with permute trees over the whole table."""

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.constants import data, literal
from vectbin.codegen.inst import RCX, Operand
from vectbin.ir.x86 import LINE
from vectbin.passes.memory import planes
from vectbin.passes.memory.avx512 import index_vector
from vectbin.passes.memory.avx512.batch_sweep import BatchSweep, miss_on_decoy
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lanes import lanes_of
from vectbin.passes.memory.table_base import TableBase

_TREE_LINES = 16
_MAX_UNROLLED_TREES = 2
_MAX_UNMASKED = 2048
"""A larger table spans two pages more often than not."""
_LEVELS = (2, 4, 8)
"""A tree of more lines than each of these has a further level, with a mask and a vector."""


class PermuteTree(BatchSweep):
    strategy = "tree"

    def __init__(self, batch: Batch, base: TableBase | None) -> None:
        """`base` is None for a constant table."""
        super().__init__(batch, base)
        self._is_unproven = batch.first.reach.evidence is Readability.UNPROVEN
        self.method = "masked permute tree" if self._is_unproven else "permute tree"
        self.method += " over the table in place" if base else " over a packed copy of the table"
        self.layout = "in place" if base else "packed copy"

    def fetch(self) -> None:
        if self.base:
            self._in_place(self.base)
        else:
            self._from_copy()

    def _from_copy(self) -> None:
        pieces = [lane.member.lookup.planes[lane.offset : lane.offset + 4] for lane in lanes_of(self.batch)]
        columns = planes.pack(plane for piece in pieces for plane in piece)
        index_vector.compute(self.code, self.batch, self._is_unproven)
        for number, column in enumerate(columns):
            out = self.code.vector("column") if number else self.result
            has_masks = number > 0 and columns[number - 1].width == column.width
            self._look_up(out, data(column.data()), column.lines, column.width, False, column is columns[-1], has_masks)
            if pattern := column.pattern(pieces):
                self.code.macro("arrange", self.result, out, data(pattern), int(number > 0))

    def _in_place(self, base: TableBase) -> None:
        code, masked, piece = self.code, self._is_unproven, self.batch.piece
        extent, table = self.batch.first.extent, code.general("table")
        if base.is_direct and not masked and not self.by_operand:
            table = base.address
        else:
            base.compute(code, table, code.general("offset"))
        if self.by_operand:
            self.enter_offset()
        index_vector.compute(self.code, self.batch, self._is_unproven)
        swept = code.label()
        if masked:
            if extent <= _MAX_UNMASKED:
                self._if_within_page(table, -(-extent // LINE), swept)
            code.tags.add("masked")
            scratch = code.vector("line"), code.general("offset")
            code.macro("align_to_line", table, code.vector("entry"), *scratch, literal(LINE - 1, 8))
            miss_on_decoy(code, code.vector("entry"))
        self._look_up(self.result, table, -(-(extent + (LINE - 1) * masked) // LINE), piece, masked)
        code.place(swept)
        if piece == 1 and len(lanes_of(self.batch)) > 1:
            code.put("vpmovdb", self.result.xmm, self.result)

    def _if_within_page(self, table: Operand, lines: int, swept: Operand) -> None:
        """The program reads some entry of the table, so one that lies within a page needs no mask."""
        code, spanning = self.code, self.code.label()
        code.claim(RCX)
        with code.when(predicated=False):
            code.macro("unless_within_page", table, lines * LINE, spanning)
            self._look_up(self.result, table, lines, self.batch.piece, masked=False)
            code.put("jmp", swept)
            code.place(spanning)

    def _look_up(
        self,
        out: Operand,
        table: Operand,
        lines: int,
        width: int,
        masked: bool,
        last: bool = True,
        has_masks: bool = False,
    ) -> None:
        """Look the entries up in `lines` of elements of `width` bytes. Only the `last` lookup may spoil them."""
        code, first = self.code, self.batch.first
        entry, shift, spare = code.vectors("entry", "shift", "line")
        index = entry if last or (width == 4 and lines <= _TREE_LINES) else code.vector("index")
        if width < 4:
            code.macro("locate_narrow", index, shift, entry, width - 1)
        elif index != entry:
            code.put("vmovdqa32", index, entry)
        if tail := first.extent % LINE * first.ends_early:
            lines -= 1
            bounds = literal(-LINE // 4 * lines), literal((1 << tail) - 1, 8)
            code.macro("tree_tail", code.vector("tail"), code.mask("tail"), spare, index, table + lines * LINE, *bounds)
        if not has_masks:
            masks = (code.mask(f"level {level}") if lines > level else 0 for level in _LEVELS)
            code.macro("tree_masks", index, lines, spare, *masks)
        self._tree(out, index, table, 0, min(lines, _TREE_LINES), masked)
        self._further_trees(out, index, table, lines - _TREE_LINES, masked)
        if tail:
            code.put("vpblendmd", out, code.vector("tail"), out, mask=code.mask("tail"))
        if width < 4:
            code.put("vpsrlvd", out, out, shift)

    def _further_trees(self, out: Operand, index: Operand, table: Operand, lines: int, masked: bool) -> None:
        code, at = self.code, _TREE_LINES * LINE

        def one(table: Operand, at: int, size: int) -> None:
            code.macro("tree_advance", index, literal(-256))
            self._tree(code.vector("fresh"), index, table, at, size, masked)
            code.macro("tree_keep", out, code.vector("fresh"), index, code.mask("hit"))

        if lines > _MAX_UNROLLED_TREES * _TREE_LINES:
            pointer = code.general("table")
            code.put("lea", pointer, table + 0)
            code.put("mov", code.claim(RCX).at(32), lines // _TREE_LINES)
            top = code.place()
            one(pointer, at, _TREE_LINES)
            code.macro("tree_repeat", top, pointer)
            table, lines = pointer, lines % _TREE_LINES
        for done in range(0, lines, _TREE_LINES):
            one(table, at + done * LINE, min(lines - done, _TREE_LINES))

    def _tree(self, out: Operand, index: Operand, table: Operand, at: int, lines: int, masked: bool) -> None:
        code = self.code
        scratch: list[Operand | int] = [0, 0, 0]
        if masked:
            scratch = [code.vector("need"), code.mask("hit"), code.vector("pair")]
            code.macro("tree_needs", code.vector("need"), index, code.vector("pair"))
        for level, vector in zip(_LEVELS, ("line", "second", "third"), strict=True):
            scratch += [code.mask(f"level {level}"), code.vector(vector)] if lines > level else [0, 0]
        code.macro("tree_16", out, index, table, at, lines, *scratch)
