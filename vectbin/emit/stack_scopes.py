"""Lower the stack pointer on every way into a stack scope, and raise it on every way out."""

from collections.abc import Iterable

from vectbin.codegen.inst import RSP, inst
from vectbin.codegen.regalloc import Piece
from vectbin.codegen.stack_scope import StackScope

_FIRST_PROBE = 136
"""The first word below the red zone."""
_PROBE_STEP = 2048
"""Less than a page, so that no guard page is skipped."""


def entering(scope: StackScope, pieces: Iterable[Piece]) -> list[Piece]:
    """`pieces` is the code of its `enter`. The stack is touched before the pointer moves, where a signal may come."""
    depths = (*range(_FIRST_PROBE, scope.lowered, _PROBE_STEP), scope.lowered)
    probes = [inst("mov", (RSP + -depth).at(64), 0) for depth in depths]
    return [Piece([*probes, inst("lea", RSP, RSP + -scope.lowered)]), *within(scope, pieces)]


def leaving(scope: StackScope, pieces: Iterable[Piece]) -> list[Piece]:
    """`pieces` is the code of its `leave`."""
    return within(scope, [*pieces, Piece([inst("lea", RSP, RSP + scope.lowered)])])


def within(scope: StackScope | None, pieces: Iterable[Piece]) -> list[Piece]:
    return [piece._replace(lowered=piece.lowered + (scope.lowered if scope else 0)) for piece in pieces]
