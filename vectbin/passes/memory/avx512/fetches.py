"""VeCT's ways to fetch a batch of elements from a table: packed loads, or gathers."""

from dataclasses import dataclass
from typing import Literal

from vectbin.codegen.builder import Builder, left_over
from vectbin.codegen.constants import lanes, literal
from vectbin.codegen.inst import RCX, Operand
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.avx512.batch_sweep import miss_on_decoy
from vectbin.passes.memory.avx512.gather import DWORDS, gather_all, rounds
from vectbin.passes.memory.run_time.masks import Groups, MaskedLoads

_UNROLLED = 16


@dataclass(frozen=True)
class Fetch:
    """On entry the role `table` points to the table, and the role `entry` has each lane's offset, in pieces."""

    code: Builder
    out: Operand
    size: int
    """Of the table."""
    kind: Literal["lines", "readable", "unproven"]
    """Whole aligned lines; exactly `size` readable bytes anywhere; or bytes of which only the wanted are readable."""
    piece: int
    lanes: int

    def one_packed(self, element: int) -> None:
        """One element of contiguous bytes, by masked loads. It ends up in the low bytes of `out`."""
        masks, table = self.masks(element), self.code.general("table")
        masks.begin()
        self.code.repeat(self._lines, _UNROLLED, lambda n: masks.load(table + n * LINE), {table: LINE})
        masks.end()

    def masks(self, element: int, more: Operand | None = None) -> MaskedLoads:
        """The steps of `one_packed`. If the dword at `more` has the element's size less one, `element` is its most."""
        code, out, iota = self.code, self.out, lanes(range(DWORDS))
        entry, distance, limit, shift = code.vectors("entry", "distance", "limit", "shift")
        on_dword = self.kind == "lines" and self.piece == 4

        def begin() -> None:
            if on_dword:
                code.macro("packed_aim", entry, distance, limit, out, iota, literal((element - 1) // 4))
            else:
                self._from_line(may_miss=True)
                code.macro("packed_aim_at_byte", entry, distance, limit, out, iota, more or literal(element - 1), shift)

        def load(address: Operand) -> None:
            code.macro("packed_line", address + 0, out, distance, limit, code.mask("hit"), literal(DWORDS))

        def skip(size: Operand) -> None:
            code.put("sar", size, 2)
            code.put("vpbroadcastd", code.vector("line"), size.at(32))
            code.put("vpaddd", distance, distance, code.vector("line"))

        return MaskedLoads(LINE, begin, load, skip, lambda: self._extract(element, on_dword))

    def groups(self, element: int) -> Groups:
        """For a long table. It takes the offset from the role `offset`, and not from `entry`."""
        code, hit, is_masked = self.code, self.code.mask("hit"), self.kind == "unproven"
        entry, distance, limit, shift, dwords = code.vectors("entry", "distance", "limit", "shift", "dwords")
        found = self.out, *code.vectors("second", "third", "fourth")

        def begin() -> None:
            code.put("vmovd", entry.xmm, code.general("offset").at(32))
            aimed = entry, distance, limit, self.out, lanes(range(DWORDS)), literal(element - 1), shift
            code.macro("packed_aim_at_byte", *aimed)
            code.macro("groups_aim", dwords, distance, limit, entry, hit)
            for vector in found[1:]:
                code.put("vpxord", vector.xmm, vector.xmm, vector.xmm)

        def load(address: Operand) -> None:
            code.macro("group", address, *found, distance, limit, hit, 0 if is_masked else code.vector("line"))

        def end() -> None:
            code.macro("groups_join", *found, dwords, hit, lanes([DWORDS, 2 * DWORDS]))
            self._extract(element, on_dword=False)

        return Groups(len(found) * LINE, is_masked, begin, load, end)

    def _extract(self, element: int, on_dword: bool) -> None:
        code = self.code
        code.macro("packed_extract", self.out, code.vector("entry"), lanes(range(DWORDS)))
        if not on_dword and element == 1:
            self._shift_down()
        elif not on_dword:
            code.put("valignd", code.vector("limit"), self.out, self.out, 1)
            self._join(code.vector("limit"))

    def packed(self) -> None:
        """A piece for each lane, by a permute of each line. If the table is unproven, no lane may be idle."""
        code, out, table, is_sparse = self.code, self.out, self.code.general("table"), self.kind == "unproven"
        entry, sixteen = code.vectors("entry", "sixteen")
        if is_sparse:
            self._from_line(may_miss=True)
        if self.piece == 1:
            code.macro("split_offsets", entry, code.vector("shift"), entry)
        code.put("vpbroadcastd", sixteen, literal(DWORDS).at(32))
        code.put("vpxord", out.xmm, out.xmm, out.xmm)

        def one(number: int, partial: Operand | int = 0) -> None:
            rest = code.mask("hit"), code.vector("line"), partial, code.mask("needed") if is_sparse else 0
            code.macro("packed_batch_line", table + number * LINE, out, entry, sixteen, *rest)

        lines, tail = divmod(self.size, LINE) if self.kind == "readable" else (self._lines, 0)
        code.repeat(lines, _UNROLLED, one, {table: LINE})
        if tail:
            code.put("kmovq", code.mask("tail"), literal((1 << tail) - 1, 8))
            one(left_over(lines, _UNROLLED), code.mask("tail"))
        if self.piece == 1:
            self._shift_down()

    def gathered(self) -> None:
        """A piece for each lane. Only aligned dwords are gathered, since one that is not could touch a second line."""
        assert self.kind != "unproven"
        code, (entry, last, skew) = self.code, self.code.vectors("entry", "last", "skew")
        self._from_line(may_miss=False)
        if self.kind == "lines":
            code.put("vpbroadcastd", last, literal((self.size - 1) // 4).at(32))
            if self.piece == 4:
                self._gather(self.out)
                return
        else:
            code.put("vpaddd", last, skew, literal(self.size - 1).broadcast(32, 16))
            code.put("vpsrld", last, last, 2)
        code.macro("split_offsets", entry, code.vector("shift"), entry)
        self._gather(self.out)
        if self.piece == 1:
            self._shift_down()
            return
        # A table that does not start on a dword, which is public, needs the next dword of each lane too.
        done = code.label()
        code.put("vptestnmd", code.mask("hit"), skew.xmm, literal(3).broadcast(32, 4))
        code.put("kmovb", code.claim(RCX).at(32), code.mask("hit"))
        code.macro("jump_unless_zero", done)
        code.macro("all_lanes", "vpaddd", entry, literal(1))
        self._gather(skew)
        self._join(skew)
        code.place(done)

    @property
    def _lines(self) -> int:
        """How many aligned lines it can lie in."""
        return -(-(self.size + (LINE - 1) * (self.kind != "lines")) // LINE)

    def _from_line(self, may_miss: bool) -> None:
        """Count `entry` in bytes, and from the start of the table's first line. A decoy that `may_miss` hits none."""
        code, entry = self.code, self.code.vector("entry")
        if self.kind == "lines":
            return
        if self.piece == 4:
            code.put("vpslld", entry, entry, 2)
        scratch = code.vector("skew"), code.general("offset")
        code.macro("count_from_line", code.general("table"), entry, *scratch, literal(LINE - 1, 8))
        if may_miss:
            miss_on_decoy(code, entry)

    def _shift_down(self) -> None:
        self.code.put("vpsrlvd", self.out, self.out, self.code.vector("shift"))

    def _join(self, high: Operand) -> None:
        self.code.macro("join_dwords", self.out, high, *self.code.vectors("shift", "entry"), literal(32))

    def _gather(self, out: Operand) -> None:
        code, seen, (targets, line) = self.code, self.code.mask("seen"), self.code.vectors("targets", "line")

        def access() -> None:
            gather_all(code, line)
            code.macro("gather_keep", out, seen, line, code.mask("hit"))

        code.put("vpminud", targets, code.vector("entry"), code.vector("last"))
        code.macro("spread_words", targets, lanes(min(lane, self.lanes - 1) for lane in range(DWORDS)), line)
        code.put("vpxord", out.xmm, out.xmm, out.xmm)
        code.put("kxorw", seen, seen, seen)
        rounds(code, targets, self.lanes, self._lines, access)
        code.put("vcompressps", out, out, mask=seen, zeroing=True)
