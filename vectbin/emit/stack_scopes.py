"""Lower the stack pointer on every way into an enclosure, and raise it on every way out."""

from collections.abc import Iterable

from vectbin.codegen.regalloc import Piece
from vectbin.codegen.stack_scope import StackScope

_FIRST_PROBE = 136
"""The first word below the red zone."""
_PROBE_STEP = 2048
"""Less than a page, so that no guard page is skipped."""


def entering(enclosure: StackScope, pieces: Iterable[Piece]) -> list[Piece]:
    """`pieces` is the code of its `enter`. The stack is touched before the pointer moves, where a signal may come."""
    depths = (*range(_FIRST_PROBE, enclosure.lowered, _PROBE_STEP), enclosure.lowered)
    probes = [f"mov qword ptr [rsp-{depth}], 0" for depth in depths]
    return [Piece([*probes, f"lea rsp, [rsp-{enclosure.lowered}]"]), *within(enclosure, pieces)]


def leaving(enclosure: StackScope, pieces: Iterable[Piece]) -> list[Piece]:
    """`pieces` is the code of its `leave`."""
    return within(enclosure, [*pieces, Piece([f"lea rsp, [rsp+{enclosure.lowered}]"])])


def within(enclosure: StackScope | None, pieces: Iterable[Piece]) -> list[Piece]:
    return [piece._replace(lowered=piece.lowered + (enclosure.lowered if enclosure else 0)) for piece in pieces]
