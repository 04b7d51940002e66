"""What section 6.1 of the VeCT paper says of its figures, and whether a run's times agree."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tools.benchmark.microbenchmark.points import COUNTS, OPERATIONS, Point, by_count, by_size
from tools.benchmark.timing import Timing
from tools.benchmark.variants import ORIGINAL

FAMILIES = ("packed", "gather")
_MARGIN = 0.03
"""A change of less than this share is no change."""
_STABLE = 0.15
"""The widest range of reductions that still counts as stable. The paper gives no number."""

Times = Mapping[Point, Mapping[str, Timing]]


@dataclass(frozen=True)
class Claim:
    statement: str
    cases: dict[str, bool]

    @property
    def outcome(self) -> str:
        if not self.cases:
            return "not measured"
        agreeing = sum(self.cases.values())
        return "agrees" if agreeing == len(self.cases) else "partly" if agreeing else "disagrees"


def single(family: str) -> str:
    return f"{family}, no batch"


def baseline(family: str) -> str:
    return f"Constantine+ {family}"


def overhead(times: Times, point: Point, variant: str) -> float:
    """NaN if the variant was not timed."""
    return times[point][variant].best / times[point][ORIGINAL].best if variant in times[point] else math.nan


def reduction(times: Times, point: Point, variant: str) -> float:
    """The share of its family's baseline that a variant saves."""
    return 1 - overhead(times, point, variant) / overhead(times, point, baseline(variant.partition(",")[0]))


def on_sizes(times: Times) -> Iterator[Claim]:
    series = {(operation, bits): by_size(operation, bits) for operation in OPERATIONS for bits in COUNTS}
    overheads = {
        f"{variant}: {operation} int{bits}": [overhead(times, point, variant) for point in points]
        for (operation, bits), points in series.items()
        for family in FAMILIES
        for variant in (baseline(family), single(family), family)
    }
    yield _claim(
        "Overhead grows with the array", overheads, lambda y: all(b > a * (1 + _MARGIN) for a, b in pairwise(y))
    )
    best = {}
    for operation, batched, alone in (("load", "13.9% to 81.7%", "32.7%"), ("store", "22.6% to 80.4%", "71.3%")):
        points = [point for bits in COUNTS for point in series[operation, bits]]
        for kind, variants, paper in (
            ("Batched", FAMILIES, batched),
            ("Single", tuple(map(single, FAMILIES)), f"up to {alone}"),
        ):
            saved = {f"{v}: {point.name}": [reduction(times, point, v)] for v in variants for point in points}
            known = [share for (share,) in saved.values() if not math.isnan(share)]
            best[kind, operation] = max(known, default=math.nan)
            here = f"; here: {min(known):.1%} to {max(known):.1%}" if known else ""
            statement = f"{kind} {operation}s beat Constantine+ (paper: by {paper}{here})"
            yield _claim(statement, saved, lambda y: y[0] > _MARGIN)
    yield _claim(
        "Single stores save more than single loads",
        {"the best of each": [best["Single", "store"], best["Single", "load"]]},
        lambda y: y[0] > max(y[1], 0) + _MARGIN,
    )


def on_counts(times: Times) -> Iterator[Claim]:
    def savings(operations: Sequence[str], variants: Sequence[str]) -> dict[str, list[float]]:
        return {
            f"{variant}: {operation} int{bits}": [reduction(times, x, variant) for x in by_count(operation, bits)]
            for operation in operations
            for variant in variants
            for bits in COUNTS
        }

    yield _claim(
        "With more accesses, the saving of batched gathers and scatters rises and then falls",
        savings(OPERATIONS, ["gather"]),
        lambda y: max(y) > max(y[0], y[-1]) + _MARGIN,
    )
    yield _claim(
        "With more accesses, the saving of batched packed loads grows",
        savings(["load"], ["packed"]),
        lambda y: y[-1] > max(y[0] + _MARGIN, max(y) - _MARGIN),
    )
    yield _claim(
        "With more accesses, the saving of batched packed stores is stable",
        savings(["store"], ["packed"]),
        lambda y: min(y) > 0 and max(y) - min(y) <= _STABLE,
    )
    yield _claim(
        "With more accesses, the lead of single accesses narrows",
        savings(OPERATIONS, [single(family) for family in FAMILIES]),
        lambda y: y[0] > max(y[-1], 0) + _MARGIN,
    )


def _claim(statement: str, curves: Mapping[str, list[float]], agrees: Callable[[list[float]], bool]) -> Claim:
    """A curve with a gap is no evidence either way."""
    return Claim(statement, {case: agrees(y) for case, y in curves.items() if not any(map(math.isnan, y))})


CLAIMS = {15: on_sizes, 16: on_counts}
