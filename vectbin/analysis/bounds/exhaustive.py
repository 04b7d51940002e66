"""Bound a term by computing it for every value of its inputs, if those come to at most 16 bits."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, repeat
from math import gcd, prod
from operator import mod, or_, sub
from typing import NamedTuple, cast

from vectbin.analysis.bounds.terms import Division, Term
from vectbin.analysis.domain.intervals import Range
from vectbin.ir.semantics import BINARY, Operator, compute_each, signed

_MAX_CASES = 1 << 16
_MAX_WORK = 1 << 21
_MAX_DEPTH = 200
_CASTS = ("truncate", "zero_extend", "sign_extend")
_CARRY_UPWARDS = ("add", "sub", "mul", "and", "or", "xor", *_CASTS)
"""The low bits of their result depend only on the low bits of their operands."""


class _Unknown(Exception):
    pass


class _Need(NamedTuple):
    """The low `bits` of a term."""

    term: Term
    bits: int


def bound(term: Term, known: Range, range_of: Callable[[Term], Range]) -> Range | None:
    """A part of `known`, so that the term counts as the same integer as before."""
    try:
        return _bound(term, known, _Evaluation(range_of, tables=True))
    except _Unknown:
        with suppress(_Unknown):
            return _bound(term, known, _Evaluation(range_of, tables=False))
    return None


def _bound(term: Term, known: Range, evaluation: "_Evaluation") -> Range | None:
    range_of, whole = evaluation.range_of, _Need(term, term.width)
    inputs = evaluation.inputs(whole, _MAX_DEPTH)
    cases = evaluation.cases(inputs)
    if term in inputs or term.value.pointers or cases > _MAX_CASES or cases * len(evaluation.made_from) > _MAX_WORK:
        return None
    period = 1
    for each in inputs:
        given = list(map(mod, range_of(each).values(), repeat(1 << each.width)))
        repeated = list(chain.from_iterable(map(repeat, given, repeat(period)))) if period > 1 else given
        evaluation.given[each] = repeated * (cases // period // len(given))
        period *= len(given)
    results, modulus = set(evaluation.column(whole, cases)), 1 << term.width
    first, span = known.low, known.span
    # The others come from inputs that cannot meet.
    members = [offset + first for result in results if (offset := (result - first) % modulus) <= span]
    if not members:
        return None
    low = min(members)
    return Range(low, max(members), gcd(*map(sub, members, repeat(low))), known.ones & reduce(or_, results))


class _Evaluation:
    """A pointer counts as its offset, which is all that reading a table needs."""

    def __init__(self, range_of: Callable[[Term], Range], tables: bool) -> None:
        """Without `tables`, what is loaded is an input, however few places it can come from."""
        self.range_of, self.tables = range_of, tables
        self.made_from: dict[_Need, frozenset[Term]] = {}
        self.given: dict[Term, list[int]] = {}
        self._columns: dict[_Need, list[int]] = {}

    def cases(self, inputs: frozenset[Term]) -> int:
        return prod(self.range_of(each).size for each in inputs)

    def inputs(self, need: _Need, depth: int) -> frozenset[Term]:
        """The earliest terms that it is computed from whose values are few enough to try."""
        if need not in self.made_from:
            found = frozenset([need.term])
            if _fixed(need) is not None:
                found = frozenset()
            elif depth and (self.tables or not need.term.table) and (operands := _operands(need)):
                deeper = frozenset().union(*(self.inputs(operand, depth - 1) for operand in operands))
                found = deeper if self.cases(deeper) <= _MAX_CASES else found
            self.made_from[need] = found
        return self.made_from[need]

    def column(self, need: _Need, cases: int) -> list[int]:
        if need not in self._columns:
            self._columns[need] = self.given.get(need.term) or self._compute(need, cases)
        return self._columns[need]

    def _compute(self, need: _Need, cases: int) -> list[int]:
        term = need.term
        if (fixed := _fixed(need)) is not None:
            return [fixed] * cases
        operands = _operands(need)
        columns = [self.column(operand, cases) for operand in operands]
        if term.table is not None:
            entries = {offset: term.table.read(signed(offset, 64)) for offset in set(columns[0])}
            if None in entries.values():
                raise _Unknown
            return [entries[offset] or 0 for offset in columns[0]]
        if sum(bool(operand.term.value.pointers) for operand in operands) > (term.op == "add"):
            raise _Unknown
        if _is_remainder(need):
            return list(map(partial(_remainder, term.division), *columns))
        return _applied(term, columns)


def _fixed(need: _Need) -> int | None:
    """The value, if the bits that are needed are always the same."""
    value = need.term.value
    if value.place is None and value.low and need.bits <= value.low.width and value.low.number.exact:
        return value.low.number.low % (1 << value.low.width)
    return value.place[1] % (1 << need.term.width) if value.place else None


def _is_remainder(need: _Need) -> bool:
    return need.term.division is not None and need.bits <= max(need.term.division.divisor.width, 16)


def _remainder(division: Division | None, high: int, low: int, divisor: int) -> int:
    assert division is not None
    width = division.divisor.width
    dividend = high % (1 << width) << width | low % (1 << width)
    divisor %= 1 << width
    if division.is_signed:
        dividend, divisor = signed(dividend, 2 * width), signed(divisor, width)
    if not divisor:
        raise _Unknown
    rest = abs(dividend) % abs(divisor) * (-1 if dividend < 0 else 1)
    return rest % (1 << width) if width > 8 else rest % 256 << 8 | (dividend - rest) // divisor % 256


def _operands(need: _Need) -> list[_Need]:
    term, bits = need
    if term.table is not None:
        return [_Need(term.table.address, 64)]
    if term.division is not None and _is_remainder(need):
        return [_Need(part, part.width) for part in term.division[:3]]
    if term.op in _CARRY_UPWARDS or (term.op == "insert" and bits <= term.args[0].width):
        return [_Need(arg, min(bits, arg.width)) for arg in term.args]
    if term.op == "shl":
        return [_Need(term.args[0], bits), _Need(term.args[1], term.args[1].width)]
    return [_Need(arg, arg.width) for arg in term.args] if term.op in (*BINARY, "condition", "select") else []


def _applied(term: Term, columns: list[list[int]]) -> list[int]:
    narrow, modulus = term.args[0].width, 1 << term.width
    match term.op:
        case "sign_extend":
            return [signed(value, narrow) % modulus for value in columns[0]]
        case "truncate" | "zero_extend" | "insert":
            return [value % modulus for value in columns[0]]
        case "select":
            return [yes if chosen else no for chosen, yes, no in zip(*columns, strict=True)]
        case "condition":
            return [holds(term.constant, left, right, narrow) for left, right in zip(*columns, strict=True)]
    return compute_each(cast(Operator, term.op), term.width, *columns)


def holds(condition: int, left: int, right: int, width: int) -> int:
    """An x86 condition after `cmp left, right`."""
    less, negative = signed(left, width) < signed(right, width), signed(left - right, width) < 0
    parity = ((left - right) & 0xFF).bit_count() % 2 == 0
    outcomes = (
        less != negative,
        left < right,
        left == right,
        left <= right,
        negative,
        parity,
        less,
        less or left == right,
    )
    return outcomes[condition >> 1] ^ condition & 1
