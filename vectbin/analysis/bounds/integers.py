"""Formulas over bit vectors, restated in linear arithmetic over the integers.

A solver that searches through bits is slow to see that `high - (low + (high - low) / 2)` is half of `high - low`. In
arithmetic the width does not matter. What is not linear becomes an unknown, so only "it cannot hold" carries over.
"""

from typing import Any, NamedTuple

import z3

_MAX_WRAPS, _MAX_DEPTH = 4, 100
_CONNECTIVES = {z3.Z3_OP_AND: z3.And, z3.Z3_OP_OR: z3.Or, z3.Z3_OP_NOT: z3.Not, z3.Z3_OP_IMPLIES: z3.Implies}
_UNSIGNED = {z3.Z3_OP_ULT: "lt", z3.Z3_OP_ULEQ: "le", z3.Z3_OP_UGT: "gt", z3.Z3_OP_UGEQ: "ge"}
_UNSIGNED |= {z3.Z3_OP_EQ: "eq", z3.Z3_OP_DISTINCT: "ne"}
_SIGNED = {z3.Z3_OP_SLT: "lt", z3.Z3_OP_SLEQ: "le", z3.Z3_OP_SGT: "gt", z3.Z3_OP_SGEQ: "ge"}


class _Integer(NamedTuple):
    term: Any
    low: int
    high: int


class Integers:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._limits: list[Any] = []
        self._depth = 0
        self._highs: dict[int, tuple[Any, int]] = {}
        self._done: dict[int, tuple[Any, Any]] = {}
        """By z3's number for a formula, which is kept so that no other gets that number."""

    def limit(self, term: Any, high: int) -> None:
        """Every formula that is restated from now on implies that the unsigned `term` is at most `high`."""
        self._highs[term.get_id()] = term, high
        self._done.clear()
        self._limits.clear()

    def restated(self, formula: Any) -> Any:
        """It can hold if `formula` can."""
        return z3.And(self._of(formula), *self._limits)

    def _of(self, formula: Any) -> Any:
        key = formula.get_id()
        if key not in self._done:
            self._depth += 1
            self._done[key] = formula, self._truth(formula) if z3.is_bool(formula) else self._unsigned(formula)
            self._depth -= 1
            if key in self._highs:
                value, high = self._done[key][1], self._highs[key][1]
                self._limits.append(value.term <= high)
                self._done[key] = formula, value._replace(high=max(value.low, min(value.high, high)))
        return self._done[key][1]

    def _truth(self, formula: Any) -> Any:
        kind, args = formula.decl().kind(), formula.children()
        if not args:
            return formula
        if self._depth > _MAX_DEPTH:
            return z3.FreshBool(ctx=self._context)
        if kind in _CONNECTIVES:
            return _CONNECTIVES[kind](*map(self._of, args))
        if len(args) == 2 and z3.is_bv(args[0]) and (relation := _UNSIGNED.get(kind) or _SIGNED.get(kind)):
            left, right = (self._signed(arg) if kind in _SIGNED else self._of(arg) for arg in args)
            return getattr(left.term, f"__{relation}__")(right.term)
        return z3.FreshBool(ctx=self._context)

    def _unsigned(self, term: Any) -> _Integer:
        if z3.is_bv_value(term):
            return _Integer(z3.IntVal(term.as_long(), self._context), term.as_long(), term.as_long())
        if self._depth <= _MAX_DEPTH and (congruent := self._congruent(term)):
            return _wrapped(congruent, 0, term.size())
        unknown, high = z3.FreshInt(ctx=self._context), (1 << term.size()) - 1
        self._limits += unknown >= 0, unknown <= high
        return _Integer(unknown, 0, high)

    def _signed(self, term: Any) -> _Integer:
        return _wrapped(self._of(term), -1 << term.size() - 1, term.size())

    def _congruent(self, term: Any) -> _Integer | None:
        """An integer that equals it modulo its width, if it is linear."""
        kind, args, width = term.decl().kind(), term.children(), term.size()
        if kind == z3.Z3_OP_ITE:
            yes, no = self._of(args[1]), self._of(args[2])
            return _Integer(z3.If(self._of(args[0]), yes.term, no.term), min(yes.low, no.low), max(yes.high, no.high))
        if len(args) == 1:
            match kind:
                case z3.Z3_OP_ZERO_EXT:
                    return _scaled(self._of(args[0]), 1)
                case z3.Z3_OP_SIGN_EXT:
                    return self._signed(args[0])
                case z3.Z3_OP_EXTRACT:
                    return _shifted(self._of(args[0]), term.params()[1])
                case z3.Z3_OP_BNEG:
                    return _scaled(self._of(args[0]), -1)
        if len(args) != 2:
            return None
        left, right = self._of(args[0]), self._of(args[1])
        match kind:
            case z3.Z3_OP_BADD:
                return _sum(left, right)
            case z3.Z3_OP_BSUB:
                return _sum(left, _scaled(right, -1))
            case z3.Z3_OP_CONCAT:
                return _sum(_scaled(left, 1 << args[1].size()), right)
            case z3.Z3_OP_BMUL if right.low == right.high:
                return _scaled(left, self._signed(args[1]).low)
            case z3.Z3_OP_BSHL if right.low == right.high < width:
                return _scaled(left, 1 << right.low)
            case z3.Z3_OP_BLSHR if right.low == right.high < width:
                return _shifted(left, right.low)
            case z3.Z3_OP_BASHR if right.low == right.high < width:
                return _shifted(self._signed(args[0]), right.low)
            case z3.Z3_OP_BAND if right.low == right.high and right.low & right.low + 1 == 0:
                return _wrapped(left, 0, right.low.bit_length())
        return None


def _sum(a: _Integer, b: _Integer) -> _Integer:
    return _Integer(a.term + b.term, a.low + b.low, a.high + b.high)


def _scaled(value: _Integer, factor: int) -> _Integer:
    ends = value.low * factor, value.high * factor
    return value if factor == 1 else _Integer(value.term * factor, min(ends), max(ends))


def _shifted(value: _Integer, count: int) -> _Integer:
    """z3's division by a positive number rounds down."""
    return _Integer(value.term / (1 << count), value.low >> count, value.high >> count) if count else value


def _wrapped(value: _Integer, start: int, width: int) -> _Integer:
    """The number from `start` on that equals it modulo the width."""
    first, last = value.low - start >> width, value.high - start >> width
    if first == last:
        by = first << width
        return _Integer(value.term - by, value.low - by, value.high - by) if by else value
    if last - first > _MAX_WRAPS:
        term = (value.term - start) % (1 << width) + start
    else:
        term = value.term - (first << width)
        for wraps in range(first + 1, last + 1):
            term = z3.If(value.term >= start + (wraps << width), value.term - (wraps << width), term)
    return _Integer(term, start, start + (1 << width) - 1)
