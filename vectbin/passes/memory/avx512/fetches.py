"""VeCT's ways to fetch a batch of elements from a table: packed loads, or gathers."""

from dataclasses import dataclass
from typing import Literal

from vectbin.analysis.bounds.extents import LINE
from vectbin.codegen.builder import Roles, left_over
from vectbin.codegen.constant_pool import Pool
from vectbin.passes.memory.avx512.gather import DWORDS, rounds, whole

_UNROLLED = 16


@dataclass(frozen=True)
class Fetch:
    """On entry the role `table` points to the table, and the role `entry` has each lane's offset, in pieces."""

    pool: Pool
    size: int
    """Of the table."""
    kind: Literal["lines", "readable", "unproven"]
    """Whole aligned lines; exactly `size` readable bytes anywhere; or bytes of which only the wanted are readable."""
    piece: int
    lanes: int

    def one_packed(self, roles: Roles, out: int, element: int) -> list[str]:
        """One element of contiguous bytes, by masked loads. It ends up in the low bytes of `out`."""
        pool, table, iota = self.pool, roles.general("table"), self.pool.lanes(range(DWORDS))
        on_dword = self.kind == "lines" and self.piece == 4
        registers = f"{roles.vectors('entry', 'distance', 'limit')}, {out}, {iota}"
        if on_dword:
            code = [f"packed_aim {registers}, {pool.number((element - 1) // 4)}"]
        else:
            code = self._from_line(roles) + self._miss_on_decoy(roles)
            code.append(f"packed_aim_at_byte {registers}, {pool.number(element - 1)}, {roles.vector('shift')}")
        rest = f"{out}, {roles.vectors('distance', 'limit')}, {roles.mask('hit')}, {pool.number(DWORDS)}"
        code += roles.repeat(
            self._lines, _UNROLLED, lambda n: [f"packed_line {table}+{n * LINE}, {rest}"], {table: LINE}
        )
        code.append(f"packed_extract {out}, {roles.vector('entry')}, {iota}")
        if on_dword:
            return code
        if element == 1:
            return [*code, f"vpsrlvd zmm{out}, zmm{out}, zmm{roles.vector('shift')}"]
        return [*code, f"valignd zmm{roles.vector('limit')}, zmm{out}, zmm{out}, 1", self._join(roles, out, "limit")]

    def packed(self, roles: Roles, out: int) -> list[str]:
        """A piece for each lane, by a permute of each line. If the table is unproven, no lane may be idle."""
        pool, table, entry, sparse = self.pool, roles.general("table"), roles.vector("entry"), self.kind == "unproven"
        code = self._from_line(roles) + self._miss_on_decoy(roles) if sparse else []
        code += [f"split_offsets {entry}, {roles.vector('shift')}, {entry}"] if self.piece == 1 else []
        code.append(f"vpbroadcastd zmm{roles.vector('sixteen')}, dword ptr [{pool.number(DWORDS)}]")
        code.append(f"vpxord xmm{out}, xmm{out}, xmm{out}")

        def one(number: int, partial: int = 0) -> list[str]:
            line, needed = roles.vector("line"), roles.mask("needed") if sparse else 0
            rest = f"{roles.vectors('entry', 'sixteen')}, {roles.mask('hit')}, {line}, {partial}, {needed}"
            return [f"packed_batch_line {table}+{number * LINE}, {out}, {rest}"]

        lines, tail = divmod(self.size, LINE) if self.kind == "readable" else (self._lines, 0)
        code += roles.repeat(lines, _UNROLLED, one, {table: LINE})
        if tail:
            code.append(f"kmovq k{roles.mask('tail')}, qword ptr [{pool.number((1 << tail) - 1, 8)}]")
            code += one(left_over(lines, _UNROLLED), roles.mask("tail"))
        return code + ([f"vpsrlvd zmm{out}, zmm{out}, zmm{roles.vector('shift')}"] if self.piece == 1 else [])

    def gathered(self, roles: Roles, out: int) -> list[str]:
        """A piece for each lane. Only aligned dwords are gathered, since one that is not could touch a second line."""
        assert self.kind != "unproven"
        pool, entry, last = self.pool, roles.vector("entry"), roles.vector("last")
        code = self._from_line(roles)
        if self.kind == "lines":
            code.append(f"vpbroadcastd zmm{last}, dword ptr [{pool.number((self.size - 1) // 4)}]")
            if self.piece == 4:
                return code + self._gather(roles, out, entry)
        else:
            code.append(
                f"vpaddd zmm{last}, zmm{roles.vector('skew')}, dword ptr [{pool.number(self.size - 1)}]{{1to16}}"
            )
            code.append(f"vpsrld zmm{last}, zmm{last}, 2")
        code.append(f"split_offsets {entry}, {roles.vector('shift')}, {entry}")
        code += self._gather(roles, out, entry)
        if self.piece == 1:
            return [*code, f"vpsrlvd zmm{out}, zmm{out}, zmm{roles.vector('shift')}"]
        # A table that does not start on a dword, which is public, needs the next dword of each lane too.
        skew, done = roles.vector("skew"), roles.label()
        code += [f"vptestnmd k{roles.mask('hit')}, xmm{skew}, dword ptr [{pool.number(3)}]{{1to4}}"]
        code += [f"kmovb {roles.counter()}, k{roles.mask('hit')}", f"jump_unless_zero {done}"]
        code += [f"all_lanes vpaddd, {entry}, {pool.number(1)}", *self._gather(roles, skew, entry)]
        return [*code, self._join(roles, out, "skew"), f"{done}:"]

    @property
    def _lines(self) -> int:
        """How many aligned lines it can lie in."""
        return -(-(self.size + (LINE - 1) * (self.kind != "lines")) // LINE)

    def _from_line(self, roles: Roles) -> list[str]:
        """Unless the table is aligned already, round it down and have offsets in bytes from there."""
        if self.kind == "lines":
            return []
        entry = roles.vector("entry")
        rest = f"{roles.vector('skew')}, {roles.general('spare')}, {self.pool.number(LINE - 1, 8)}"
        in_bytes = [f"vpslld zmm{entry}, zmm{entry}, 2"] * (self.piece == 4)
        return [*in_bytes, f"count_from_line {roles.general('table')}, {entry}, {rest}"]

    def _miss_on_decoy(self, roles: Roles) -> list[str]:
        real = roles.assigned.predicate
        return [f"miss_unless_real {roles.vector('entry')}, {real}"] if real and self.kind != "lines" else []

    def _join(self, roles: Roles, out: int, high: str) -> str:
        return f"join_dwords {out}, {roles.vectors(high, 'shift', 'entry')}, {self.pool.number(32)}"

    def _gather(self, roles: Roles, out: int, index: int) -> list[str]:
        pool, targets, seen = self.pool, roles.vector("targets"), roles.mask("seen")
        spread = pool.lanes([min(lane, self.lanes - 1) for lane in range(DWORDS)])

        def access() -> list[str]:
            return [
                f"gather_all {roles.vector('line')}, {whole(roles, pool, roles.general('table'))}",
                f"gather_keep {out}, {seen}, {roles.vector('line')}, {roles.mask('hit')}",
            ]

        return [
            f"vpminud zmm{targets}, zmm{index}, zmm{roles.vector('last')}",
            f"spread_words {targets}, {spread}, {roles.vector('line')}",
            f"vpxord xmm{out}, xmm{out}, xmm{out}",
            f"kxorw k{seen}, k{seen}, k{seen}",
            *rounds(roles, pool, targets, self.lanes, self._lines, access),
            f"vcompressps zmm{out} {{k{seen}}}{{z}}, zmm{out}",
        ]
