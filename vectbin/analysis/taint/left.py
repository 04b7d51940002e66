"""The secret bytes that a function leaves in an object, and the inputs of another function that they reach."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from operator import and_, itemgetter
from typing import NamedTuple

from vectbin.analysis.domain.cells import KNOWN_EXTENT
from vectbin.analysis.domain.labels import Source, direct, either, union
from vectbin.analysis.domain.roots import FAR, FOREIGN, ZERO, Kind
from vectbin.analysis.interproc.summary import Passed, Summary, is_bookkeeping
from vectbin.analysis.taint.layouts import IN_MEMORY, ObjectLayout, Path, Span
from vectbin.analysis.taint.propagate import left_by
from vectbin.support.grouping import grouped


class Left(NamedTuple):
    """Secret bytes of an object."""

    by: Passed
    is_data: bool = True
    """Whether they are sure to be there, and to be no address."""
    missed: frozenset[tuple[int, int]] = frozenset()
    """The fields among them in which their writer leaves something public."""
    is_vague: bool = False
    """Whether it is unknown code that may have put them there."""


def stored_in(layout: ObjectLayout, secret: int) -> list[tuple[Span, Left]]:
    """The bytes that get one of the `secret` labels. Neighbours of one kind are joined."""
    summary = layout.summary
    # A field that is stored on some paths only, or from itself, is as secret as it was.
    own = {(path, *x[2:]): 3 * summary.labels.existing(x) for path, x in layout.reads if x.kind == "field"}
    writes = [(span, held.relabelled(partial(and_, ~own.get(span, 0))), x) for span, held, x in layout.writes]
    fixed = (span for span, held, is_fixed in writes if is_fixed and not either(held.labels) & secret)
    public = grouped(fixed, itemgetter(0))
    by, data = cache(partial(left_by, summary)), summary.labels.where(lambda source: source.kind != "register")
    runs: list[tuple[Span, Left]] = []
    for span, value, is_fixed in sorted(writes, key=lambda write: (write[2], write[0])):
        if labels := either(value.labels) & secret:
            is_address = any(root.kind is not Kind.INPUT or reach != ZERO for root, reach in value.pointers)
            is_data = bool(direct(value.labels) & secret & data) and not (is_address or _is_wide(span))
            missed = frozenset(() if is_fixed else (x[1:] for x in public.get(span[0], ())))
            kind = is_data, missed, FOREIGN in dict(value.pointers)
            (path, start, stop), last = runs[-1] if runs else (span, None)
            if last and is_fixed and (path, stop, last[1:]) == (*span[:2], kind):
                runs[-1] = (path, start, span[2]), last
            else:
                runs.append((span, Left(by(labels), *kind)))
    return runs


def recalled(summary: Summary, decided: Mapping[Source, bool]) -> int:
    """The labels of a reader's copy that stand for what was left. A sweep reads bytes that the original did not."""
    secret = [source for source, is_public in decided.items() if not is_public]

    def is_left(source: Source) -> bool:
        if source in decided or source.kind not in IN_MEMORY:
            return not decided.get(source, True)
        if source.kind == "reach":
            return any(source.root in x.root.lineage() for x in secret)
        return any(x.kind != "reach" and x.root == source.root and _meet(x, *source[2:]) for x in secret)

    return summary.labels.where(is_left) if secret else 0


def _meet(source: Source, start: int, stop: int) -> bool:
    return source.start < stop and start < source.stop


def _is_wide(span: Span) -> bool:
    return span[2] - span[1] > KNOWN_EXTENT


def overlap(path: Path, source: Source, span: Span) -> bool:
    way, start, stop = span
    if len(path) > len(way) or any(a != b and FAR not in (a, b) for a, b in zip(path, way, strict=False)):
        return False
    return source.kind == "reach" or (len(path) == len(way) and _meet(source, start, stop))


def hits(reader: Summary, source: Source, span: Span, left: Left) -> bool:
    """As within a function, a store of unknown extent misses a field that serves as a pointer, a count or a mode."""
    if source.kind != "field" or source.start == span[1]:
        return True
    label, uses = reader.labels.existing(source), reader.uses
    if label & uses.computed and not (
        label & (uses.lengths | uses.counts | uses.index) or uses.is_pointer(source.pointees)
    ):
        return True  # it is taken apart, as an exponent is
    if source[2:] in left.missed:
        return not (label & uses.lengths or uses.is_bookkeeping(label, source.pointees))
    return not (_is_wide(span) and is_bookkeeping(reader, source))


def is_unwritten(reader: Summary, path: Path, source: Source, views: Iterable[tuple[Path, ObjectLayout]]) -> bool:
    """Whether a length or mode has no writer among the views of its object, each of what lies behind a path.

    Only a store of unknown extent can then have filled it, as when a message is decrypted with its header.
    """
    if source.kind != "field" or reader.uses.is_pointer(source.pointees):
        return False
    for way, view in views:
        arrays = view.summary.labels.where(lambda x: x.kind in ("span", "reach"))
        data = arrays | view.summary.uses.mixed & ~view.summary.uses.lengths
        plain = (span for span, value, is_fixed in view.writes if is_fixed and not direct(value.labels) & data)
        if any(overlap(path, source, ((*way, *where), start, stop)) for where, start, stop in plain):
            return False
    return True


def overrun(layout: ObjectLayout, secret: int) -> Iterator[tuple[Path, Source, Passed]]:
    """The fields that steer a function, and that its own stores of a secret were taken to miss.

    One that says how far such a store goes lies outside it.
    """
    summary = layout.summary
    known = ((span, x) for span, x, is_fixed in layout.writes if not (is_fixed or FOREIGN in dict(x.pointers)))
    wide = [(span, x.labels) for span, x in known if either(x.labels) & secret]
    for path, source in layout.reads if wide else ():
        label = summary.labels.existing(source)
        stored = union(labels for span, labels in wide if span[1] <= 0 and overlap(path, source, span))
        if stored and label & summary.relevant & ~secret & ~either(stored):
            yield path, source, left_by(summary, either(stored) & secret)


def clashes(reader: ObjectLayout, way: Path, left: dict[Span, Left]) -> bool:
    """Whether it takes for a pointer what the writer fills with data, if it is a view of what lies at `way`."""
    is_followed = reader.summary.uses.pointers.get
    pointers = [(path, x) for path, x in reader.reads if x.kind == "field" and any(map(is_followed, x.pointees))]
    return any(
        what.is_data and overlap((*way, *path), source, span) and source[2:] not in what.missed
        for path, source in pointers
        for span, what in left.items()
    )
