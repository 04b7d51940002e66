"""Make a heavy summary light enough to apply at calls.

Most of its weight is data: a label for each word of a key schedule, and a span or a weak update for each offset of an
unrolled loop. Neighbours become one. That only adds to what a value depends on, and leaves pointers, lengths and modes
apart.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import TypeVar

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import KNOWN_EXTENT, Contents, WeakUpdate
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.roots import FAR, FRAME
from vectbin.analysis.domain.state import State
from vectbin.analysis.interproc.summary import Summary
from vectbin.support.grouping import grouped

T = TypeVar("T")

_UNROLLED = 64
"""The bytes by which the accesses of one unrolled loop lie apart."""


def condensed(summary: Summary) -> Summary:
    labels = summary.labels
    data = (source for bit, source in labels.items() if _is_data(summary, bit, source))
    for (root, leads_on, _), sources in grouped(data, lambda x: (x.root, x.kind == "reach", _shape(*x[2:]))).items():
        for run in _runs((*source[2:], source) for source in sources):
            if len(run) > 1:
                whole = Source("reach" if leads_on else "span", root, run[0].start, max(x.stop for x in run))
                labels.replace(run, labels.of(whole))
    objects = {root: _with_merged_updates(contents) for root, contents in summary.exit.objects.items()}
    summary.exit = State(summary.exit.registers, objects)
    return summary.settled()


def _is_data(summary: Summary, bit: int, source: Source) -> bool:
    uses = summary.uses
    if source.root == FRAME or source.kind not in ("field", "span", "reach"):
        return False
    is_pointer = any(root in uses.pointers for root in source.pointees)
    return source.kind != "field" or (bool(bit & uses.mixed & ~(uses.lengths | uses.counts)) and not is_pointer)


def _shape(start: int, stop: int) -> tuple[bool, bool]:
    """Whether some bytes have no known start, and no known end."""
    return start < -KNOWN_EXTENT, stop > max(start, 0) + KNOWN_EXTENT


def _runs(items: Iterable[tuple[int, int, T]]) -> Iterator[list[T]]:
    """Those whose bytes touch. Of two with no known end, one must also start soon after the other."""
    run: list[T] = []
    end = -FAR
    for start, stop, item in sorted(items, key=lambda item: item[:2]):
        if run and max(start, -KNOWN_EXTENT) > end:
            yield run
            run = []
        start = max(start, -KNOWN_EXTENT)
        reach = start + _UNROLLED if stop - start > KNOWN_EXTENT else max(stop, start)
        end = max(end, reach) if run else reach
        run.append(item)
    yield from [run] * bool(run)


def _with_merged_updates(contents: Contents) -> Contents:
    merged = Contents(contents.words, {})
    alike = grouped(contents.weak_updates.items(), lambda item: (item[0][1], _shape(item[0][0], item[1].stop)))
    for updates in alike.values():
        for run in _runs((key[0], update.stop, (key, update)) for key, update in updates):
            stored = reduce(values.join, (update.value for _, update in run))
            merged = merged.with_weak_updates({run[0][0]: WeakUpdate(max(update.stop for _, update in run), stored)})
    return merged
