"""Stack space for a run of instructions: the program's xmm8-15, and cells in which values wait between stubs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from vectbin.analysis.bounds.extents import Reach
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import SCOPE_BYTES, STUB_BYTES, Operand
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Ending
from vectbin.ir.instruction import Operation
from vectbin.passes.block_context import BlockContext
from vectbin.passes.linearize import area
from vectbin.passes.memory.avx2_sse2.builder import BORROWED, Abilities, NarrowBuilder, settled
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.unit import Unit

_VECTORS = sum(map(registers.vector_bits, range(16)))
_COUNT, _KEPT_BYTES = 8, 128

Writer = Callable[[NarrowBuilder], None]


def region_without_vectors(unit: Unit, block: int) -> int | None:
    """The entry of the region that a block is in, if that can lend xmm8-15 to its sweeps for good."""
    for region in (plan.region for plan in unit.plans if block in plan.region.blocks):
        touched = reduce(or_, (x.access.reads | x.access.writes for x in region.operations()))
        has_stand_in = any(x.ending is Ending.CALL for x in region.blocks.values())
        has_stand_in |= any(x.instruction.is_string_instruction for x in region.operations())
        return None if touched & _VECTORS or has_stand_in else region.entry
    return None


class SpillArea:
    """A region has it in its area. Elsewhere the stack pointer is lowered from the first stub to the last."""

    def __init__(
        self,
        context: BlockContext,
        run: range,
        abilities: Abilities,
        is_own: bool = False,
        is_loop: bool = False,
        lender: int | None = None,
    ) -> None:
        """`run` ends with a site. With `is_own` that is all, and the stack pointer is lowered for its stubs only.

        With `is_loop` it is instead a whole tight loop, for which the stack pointer may be lowered once. `lender` is
        from `region_without_vectors`.
        """
        self.is_loop, self._lender = is_loop, lender
        self._around: tuple[Writer, Writer] | None = None
        self.context, self.run, self.abilities, self._is_own = context, run, abilities, is_own
        self.in_region = context.terms.block.address in context.rewritten.regions
        self._start = STUB_BYTES if is_own else SCOPE_BYTES + area.ROOM * self.in_region
        self._cells: list[tuple[range, range]] = []
        """The positions at which each is in use, and its bytes."""
        self._placed: dict[int, list[Stub]] = {}
        self._sweeps: dict[Stub, int] = {}
        self._instead: dict[int, Stub] = {}

    def builder(self, live: int = registers.EVERYTHING) -> NarrowBuilder:
        return NarrowBuilder(self.abilities.macros, live)

    def cell(self, first: int, last: int, size: int) -> Operand:
        """An address for the stubs from one position to another."""
        start, size = _KEPT_BYTES, size + -size % 16
        taken = (span for during, span in self._cells if during.start <= last and first < during.stop)
        for span in sorted(taken, key=lambda span: span.start):
            start = max(start, span.stop) if span.start < start + size else start
        self._cells.append((range(first, last + 1), range(start, start + size)))
        return self._start + start

    def base(self, reach: Reach, position: int) -> TableBase:
        """Raises Refusal."""
        return self.context.base(reach, position, self.keep)

    def keep(self, word: Operand, first: int, last: int) -> tuple[Stub, Operand]:
        """A `TermKeeper`. Raises Refusal."""
        if first < self.run.start:
            raise Refusal(Reason.STACK_MOVES)
        code, cell = Builder(), self.cell(first, last, 8)
        code.fetch(code.general("spare"), word)
        code.put("mov", cell, code.general("spare"))
        return code.stub(self.context.live[first]), cell

    def sweep(self, position: int, base: TableBase | None, code: NarrowBuilder, first: bool = False) -> None:
        """Add code that changes xmm8-15."""
        for earlier, captures in base.captures.items() if base else ():
            placed = self._placed.setdefault(earlier, [])
            placed[:0] = [capture for capture in captures if capture not in placed]
        stub, placed = code.finish(), self._placed.setdefault(position, [])
        placed.insert(0 if first else len(placed), stub)
        self._sweeps[stub] = code.live

    def add(self, position: int, stub: Stub) -> None:
        self._placed.setdefault(position, []).append(stub)

    def instead(self, position: int, stub: Stub) -> None:
        """The stub that ends a site, in place of its instruction."""
        self._placed.setdefault(position, [])
        self._instead[position] = stub

    def around(self, start: Writer, end: Writer) -> None:
        """Add code to the way into a loop, and to the way out. The latter may change xmm8-15."""
        self._around = start, end

    def finish(self) -> None:
        """Install the stubs."""
        if not self._sweeps:
            return
        rewritten, first, last = self.context.rewritten, min(self._placed), max(self._placed)
        size = max(span.stop for _, span in self._cells)
        is_once = self.is_loop and bool(self._around or not reduce(or_, map(self._touched, self.run)) & _VECTORS)
        first, last = (self.run[0], self.run[-1]) if is_once else (first, last)
        touched = reduce(or_, map(self._touched, range(first, last + 1)))
        is_shared = self._lender is not None or not (self.in_region or self._is_own or touched & BORROWED)
        settles_once = is_shared and not touched & _VECTORS
        for position, placed in sorted(self._placed.items()):
            stubs = [each for stub in placed for each in self._wrapped(stub, is_shared, settles_once)]
            stubs += [Stub(wipe(self._start, size))] * self._is_own
            stubs = [replace(x, stack=size) if self._is_own else replace(x, room=size) for x in stubs]
            address = self.context.operations[position].address
            if position in self._instead:
                rewritten.instead[address] = replace(self._instead[position], room=size)
            rewritten.before.setdefault(address, []).extend(stubs)
        if self._lender is not None:
            code = settled(registers.EVERYTHING) if self.abilities.settles else self.builder()
            rewritten.around[self._lender] = self._kept(self.builder()).finish(), self._give_back(code, 0)
        if self.in_region:
            rewritten.room = max(rewritten.room, size)
        elif not self._is_own:
            scope = self._scope(self.context.operations[first : last + 1], size, is_shared, settles_once)
            rewritten.scopes.append(replace(scope, blocks=frozenset([self.context.terms.block.address] * is_once)))

    def _touched(self, position: int) -> int:
        """By the instruction, or by a stub that another pass has put before it."""
        operation = self.context.operations[position]
        others = (stub.reserved for stub in self.context.rewritten.before.get(operation.address, ()))
        return reduce(or_, others, operation.access.reads | operation.access.writes)

    def _wrapped(self, stub: Stub, is_shared: bool, settles_once: bool) -> list[Stub]:
        if stub not in self._sweeps:
            return [stub]
        settles = self.abilities.settles and not settles_once
        stubs = [stub, settled(self._sweeps[stub]).finish()] if settles else [stub]
        return stubs if is_shared else [self._kept(self.builder()).finish(), *stubs, self._give_back(self.builder(), 0)]

    def _scope(self, operations: Sequence[Operation], size: int, is_shared: bool, settles_once: bool) -> StackScope:
        def enter(live: int) -> Stub:
            code = self._kept(self.builder()) if is_shared else self.builder()
            if self._around:
                self._around[0](code)
            return code.finish()

        def leave(live: int) -> Stub:
            code = self.builder(live)
            if self._around:
                self._around[1](code if is_shared else self._kept(code))
            elif not is_shared:
                return Stub(wipe(self._start, size))
            if self.abilities.settles and (settles_once or self._around):
                code.settle()
            return self._give_back(code, size)

        addresses = frozenset(operation.address for operation in operations)
        return StackScope(addresses, frozenset(), size + registers.RED_ZONE, enter, leave)

    def _kept(self, code: NarrowBuilder) -> NarrowBuilder:
        code.either("keep", self._start, _COUNT)
        return code

    def _give_back(self, code: NarrowBuilder, wiped: int) -> Stub:
        code.either("give_back", self._start, _COUNT, wiped)
        return code.finish()
