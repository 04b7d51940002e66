"""Fetch the element of one instruction into a cell, by a sweep that masks off all else."""

from math import gcd

from vectbin.analysis.bounds.extents import Readability
from vectbin.analysis.bounds.guards import Guard
from vectbin.codegen.constants import data, lanes, literal
from vectbin.codegen.inst import PREDICATE, Operand
from vectbin.codegen.outcomes import Swept
from vectbin.ir.registers import FLAGS
from vectbin.passes.memory.avx2_sse2 import packing
from vectbin.passes.memory.avx2_sse2.builder import GROUP, X12, X13, X14, X15, MacroSet, NarrowBuilder, unit_for
from vectbin.passes.memory.avx2_sse2.spill_area import SpillArea
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time import loads as run_time
from vectbin.passes.memory.run_time.base import RunTimeBase
from vectbin.passes.memory.run_time.masks import Groups, MaskedLoads
from vectbin.passes.memory.table_base import TableBase
from vectbin.results.model import Layout

CELL_BYTES = 32
_VECTOR = 32
_SIGN = 1 << 31
_LONG = 1024
"""Bytes. Past this, a sweep by groups makes up for its slower end."""


class Select:
    def __init__(self, macros: MacroSet, lookup: Lookup) -> None:
        self.lookup, reach = lookup, lookup.reach
        self._unit = unit_for(lookup.size)
        self._masked = reach.evidence is Readability.UNPROVEN
        self._qwords = -(-(lookup.size + 8 - gcd(reach.step, 8)) // 8) if reach.step % self._unit else 0
        """How many an element can touch, if it is not sure to lie within one unit."""
        self.cost = packing.select_cost(macros, lookup.extent) * max(self._qwords, 1)
        self._is_long = macros == "avx2" and lookup.extent > _LONG and lookup.may_overrun
        self._packed = None
        if lookup.is_constant:
            packed = packing.pack(macros, lookup.image.read(lookup.start, lookup.extent), reach.step, lookup.size)
            if (cost := packing.cost(macros, packed, lookup.size)) < self.cost:
                self._packed, self.cost = packed, cost

    @property
    def outcome(self) -> Swept:
        layout: Layout = "packed copy" if self._packed else "in place"
        table = "a packed copy of the table" if self._packed else "the table in place"
        kind, strategy = ("masked loads", "packed") if self._masked else ("compare and select", "select")
        method = run_time.method(self.lookup) if self.lookup.reach.is_computed else f"{kind} over {table}"
        return Swept.of(self.lookup.reach, self.lookup.size, method, strategy, layout)

    def place(self, spills: SpillArea, cell: Operand, base: TableBase | None, live: int) -> None:
        """`base` is None for a constant table."""
        code, lookup, reach = spills.builder(live), self.lookup, self.lookup.reach
        outside, done = code.label(), code.label()
        if isinstance(base, RunTimeBase):
            run_time.fetch(code, lookup.size, base, self._way(code, cell, base), outside)
        else:
            self._fixed(code, cell, base, outside)
        if reach.guard:
            code.put("jmp", done)
            code.place(outside)
            if reach.guard is Guard.DECLARED:
                code.put("ud2")
            else:
                self._plainly(code, cell)
            code.place(done)
        spills.sweep(lookup.position, base, code)

    def _fixed(self, code: NarrowBuilder, cell: Operand, base: TableBase | None, outside: Operand) -> None:
        lookup, reach = self.lookup, self.lookup.reach
        (base or TableBase(lookup.start, in_file=True)).locate(code, lookup.operation)
        if reach.guard:
            code.guard(reach.span, outside)
        if self._masked:
            self._under_masks(code, cell)
        elif self._packed:
            self._from_copy(code, cell, self._packed)
        elif self._is_long and not code.live & FLAGS:
            run_time.by_groups(code, self._groups(code, cell), lookup.extent)
        elif self._qwords:
            self._straddling(code, cell)
        else:
            code.move("movq", X12, code.general("offset"))
            _select(code, lookup.extent, self._unit, code.general("offset"))
            _result(code, cell, self._unit)

    def _from_copy(self, code: NarrowBuilder, cell: Operand, packed: packing.PackedElements) -> None:
        step = self.lookup.reach.step
        even = step & -step
        code.move("movq", X12, code.general("offset"))
        if step > even:  # the offset is a multiple of the step, so a product divides it exactly
            code.apply("pmuludq", X12, literal(pow(step // even, -1, 1 << 32), 16))
        if shift := even.bit_length() - packed.unit.bit_length():
            code.apply("psrld" if shift > 0 else "pslld", X12, abs(shift))
        code.put("lea", code.general("table"), data(packed.data))
        _select(code, len(packed.data), packed.unit, code.general("offset"))
        if packed.terms is None:
            _result(code, cell, packed.unit)
            return
        for dword in range(-(-self.lookup.size // 4)):
            code.either("decode", cell + 4 * dword, lanes(packed.decoder(dword)), len(packed.terms))

    def _straddling(self, code: NarrowBuilder, cell: Operand) -> None:
        """Fetch the qwords that the element can touch, and shift it out of them."""
        offset = code.general("offset")
        for number in range(self._qwords):
            code.move("movq", X12, offset)
            _select(code, self.lookup.extent, 8, code.general("count"))
            _result(code, cell + 8 * number, 8)
            code.put("lea", offset, offset + 8)
        code.move("movq", X12, offset)
        code.apply("psllq", X12, 61)
        code.apply("psrlq", X12, 58)
        code.move("movdqa", X14, literal(64, 16))
        code.apply("psubq", X14, X12)
        code.move("movdqu", X13, cell)
        code.apply("psrlq", X13, X12)
        code.move("movdqu", X15, cell + 8)
        code.apply("psllq", X15, X14)
        code.apply("por", X13, X15)
        _result(code, cell, 16)

    def _under_masks(self, code: NarrowBuilder, cell: Operand) -> None:
        masks, extent = masked_loads(code, self.lookup.size, cell), self.lookup.extent + _VECTOR - 1
        code.tags.add("masked")
        masks.begin()
        code.sweep(extent + -extent % _VECTOR, code.general("offset"), "masked")
        masks.end()

    def _way(self, code: NarrowBuilder, cell: Operand, base: RunTimeBase) -> MaskedLoads | Groups | Operand:
        if self._masked and base.has_rows:
            return masked_loads(code, self.lookup.size, cell)
        return self._groups(code, cell) if self._masked or self._is_long else cell

    def _groups(self, code: NarrowBuilder, cell: Operand) -> Groups:
        offset, constants = code.general("offset").at(32), _constants(self.lookup.size)
        ahead = lanes([*range(_VECTOR - 4, -4, -4), *[self.lookup.size - 1] * 8])
        return Groups(
            GROUP["avx2"],
            self._masked,
            lambda: code.either("groups_begin", offset, ahead),
            lambda address: code.either("group", address, int(self._masked)),
            lambda: code.either("groups_end", cell, offset, ahead, constants),
        )

    def _plainly(self, code: NarrowBuilder, cell: Operand) -> None:
        """The original load, for a caller that the guard turned away."""
        table, offset = code.general("table"), code.general("offset")
        code.put("lea", table, table + offset)
        for byte in range(self.lookup.size):
            code.fetch(offset, (table + byte).at(8))
            code.put("mov", cell + byte, offset.at(8))


def masked_loads(code: NarrowBuilder, size: int, cell: Operand) -> MaskedLoads:
    constants = _constants(size)
    return MaskedLoads(
        _VECTOR,
        lambda: code.either("masked_begin", code.general("table"), code.general("offset"), constants, PREDICATE),
        lambda address: code.either("masked", address + 0, _VECTOR),
        lambda distance: code.either("masked_skip", distance.at(32)),
        lambda: code.either("masked_end", cell, constants),
    )


def _constants(size: int) -> Operand:
    """What stubs/avx2/masked.s calls `k`."""
    every = range(8)
    repeated = (number for number in (_SIGN + size + 3, _SIGN, _VECTOR) for _ in every)
    return lanes([*(_SIGN + 4 * lane + 3 for lane in every), *repeated, *every, _VECTOR - 1])


def _select(code: NarrowBuilder, extent: int, unit: int, counter: Operand) -> None:
    """Leave in xmm13 the unit at the offset in xmm12. `counter` is scratch."""
    constants, is_alone = code.constants(unit), int(extent <= GROUP[code.macros])
    code.either("aim", constants)
    code.either("select_begin", extent, constants)
    code.sweep(extent, counter, "select", is_alone, constants, counter.at(32) if extent % 4 else "")
    code.either("select_end", unit)


def _result(code: NarrowBuilder, cell: Operand, unit: int) -> None:
    code.move("movdqu" if unit > 8 else "movq", cell, X13)
