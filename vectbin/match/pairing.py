"""Pair the fingerprints of one build with those of another."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from vectbin.match.fingerprints import FunctionPrint, SitePrint, parse_site
from vectbin.support.grouping import grouped

T = TypeVar("T", bound=Hashable)

_LEAST_FOR_FUNCTION = 0.3
_LEAST_FOR_SITE = 0.2
_LEAST_FOR_MOVED_SITE = 0.55
"""For one that is in another function now, as when the two builds inline differently."""
_DISTANCE = 0.0015
"""What a hundredth of a function between two sites takes off their score. It mostly breaks ties."""
_MOST_COMPARISONS = 2_000_000


class Pair(NamedTuple):
    old: int
    new: int
    """Positions in the two lists."""
    score: float
    """From 0 to 1, which means that no difference was seen."""


def pair_sites(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """One to one, so what is left over has gone or is new. Give each list in address order."""
    before, after = [*map(parse_site, old)], [*map(parse_site, new)]

    def near(i: int, j: int) -> float:
        return before[i].likeness(after[j]) - _DISTANCE * abs(before[i].position - after[j].position)

    pairs: list[Pair] = []
    for mine, theirs in _by_function(before, after):
        same = _equal(mine, theirs, before.__getitem__, after.__getitem__)
        pairs += same + _best_first(*_unpaired(mine, theirs, same), near, _LEAST_FOR_SITE)
    rest = _unpaired(range(len(before)), range(len(after)), pairs)
    return sorted(pairs + _best_first(*rest, lambda i, j: before[i].likeness(after[j]), _LEAST_FOR_MOVED_SITE))


def ancestors(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """Like `pair_sites`, but an old site may have many heirs, as after unrolling or inlining."""
    before, after = [*map(parse_site, old)], [*map(parse_site, new)]
    pairs = pair_sites(old, new)
    kin = {j: set(mine) for mine, theirs in _by_function(before, after) for j in theirs}
    for j in _unpaired((), range(len(after)), pairs)[1]:
        scores = ((site.likeness(after[j]), i) for i, site in enumerate(before))
        score, i = max(((score, i) for score, i in scores if i in kin.get(j, (i,))), default=(0, 0))
        if score >= _LEAST_FOR_MOVED_SITE:
            pairs.append(Pair(i, j, score))
    return sorted(pairs)


def _pair_functions(before: Sequence[FunctionPrint], after: Sequence[FunctionPrint]) -> list[Pair]:
    def score(i: int, j: int) -> float:
        return 0.0 if before[i].name and after[j].name else before[i].likeness(after[j])

    mine, theirs = range(len(before)), range(len(after))
    pairs = _equal(mine, theirs, before.__getitem__, after.__getitem__)
    left, right = _unpaired(mine, theirs, pairs)
    named = _equal([i for i in left if before[i].name], right, lambda i: before[i].name, lambda j: after[j].name)
    pairs += [pair._replace(score=before[pair.old].likeness(after[pair.new])) for pair in named]
    return sorted(pairs + _best_first(*_unpaired(mine, theirs, pairs), score, _LEAST_FOR_FUNCTION))


def _by_function(before: Sequence[SitePrint], after: Sequence[SitePrint]) -> list[tuple[list[int], list[int]]]:
    mine, theirs = (grouped(range(len(sites)), [s.function for s in sites].__getitem__) for sites in (before, after))
    old, new = list(mine), list(theirs)
    return [(mine[old[i]], theirs[new[j]]) for i, j, _ in _pair_functions(old, new)]


def _equal(mine: Iterable[int], theirs: Iterable[int], old: Callable[[int], T], new: Callable[[int], T]) -> list[Pair]:
    """Those with equal keys, in order."""
    left, right = grouped(mine, old), grouped(theirs, new)
    return [Pair(i, j, 1.0) for key in left for i, j in zip(left[key], right.get(key, ()), strict=False)]


def _unpaired(mine: Iterable[int], theirs: Iterable[int], pairs: Sequence[Pair]) -> tuple[list[int], list[int]]:
    old, new = {pair.old for pair in pairs}, {pair.new for pair in pairs}
    return [i for i in mine if i not in old], [j for j in theirs if j not in new]


def _best_first(mine: list[int], theirs: list[int], score: Callable[[int, int], float], least: float) -> list[Pair]:
    """Past the budget, each is compared only with those at about the same place in the other list."""
    window = max(_MOST_COMPARISONS // max(len(mine), 1), 1)
    candidates: list[Pair] = []
    for rank, i in enumerate(mine):
        first = max(min(rank * len(theirs) // len(mine) - window // 2, len(theirs) - window), 0)
        candidates += (Pair(i, j, found) for j in theirs[first : first + window] if (found := score(i, j)) >= least)
    pairs: list[Pair] = []
    old: set[int] = set()
    new: set[int] = set()
    for pair in sorted(candidates, key=lambda pair: (-pair.score, pair.old, pair.new)):
        if pair.old not in old and pair.new not in new:
            old.add(pair.old)
            new.add(pair.new)
            pairs.append(pair)
    return pairs
