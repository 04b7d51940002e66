"""What a batch of stores of 4 or 8 bytes does to each vector, at a cost that does not grow with their number.

The batch is two vectors in memory, oldest first: each dword's offset, or -1, and its operand. Every dword of the array
finds its store as the intersection of two sets of bits: the stores for its place in a vector, and those for its vector.
Updates of one element are combined first, so that any one of them can stand for all.
"""

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes, literal
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.steps.vectors import Change, each, neutral

VALUES, _ROWS, BYTES = 64, 128, 192
"""Of memory for a batch: the offsets, the operands, and scratch."""
_DWORDS = 16


def pending_stores(code: Builder, bits: int, size: int, operation: str, batch: Operand) -> Change:
    return (_Wide if bits == 512 else _Narrow)(code, bits, size, operation, batch)


def reverse_map(code: Builder, indices: Operand, values: Operand) -> None:
    """Set the vectors `map`, `wait` and `data` for `map_line`. `index` is left with the order that reverses lanes."""
    found, wait, spare = code.vectors("map", "wait", "index")
    code.put("vpbroadcastd", found, literal(0xFFFF).at(32))
    for bit in (1, 2, 4, 8):
        places = lanes(0xFFFF if place & bit else 0 for place in range(_DWORDS))
        code.macro("narrow_map", found, indices, spare, code.mask("hit"), literal(bit), places)
    code.put("vpsrld", wait, indices, 4)
    code.put("vmovdqa32", spare, lanes(reversed(range(_DWORDS))))
    code.put("vpermd", code.vector("data"), spare, values)


class _Pending(Change):
    def __init__(self, code: Builder, bits: int, size: int, operation: str, batch: Operand) -> None:
        super().__init__(code, bits, size, operation)
        self.batch, self.slots = batch, range(0, bits // 8, size)
        self.is_update = operation != "mov"

    def load(self, offsets: Operand, values: Operand) -> None:
        """Updates start from nothing."""
        start = each(neutral(self.operation), self.bits) if self.is_update else (self.batch + VALUES).at(self.bits)
        self.code.put(self.move, offsets, self.batch.at(self.bits))
        self.code.put(self.move, values, start)


class _Wide(_Pending):
    def aim(self, finished: Operand) -> None:
        code, hit, lane = self.code, self.code.mask("hit"), self.lane_type
        offsets, values, spare = code.vectors("offsets", "values", "index")
        self.load(offsets, values)
        for at in self.slots if self.is_update else ():
            code.put(f"vpcmpeq{lane}", hit, offsets, (self.batch + at).broadcast(8 * self.size, len(self.slots)))
            code.put(f"vpbroadcast{lane}", spare, (self.batch + VALUES + at).at(8 * self.size))
            code.put(f"vp{self.operation}{lane}", values, values, spare, mask=hit)
        code.put("vpbroadcastd", spare, finished.at(32))
        code.put("vpcmpgtd", hit, spare, offsets)
        code.put("vpbroadcastd", spare, code.general("index").at(32))
        code.put("vpsubd", offsets, offsets, spare)
        code.put("vpternlogd", offsets, offsets, offsets, 0xFF, mask=hit)
        code.put("vpsrld", offsets, offsets, 2)
        reverse_map(code, offsets, values)

    def choose(self) -> None:
        code = self.code
        code.macro("map_line", *code.vectors("index", "wait", "map"), 0, code.mask("hit"), literal(1))

    def apply(self, old: Operand) -> None:
        code, hit, (winner, data) = self.code, self.code.mask("hit"), self.code.vectors("index", "data")
        code.put(self.move, self.line, old)
        if self.is_update:
            code.put("vpermd", winner, winner, data)
            code.put(self.mnemonic(self.operation), winner, winner, self.line)
            code.put("vmovdqa32", self.line, winner, mask=hit)
        else:
            code.macro("map_to_line", self.line, winner, hit, data, 0, 0)


class _Narrow(_Pending):
    """A set has a nibble for each store, and only the last store to an element counts.

    In the sets of the places, that nibble is 8 plus the store's number, and a product moves it to the top. Those of the
    vectors are in turn intersections: of a table's row for each of 16 vectors, and a set for those 16.
    """

    def __init__(self, code: Builder, bits: int, size: int, operation: str, batch: Operand) -> None:
        super().__init__(code, bits, size, operation, batch)
        roles = "places", "near", "values", "wait", "chosen", "operand", "spare"
        self._places, self._near, self._values, self._wait, self._chosen, self._operand, self._spare = self.vectors(
            *roles
        )

    def aim(self, finished: Operand) -> None:
        code, offsets, values, rows, spare = self.code, self._wait, self._values, self._near, self._spare
        self.load(offsets, values)
        self._combine(finished, idle := self._near)
        code.put("vmovd", spare.xmm, code.general("index").at(32))
        code.put("vpbroadcastd", spare, spare.xmm)
        code.put("vpsubd", offsets, offsets, spare)
        code.put("vpor", offsets, offsets, idle)
        self._sets(self._places, 2, 0xFEDCBA98)
        self._sets(rows, 5, -1)
        self._with_bit(spare, 8)
        for at, name in ((0, "vpandn"), (32, "vpand")):
            code.put(name, self._chosen, spare, rows)
            code.put(self.move, self.batch + _ROWS + at, self._chosen)
        code.put("vpsrld", offsets, offsets, 9)
        code.put(self.move, spare, each(neutral(self.operation), self.bits))

    def _combine(self, finished: Operand, idle: Operand) -> None:
        code, same, more, broadcast = self.code, self._chosen, self._operand, f"vpbroadcast{self.lane_type}"
        code.put("vpbroadcastd", idle, finished.at(32))
        code.put("vpcmpgtd", idle, idle, self._wait)
        for at in self.slots[not self.is_update :]:
            code.put(broadcast, same, (self.batch + at).at(8 * self.size))
            code.put("vpcmpeqd", same, same, self._wait)
            if self.is_update:
                code.put(broadcast, more, (self.batch + VALUES + at).at(8 * self.size))
                code.put(self.mnemonic(self.operation), more, more, self._values)
                code.put("vpblendvb", self._values, self._values, more, same)
            code.put("vpand", same, same, lanes([-1] * (at // 4)).at(self.bits))
            code.put("vpor", idle, idle, same)

    def _sets(self, sets: Operand, lowest: int, every: int) -> None:
        """In each lane, the stores whose offset has that lane's number from the bit `lowest` on."""
        code, spare = self.code, self._spare
        for bit in range(3):
            self._with_bit(spare, lowest + bit)
            code.put("vpxor", spare, spare, lanes((lane >> bit & 1) - 1 for lane in range(8)).at(self.bits))
            code.put("vpand", sets, spare, sets if bit else each(every, self.bits))

    def _with_bit(self, into: Operand, bit: int) -> None:
        self.code.put("vpslld", into, self._wait, 31 - bit)
        self.code.put("vpsrad", into, into, 31)
        self._as_set(into, self.code.general("limit"))

    def _as_set(self, mask: Operand, spare: Operand) -> None:
        self.code.put("vpmovmskb", spare.at(32), mask)
        self.code.put("vmovd", mask.xmm, spare.at(32))
        self.code.put("vpbroadcastd", mask, mask.xmm)

    def enter(self) -> Operand:
        code, near, row = self.code, self._near, self.code.general("row")
        self._next_rows = code.place()
        code.put("vpcmpeqd", near, self._wait, each(0, self.bits))
        code.put("vpaddd", self._wait, self._wait, each(-1, self.bits))
        self._as_set(near, row)
        code.put("vpand", near, near, self._places)
        code.put("mov", row, _ROWS - BYTES)
        return code.place()

    def choose(self) -> None:
        code, chosen = self.code, self._chosen
        code.put("vpbroadcastd", chosen, (self.batch + BYTES + code.general("row")).at(32))
        code.put("vpand", chosen, chosen, self._near)
        code.put("vpmulld", chosen, chosen, each(0x11111111, self.bits))
        code.put("vpsrad", chosen, chosen, 28)  # both the store's number, and a mask
        code.put("vpermd", self._operand, chosen, self._values)
        if self.is_update:
            code.put("vpblendvb", self._operand, self._spare, self._operand, chosen)

    def apply(self, old: Operand) -> None:
        if self.is_update:
            self.code.put(self.mnemonic(self.operation), self.line, self._operand, old)
        else:
            self.code.put(self.move, self.line, old)
            self.code.put("vpblendvb", self.line, self.line, self._operand, self._chosen)

    def repeat(self, top: Operand) -> None:
        code, out = self.code, self.code.label()
        code.put("jg", out)
        code.put("add", code.general("row"), 4)
        code.put("jl", top)
        code.put("jmp", self._next_rows)
        code.place(out)
