"""A batch of stores to one object. Each is noted in vectors, and the last makes them all in one sweep."""

from math import gcd

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import literal
from vectbin.codegen.inst import Operand, virtual
from vectbin.codegen.stub import Stub
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.avx512.batch_sweep import miss_on_decoy
from vectbin.passes.memory.avx512.blend import LANE_TYPES, UNROLLED_LINES, rewrite_lines
from vectbin.passes.memory.avx512.gather import DWORDS, gather_all, rounds, scatter_all
from vectbin.passes.memory.avx512.padded_copy import CopyView, PaddedCopy
from vectbin.passes.memory.sites import StoreSite
from vectbin.passes.memory.steps.pending_stores import reverse_map

_COLD_LINES = 2
"""How many to unroll on a path that seldom runs."""


def piece_of(store: StoreSite, view: CopyView | None) -> int:
    """The bytes that one lane notes, which must not straddle two dwords."""
    return gcd(4, store.size, store.reach.step, view.bias if view else 0)


def lanes_of(store: StoreSite, view: CopyView | None) -> int:
    return store.size // piece_of(store, view)


class StoreBatch:
    def __init__(self, first: StoreSite, view: CopyView | None, scatters: bool) -> None:
        self.members = [(first, view)]
        self.first, self.copy, self.scatters = first, view.copy if view else None, scatters
        self._start, self._indices, self._values, self._bytes = (virtual("vector") for _ in range(4))
        """They live from the first store to the last. Only a batch with narrow pieces uses the last."""

    @property
    def last(self) -> StoreSite:
        return self.members[-1][0]

    def lanes_before(self, position: int) -> int:
        return sum(lanes_of(store, view) for store, view in self.members if store.position < position)

    def is_open_at(self, position: int) -> bool:
        return self.first.position < position <= self.last.position

    def fetch_start(self, code: Builder, into: Operand) -> None:
        """Put the object's start in a register."""
        if self.copy:
            code.put("mov", into, self.copy.start)
        else:
            code.put("vmovq", into, self._start.xmm)

    def stub(self, store: StoreSite, view: CopyView | None, value: Operand) -> Stub:
        code = Builder()
        store.locate(code)
        if store is self.first and not view:
            code.put("vmovq", self._start.xmm, code.general("table"))
        for at in range(0, store.size, piece_of(store, view)):
            self._note(code, store, view, value, at)
        if store is self.last:
            self._sweep(code, store.position + 1, UNROLLED_LINES)
        return code.stub(store.live)

    def flush(self, code: Builder, position: int) -> None:
        """Make the stores before `position` now, and forget them."""
        self._sweep(code, position, _COLD_LINES)
        code.put("vpternlogd", self._indices, self._indices, self._indices, 0xFF)

    @property
    def _is_partial(self) -> bool:
        return any(piece_of(*member) < 4 for member in self.members)

    def _note(self, code: Builder, store: StoreSite, view: CopyView | None, value: Operand, at: int) -> None:
        piece, (index, data, mask, shift) = piece_of(store, view), code.vectors("index", "data", "mask", "line")
        code.put("vpbroadcastd", index, code.general("offset").at(32))
        if further := at + (view.bias if view else 0):
            code.macro("all_lanes", "vpaddd", index, literal(further))
        if view:
            view.copy.skip_slots(code, index, 1)
        if at:
            code.put("vpsrldq", data.xmm, value.xmm, at)
        code.put(f"vpbroadcast{LANE_TYPES[piece]}", data, (data if at else value).xmm)
        if self._is_partial:
            code.macro("split_offsets", index, shift, index)
            code.put("vpbroadcastd", mask, literal((1 << 8 * piece) - 1).at(32))
            code.put("vpsllvd", mask, mask, shift)
        else:
            code.put("vpsrld", index, index, 2)
        masks, own = (self._bytes, mask) if self._is_partial else (0, 0)
        is_first = int(store is self.first and not at)
        code.macro("note_piece", self._indices, self._values, masks, index, data, own, code.mask("hit"), is_first)

    def _sweep(self, code: Builder, position: int, unrolled: int) -> None:
        copy, table = self.copy, code.general("table")
        winner, hit, slot = code.vector("index"), code.mask("hit"), code.vector("slot") if copy else 0
        mask, spare = code.vectors("mask", "spare") if self._is_partial else (0, 0)

        def one(number: int = 0) -> None:
            code.macro("map_line", winner, *code.vectors("wait", "map"), slot, hit, literal(1))
            if copy:
                code.macro("map_to_slots", table + number * LINE, winner, hit, code.vector("data"), mask, slot, spare)
            else:
                code.macro("map_to_line", code.vector("line"), winner, hit, code.vector("data"), mask, spare)

        if copy is None:
            self.fetch_start(code, table)
            self._reverse_map(code)
            rewrite_lines(code, self.first.extent, one, unrolled)
            return
        code.put("mov", table, copy.address)
        if self.scatters:
            self._scatter(code, copy, self.lanes_before(position))
            return
        code.tags.add("masked store")
        code.put("vmovdqa32", slot, copy.pattern(0, 0xFF))
        self._reverse_map(code)
        code.repeat(copy.lines, unrolled, one, {table: LINE})

    def _reverse_map(self, code: Builder) -> None:
        reverse_map(code, self._indices, self._values)
        miss_on_decoy(code, code.vector("wait"))
        if self._is_partial:
            code.put("vpermd", *code.vectors("mask", "index"), self._bytes)

    def _scatter(self, code: Builder, copy: PaddedCopy, count: int) -> None:
        """No scatter is narrower than a dword, so narrow pieces are blended into a gather of the same dwords."""

        def access() -> None:
            if self._is_partial:
                gather_all(code, code.vector("line"))
                code.put("vpternlogd", code.vector("line"), self._values, self._bytes, 0xD8)
            scatter_all(code, code.vector("line") if self._is_partial else self._values)

        code.put("vpbroadcastd", code.vector("last"), literal(copy.lines * DWORDS - 1).at(32))
        rounds(code, self._indices, count, copy.lines, access, DWORDS - 1)
