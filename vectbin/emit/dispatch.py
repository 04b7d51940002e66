"""Lay out an indirect jump whose targets are known."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from iced_x86 import OpKind

from vectbin.emit.scratch import Piece, Site
from vectbin.program import registers
from vectbin.program.operation import Operation
from vectbin.rewrite import holders
from vectbin.rewrite.stub import Assignment, Bank, Refusal, Stub, Virtual, old_address

if TYPE_CHECKING:
    from vectbin.emit.copy import Writer


def write_dispatch(writer: "Writer", jump: Operation, targets: Sequence[int], label: str) -> None:
    """A table holds old addresses, so search them for the one that the jump would go to."""
    if any(writer.rewritten.live.get(target, 0) & registers.FLAGS for target in targets):
        raise Refusal("flags are live across an indirect jump, so the function cannot be copied")
    pending: list[tuple[str | None, Sequence[int]]] = [(None, targets)]
    while pending:
        start, part = pending.pop()
        middle = len(part) // 2
        writer.copy.lines += [f"{start}:"] if start else []
        for piece in next(writer.scratch.expand([Site(label, [_comparison(writer, jump, part[middle])])])):
            writer.mark(jump, "original", piece)
        lines = [f"je {writer.label(part[middle])}"]
        if part[middle + 1 :]:
            pending.append((f"{label}_above_{part[middle]:x}", part[middle + 1 :]))
            lines.append(f"ja {pending[-1][0]}")
        if part[:middle]:
            pending.append((None, part[:middle]))
        else:
            lines.append(f"jmp {label}_unknown")
        writer.mark(jump, "original", Piece(lines))
    writer.copy.lines.append(f"{label}_unknown:")


def _comparison(writer: "Writer", jump: Operation, target: int) -> Stub:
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

    return Stub(render, (address,), ~writer.rewritten.live[jump.address], jump.access.reads)
