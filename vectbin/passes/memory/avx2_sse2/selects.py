"""Fetch the element of one instruction into a cell, by a sweep that masks off all else."""

from math import gcd

from vectbin.analysis.bounds.extents import Evidence, Guard
from vectbin.codegen import locations
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.stub import old_address
from vectbin.codegen.tags import Tag
from vectbin.passes.memory.avx2_sse2 import packing
from vectbin.passes.memory.avx2_sse2.spill_area import Cell, Room
from vectbin.passes.memory.avx2_sse2.writer import GROUP, Form, Writer, unit_for, write_stub
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.table_base import Base
from vectbin.results.model import Layout

CELL_BYTES = 32
_VECTOR = 32
_SIGN = 1 << 31


class Select:
    def __init__(self, form: Form, lookup: Lookup) -> None:
        self.lookup, reach = lookup, lookup.reach
        self._extent, self._unit = reach.span + lookup.size, unit_for(lookup.size)
        self._masked = reach.evidence is Evidence.UNPROVEN
        self._qwords = -(-(lookup.size + 8 - gcd(reach.step, 8)) // 8) if reach.step % self._unit else 0
        """How many an element can touch, if it is not sure to lie within one unit."""
        self.cost = packing.select_cost(form, self._extent) * max(self._qwords, 1)
        self._packed = None
        if lookup.is_constant:
            root, offsets = reach.place.parts[0]
            self._start = root.key + offsets.low
            packed = packing.pack(form, lookup.image.read(self._start, self._extent), reach.step, lookup.size)
            if (cost := packing.cost(form, packed, lookup.size)) < self.cost:
                self._packed, self.cost = packed, cost

    @property
    def outcome(self) -> Swept:
        layout: Layout = "packed copy" if self._packed else "in place"
        table = "a packed copy of the table" if self._packed else "the table in place"
        guarded = ", behind a range guard" * bool(self.lookup.reach.guard)
        method = f"{'masked loads' if self._masked else 'compare and select'} over {table}{guarded}"
        return Swept(self.lookup.reach, self.lookup.size, method, "packed" if self._masked else "select", layout)

    def place(self, room: Room, cell: Cell, base: Base | None, live: int) -> None:
        """`base` is None for a constant table."""
        lookup = self.lookup
        reads = lookup.operation.access.reads | (base.reads if base else 0)
        tags: list[Tag] = ["masked"] if self._masked else []
        tags += ["guard"] if lookup.reach.guard else []
        stub = write_stub(room.abilities.form, room.bench.pool, lambda x: self._write(x, cell, base), live, reads, tags)
        room.sweep(lookup.position, base, stub, live)

    def _write(self, code: Writer, cell: Cell, base: Base | None) -> list[str]:
        operation, reach, assigned = self.lookup.operation, self.lookup.reach, code.roles.assigned
        table, offset = code.general("table"), code.general("offset")
        if base:
            lines = code.locate(base, operation)
        else:
            lines = [f"lea {table}, [rip+{old_address(self._start)}]"]
            lines += locations.offset_from(operation, assigned, table, offset)
        if self._masked:
            sweep = self._under_masks(code, cell)
        elif self._packed:
            sweep = self._from_copy(code, cell, self._packed)
        else:
            sweep = self._straddling(code, cell) if self._qwords else self._aligned(code, cell)
        if reach.guard is None:
            return lines + sweep
        outside, done = code.roles.label(), code.roles.label()
        plain = ["ud2"] if reach.guard is Guard.DECLARED else self._plainly(code, cell)
        return [*lines, *code.guard(reach.span, outside), *sweep, f"jmp {done}", f"{outside}:", *plain, f"{done}:"]

    def _aligned(self, code: Writer, cell: Cell) -> list[str]:
        lines = [code.move("movq", "xmm12", code.general("offset")), *_unit(code, self._extent, self._unit, "offset")]
        return [*lines, _result(code, cell, self._unit)]

    def _from_copy(self, code: Writer, cell: Cell, packed: packing.Packed) -> list[str]:
        step, assigned = self.lookup.reach.step, code.roles.assigned
        even = step & -step
        lines = [code.move("movq", "xmm12", code.general("offset"))]
        if step > even:  # the offset is a multiple of the step, so a product divides it exactly
            lines.append(code.apply("pmuludq", "xmm12", code.vector(pow(step // even, -1, 1 << 32))))
        if shift := even.bit_length() - packed.unit.bit_length():
            lines.append(code.apply("psrld" if shift > 0 else "pslld", "xmm12", abs(shift)))
        lines.append(f"lea {code.general('table')}, [{code.pool.address(packed.data)}]")
        lines += _unit(code, len(packed.data), packed.unit, "offset")
        if packed.terms is None:
            return [*lines, _result(code, cell, packed.unit)]
        for dword in range(-(-self.lookup.size // 4)):
            terms = code.pool.lanes(packed.decoder(dword))
            lines.append(code.macro("decode", cell.address(assigned, 4 * dword), terms, len(packed.terms)))
        return lines

    def _straddling(self, code: Writer, cell: Cell) -> list[str]:
        """Fetch the qwords that the element can touch, and shift it out of them."""
        offset, at = code.general("offset"), cell.address(code.roles.assigned)
        lines = []
        for number in range(self._qwords):
            lines += [code.move("movq", "xmm12", offset), *_unit(code, self._extent, 8, "count")]
            lines += [_result(code, cell.further(8 * number), 8), f"lea {offset}, [{offset}+8]"]
        lines += [
            code.move("movq", "xmm12", offset),
            code.apply("psllq", "xmm12", 61),
            code.apply("psrlq", "xmm12", 58),
        ]
        lines += [code.move("movdqa", "xmm14", code.vector(64)), code.apply("psubq", "xmm14", "xmm12")]
        lines += [code.move("movdqu", "xmm13", f"xmmword ptr [{at}]"), code.apply("psrlq", "xmm13", "xmm12")]
        lines += [code.move("movdqu", "xmm15", f"xmmword ptr [{at}+8]"), code.apply("psllq", "xmm15", "xmm14")]
        return [*lines, code.apply("por", "xmm13", "xmm15"), _result(code, cell, 16)]

    def _under_masks(self, code: Writer, cell: Cell) -> list[str]:
        assigned, lanes = code.roles.assigned, range(8)
        repeated = (number for number in (_SIGN + self.lookup.size + 3, _SIGN, _VECTOR) for _ in lanes)
        rows = [*(_SIGN + 4 * lane + 3 for lane in lanes), *repeated, *lanes]
        constants = code.pool.lanes([*rows, _VECTOR - 1])
        begin = code.macro("masked_begin", *map(code.general, ("table", "offset")), constants, assigned.predicate or "")
        extent = self._extent + _VECTOR - 1
        lines = code.sweep(extent + -extent % _VECTOR, lambda at, size: code.macro("masked", at, size), "offset")
        return [begin, *lines, code.macro("masked_end", cell.address(assigned), constants)]

    def _plainly(self, code: Writer, cell: Cell) -> list[str]:
        """The original load, for a caller that the guard turned away."""
        table = code.general("table")
        lines = [f"lea {table}, [{table}+{code.general('offset')}]"]
        for byte in range(self.lookup.size):
            lines.append(f"movzx {code.general('offset', 32)}, byte ptr [{table}+{byte}]")
            lines.append(f"mov {cell.operand(code.roles.assigned, 1, byte)}, {code.general('offset', 8)}")
        return lines


def _unit(code: Writer, extent: int, unit: int, counter: str) -> list[str]:
    """Leave in xmm13 the unit at the offset in xmm12. The role `counter` is scratch."""
    constants, alone = code.constants(unit), int(extent <= GROUP[code.form])
    spare = code.general(counter, 32) if extent % 4 else ""
    lines = code.sweep(extent, lambda at, size: code.macro("select", at, size, alone, constants, spare), counter)
    begin = [code.macro("aim", constants), code.macro("select_begin", extent, constants)]
    return [*begin, *lines, code.macro("select_end", unit)]


def _result(code: Writer, cell: Cell, unit: int) -> str:
    name, size = ("movdqu", "xmmword") if unit > 8 else ("movq", "qword")
    return code.move(name, f"{size} ptr [{cell.address(code.roles.assigned)}]", "xmm13")
