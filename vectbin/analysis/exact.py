"""Bound a term by computing it for every value of its inputs, if those come to at most 16 bits."""

from collections.abc import Callable
from math import prod

from vectbin.analysis import ranges
from vectbin.analysis.ranges import Range
from vectbin.analysis.terms import Term
from vectbin.program.semantics import BINARY, compute, signed

_MAX_CASES = 1 << 16
_MAX_WORK = 1 << 21
_MAX_DEPTH = 200
_CASTS = ("truncate", "zero_extend", "sign_extend")


class _Unknown(Exception):
    pass


def bound(term: Term, range_of: Callable[[Term], Range]) -> Range | None:
    evaluation = _Evaluation(range_of)
    inputs = evaluation.inputs(term, _MAX_DEPTH)
    cases = prod(range_of(each).size for each in inputs)
    if term in inputs or term.value.pointers or cases > _MAX_CASES or cases * len(evaluation.made_from) > _MAX_WORK:
        return None
    period = 1
    for each in sorted(inputs, key=list(evaluation.made_from).index):
        members = [value % (1 << each.width) for value in range_of(each).values()]
        evaluation.columns[each] = [members[case // period % len(members)] for case in range(cases)]
        period *= len(members)
    try:
        return ranges.of(evaluation.column(term, cases), term.width)
    except _Unknown:
        return None


class _Evaluation:
    """A pointer counts as its offset, which is all that reading a table needs."""

    def __init__(self, range_of: Callable[[Term], Range]) -> None:
        self.range_of = range_of
        self.made_from: dict[Term, frozenset[Term]] = {}
        self.columns: dict[Term, list[int]] = {}

    def inputs(self, term: Term, depth: int) -> frozenset[Term]:
        """The earliest terms that it is computed from whose values are few enough to try."""
        if term not in self.made_from:
            found = frozenset([term])
            if term.value.place:
                found = frozenset()
            elif depth and (operands := _operands(term)):
                deeper = frozenset().union(*(self.inputs(operand, depth - 1) for operand in operands))
                found = deeper if prod(self.range_of(each).size for each in deeper) <= _MAX_CASES else found
            self.made_from[term] = found
        return self.made_from[term]

    def column(self, term: Term, cases: int) -> list[int]:
        if term not in self.columns:
            self.columns[term] = self._compute(term, cases)
        return self.columns[term]

    def _compute(self, term: Term, cases: int) -> list[int]:
        if place := term.value.place:
            return [place[1] % (1 << term.width)] * cases
        operands = _operands(term)
        first, *others = (self.column(operand, cases) for operand in operands)
        if term.table is not None:
            entries = {offset: term.table.read(signed(offset, 64)) for offset in set(first)}
            if None in entries.values():
                raise _Unknown
            return [entries[offset] or 0 for offset in first]
        pointers = sum(bool(operand.value.pointers) for operand in operands)
        if pointers > (term.op == "add"):
            raise _Unknown
        if term.op in _CASTS:
            width = operands[0].width
            return [
                (signed(value, width) if term.op == "sign_extend" else value) % (1 << term.width) for value in first
            ]
        return [compute(term.op, term.width, a, b) for a, b in zip(first, others[0], strict=True)]  # type: ignore[arg-type]


def _operands(term: Term) -> tuple[Term, ...]:
    if term.table is not None:
        return (term.table.address,)
    return term.args if term.op in BINARY or term.op in _CASTS else ()
