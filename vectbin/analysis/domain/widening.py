"""Make the values at a loop's head settle in a few rounds."""

from collections.abc import Collection, Hashable, Mapping

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import FAR, NUMBER
from vectbin.analysis.domain.state import Merge, merger
from vectbin.analysis.domain.values import Value

_PATIENCE = 3
"""Rounds for which a value that is not a counter may simply grow."""
_LAST_GUESS = 8


def widener(head: int, round_: int, limits: Mapping[Hashable, Collection[int]], labels: int) -> Merge:
    """Merge the old value at `head` with the one that came round the loop."""
    plain = merger(head, labels)

    def merge(old: Value, arriving: Value, slot: Hashable) -> Value:
        new = plain(old, arriving, slot)
        if new.vn != old.vn or new.vn is None:
            return new
        counts = arriving.vn is not None and arriving.vn.definition == new.vn.definition
        if not counts and round_ < _PATIENCE:
            return new
        return _widen(old, new, limits.get(new.vn.definition, ()) if round_ < _LAST_GUESS else ())

    return merge


def resumer(head: int) -> Merge:
    """Merge what enters a loop with what its head held last time, so that an inner loop need not start afresh."""
    plain = merger(head)

    def merge(entering: Value, old: Value, slot: Hashable) -> Value:
        varies = old.vn is not None and old.vn.definition == (head, ("merge", slot))
        return plain(entering, old, slot) if varies else entering

    return merge


def _widen(old: Value, new: Value, limits: Collection[int]) -> Value:
    if new.parts == old.parts and not new.low:
        return new
    before = dict(old.parts)
    parts = tuple(
        (root, _stretch(before.get(root, reach), reach, limits, new.width if root is NUMBER else None))
        for root, reach in new.parts
    )
    low = new.low and _widen(values.truncate(old, new.low.width), new.low, limits)
    return Value(new.labels, new.width, parts, new.vn, low)


def _stretch(old: Range, new: Range, limits: Collection[int], width: int | None) -> Range:
    """`width` is None for the offsets of a pointer."""
    if new[:2] == old[:2]:
        return new
    low, high, step = new.low, new.high, new.step or 1
    last = [FAR] if width is None else [(1 << min(width, 32)) - 1, (1 << width) - 1, 1 << width + 1]
    if high > old.high:
        stops = (*limits, *[limit + step for limit in limits], *last)
        high = min([stop for stop in stops if stop >= high], default=high)
        high -= (high - low) % step
    if low < old.low:
        stops = (*limits, *(limit - step for limit in limits), -FAR if width is None else -1 << width)
        low = max((stop for stop in stops if stop <= low), default=low)
        low += (high - low) % step
    return roots.offsets(low, high, step) if width is None else intervals.make(low, high, step, width)
