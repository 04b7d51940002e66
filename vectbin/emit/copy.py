"""Lay out the copy of one function as assembly text."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from iced_x86 import Mnemonic, OpKind

from vectbin.elf.unwind import FrameTable
from vectbin.emit.detours import write_detour
from vectbin.emit.marks import Mark, Role
from vectbin.emit.relocate import relocated
from vectbin.emit.scratch import Piece, Scratch, Site
from vectbin.program import registers
from vectbin.program.function import Block, Ending
from vectbin.program.operation import Flow, Operation
from vectbin.rewrite import holders
from vectbin.rewrite.stub import Assignment, Bank, Refusal, Rewritten, Stub, Virtual, old_address


@dataclass
class Copy:
    function: int
    lines: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    pads: dict[int, str] = field(default_factory=dict)
    """The labels of the landing pads."""
    variables: list[str] = field(default_factory=list)
    """The labels of the zeroed, writable qwords that it needs."""

    @property
    def label(self) -> str:
        return entry_label(self.function)

    @property
    def end_label(self) -> str:
        return f"end_{self.function:x}"


def entry_label(function: int) -> str:
    return f"copy_{function:x}"


def lay_out(rewritten: Rewritten, frames: FrameTable, copied: Container[int]) -> Copy:
    """`copied` holds the functions that calls may reach by their copies. Raises Refusal."""
    return Writer(rewritten, frames, copied).run()


class Writer:
    def __init__(self, rewritten: Rewritten, frames: FrameTable, copied: Container[int]) -> None:
        self.rewritten, self.function, self.frames, self.copied = rewritten, rewritten.function, frames, copied
        self.copy = Copy(self.function.address)
        self.scratch = Scratch(rewritten.free)
        self.dirty = self._blocks_after_stubs()
        self._exits: list[int] = []
        """The lines before which scratch registers are wiped. Which ones is known only at the end."""

    def run(self) -> Copy:
        entry, copy = self.function.address, self.copy
        blocks = [block for block in self.function.blocks.values() if block.operations]
        blocks.sort(key=lambda block: (block.address < entry, block.address))
        stand_ins = [block for block in self.function.blocks.values() if not block.operations]
        copy.lines += [".p2align 4", f"{copy.label}:"]
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            self._block(block, following)
            for stand_in in [other for other in stand_ins if other.address in block.edges]:
                stand_ins.remove(stand_in)
                self._tail_call(stand_in, block)
        copy.lines.append(f"{copy.end_label}:")
        for line in reversed(self._exits):
            copy.lines[line:line] = self.scratch.clearing()
        return copy

    def _blocks_after_stubs(self) -> set[int]:
        """The blocks at whose end a scratch register may hold a secret."""
        block_of = self.function.block_of
        pending = [block_of[address] for address in (*self.rewritten.before, *self.rewritten.instead)]
        pending += [self.function.blocks[head] for head, detour in self.rewritten.detours.items() if detour]
        dirty: set[int] = set()
        while pending:
            block = pending.pop()
            if block.address not in dirty:
                dirty.add(block.address)
                wiped = block.ending is Ending.CALL and block.operations[-1].address not in self.rewritten.instead
                pending += [] if wiped else [self.function.blocks[to] for to in block.edges]
        return dirty

    def label(self, block: int) -> str:
        return f"block_{self.function.address:x}_{block:x}"

    def _place_of(self, address: int) -> str:
        return entry_label(address) if address in self.copied else old_address(address)

    def mark(self, origin: Operation, role: Role, piece: Piece, has_run: bool = False) -> None:
        label = f"at_{self.function.address:x}_{len(self.copy.marks)}"
        unwinds_as = origin.end if has_run and origin.flow is Flow.NEXT else origin.address
        mark = Mark(label, origin.address, role, unwinds_as, piece.lowered, piece.tags)
        self.copy.marks.append(mark)
        self.copy.lines += [f"{mark.label}:", *piece.lines]

    def leave(self, block: Block, origin: Operation, role: Role, lines: list[str]) -> None:
        self.mark(origin, role, Piece([]), has_run=True)
        if block.address in self.dirty:
            self._exits.append(len(self.copy.lines))
        self.copy.lines += lines

    def _block(self, block: Block, following: Block | None) -> None:
        if block.ending is Ending.UNDECODABLE:
            raise Refusal("the function has bytes that cannot be decoded, so it cannot be copied")
        if block.landing_pad is not None:
            self.copy.pads[block.landing_pad] = self.label(block.landing_pad)
        self.copy.lines.append(f"{self.label(block.address)}:")
        if block.address in self.rewritten.detours:
            if detour := self.rewritten.detours[block.address]:
                write_detour(self, block, detour)
            return
        before, instead = self.rewritten.before, self.rewritten.instead
        sites = {
            at: [*before.get(at, ()), *([instead[at]] if at in instead else ())]
            for at in (operation.address for operation in block.operations)
            if at in before or at in instead
        }
        labelled = [Site(f".L{self.function.address:x}_{at:x}", stubs) for at, stubs in sites.items()]
        expanded = dict(zip(sites, self.scratch.expand(labelled), strict=True))
        for operation in block.operations:
            if operation.address in instead and self._is_tail_call(block, operation):
                self._in_place_of_tail_call(block, operation, expanded[operation.address])
                continue
            for piece in expanded.get(operation.address, ()):
                self.mark(operation, "added", piece, has_run=piece.trailing and operation.address in instead)
            if operation.address not in instead:
                self._original(block, operation)
        self._fall_through(block, following)

    def _is_tail_call(self, block: Block, operation: Operation) -> bool:
        reached = self.function.blocks.get(operation.target or 0, block) if operation.flow is not Flow.CALL else block
        return operation is block.operations[-1] and reached.ending is Ending.TAIL_CALL

    def _in_place_of_tail_call(self, block: Block, jump: Operation, pieces: list[Piece]) -> None:
        """Where the jump is taken, the stubs do the callee's work and the function returns."""
        label = f".L{self.function.address:x}_{jump.address:x}"
        if jump.flow is Flow.BRANCH:
            taken = [*relocated(jump, lambda _: f"{label}_taken"), f"jmp {label}_past", f"{label}_taken:"]
            self.mark(jump, "original", Piece(taken))
        for piece in pieces:
            self.mark(jump, "added", piece)
        self.leave(block, jump, "original", ["ret", f"{label}_past:"])

    def _original(self, block: Block, operation: Operation) -> None:
        if operation.flow is Flow.INDIRECT_JUMP and block.successors:
            self._dispatch(operation, sorted(block.successors), f".L{self.function.address:x}_{operation.address:x}")
            self.leave(block, operation, "barrier", relocated(operation, old_address))
        elif operation.flow in (Flow.CALL, Flow.RETURN, Flow.INDIRECT_JUMP):
            self.leave(block, operation, "original", relocated(operation, self._place_of))
        elif operation.instruction.mnemonic != Mnemonic.NOP:
            self.mark(operation, "original", Piece(relocated(operation, self.label)))

    def _fall_through(self, block: Block, following: Block | None) -> None:
        last = block.operations[-1]
        if last.flow in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN):
            return
        if last.end not in block.successors:
            # Not expected to be reached; and a call's return address must lie inside the copy.
            frame = self.frames.at(last.address)
            line = "ud2" if frame and frame.end == last.end else f"jmp {old_address(last.end)}"
        elif (
            following
            and following.address == last.end
            and all(self.function.blocks[to].operations for to in block.edges)
        ):
            return
        else:
            line = f"jmp {self.label(last.end)}"
        self.mark(last, "original", Piece([line]), has_run=True)

    def _tail_call(self, stand_in: Block, source: Block) -> None:
        self.copy.lines.append(f"{self.label(stand_in.address)}:")
        self.leave(stand_in, source.operations[-1], "original", [f"jmp {self._place_of(stand_in.address)}"])

    def _dispatch(self, jump: Operation, targets: Sequence[int], label: str) -> None:
        """A table holds old addresses, so search them for the one that the jump would go to."""
        if any(self.rewritten.live.get(target, 0) & registers.FLAGS for target in targets):
            raise Refusal("flags are live across an indirect jump, so the function cannot be copied")
        pending: list[tuple[str | None, Sequence[int]]] = [(None, targets)]
        while pending:
            start, part = pending.pop()
            middle = len(part) // 2
            self.copy.lines += [f"{start}:"] if start else []
            for piece in next(self.scratch.expand([Site(label, [self._comparison(jump, part[middle])])])):
                self.mark(jump, "original", piece)
            lines = [f"je {self.label(part[middle])}"]
            if part[middle + 1 :]:
                pending.append((f"{label}_above_{part[middle]:x}", part[middle + 1 :]))
                lines.append(f"ja {pending[-1][0]}")
            if part[:middle]:
                pending.append((None, part[:middle]))
            else:
                lines.append(f"jmp {label}_unknown")
            self.mark(jump, "original", Piece(lines))
        self.copy.lines.append(f"{label}_unknown:")

    def _comparison(self, jump: Operation, target: int) -> Stub:
        address = Virtual(Bank.GENERAL)
        if jump.instruction.op0_kind != OpKind.REGISTER:
            holders.check_plain_address(jump)

        def render(assigned: Assignment) -> list[str]:
            if jump.instruction.op0_kind == OpKind.REGISTER:
                operand = registers.general_name(registers.fields(jump.instruction.op0_register)[0].location)
            else:
                operand = holders.memory_operand(jump, assigned, 8)
            name = assigned.name(address)
            return [f"lea {name}, [rip+{old_address(target)}]", f"cmp {operand}, {name}"]

        return Stub(render, (address,), ~self.rewritten.live[jump.address], jump.access.reads)
