"""Lay out an indirect jump whose targets are known."""

from collections.abc import Mapping, Sequence

from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import operand_of
from vectbin.codegen.inst import in_file
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import Allocator, Piece, Point
from vectbin.codegen.relocate import jump
from vectbin.codegen.stub import Stub
from vectbin.emit.copy import Copy
from vectbin.ir import registers
from vectbin.ir.instruction import Operation


def write_dispatch(
    copy: Copy, allocator: Allocator, live: Mapping[int, int], operation: Operation, targets: Sequence[int]
) -> None:
    """A table holds old addresses, so search them for the one that the jump would go to."""
    if any(live.get(target, 0) & registers.FLAGS for target in targets):
        raise Refusal(Reason.FLAGS_ACROSS_DISPATCH)
    if operation.access.memory:
        operands.check_plain_address(operation)
    label = f".L{copy.function:x}_{operation.address:x}"
    pending: list[tuple[str | None, Sequence[int]]] = [(None, targets)]
    while pending:
        start, part = pending.pop()
        middle = len(part) // 2
        copy.lines += [f"{start}:"] if start else []
        comparison = _comparison(operation, part[middle], live[operation.address])
        for piece in next(allocator.expand([Point(label, [comparison])])):
            copy.mark(operation, "original", piece)
        jumps = [jump(copy.block_label(part[middle]), "je")]
        if part[middle + 1 :]:
            pending.append((above := f"{label}_above_{part[middle]:x}", part[middle + 1 :]))
            jumps.append(jump(above, "ja"))
        if part[:middle]:
            pending.append((None, part[:middle]))
        else:
            jumps.append(jump(f"{label}_unknown"))
        copy.mark(operation, "original", Piece(jumps))
    copy.lines.append(f"{label}_unknown:")


def _comparison(operation: Operation, target: int, live: int) -> Stub:
    code = Builder()
    code.put("lea", code.general("target"), in_file(target))
    code.put("cmp", operand_of(operation.instruction, 0), code.general("target"))
    return code.stub(live)
