"""Sets of machine integers: a strided interval, and the bits that may be set."""

from collections.abc import Iterable
from functools import cache, lru_cache
from math import gcd
from typing import NamedTuple

from vectbin.ir.semantics import Operator, compute

CACHED = 1 << 15
"""How many results each of the hottest pure functions keeps. Loops and reruns ask for the same ones."""


class Range(NamedTuple):
    """The numbers `low, low + step, ..., high`, modulo the width at which the range is used.

    `low` may be negative, so that a small range around zero stays small.
    """

    low: int
    high: int
    step: int
    ones: int = -1

    @property
    def exact(self) -> bool:
        return self.low == self.high

    @property
    def span(self) -> int:
        return self.high - self.low

    def values(self) -> range:
        return range(self.low, self.high + 1, self.step or 1)

    @property
    def size(self) -> int:
        return self.span // (self.step or 1) + 1

    def holds(self, value: int, width: int) -> bool:
        distance = (value - self.low) % (1 << width)
        return distance <= self.span and distance % (self.step or 1) == 0 and not value % (1 << width) & ~self.ones


@cache
def anything(width: int) -> Range:
    return Range(0, (1 << width) - 1, 1, (1 << width) - 1)


@lru_cache(maxsize=CACHED)
def exactly(value: int, width: int) -> Range:
    value %= 1 << width
    near_zero = value - (1 << width) if width >= 32 and value >> width - 1 else value
    return Range(near_zero, near_zero, 0, value)


def of(values: Iterable[int], width: int) -> Range:
    """The smallest range that holds these unsigned numbers."""
    distinct = set(values)
    low, ones = min(distinct), 0
    for value in distinct:
        ones |= value
    return make(low, max(distinct), gcd(*(value - low for value in distinct)), width, ones)


@lru_cache(maxsize=CACHED)
def make(low: int, high: int, step: int, width: int, ones: int = -1) -> Range:
    if low == high:
        return exactly(low, width)
    modulus = 1 << width
    if high - low >= modulus:
        return _wrapped(low, step, width, ones, 0 if low >= 0 else -modulus // 2)
    if not -modulus // 2 <= low < modulus // 2 and (low < 0 or high >= modulus):
        shift = (low + modulus // 2) // modulus * modulus
        low, high = low - shift, high - shift
    ones &= (1 << high.bit_length()) - 1 if low >= 0 and high < modulus else -1
    alignment = step & -step
    return Range(low, high, step, ones & (modulus - 1) & (-alignment | low))


def _wrapped(member: int, step: int, width: int, ones: int, start: int) -> Range:
    """Every number from `start` on that wrapping around leaves congruent to `member`."""
    modulus = 1 << width
    step = gcd(step, modulus)
    if step == modulus:
        return exactly(member, width)
    ones &= (modulus - 1) & (-step | member)
    low, high = start + member % step, start + modulus - step + member % step
    if ones < modulus // 2 or start == 0:
        low = member % step
        high = max(low, ones - (ones - low) % step)
    return Range(low, high, step if high > low else 0, ones)


@lru_cache(maxsize=CACHED)
def unsigned(value: Range, width: int) -> Range:
    modulus = 1 << width
    if value.low >= 0 and value.high < modulus:
        return value
    if value.high < 0:
        return value._replace(low=value.low + modulus, high=value.high + modulus)
    return _wrapped(value.low, value.step, width, value.ones, 0)


@lru_cache(maxsize=CACHED)
def signed(value: Range, width: int) -> Range:
    half = 1 << width - 1
    if value.high < half:
        return value
    if value.low >= half:
        return value._replace(low=value.low - 2 * half, high=value.high - 2 * half)
    return _wrapped(value.low, value.step, width, value.ones, -half)


def truncate(value: Range, width: int) -> Range:
    return make(value.low, value.high, value.step, width, value.ones)


@lru_cache(maxsize=CACHED)
def zero_extend(value: Range, old: int, width: int) -> Range:
    return truncate(unsigned(value, old), width)


def sign_extend(value: Range, old: int, width: int) -> Range:
    low, high, step, ones = signed(value, old)
    return make(low, high, step, width, ones | -(1 << old) if low < 0 else ones)


@lru_cache(maxsize=CACHED)
def join(a: Range, b: Range, width: int) -> Range:
    if a == b:
        return a
    return make(min(a.low, b.low), max(a.high, b.high), gcd(a.step, b.step, a.low - b.low), width, a.ones | b.ones)


@lru_cache(maxsize=CACHED)
def clip(value: Range, low: int, high: int) -> Range | None:
    """The members from `low` to `high`, or None if there are none."""
    step = value.step or 1
    first = max(value.low, low + (value.low - low) % step)
    last = min(value.high, high - (high - value.low) % step)
    return Range(first, last, value.step if last > first else 0, value.ones) if first <= last else None


@lru_cache(maxsize=CACHED)
def meet(a: Range, b: Range, width: int) -> Range:
    """A range for a number known to be in both."""
    viewed = signed(a, width) if b.low < 0 else unsigned(a, width)
    both = clip(viewed, b.low, b.high) if b.high < 1 << width - (b.low < 0) else None
    if both is None or both.size > a.size:
        return a
    return b if b.size < both.size else truncate(both, width)


@lru_cache(maxsize=CACHED)
def apply(op: Operator, a: Range, b: Range, width: int) -> Range:
    """A binary operator. The count of a shift is 8 bits wide."""
    if a.exact and b.exact:
        return exactly(compute(op, width, a.ones, b.ones), width)
    if op == "add":
        return make(
            a.low + b.low, a.high + b.high, gcd(a.step, b.step), width, -1 if a.ones & b.ones else a.ones | b.ones
        )
    if op == "sub":
        return make(a.low - b.high, a.high - b.low, gcd(a.step, b.step), width)
    if op == "mul":
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        return make(min(corners), max(corners), gcd(a.step * b.low, b.step * a.low, a.step * b.step), width)
    if op in ("shl", "shr", "sar"):
        counts = unsigned(b, 8)
        result = _shift(op, a, counts.low, width)
        for count in counts.values()[1 : width + 1]:
            result = join(result, _shift(op, a, count, width), width)
        return result
    return _bitwise(op, unsigned(a, width), unsigned(b, width), width)


def _shift(op: Operator, value: Range, count: int, width: int) -> Range:
    if op == "shl":
        return make(value.low << count, value.high << count, value.step << count, width, value.ones << count)
    low, high, step, ones = unsigned(value, width) if op == "shr" else signed(value, width)
    step = step >> count if step % (1 << count) == 0 else 1
    return make(low >> count, high >> count, step, width, ones >> count if low >= 0 else -1)


def _bitwise(op: Operator, a: Range, b: Range, width: int) -> Range:
    ones = a.ones & b.ones if op == "and" else a.ones | b.ones
    if op != "and" and not a.ones & b.ones:
        return make(a.low + b.low, a.high + b.high, gcd(a.step, b.step), width, ones)
    if op == "and" and ((b.exact and ones == a.ones) or (a.exact and ones == b.ones)):
        return a if b.exact else b
    step = ones & -ones or 1
    high = min(ones, a.high, b.high) if op == "and" else min(ones, a.high + b.high)
    low = max(a.low, b.low) if op == "or" else 0
    return make(low + -low % step, high - high % step, step, width, ones)
