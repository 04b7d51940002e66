"""Write the program's own instructions as they run inside a region."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from iced_x86 import Mnemonic, OpCodeOperandKind, OpKind

from vectbin.analysis.domain.roots import GLOBALS
from vectbin.codegen import locations, operands
from vectbin.codegen.builder import Roles, make_stub
from vectbin.codegen.linearized import Stubs
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual, old_address
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RSP
from vectbin.passes.linearize import area, reencode
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.code import Code, memory, name
from vectbin.passes.linearize.decoys import Decoy, Decoys, Window
from vectbin.passes.memory.shared_stores import keeping_flags, store_if

_NEED_PREFIX = registers.bits(range(registers.R8, 16))
_PLAIN_LOADS = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.MOVSX, Mnemonic.MOVSXD)


class Instructions:
    def __init__(
        self, code: Code, rewritten: Rewritten, space: Area, decoys: Decoys, chosen: Mapping[int, Decoy]
    ) -> None:
        self.code, self.rewritten, self.space, self.decoys, self.chosen = code, rewritten, space, decoys, chosen

    def shift(self, at: int) -> int:
        return self.decoys.slots.stack[at] - self.space.bottom

    def write(self, operation: Operation, live_after: int, waiting: frozenset[int]) -> None:
        """A control transfer gets only the stubs that come before it."""
        at, code, rewritten = operation.address, self.code, self.rewritten
        code.origin, held = at, self.space.held(waiting)
        stubs = [*rewritten.before.get(at, ()), *([rewritten.instead[at]] if at in rewritten.instead else ())]
        if stubs:
            stubs = [replace(stub, dead=stub.dead & ~held) for stub in stubs]
            code.touched.update(range(area.ROOM, area.ROOM + max(stub.room for stub in stubs), 8))
            code.step(Stubs(at, stubs, self.shift(at), area.PREDICATE if waiting else None))
        if at in rewritten.instead or operation.semantics.control or operation.instruction.mnemonic == Mnemonic.NOP:
            return
        if operation.target is not None:
            return
        self._operation, self._after = operation, live_after
        self._busy = held | rewritten.live[at] | live_after
        self._avoid = operation.access.reads | operation.access.writes
        if any(field.offset for field in operation.access.operands + operation.access.results):
            self._avoid |= _NEED_PREFIX
        decoy = self.chosen.get(at)
        with self._stack_pointer() as stand_in:
            if decoy is None or not (waiting or (decoy.window and decoy.window.traps)):
                code.add(*reencode.shifted(operation, self.shift(at), live_after, stand_in), role="original")
            else:
                self._decoy(decoy, stand_in)

    @contextmanager
    def _stack_pointer(self) -> Iterator[int | None]:
        """A register with the stack pointer that the instruction expects, if it takes that as data."""
        operation = self._operation
        if reencode.names_stack_pointer(operation) is None or operation.access.writes >> RSP & 1:
            yield None
            return
        with self.code.borrow(self._busy, self._avoid) as stand_in:
            self.code.add(f"lea {name(stand_in)}, [rsp{self.shift(operation.address):+}]")
            yield stand_in

    def _decoy(self, decoy: Decoy, stand_in: int | None) -> None:
        operation, code, use = self._operation, self.code, decoy.use
        shift = self.shift(operation.address)
        address = locations.memory_address(operation, Assignment({}, shift, ""))
        with ExitStack() as borrowed:
            pointer = None
            if decoy.window:
                pointer = borrowed.enter_context(self._pointer())
                self._confine(pointer, address, decoy.window)
                address = name(pointer)
            elif decoy.outright or decoy.shared:
                pointer = borrowed.enter_context(self._pointer())
                code.add(f"lea {name(pointer)}, [{address}]")
                address = name(pointer)
            if use.writes and not decoy.outright:
                self._store(address, decoy, stand_in)
            elif pointer is None:
                self._masked_load(use.size)
                self._on_stage(stand_in)
            elif reencode.needs_alignment(operation):
                self._to_stage(address, use.size)
                self._on_stage(stand_in)
            else:
                code.add(*reencode.moved(operation, pointer, 0, stand_in), role="original")

    def _pointer(self) -> AbstractContextManager[int]:
        """A register for the address. A plain load has one to spare: that which it is about to overwrite."""
        instruction = self._operation.instruction
        if instruction.mnemonic in _PLAIN_LOADS and instruction.op0_kind == OpKind.REGISTER:
            (target, *_) = registers.fields(instruction.op0_register) or (None,)
            if target and target.width >= 32 and self.code.can_lend(target.location):
                return self.code.borrow(0, ~(1 << target.location))
        return self.code.borrow(self._busy, self._avoid)

    def _confine(self, pointer: int, address: str, window: Window) -> None:
        """Aim `pointer` at the address, or on a decoy path that strays from the window, at its start."""
        code, at = self.code, name(pointer)
        kept = self.decoys.anchors.find(window.root) if window.root not in (GLOBALS, self.decoys.slots.root) else None
        with code.keeping_flags(self.rewritten.live[self._operation.address], self._busy):
            if window.root != GLOBALS and not kept:
                low = window.low - self.space.bottom
                code.add(f"lea {at}, [{address}{-low:+}]", f"sub {at}, rsp")
                self._clamp(pointer, window)
                code.add(f"lea {at}, [rsp+{at}{low:+}]")
                return
            with code.borrow(self._busy, self._avoid) as start:
                code.add(f"lea {at}, [{address}]")
                if kept:
                    code.add(f"mov {name(start)}, [rsp+{kept[0] - self.space.bottom}]")
                    code.add(f"add {name(start)}, {window.low - kept[1]}")
                else:
                    code.add(f"lea {name(start)}, [rip+{old_address(window.low)}]")
                code.add(f"sub {at}, {name(start)}")
                self._clamp(pointer, window)
                code.add(f"add {at}, {name(start)}")

    def _clamp(self, offset: int, window: Window) -> None:
        code, inside, outside, real = self.code, self.code.label(), self.code.label(), self.code.label()
        code.add(f"cmp {name(offset)}, {window.high - window.low}", f"ja {outside}", f"{inside}:")
        with code.aside():
            code.add(f"{outside}:", f"cmp {code.slot(area.PREDICATE)}, 0")
            code.add(f"jne {real if window.traps else inside}", role="barrier")
            code.add(f"xor {name(offset, 4)}, {name(offset, 4)}", f"jmp {inside}")
            code.add(*([f"{real}:", "ud2"] if window.traps else ()))

    def _masked_load(self, size: int) -> None:
        operation, value, mask = self._operation, Virtual(Bank.VECTOR), Virtual(Bank.MASK)

        def render(assigned: Assignment) -> list[str]:
            where = f"{locations.memory_address(operation, assigned)}, {assigned.predicate}+{area.STAGE}"
            return [f"load_if_real {where}, {size}, {assigned.predicate}, {assigned[value]}, {assigned[mask]}"]

        self.code.slot(area.STAGE, max(size, 8))
        stub = Stub(render, (value, mask), 0, operation.access.reads, tags=frozenset(["masked"]))
        if self.rewritten.decoy_load:
            address = self.decoys.facts.address(operation, operation.access.memory[0], real=True)
            stub = self.rewritten.decoy_load(operation, address)
        self.code.step(Stubs(operation.address, [stub], self.shift(operation.address), area.PREDICATE))

    def _to_stage(self, address: str, size: int) -> None:
        code, piece = self.code, min(size, 8)
        with code.borrow(self._busy, self._avoid) as spare:
            for offset in range(0, size, 8):
                code.fetch(spare, memory(f"{address}+{offset}", piece), piece)
                code.add(f"mov {code.slot(area.STAGE + offset, piece)}, {name(spare, piece)}")

    def _on_stage(self, stand_in: int | None) -> None:
        operation, code = self._operation, self.code
        code.slot(area.STAGE, operation.access.memory[0].size)
        if not reencode.needs_alignment(operation):
            code.add(*reencode.moved(operation, RSP, area.STAGE, stand_in), role="original")
            return
        if operands.form(operation) != OpCodeOperandKind.XMM_OR_MEM:
            raise Refusal(Reason.DECOY_ACCESS, at=operation.address)
        spare = next(n for n in range(15, 0, -1) if not self._avoid & registers.bits(registers.vector_parts(n)))
        code.add(f"movups {code.slot(area.VECTORS, 16)}, xmm{spare}", f"movups xmm{spare}, [rsp+{area.STAGE}]")
        code.add(operands.with_xmm(operation, spare), role="original")
        code.add(f"movups xmm{spare}, [rsp+{area.VECTORS}]")

    def _swap(self, address: str, size: int) -> None:
        """Store what is on the stage, on the real path, where others may be using the bytes."""
        code = self.code
        code.slot(area.VECTORS)

        def write(roles: Roles) -> list[str]:
            pointer, real, top = roles.general("pointer"), roles.general("real"), roles.assigned.predicate
            lines = [f"mov {pointer}, [{top}+{area.VECTORS + 8}]", f"mov {real}, [{top}]"]
            for at in range(0, size, 8):
                lines.append(store_if(roles, f"{pointer}+{at}", min(size, 8), f"{top}+{area.STAGE + at}", real))
            return keeping_flags(lines, f"{top}+{area.VECTORS}")

        code.add(f"mov {code.slot(area.VECTORS + 8)}, {address}")
        stub = make_stub(write, self._busy | registers.bits(code.lent), 0, ["retry"])
        code.step(Stubs(self._operation.address, [stub], self.shift(self._operation.address), area.PREDICATE))

    def _store(self, address: str, decoy: Decoy, stand_in: int | None) -> None:
        code, instruction, size = self.code, self._operation.instruction, decoy.use.size
        piece, source = min(size, 8), None
        keeps_flags = self._after & registers.FLAGS
        if instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind == OpKind.REGISTER and stand_in is None:
            fields = registers.fields(instruction.op1_register)
            source = (
                fields[0].location if fields and not fields[0].offset and not (keeps_flags or decoy.shared) else None
            )
        if source is None:
            if decoy.use.reads:
                self._to_stage(address, size)
            self._on_stage(stand_in)
        if decoy.shared:
            self._swap(address, size)
            return
        predicate = code.slot(area.PREDICATE)
        with code.borrow(self._busy, self._avoid & ~_NEED_PREFIX | self._operation.access.reads) as spare:
            code.add(*([f"cmp {predicate}, 0"] if not keeps_flags else []))
            for offset in range(0, size, 8):
                operand, wide = memory(f"{address}+{offset}", piece), max(piece, 4)
                code.fetch(spare, operand, piece)
                if keeps_flags:
                    code.slot(area.VECTORS, 32)
                    code.add(f"choose_quietly {name(spare)}, rsp+{area.STAGE + offset}, rsp, rsp+{area.VECTORS}")
                else:
                    new = code.slot(area.STAGE + offset, wide) if source is None else name(source, wide)
                    code.add(f"cmovne {name(spare, wide)}, {new}")
                code.add(f"mov {operand}, {name(spare, piece)}")
