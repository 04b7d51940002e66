"""Write the program's own instructions as they run inside a region."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from iced_x86 import Mnemonic

from vectbin.analysis.domain.roots import GLOBALS
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of, operand_of
from vectbin.codegen.inst import PREDICATE, RSP, SCOPE_BYTES, Operand, in_file, own, xmm
from vectbin.codegen.linearized import CallClone, Lowered, Stubs
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import borrow_order
from vectbin.codegen.rewritten import Clone
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize import area, pages, reencode
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.builder import RegionBuilder
from vectbin.passes.linearize.decoys import Decoy, Decoys, DecoyWindow
from vectbin.passes.memory import shared_stores
from vectbin.passes.unit import Unit

_NEED_PREFIX = registers.bits(range(registers.R8, 16))


class Instructions:
    def __init__(
        self, code: RegionBuilder, unit: Unit, space: Area, decoys: Decoys, chosen: Mapping[int, Decoy]
    ) -> None:
        self.code, self.unit, self.space, self.decoys, self.chosen = code, unit, space, decoys, chosen

    def shift(self, at: int) -> int:
        return self.decoys.slots.stack[at] - self.space.bottom

    def count_trips(self, head: int, waiting: frozenset[int]) -> Operand:
        """On the way into a loop. Returns where the count is."""
        stub = self.unit.rewritten.trip_counts[head]
        self.code.step(
            Stubs(head, [replace(stub, dead=stub.dead & ~self.space.held(waiting))], self.shift(head), False)
        )
        return self.code.slot(area.STAGE)

    def write(self, operation: Operation, live_after: int, waiting: frozenset[int]) -> None:
        """A control transfer gets only the stubs that come before it."""
        at, code, rewritten = operation.address, self.code, self.unit.rewritten
        code.origin, held = at, self.space.held(waiting)
        stubs = [*rewritten.before.get(at, ()), *([rewritten.instead[at]] if at in rewritten.instead else ())]
        if stubs:
            stubs = [replace(stub, dead=stub.dead & ~held) for stub in stubs]
            code.touched.update(range(area.ROOM, area.ROOM + max(stub.room for stub in stubs), 8))
            code.step(Stubs(at, stubs, self.shift(at), bool(waiting)))
        if clone := rewritten.clones.get(at):
            self._call(clone, bool(waiting))
        if at in rewritten.instead or operation.semantics.control or operation.instruction.mnemonic == Mnemonic.NOP:
            return
        if operation.target is not None:
            return
        self._operation, self._after = operation, live_after
        self._busy = held | rewritten.live[at] | live_after
        self._avoid = operation.access.reads | operation.access.writes
        if operands.has_high_byte(operation):
            self._avoid |= _NEED_PREFIX
        decoy = self.chosen.get(at)
        decoy = decoy if waiting or (decoy and decoy.window and decoy.window.traps) else None
        self._is_shadowed = at in self.space.shadows.loads or at in self.space.shadows.updates
        if self._is_shadowed and decoy is None:
            decoy = Decoy(operation.access.memory[0], outright=True)
        self._note_pages()
        with self._stack_pointer() as stand_in:
            if decoy is None:
                code.add(*reencode.shifted(operation, self.shift(at), live_after, stand_in), role="original")
            else:
                self._decoy(decoy, stand_in)

    def rise(self, call: int) -> int:
        """How much of the area a clone gets, with the alignment that its callee had."""
        return self.space.transient - (self.space.transient - self.shift(call)) % 16

    def _call(self, clone: Clone, is_predicated: bool) -> None:
        code, at = self.code, self.code.origin
        lowered, rise = self.decoys.slots.start - self.space.bottom, self.rise(at)
        parked = code.slot(self.space.parked_predicate)
        if is_predicated:
            self._move(parked, code.predicate)
        code.put("cmp", code.predicate if is_predicated else RSP, 0)
        code.put("lea", RSP, RSP + rise)
        code.step(Lowered(lowered - rise))
        code.step(CallClone(at, clone.rewritten.key))
        code.put("lea", RSP, RSP + -rise)
        code.step(Lowered(lowered))
        if is_predicated:
            self._move(code.predicate, parked)
        else:
            code.put("mov", code.predicate, -1)

    def _move(self, target: Operand, source: Operand) -> None:
        with self.code.borrow(registers.EVERYTHING) as spare:
            self.code.put("mov", spare, source)
            self.code.put("mov", target, spare)

    @contextmanager
    def _stack_pointer(self) -> Iterator[Operand | None]:
        """A register with the stack pointer that the instruction expects, if it takes that as data."""
        operation = self._operation
        if not reencode.stack_pointer_operands(operation.instruction) or operation.access.writes & RSP.locations:
            yield None
            return
        with self._borrow() as stand_in:
            self.code.put("lea", stand_in, RSP + self.shift(operation.address))
            yield stand_in

    def _borrow(self) -> AbstractContextManager[Operand]:
        return self.code.borrow(self._busy, self._avoid)

    def _predicated(self, stub: Stub) -> None:
        self.code.step(Stubs(self._operation.address, [stub], self.shift(self._operation.address), predicated=True))

    def _keeping_flags(self) -> AbstractContextManager[None]:
        """Those that are live before the instruction."""
        return self.code.keeping_flags(self.unit.rewritten.live[self._operation.address], self._busy)

    def _address(self) -> Operand:
        return address_of(self._operation.instruction).lowered(self.shift(self._operation.address))

    def _note_pages(self) -> None:
        operation = self._operation
        for home in (home for span, home in self.space.spans.items() if operation.address in span.witnesses):
            with self._keeping_flags(), self._borrow() as spare:
                pages.note(self.code, home, self._address(), operation.access.memory[0].size, spare)

    def _decoy(self, decoy: Decoy, stand_in: Operand | None) -> None:
        operation, code, use = self._operation, self.code, decoy.use
        address = self._address()
        with self._pointer() if decoy.window or decoy.outright or decoy.shared else nullcontext() as pointer:
            if pointer and decoy.window:
                self._confine(pointer, address, decoy.window)
            elif pointer:
                code.put("lea", pointer, address)
            if pointer and decoy.span:
                with self._keeping_flags():
                    pages.guard(code, self.space.spans[decoy.span], pointer, use.size)
            if pointer and decoy.beside:
                self._hold_beside(pointer, use.size, decoy.beside)
            if use.writes and not decoy.outright:
                self._store(pointer or address, decoy, stand_in)
            elif pointer is None:
                code.slot(area.STAGE, max(use.size, 8))
                real = self.decoys.facts.address(operation, operation.access.memory[0], real=True)
                self._predicated(self.unit.target.decoy_load(self.unit, operation, real))
                self._on_stage(stand_in)
            elif operands.needs_alignment(operation) or self._is_shadowed:
                if use.reads:
                    self._to_stage(pointer, use.size)
                self._on_stage(stand_in)
                if use.writes:
                    self._from_stage(pointer, use.size)
            else:
                code.add(reencode.moved(operation, pointer, 0, stand_in), role="original")

    def _pointer(self) -> AbstractContextManager[Operand]:
        """A register for the address. A plain load has one to spare: that which it is about to overwrite."""
        instruction = self._operation.instruction
        target = operand_of(instruction, 0)
        is_spare = instruction.mnemonic in reencode.PLAIN_LOADS and target.kind == "general" and target.width >= 32
        if is_spare and borrow_order(target.locations & ~self.code.borrowed, registers.EVERYTHING):
            return self.code.borrow(0, ~target.locations)
        return self._borrow()

    def _confine(self, pointer: Operand, address: Operand, window: DecoyWindow) -> None:
        """Aim `pointer` at the address, or on a decoy path that strays from the window, at its start."""
        code = self.code
        kept = self.decoys.anchors.find(window.root) if window.root not in (GLOBALS, self.decoys.slots.root) else None
        with self._keeping_flags():
            if window.root != GLOBALS and not kept:
                low = window.low - self.space.bottom
                code.put("lea", pointer, address + -low)
                code.put("sub", pointer, RSP)
                self._clamp(pointer, window)
                code.put("lea", pointer, RSP + pointer + low)
                return
            with self._borrow() as start:
                code.put("lea", pointer, address)
                if kept:
                    code.put("mov", start, RSP + (kept[0] - self.space.bottom))
                    code.put("add", start, window.low - kept[1])
                else:
                    code.put("lea", start, in_file(window.low))
                code.put("sub", pointer, start)
                self._clamp(pointer, window)
                code.put("add", pointer, start)

    def _hold_beside(self, pointer: Operand, size: int, stored: DecoyWindow) -> None:
        kept = self.decoys.anchors.find(stored.root)
        assert kept is not None
        with self._keeping_flags(), self._borrow() as start, self._borrow() as spare:
            self.code.put("mov", start, RSP + (kept[0] - self.space.bottom))
            self.code.put("add", start, stored.low - kept[1])
            pages.guard_beside(self.code, start, stored.high - stored.low, pointer, size, spare)

    def _clamp(self, offset: Operand, window: DecoyWindow) -> None:
        code, outside, real = self.code, self.code.label(), self.code.label()
        code.put("cmp", offset, window.high - window.low)
        code.put("ja", outside)
        inside = code.place()
        with code.aside():
            code.place(outside)
            code.put("cmp", code.predicate, 0)
            code.jump("ne", real if window.traps else inside, "barrier")
            code.put("xor", offset.at(32), offset.at(32))
            code.put("jmp", inside)
            if window.traps:
                code.place(real)
                code.put("ud2")

    def _to_stage(self, address: Operand, size: int) -> None:
        code, piece = self.code, min(size, 8)
        with self._borrow() as spare:
            for offset in range(0, size, 8):
                code.fetch(spare, (address + offset).at(8 * piece))
                code.put("mov", code.slot(area.STAGE + offset, piece), spare.at(8 * piece))

    def _from_stage(self, address: Operand, size: int) -> None:
        code, piece = self.code, min(size, 8)
        with code.borrow(self._busy) as spare:
            for offset in range(0, size, 8):
                code.fetch(spare, code.slot(area.STAGE + offset, piece))
                code.put("mov", (address + offset).at(8 * piece), spare.at(8 * piece))

    def _on_stage(self, stand_in: Operand | None) -> None:
        """Run the instruction there, with the shadows that it reads and writes."""
        code, shadows, at = self.code, self.space.shadows, self._operation.address
        updates, writes = shadows.updates.get(at, ()), self._operation.access.memory[0].writes
        if field := shadows.loads.get(at):
            self._read_shadow(code.slot(self.space.homes[field]), code.slot(area.STAGE, field.size))
        if writes:
            self._run_on_stage(stand_in)
        for field, offset in updates:
            with code.borrow(self._busy | self._avoid) as spare:
                code.fetch(spare, code.slot(area.STAGE + offset, field.size))
                code.put("mov", code.slot(self.space.homes[field]), spare)
        if not writes:
            self._run_on_stage(stand_in)

    def _read_shadow(self, shadow: Operand, stage: Operand) -> None:
        """Put it on the stage, unless the real path has found something else in memory."""
        code, differs = self.code, self.code.label()
        with self._keeping_flags(), self._borrow() as spare:
            code.fetch(spare, stage)
            code.put("xor", spare, shadow)
            code.put("and", spare, code.predicate)
            code.jump("ne", differs, "barrier")
            same = code.place()
            code.put("mov", spare, shadow)
            code.put("mov", code.slot(area.STAGE), spare)
            with code.aside():
                code.place(differs)
                code.fetch(spare, stage)
                code.put("mov", shadow, spare)
                code.put("jmp", same)

    def _run_on_stage(self, stand_in: Operand | None) -> None:
        operation, code = self._operation, self.code
        stage = code.address(area.STAGE, operation.access.memory[0].size)
        if not operands.needs_alignment(operation):
            code.add(reencode.moved(operation, RSP, area.STAGE, stand_in), role="original")
            return
        if not operands.takes_xmm(operation):
            raise Refusal(Reason.DECOY_ACCESS, at=operation.address)
        spare = xmm(next(n for n in range(15, 0, -1) if not self._avoid & registers.vector_bits(n)))
        code.put("movups", code.slot(area.VECTORS, 16), spare)
        code.put("movups", spare, stage)
        code.add(own(operation, spare), role="original")
        code.put("movups", spare, code.slot(area.VECTORS, 16))

    def _swap(self, address: Operand, size: int) -> None:
        """Store what is on the stage, on the real path, where others may be using the bytes."""
        self.code.put("mov", self.code.address(area.VECTORS, 16) + 8, address)
        code, kept = Builder(), SCOPE_BYTES + area.VECTORS
        pointer, real = code.general("pointer"), code.general("real")
        with shared_stores.swapping(code, self._busy):
            code.put("mov", pointer, kept + 8)
            code.put("mov", real, PREDICATE)
            for at in range(0, size, 8):
                code.macro("store_shared_if", pointer + at, min(size, 8), SCOPE_BYTES + area.STAGE + at, real)
        self._predicated(code.stub(self._busy | self.code.borrowed))

    def _store(self, address: Operand, decoy: Decoy, stand_in: Operand | None) -> None:
        code, instruction, size = self.code, self._operation.instruction, decoy.use.size
        piece, keeps_flags = min(size, 8), self._after & registers.FLAGS
        source = operand_of(instruction, 1) if instruction.mnemonic == Mnemonic.MOV else None
        if not source or source.kind != "general" or stand_in or keeps_flags or decoy.shared or self._is_shadowed:
            source = None
            if decoy.use.reads:
                self._to_stage(address, size)
            self._on_stage(stand_in)
        if decoy.shared:
            self._swap(address, size)
            return
        with code.borrow(self._busy, self._avoid & ~_NEED_PREFIX | self._operation.access.reads) as spare:
            if not keeps_flags:
                code.put("cmp", code.predicate, 0)
            for offset in range(0, size, 8):
                operand, wide = (address + offset).at(8 * piece), max(piece, 4)
                code.fetch(spare, operand)
                if keeps_flags:
                    code.macro("choose_quietly", spare, RSP + area.STAGE + offset, RSP, code.address(area.VECTORS, 32))
                else:
                    new = source.at(8 * wide) if source else code.slot(area.STAGE + offset, wide)
                    code.put("cmovne", spare.at(8 * wide), new)
                code.put("mov", operand, spare.at(8 * piece))
