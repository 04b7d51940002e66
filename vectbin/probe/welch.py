"""Welch's t-test over several passes, each of which has a clock speed and noise of its own."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import truediv

from vectbin.probe.model import Grade, TTest

THRESHOLD = 10.0
"""The |t| above which VeCT, like dudect, takes two operands to differ."""
SUSPICION = 5.0
FLOOR_TICKS = 1.0
"""The least difference in a whole trial that counts."""
_FLUKES = 2
"""A difference must survive the loss of this many passes, those that speak most for it."""
_KEPT = 0.95
_ROUNDING_VARIANCE = 1 / 12


class Sample:
    """The times of one operand in one pass, from (ticks, count) pairs."""

    def __init__(self, histogram: Iterable[Sequence[int]]) -> None:
        bins = sorted(histogram, key=lambda pair: pair[0])
        self._ticks = [ticks for ticks, _ in bins]
        self._counts, self._sums, self._squares = (
            [0, *accumulate(count * ticks**power for ticks, count in bins)] for power in range(3)
        )
        self.size: int = self._counts[-1]
        self.cap = self._ticks[bisect_left(self._counts, _KEPT * self.size) - 1]

    def moments(self, cap: int) -> tuple[float, float]:
        """The mean and its variance, with longer times counted as `cap`."""
        below = bisect_right(self._ticks, cap)
        above = self.size - self._counts[below]
        total, squares = self._sums[below] + above * cap, self._squares[below] + above * cap**2
        variance = (self.size * squares - total**2) / (self.size * max(self.size - 1, 1))
        return total / self.size, (variance + _ROUNDING_VARIANCE) / self.size


def compare(first: str, second: str, passes: Iterable[tuple[Sample, Sample]]) -> TTest:
    """Take the difference within each pass, and weigh the passes by how quiet they were."""
    differences = [_difference(one, other) for one, other in passes]
    ticks, error = _pool(differences)
    sign = math.copysign(1, ticks)
    rest = sorted(differences, key=lambda pair: sign * pair[0] / pair[1])[:-_FLUKES]
    repeats = bool(rest) and sign * truediv(*_pool(rest)) > SUSPICION
    grade = _grade(abs(ticks / error), abs(ticks) >= FLOOR_TICKS, repeats)
    return TTest(first, second, ticks, ticks / error, max(FLOOR_TICKS, THRESHOLD * error), grade)


def _difference(one: Sample, other: Sample) -> tuple[float, float]:
    """The difference of the means, and its variance."""
    # An interrupt lasts many trials. One cap serves both samples, so that it cannot make a difference.
    cap = max(one.cap, other.cap)
    (mean, variance), (other_mean, other_variance) = one.moments(cap), other.moments(cap)
    return other_mean - mean, variance + other_variance


def _pool(differences: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The weighted mean, and its standard error."""
    weight = sum(1 / variance for _, variance in differences)
    return sum(ticks / variance for ticks, variance in differences) / weight, 1 / math.sqrt(weight)


def _grade(t: float, large: bool, repeats: bool) -> Grade:
    if t > THRESHOLD and repeats:
        return "differs" if large else "faint"
    return "unclear" if large and t > SUSPICION else "same"
