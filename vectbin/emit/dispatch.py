"""Lay out an indirect jump whose targets are known."""

from collections.abc import Mapping, Sequence

from iced_x86 import OpKind

from vectbin.codegen import locations
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import Piece, Scratch, Site
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual, old_address
from vectbin.emit.copy import Copy
from vectbin.ir import registers
from vectbin.ir.instruction import Operation


def write_dispatch(
    copy: Copy, scratch: Scratch, live: Mapping[int, int], jump: Operation, targets: Sequence[int]
) -> None:
    """A table holds old addresses, so search them for the one that the jump would go to."""
    if any(live.get(target, 0) & registers.FLAGS for target in targets):
        raise Refusal(Reason.FLAGS_ACROSS_DISPATCH)
    label = f".L{copy.function:x}_{jump.address:x}"
    pending: list[tuple[str | None, Sequence[int]]] = [(None, targets)]
    while pending:
        start, part = pending.pop()
        middle = len(part) // 2
        copy.lines += [f"{start}:"] if start else []
        for piece in next(scratch.expand([Site(label, [_comparison(live, jump, part[middle])])])):
            copy.mark(jump, "original", piece)
        lines = [f"je {copy.block_label(part[middle])}"]
        if part[middle + 1 :]:
            pending.append((f"{label}_above_{part[middle]:x}", part[middle + 1 :]))
            lines.append(f"ja {pending[-1][0]}")
        if part[:middle]:
            pending.append((None, part[:middle]))
        else:
            lines.append(f"jmp {label}_unknown")
        copy.mark(jump, "original", Piece(lines))
    copy.lines.append(f"{label}_unknown:")


def _comparison(live: Mapping[int, int], jump: Operation, target: int) -> Stub:
    address = Virtual(Bank.GENERAL)
    if jump.instruction.op0_kind != OpKind.REGISTER:
        locations.check_plain_address(jump)

    def render(assigned: Assignment) -> list[str]:
        if jump.instruction.op0_kind == OpKind.REGISTER:
            operand = registers.general_name(registers.fields(jump.instruction.op0_register)[0].location)
        else:
            operand = locations.memory_operand(jump, assigned, 8)
        name = assigned.name(address)
        return [f"lea {name}, [rip+{old_address(target)}]", f"cmp {operand}, {name}"]

    return Stub(render, (address,), ~live[jump.address], jump.access.reads)
