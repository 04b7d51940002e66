"""Stack space for a run of instructions: the program's xmm8-15, and cells in which values wait between stubs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from vectbin.analysis.bounds.extents import Reach
from vectbin.codegen.locations import TermLocation
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.ir import registers
from vectbin.ir.x86 import SIZE_NAMES
from vectbin.passes.block_context import BlockContext
from vectbin.passes.linearize import area
from vectbin.passes.memory import table_base
from vectbin.passes.memory.avx2_sse2.writer import Form, Writer, write_stub
from vectbin.passes.memory.table_base import Base

BORROWED = registers.bits(part for number in range(8, 16) for part in registers.vector_parts(number))
_VECTORS = registers.bits(part for number in range(16) for part in registers.vector_parts(number))
_COUNT, _KEPT_BYTES = 8, 128


@dataclass(frozen=True)
class Cell(TermLocation):
    """`offset` counts from the start of the enclosure or of the region's area, or else from the stub's own bytes."""

    is_own: bool = False

    def position(self, assigned: Assignment) -> int:
        """From the stack pointer."""
        return (self.offset or 0) + assigned.own * (not self.is_own)

    def address(self, assigned: Assignment, skip: int = 0) -> str:
        return f"rsp+{self.position(assigned) + skip}"

    def operand(self, assigned: Assignment, size: int, skip: int = 0) -> str:
        return f"{SIZE_NAMES[size]} ptr [{self.address(assigned, skip)}]"

    def further(self, skip: int) -> "Cell":
        return replace(self, offset=(self.offset or 0) + skip)


@dataclass(frozen=True)
class Abilities:
    """What the stubs of one function may do."""

    form: Form
    masks: bool
    """Whether a load may have a secret mask."""
    settles: bool
    """Whether to clear the upper halves after 256-bit code, which the function and its callers do not use."""


class Room:
    """In a region it is part of the area. Elsewhere the stack pointer is lowered from the first stub to the last."""

    def __init__(self, bench: BlockContext, run: range, abilities: Abilities, is_own: bool = False) -> None:
        """`run` ends with a site. With `is_own` that is all, and the stack pointer is lowered for its stubs only."""
        self.bench, self.run, self.abilities, self._is_own = bench, run, abilities, is_own
        self.in_region = bench.terms.block.address in bench.rewritten.detours
        self._kept = Cell(None, area.ROOM * self.in_region, is_own)
        self._cells: list[tuple[range, range]] = []
        """The positions at which each is in use, and its bytes."""
        self._placed: dict[int, list[Stub]] = {}
        self._sweeps: dict[Stub, int] = {}
        self._instead: dict[int, Stub] = {}

    def cell(self, first: int, last: int, size: int) -> Cell:
        """For the stubs from one position to another."""
        start, size = _KEPT_BYTES, size + -size % 16
        taken = (span for during, span in self._cells if during.start <= last and first < during.stop)
        for span in sorted(taken, key=lambda span: span.start):
            start = max(start, span.stop) if span.start < start + size else start
        self._cells.append((range(first, last + 1), range(start, start + size)))
        return self._kept.further(start)

    def base(self, reach: Reach, position: int) -> Base:
        """Raises Refusal."""
        bench, extents = self.bench, self.bench.extents

        def keep(word: Callable[[Assignment], str], size: int, earlier: int) -> tuple[Stub, TermLocation]:
            if earlier < self.run.start:
                raise Refusal(Reason.STACK_MOVES)
            cell, spare = self.cell(earlier, position, 8), Virtual(Bank.GENERAL)

            def render(assigned: Assignment) -> list[str]:
                fetch = f"{'mov' if size >= 4 else 'movzx'} {assigned.name(spare, max(8 * size, 32))}, {word(assigned)}"
                return [fetch, f"mov {cell.operand(assigned, 8)}, {assigned.name(spare)}"]

            return Stub(render, (spare,), ~bench.live[earlier], 0), cell

        splitter = extents.likely if reach.guard else extents.certain
        return table_base.locate(bench.terms, splitter, reach, position, bench.live, extents.image.fixed_address, keep)

    def sweep(self, position: int, base: Base | None, stub: Stub, live: int) -> None:
        """Add a stub that changes xmm8-15. `live` is what must survive it."""
        for earlier, captures in base.captures.items() if base else ():
            placed = self._placed.setdefault(earlier, [])
            placed[:0] = [capture for capture in captures if capture not in placed]
        self.add(position, stub)
        self._sweeps[stub] = live

    def add(self, position: int, stub: Stub) -> None:
        self._placed.setdefault(position, []).append(stub)

    def instead(self, position: int, stub: Stub) -> None:
        """The stub that ends a site, in place of its instruction."""
        self._placed.setdefault(position, [])
        self._instead[position] = stub

    def finish(self) -> None:
        """Install the stubs."""
        if not self._sweeps:
            return
        rewritten, first, last = self.bench.rewritten, min(self._placed), max(self._placed)
        size = max(span.stop for _, span in self._cells)
        touched = [self._touched(position) for position in range(first, last + 1)]
        is_shared = not (self.in_region or self._is_own or reduce(or_, touched) & BORROWED)
        settles_once = is_shared and not reduce(or_, touched) & _VECTORS
        for position, placed in sorted(self._placed.items()):
            stubs = [each for stub in placed for each in self._wrapped(stub, is_shared, settles_once)]
            stubs += [self._wipe(size)] * self._is_own
            stubs = [replace(x, stack=size) if self._is_own else replace(x, room=size) for x in stubs]
            address = self.bench.operations[position].address
            if position in self._instead:
                rewritten.instead[address] = replace(self._instead[position], room=size)
            rewritten.before.setdefault(address, []).extend(stubs)
        if self.in_region:
            rewritten.room = max(rewritten.room, size)
        elif not self._is_own:
            operations = self.bench.operations[first : last + 1]
            rewritten.enclosures.append(self._enclosure([x.address for x in operations], size, is_shared, settles_once))

    def _touched(self, position: int) -> int:
        """By the instruction, or by a stub that another pass has put before it."""
        operation = self.bench.operations[position]
        others = (stub.reserved for stub in self.bench.rewritten.before.get(operation.address, ()))
        return reduce(or_, others, operation.access.reads | operation.access.writes)

    def _wrapped(self, stub: Stub, is_shared: bool, settles_once: bool) -> list[Stub]:
        if stub not in self._sweeps:
            return [stub]
        settled = [stub, *[self._settle(self._sweeps[stub])] * (self.abilities.settles and not settles_once)]
        return settled if is_shared else [self._macro("keep", _COUNT), *settled, self._macro("give_back", _COUNT, 0)]

    def _enclosure(self, operations: Sequence[int], size: int, is_shared: bool, settles_once: bool) -> StackScope:
        def enter(_: int) -> Stub:
            return self._macro("keep", _COUNT) if is_shared else Stub(lambda _: [], (), 0, 0)

        def leave(live: int) -> Stub:
            if not is_shared:
                return self._wipe(size)
            back = self._macro("give_back", _COUNT, size)
            if not (self.abilities.settles and settles_once):
                return back
            settle = self._settle(live)
            return replace(settle, render=lambda assigned: settle.render(assigned) + back.render(assigned))

        return StackScope(frozenset(operations), frozenset(), size + registers.RED_ZONE, enter, leave)

    def _macro(self, name: str, *arguments: int) -> Stub:
        def write(code: Writer) -> list[str]:
            return [code.macro(name, self._kept.address(code.roles.assigned), *arguments)]

        return write_stub(self.abilities.form, self.bench.pool, write, registers.EVERYTHING, 0)

    def _settle(self, live: int) -> Stub:
        """To the second scan, a register's upper half is as secret as its lower one, so the test is tagged."""

        def write(code: Writer) -> list[str]:
            code.roles.counter()
            return [code.macro("settle")]

        return write_stub(self.abilities.form, self.bench.pool, write, live, 0, ["guard"])

    def _wipe(self, size: int) -> Stub:
        return Stub(lambda to: [f"mov {self._kept.operand(to, 8, at)}, 0" for at in range(0, size, 8)], (), 0, 0)
