"""Split an address into a public part and a secret part."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import gcd

from vectbin.analysis.bounds import affine, exhaustive
from vectbin.analysis.bounds.terms import Term
from vectbin.analysis.domain import intervals
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import NUMBER, Kind
from vectbin.analysis.domain.values import Value
from vectbin.ir.semantics import signed

_MAX_DEPTH = 24


@dataclass(frozen=True)
class Sum:
    """`constant`, plus each term times its factor, plus the file's load address times `in_file`.

    A term counts as the member of its range that it equals, which may be negative.
    """

    terms: dict[Term, int]
    constant: int = 0
    in_file: int = 0

    def __add__(self, other: "Sum") -> "Sum":
        terms = {term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in self.terms | other.terms}
        kept = {term: factor for term, factor in terms.items() if factor}
        return Sum(kept, self.constant + other.constant, self.in_file + other.in_file)

    def __mul__(self, by: int) -> "Sum":
        return Sum({term: factor * by for term, factor in self.terms.items()}, self.constant * by, self.in_file * by)

    @property
    def secret(self) -> dict[Term, int]:
        return {term: factor for term, factor in self.terms.items() if term.secret}

    @property
    def public(self) -> dict[Term, int]:
        return {term: factor for term, factor in self.terms.items() if not term.secret}


class Splitter:
    def __init__(self, value_of: Callable[[Term], Value], strides: bool) -> None:
        """With `strides`, an index such as `3 * x` counts as `x`, which the program may no longer hold."""
        self.value_of = value_of
        self.strides = strides
        self._ranges: dict[Term, Range] = {}

    def range_of(self, term: Term) -> Range:
        """It lies within the term's signed or its unsigned values, so that extending the term gives its member."""
        if term not in self._ranges:
            known = affine.bound(term, self._interval)
            fits_signed = known.low < 0 and known.high < 1 << term.width - 1
            self._ranges[term] = known if fits_signed else intervals.unsigned(known, term.width)
        return self._ranges[term]

    def tighten(self, terms: Iterable[Term]) -> None:
        """Try harder to bound these terms. It is too slow to do for all."""
        for term in terms:
            known = self.range_of(term)
            self._ranges[term] = exhaustive.bound(term, known, self._interval) or known

    def _interval(self, term: Term) -> Range:
        return self.value_of(term).number

    def reach(self, terms: dict[Term, int]) -> Range:
        """The values of a sum of terms."""
        low = high = step = 0
        for term, factor in terms.items():
            known = self.range_of(term)
            ends = (factor * known.low, factor * known.high)
            low, high, step = low + min(ends), high + max(ends), gcd(step, factor * known.step)
        return Range(low, high, step)

    def split(self, term: Term, depth: int = _MAX_DEPTH) -> Sum:
        """A sum that equals the term modulo its width."""
        place = self.value_of(term).place
        if place and place[0] is NUMBER:
            return Sum({}, signed(place[1], term.width))
        if place and place[0].kind in (Kind.IMAGE, Kind.FIXED):
            return Sum({}, place[0].key + place[1], int(place[0].kind is Kind.IMAGE))
        whole = Sum({term: 1})
        parts = (
            self._open(term, depth - 1)
            if depth and term.args and (term.secret or self._opens_though_public(term))
            else None
        )
        if parts is None:
            return whole
        if (
            term.secret
            and not parts.public
            and not parts.in_file
            and depth < _MAX_DEPTH
            and not self.value_of(term).pointers
        ):
            return parts if self._is_simpler(term, parts) else whole
        return parts

    def _is_simpler(self, term: Term, parts: Sum) -> bool:
        """Whether a sum of secrets alone is a better index than the term that it came from."""
        if len(parts.terms) != 1 or self.reach(parts.terms).span > self.range_of(term).span:
            return False
        if term.op == "shl" and term.width == 64 and term.args[0] in parts.terms:
            return True  # the operand's own scale
        return self.strides and (set(parts.terms.values()) != {1} or parts.constant != 0)

    def _opens_though_public(self, term: Term) -> bool:
        """A pointer plus a constant is opened so that tables behind that pointer can be told equal."""
        is_offset = term.op == "add" and term.width == 64 and term.args[1].op == "constant"
        return term.transient or (is_offset and not term.args[0].transient)

    def _open(self, term: Term, depth: int) -> Sum | None:
        first, last = term.args[0], term.args[-1]
        match term.op:
            case "add" | "sub":
                return self.split(first, depth) + self.split(last, depth) * (1 if term.op == "add" else -1)
            case "or" | "xor" if not self.range_of(first).ones & self.range_of(last).ones:
                return self.split(first, depth) + self.split(last, depth)
            case "mul" | "shl" if (by := self.range_of(last)).exact and by.low:
                return self.split(first, depth) * (by.low if term.op == "mul" else 1 << by.low)
            case "truncate":
                parts = self.split(first, depth)
                return parts if not parts.in_file and self.reach(parts.terms).span < 1 << term.width else None
            case "zero_extend" | "sign_extend":
                parts = self.split(first, depth)
                reach, modulus = self.reach(parts.terms), 1 << first.width
                start = -modulus // 2 if term.op == "sign_extend" else 0
                low = (parts.constant + reach.low - start) % modulus + start
                if not parts.in_file and low + reach.span < start + modulus:
                    return Sum(parts.terms, low - reach.low)
        return None
