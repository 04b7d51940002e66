"""What it takes to tell that an instruction does just what it did last time, as half of all steps in loops do."""

from typing import NamedTuple

from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RSP
from vectbin.ir.semantics import Expr, leaves


class Dependencies(NamedTuple):
    addressing: tuple[int, ...]
    """The locations that the addresses of its loads are made from."""
    operands: tuple[int, ...] | None
    """Those that its results are made from, beside what it loads. None if it reads or changes more than registers."""


_known: dict[bytes, Dependencies] = {}


def dependencies(operation: Operation) -> Dependencies:
    found = _known.get(operation.raw)
    if found is None:
        semantics = operation.semantics
        results = {id(data): data for _, data in semantics.writes}.values()  # a vector's parts share one
        tested = (*(semantics.comparison or ())[:2], *filter(None, [semantics.mask]))
        kept = (field.location for field, _ in semantics.writes if field.width < 64)
        moves_stack = any(field.location == RSP for field, _ in semantics.writes)
        decides = operation.access.flags_read and any(map(_has_condition, results))
        is_closed = not (moves_stack or semantics.stores or semantics.raises or decides)
        addressing = _locations(*[load.address for load in semantics.loads]) if semantics.loads else ()
        operands = tuple({*_locations(*results, *semantics.inputs, *tested), *kept}) if is_closed else None
        found = _known[operation.raw] = Dependencies(addressing, operands)
    return found


def _locations(*exprs: Expr) -> tuple[int, ...]:
    return tuple({leaf.value for leaf in leaves(*exprs) if leaf.op == "register"})


def _has_condition(expr: Expr) -> bool:
    return expr.op == "condition" or any(map(_has_condition, expr.args))
