"""Lay out the copy of one function as assembly text."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import or_

from iced_x86 import Mnemonic, Register

from vectbin.cfg.recover import Program
from vectbin.codegen.inst import Inst, inst, old_address, raw, symbol
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import Allocator, Piece, Point
from vectbin.codegen.relocate import condition_of, jump, relocated
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.codegen.tags import Role
from vectbin.elf.bindings import Binding
from vectbin.elf.unwind.reader import FrameTable
from vectbin.emit.copy import Copy
from vectbin.emit.dispatch import write_dispatch
from vectbin.emit.entry_checks import check_entry
from vectbin.emit.outer_frames import call_body
from vectbin.emit.regions import write_region
from vectbin.emit.stack_scopes import entering, leaving, within
from vectbin.ir import registers
from vectbin.ir.encode import displaced, encode
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.policy.model import ValueRange


def lay_out(
    rewritten: Rewritten, frames: FrameTable, slots: Mapping[Binding, int] = {}, ranges: Iterable[ValueRange] = ()
) -> Copy:
    """The copy starts by checking the `slots` and `ranges`. Raises Refusal."""
    copy = Copy.start(rewritten.key)
    check_entry(copy, slots, ranges)
    if rewritten.outer_frame:
        call_body(copy, rewritten.outer_frame)
    write_body(copy, rewritten, frames)
    return copy


def write_body(copy: Copy, rewritten: Rewritten, frames: FrameTable) -> None:
    """Add the blocks to a copy that has been started, and end it. Raises Refusal."""
    _Writer(copy, rewritten, frames).run()


def unchanged_copy(program: Program, address: int, clone: int = 0) -> Copy:
    """With a `clone` number it can be laid out beside another copy of the function. Raises Refusal."""
    function = program.function(address).clone(clone) if clone else program.function(address)
    # Only the search of a jump table needs scratch, and liveness is most of the cost of a copy.
    has_table = any(block.ending is Ending.INDIRECT_JUMP and block.successors for block in function.blocks.values())
    return lay_out(Rewritten.of(program, function) if has_table else Rewritten(function, {}, 0), program.image.frames)


def _before_handler(block: Block, stubs: list[Stub], inside: StackScope | None) -> list[Stub]:
    """The handler of a trap gets the callee-saved registers as they are, and nothing is given back first."""
    if inside and (inside.blocks or block.operations[0].semantics.divides):
        raise Refusal(Reason.HANDLER_SKIPS_CODE)
    return [replace(stub, reserved=stub.reserved | registers.bits(registers.CALLEE_SAVED)) for stub in stubs]


def _touched(block: Block, addresses: list[int]) -> Iterator[int]:
    """What the program reads or writes from each of these instructions to the next, or to the end of the block."""
    position = {operation.address: n for n, operation in enumerate(block.operations)}
    for first, last in pairwise([*map(position.__getitem__, addresses), len(position)]):
        yield reduce(or_, (op.access.reads | op.access.writes for op in block.operations[first : last + 1]))


class _Writer:
    def __init__(self, copy: Copy, rewritten: Rewritten, frames: FrameTable) -> None:
        self.copy, self.rewritten, self.function, self.frames = copy, rewritten, rewritten.function, frames
        self.allocator = Allocator(rewritten.free)
        self.dirty = self._blocks_after_stubs()
        self._enclosing = {at: scope.at(at) for scope in rewritten.scopes for at in scope.operations}
        self._heads, self._tails = self._scopes_at(0), self._scopes_at(-1)
        """The blocks that start within a scope, and those that end within one."""
        self._exits: list[int] = []
        """The lines before which scratch registers are wiped. Which ones is known only at the end."""

    def run(self) -> None:
        entry, copy = self.function.address, self.copy
        blocks = [block for block in self.function.blocks.values() if block.operations]
        blocks.sort(key=lambda block: (block.address < entry, block.address))
        stand_ins = [block for block in self.function.blocks.values() if not block.operations]
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            self._block(block, following)
            for stand_in in [other for other in stand_ins if other.address in block.edges]:
                stand_ins.remove(stand_in)
                self._tail_call(stand_in, block)
        copy.lines.append(f"{copy.end_label}:")
        clearing = [inst.text() for inst in self.allocator.clearing()]
        for line in reversed(self._exits):
            copy.lines[line:line] = clearing

    def _scopes_at(self, position: int) -> dict[int, StackScope]:
        blocks = (self.function.blocks[block] for scope in self.rewritten.scopes for block in scope.blocks)
        found = ((block, self._enclosing.get(block.operations[position].address)) for block in blocks)
        return {block.address: scope for block, scope in found if scope}

    def _stays_within(self, block: int, target: int) -> bool:
        return block in self._tails and target in self._heads and target in self._tails[block].blocks

    def _blocks_after_stubs(self) -> set[int]:
        """The blocks at whose end a scratch register may hold a secret."""
        block_of = self.function.block_of
        pending = [block_of[address] for address in (*self.rewritten.before, *self.rewritten.instead)]
        pending += [self.function.blocks[head] for head, region in self.rewritten.regions.items() if region]
        dirty: set[int] = set()
        while pending:
            block = pending.pop()
            if block.address not in dirty:
                dirty.add(block.address)
                wiped = block.ending is Ending.CALL and block.operations[-1].address not in self.rewritten.instead
                pending += [] if wiped else [self.function.blocks[to] for to in block.edges]
        return dirty

    def leave(self, block: Block, origin: Operation, role: Role, insts: list[Inst]) -> None:
        self.copy.mark(origin, role, Piece([]), has_run=True)
        if block.address in self.dirty:
            self._exits.append(len(self.copy.lines))
        self.copy.write(insts)

    def _block(self, block: Block, following: Block | None) -> None:
        if block.ending is Ending.UNDECODABLE:
            raise Refusal(Reason.UNDECODABLE)
        if block.landing_pad is not None:
            self.copy.pads[block.landing_pad] = self.copy.block_label(block.landing_pad)
        self.copy.lines.append(f"{self.copy.block_label(block.address)}:")
        if block.address in self.rewritten.regions:
            if region := self.rewritten.regions[block.address]:
                write_region(self.copy, self.allocator, self.frames, block, region)
            return
        head, tail = self._heads.get(block.address), self._tails.get(block.address)
        if head and self._is_way_in(block):
            self._cross(block.operations[0], head, self.rewritten.live[block.operations[0].address], inwards=True)
        self.copy.lines += [f"{self.copy.block_label(block.address)}_inside:"] if head else []
        self._operations(block)
        self._fall_through(block, following)
        for target in dict.fromkeys(block.edges):
            onwards = Piece([jump(self.copy.block_label(target))])
            if tail and not self._stays_within(block.address, target):
                self.copy.lines.append(f"{self._route(block, target)}:")
                self._cross(block.operations[-1], tail, self._live_at(target), inwards=False)
                self.copy.mark(block.operations[-1], "original", onwards, has_run=True)
            elif stubs := self.rewritten.on_edges.get((block.address, target)):
                self.copy.lines.append(f"{self._route(block, target)}:")
                point = Point(f".L{self.function.address:x}_edge_{len(self.copy.marks)}", stubs)
                for piece in (*next(self.allocator.expand([point])), onwards):
                    self.copy.mark(self.function.blocks[target].operations[0], "added", piece)

    def _operations(self, block: Block) -> None:
        """One call of `expand` covers them all, since a stub may leave a value for a later one."""
        before, instead, live = self.rewritten.before, self.rewritten.instead, self.rewritten.live
        points: dict[tuple[int, str], Point] = {}
        addresses = [operation.address for operation in block.operations]
        for previous, at, after in zip([None, *addresses[:-1]], addresses, [*addresses[1:], None], strict=True):
            inside = self._enclosing.get(at)
            steps = {"": [*before.get(at, ()), *([instead[at]] if at in instead else ())]}
            if block.may_trap:
                steps[""] = _before_handler(block, steps[""], inside)
            if inside and (previous or not inside.blocks) and previous not in inside.operations:
                steps = {"_in": [inside.enter(live[at])], **steps}
            if inside and (after or not inside.blocks) and after not in inside.operations:
                steps["_out"] = [inside.leave(self._live_at(*block.edges) if after is None else live[after])]
            label, lowered = f".L{self.function.address:x}_{at:x}", inside.lowered if inside else 0
            points |= {(at, step): Point(label + step, stubs, lowered) for step, stubs in steps.items() if stubs}
        touched = _touched(block, [at for at, _ in points])
        known = [point._replace(touched=locations) for point, locations in zip(points.values(), touched, strict=True)]
        expanded = dict(zip(points, self.allocator.expand(known), strict=True))
        for operation, at in zip(block.operations, addresses, strict=True):
            inside = self._enclosing.get(at)
            if at in instead and self._is_tail_call(block, operation):
                self._in_place_of_tail_call(block, operation, expanded[at, ""])
                continue
            for piece in entering(inside, expanded[at, "_in"]) if inside and (at, "_in") in expanded else ():
                self.copy.mark(operation, "added", piece)
            for piece in within(inside, expanded.get((at, ""), ())):
                self.copy.mark(operation, "added", piece, has_run=piece.trailing and at in instead)
            if at not in instead:
                self._original(block, operation)
            for piece in leaving(inside, expanded[at, "_out"]) if inside and (at, "_out") in expanded else ():
                self.copy.mark(operation, "added", piece, has_run=True)

    def _live_at(self, *blocks: int) -> int:
        live = (self.rewritten.live.get(block, registers.EVERYTHING) for block in blocks)
        return reduce(or_, live) if blocks else registers.EVERYTHING

    def _is_way_in(self, block: Block) -> bool:
        sources = self.function.structure.predecessors[block.address]
        return block.address == self.function.address or not all(self._stays_within(x, block.address) for x in sources)

    def _route(self, block: Block, target: int) -> str:
        """The label by which control goes from one block to another."""
        if block.address not in self._tails and (block.address, target) not in self.rewritten.on_edges:
            return self.copy.block_label(target)
        return (
            f"{self.copy.block_label(target)}_inside"
            if self._stays_within(block.address, target)
            else f"{self.copy.block_label(block.address)}_to_{target:x}"
        )

    def _cross(self, origin: Operation, loop: StackScope, live: int, inwards: bool) -> None:
        stub, wrap = (loop.enter(live), entering) if inwards else (loop.leave(live), leaving)
        site = Point(f".L{self.function.address:x}_edge_{len(self.copy.marks)}", [stub], loop.lowered)
        for piece in wrap(loop, next(self.allocator.expand([site]))):
            self.copy.mark(origin, "added", piece, has_run=not inwards)

    def _is_tail_call(self, block: Block, operation: Operation) -> bool:
        reached = self.function.blocks.get(operation.target or 0, block) if operation.flow is not Flow.CALL else block
        return operation is block.operations[-1] and reached.ending is Ending.TAIL_CALL

    def _in_place_of_tail_call(self, block: Block, origin: Operation, pieces: list[Piece]) -> None:
        """Where the jump is taken, the stubs do the callee's work and the function returns."""
        past = f".L{self.function.address:x}_{origin.address:x}_past"
        if origin.flow is Flow.BRANCH:
            self.copy.mark(origin, "original", Piece([jump(past, f"j{condition_of(origin, negated=True)}")]))
        for piece in pieces:
            self.copy.mark(origin, "added", piece)
        self.leave(block, origin, "original", [inst("ret"), inst(":", symbol(past))])

    def _original(self, block: Block, operation: Operation) -> None:
        data = partial(self.copy.data_label, operation)
        if operation.flow is Flow.INDIRECT_JUMP and block.successors:
            write_dispatch(self.copy, self.allocator, self.rewritten.live, operation, sorted(block.successors))
            self.leave(block, operation, "barrier", relocated(operation))
        elif operation.flow in (Flow.CALL, Flow.RETURN, Flow.INDIRECT_JUMP):
            self.leave(block, operation, "original", relocated(operation, self.copy.callee_label, data))
        elif operation.instruction.mnemonic != Mnemonic.NOP:
            insts = relocated(operation, partial(self._route, block), data)
            inside = self._enclosing.get(operation.address)
            if inside and operation.instruction.memory_base == Register.RSP:
                insts = [raw(encode(displaced(operation.instruction, inside.lowered)))]
            self.copy.mark(operation, "original", Piece(insts, inside.lowered if inside else 0))

    def _fall_through(self, block: Block, following: Block | None) -> None:
        last, tail = block.operations[-1], self._tails.get(block.address)
        if last.flow in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN):
            return
        if last.end not in block.successors:
            # Not expected to be reached; and a call's return address must lie inside the copy.
            frame = self.frames.at(last.address)
            way = inst("ud2") if frame and frame.end == last.end else jump(old_address(last.end))
        elif (
            following
            and following.address == last.end
            and not any((block.address, to) in self.rewritten.on_edges for to in block.edges)
            and all(self.function.blocks[to].operations for to in block.edges)
            and not (
                tail
                and (self._is_way_in(following) or not all(self._stays_within(block.address, to) for to in block.edges))
            )
        ):
            return
        else:
            way = jump(self._route(block, last.end))
        self.copy.mark(last, "original", Piece([way], tail.lowered if tail else 0), has_run=True)

    def _tail_call(self, stand_in: Block, source: Block) -> None:
        self.copy.lines.append(f"{self.copy.block_label(stand_in.address)}:")
        self.leave(stand_in, source.operations[-1], "original", [jump(self.copy.callee_label(stand_in.address))])
