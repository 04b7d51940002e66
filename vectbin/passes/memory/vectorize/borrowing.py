"""Without AVX-512 a network runs in the program's xmm8-15, which a stack scope keeps.

A scope has all that a network spans, and whatever lies between two such stretches and does not mind where the stack
pointer is, so that a loop is not left in every round. Compilers put pushes and pops among the first and last lookups.
Those become moves, and the stack pointer stays where it is.

With AVX-512, one that needs AES-NI borrows them too, but keeps them in xmm16-23. One that runs in free registers has a
scope only to hold the comparison of its writable tables.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import pairwise

from iced_x86 import EncodingKind, Mnemonic, OpKind, Register

from vectbin.analysis.domain.roots import FAR
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.codegen.decode import operand_of
from vectbin.codegen.inst import RCX, RSP, SCOPE_BYTES, Inst, inst, xmm
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import signed
from vectbin.passes.memory.aliases import orders_memory
from vectbin.passes.memory.avx2_sse2.builder import BORROWED, REGISTERS, Abilities, NarrowBuilder
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.vectorize import comparison
from vectbin.passes.memory.vectorize.builder import TreeBuilder, is_handed_over
from vectbin.passes.memory.vectorize.spills import spill
from vectbin.passes.memory.vectorize.words import TreeStep
from vectbin.support.graphs import walk

SETTLE = "avx2_settle"
_VECTORS = sum(map(registers.vector_bits, range(16)))
_SPILLS_AT = comparison.END
_HOMES = {xmm(number): xmm(number + len(REGISTERS)) for number in REGISTERS}
_SPARE = 30
"""The first of two registers that a network in free ones leaves alone."""
_LEAST_SHARING = 3
"""The batches that a comparison must serve, unless one is in a loop."""
_MAX_SPILLED = _MAX_RAISED = 512
"""With these, the scope keeps within what added code may take of the stack."""

_Edges = Mapping[Operation, list[Operation]]


class Borrowing:
    def __init__(self, rewritten: Rewritten, borrowed: Abilities | None) -> None:
        """`borrowed` is None for a network in free registers."""
        self._rewritten, self._borrows, self._spilled = rewritten, borrowed is not None, 0
        self._settles = borrowed is not None and borrowed.settles
        self._homes = _HOMES if self._borrows and registers.has_avx512_scratch(rewritten.free) else {}
        self.holds = sum(home.locations for home in self._homes.values())
        """What no stub in a scope may change."""
        self._moves: dict[Operation, int] = {}
        """The instructions that must be in the scope, and how far each raises the stack pointer."""
        self._compared: dict[Operation, set[tuple[int, bytes]]] = {}
        self._scopes: list[dict[Operation, int]] = []
        """Their instructions, each with the height of the program's stack pointer above its lowest in that scope."""
        self._has_wide = False
        """Whether there are upper halves to clear."""

    def fit(self, code: TreeBuilder, count: int, is_entered: bool) -> None:
        """Make a tree's code do with so many registers. With `is_entered` it starts with a vector. Raises Refusal."""
        code.drop_dead()
        steps = _spanned(code, is_entered)
        if self._settles and any(map(_is_wide, code.before.values())):
            self._has_wide = True
            _settle_before_sse(code, steps, is_entered)
        spilled = spill(code, count, _SPILLS_AT) if self._borrows else 0
        # Neither the scope nor a block of it ends just after a move.
        moves = {x.previous.operation: _move(x.previous.operation, x.live) for x in steps if x.position and x.previous}
        if spilled > _MAX_SPILLED or not all(moves.get(step.operation) or _is_calm(step.operation) for step in steps):
            raise Refusal(Reason.FEW_VECTORS)
        self._moves |= {step.operation: moves.get(step.operation, 0) for step in steps}
        self._compared |= {step.operation: tables for step, tables in code.compared.items() if step in steps}
        self._spilled = max(self._spilled, spilled)

    def close(self, usable: Collection[Block], run: Interpreter) -> None:
        """After the last tree. Scopes may grow over these blocks. `run` is a strict run. Raises Refusal."""
        calm = (op for block in usable for op in block.operations if _is_calm(op))
        allowed = {*self._moves, *(op for op in calm if not (self._has_wide and _is_sse(op)))}
        after, before = _edges(self._rewritten.function, usable, allowed)
        inside = set(walk(self._moves, after.__getitem__)) & set(walk(self._moves, before.__getitem__))

        def near(operation: Operation) -> dict[Operation, int]:
            """With how much higher the stack pointer is there."""
            rises = {other: self._moves.get(operation, 0) for other in after[operation]}
            rises |= {other: -self._moves.get(other, 0) for other in before[operation]}
            return {other: rise for other, rise in rises.items() if other in inside}

        for start in (operation for operation in self._moves if not any(operation in x for x in self._scopes)):
            heights = {start: 0}
            for operation in walk([start], near):
                for other, rise in near(operation).items():
                    if heights.setdefault(other, heights[operation] + rise) != heights[operation] + rise:
                        raise Refusal(Reason.STACK_MOVES)
            lowest = min(heights.values())
            self._scopes.append({operation: height - lowest for operation, height in heights.items()})
            if max(heights.values()) - lowest > _MAX_RAISED:
                raise Refusal(Reason.STACK_MOVES)
            if relying := [operation for operation in heights if operation in self._compared]:
                earlier = set(
                    walk(
                        (x for op in relying for x in before[op] if x in inside),
                        lambda op: inside.intersection(before[op]),
                    )
                )
                pays = len(relying) >= _LEAST_SHARING or any(op in walk(after[op], after.__getitem__) for op in relying)
                if not pays or not _stores_only_to_stack(run, earlier):
                    raise Refusal(Reason.FEW_VECTORS)

    def install(self, stubs: Iterable[Stub]) -> None:
        """For the code of all the trees."""
        used = {x for stub in stubs for each in stub.insts for x in each.registers() if x.kind == "vector"}
        if not used:
            return
        count = max(max(register.number for register in used) + 1 - REGISTERS.start, 2)  # a scope's own code needs two
        size, rewritten = _SPILLS_AT + self._spilled if self._spilled or self._compared else 16 * count, self._rewritten
        homes = list(self._homes.items())[:count]

        def enter(tables: set[tuple[int, bytes]], live: int) -> Stub:
            code = NarrowBuilder("avx2", live)
            if self._homes:
                code.add(*(inst("vmovdqa64", home, register) for register, home in homes))
            elif self._borrows:
                code.either("keep", SCOPE_BYTES, count)
            if tables:
                with keeping_flags(code, live):
                    comparison.compare(code, tables, REGISTERS.start if self._borrows else _SPARE)
            if tables and self._has_wide:
                code.settle()
            return code.finish()

        def leave(tables: set[tuple[int, bytes]], live: int) -> Stub:
            code = NarrowBuilder("avx2", live)
            if tables:
                comparison.finish(code)
            if self._has_wide:
                code.settle()
            if self._homes:
                code.add(*(inst("vmovdqa64", *pair) for pair in homes), *wipe(SCOPE_BYTES + _SPILLS_AT, self._spilled))
            elif self._borrows:
                code.either("give_back", SCOPE_BYTES, count, size)
            return code.finish()

        for heights in self._scopes:
            raised = {operation.address: height for operation, height in heights.items()}
            blocks = frozenset(rewritten.function.block_of[address].address for address in raised)
            tables = {table for operation in heights for table in self._compared.get(operation, ())}
            ways = partial(enter, tables), partial(leave, tables)
            rewritten.scopes.append(StackScope(frozenset(raised), blocks, size + registers.RED_ZONE, *ways, raised))
        rewritten.instead |= {operation.address: _as_move(operation) for operation, by in self._moves.items() if by}


def _stores_only_to_stack(run: Interpreter, operations: Collection[Operation]) -> bool:
    storing = {operation for operation in operations if any(use.writes for use in operation.access.memory)}
    return all(
        _is_in_stack(run.executor.evaluate(use.address, state))
        for block in {run.function.block_of[operation.address] for operation in storing}
        for operation, state in run.replay(block)
        if operation in storing
        for use in operation.access.memory
    )


def _is_in_stack(address: Value) -> bool:
    """An offset with no lower bound may be the distance to another object."""
    return bool(address.parts) and all(root.is_local and offsets.low > -FAR for root, offsets in address.parts)


def _spanned(code: TreeBuilder, is_entered: bool) -> list[TreeStep]:
    """The steps with vector code, and those between them."""
    steps = [step for steps in code.tree.steps.values() for step in steps]
    busy = [step for step in steps if code.before.get(step)]
    earlier, later = set(walk(busy, lambda step: [step.previous] if step.previous else [])), set(busy)
    for step in steps:
        if is_entered or step.previous in later:
            later.add(step)
    return [step for step in steps if step in earlier and step in later]


def _settle_before_sse(code: TreeBuilder, steps: Iterable[TreeStep], is_entered: bool) -> None:
    """One SSE instruction while upper halves are in use can cost as much as a sweep. No value has one between steps."""
    in_use: dict[TreeStep | None, bool] = {None: is_entered}
    for step in steps:
        in_use[step] = in_use.get(step.previous, False) or _is_wide(code.before.get(step, ()))
        if in_use[step] and _is_sse(step.operation):
            code.step, in_use[step] = step, False
            code.macro(SETTLE, RCX, code.scratch(256), code.scratch(256))
            code.before[step].sort(key=is_handed_over)


def _is_wide(insts: Iterable[Inst]) -> bool:
    return any(register.width == 256 for each in insts for register in each.registers())


def _is_sse(operation: Operation) -> bool:
    touched = operation.access.reads | operation.access.writes
    return bool(touched & _VECTORS and operation.instruction.encoding == EncodingKind.LEGACY)


def _edges(function: Function, blocks: Iterable[Block], allowed: set[Operation]) -> tuple[_Edges, _Edges]:
    """What may come just after each instruction, and just before it."""
    after, before = defaultdict(list), defaultdict(list)
    for block in blocks:
        onward = ((block.operations[-1], first) for to in block.edges for first in function.blocks[to].operations[:1])
        for first, second in filter(allowed.issuperset, (*pairwise(block.operations), *onward)):
            after[first].append(second)
            before[second].append(first)
    return after, before


def _as_move(operation: Operation) -> Stub:
    register = operand_of(operation.instruction, 0)
    moves = {Mnemonic.PUSH: [inst("mov", RSP + -8, register)], Mnemonic.POP: [inst("mov", register, RSP + 0)]}
    return Stub(moves.get(operation.instruction.mnemonic, []), reserved=register.locations)


def _is_calm(operation: Operation) -> bool:
    return not orders_memory(operation) and not (operation.access.reads | operation.access.writes) & BORROWED


def _move(operation: Operation, live_after: int) -> int:
    """How far it raises the stack pointer, if that is all that a move cannot do; and else 0."""
    instruction = operation.instruction
    if instruction.op_count == 0 or instruction.op0_kind != OpKind.REGISTER:
        return 0
    if instruction.mnemonic in (Mnemonic.PUSH, Mnemonic.POP):
        is_plain = Register.RAX <= instruction.op0_register <= Register.R15 and instruction.op0_register != Register.RSP
        return int(instruction.stack_pointer_increment * is_plain)
    by_number = instruction.op_count == 2 and instruction.op1_kind in (OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64)
    if instruction.op0_register != Register.RSP or not by_number or live_after & registers.FLAGS:
        return 0
    return int({Mnemonic.ADD: 1, Mnemonic.SUB: -1}.get(instruction.mnemonic, 0) * signed(instruction.immediate(1), 64))
