"""Secrets that an entry point leaves in its caller's memory, and the exports that may read them there.

The file seldom shows that two functions get the same object, so this goes by what each does with its arguments.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from vectbin.analysis.domain.labels import direct, either, union
from vectbin.analysis.domain.place_names import argument_index, argument_root
from vectbin.analysis.domain.roots import FAR
from vectbin.analysis.interproc.summary import EntrySecrets, Summary
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.layouts import IN_MEMORY, LARGE, OPEN_ENDED, ObjectLayout, Path, Relatives, Span

_MOST_READERS = 6
_SMALLEST_KEY, _SMALLEST_SCHEDULE = 8, 128
_LONGEST_UNROLLED = 1024
"""The bytes of a buffer that an unrolled loop may write at fixed offsets."""


class Unfollowed(NamedTuple):
    """A secret that `writer` leaves behind, and that no reader was analysed with."""

    writer: ObjectLayout
    readers: list[int]


def unfollowed(
    relatives: Relatives, secret: Mapping[Summary, int], declared: Mapping[Summary, EntrySecrets]
) -> Iterator[Unfollowed]:
    """`secret` has the secret labels of each entry point."""
    analysed = [layout for summary in secret for layout in relatives.layouts(summary).values()]
    left = {layout: _left(layout, secret[layout.summary], declared[layout.summary].pointers) for layout in analysed}

    def follows(writer: ObjectLayout, reader: ObjectLayout) -> bool:
        read = _read(reader, left[writer]) & secret[reader.summary]
        return writer.summary is not reader.summary and _uses(reader, read) and fits(relatives, writer, reader)

    for writer in (x for x in analysed if left[x] and _may_be_handle(x, relatives.layouts(x.summary).values())):
        # Naming a set-up and a reader under `functions` sets the scope. Naming a secret asks for all its readers.
        partners = [x.summary.function.address for x in analysed if follows(writer, x) or follows(x, writer)]
        if partners and declared[writer.summary].inferred:
            continue
        address, readers, fillers = writer.summary.function.address, list[int](), list[int]()
        is_copy, shared = _is_copy(writer), partial(relatives.shared_words, address)
        closest = max((len(shared(partner)) for partner in partners), default=0)
        families = [shared(partner) for partner in partners if len(shared(partner)) == closest]
        for function in relatives.of(address):
            is_named = bool(shared(function))
            is_plain = writer.position and writer.size <= LARGE and not (is_copy or _marks(writer) or _nested(writer))
            if len(readers) == _MOST_READERS or (is_plain and not is_named):
                break
            if families and not any(family <= shared(function) for family in families):
                continue  # it is of another family than the readers that were named
            if (summary := relatives.summary(function)) is None:
                readers += [function] * (is_named and not is_plain)
                continue
            if any(follows(writer, other) for other in analysed if other.summary is summary):
                continue
            unseen = _shown_outside(summary, secret) if partners else summary.relevant
            unseen &= ~(secret[summary] | declared[summary].public if summary in secret else 0)
            reads = {x: _read(x, left[writer]) for x in relatives.layouts(summary).values()}
            may_be_any = is_copy and not (summary in secret and declared[summary].inferred)
            leaking = (x for x, read in reads.items() if read & unseen)
            fitting = [x for x in leaking if fits(relatives, writer, x) or (may_be_any and _stays_within(writer, x))]
            if fitting and not _is_sibling(relatives, writer, summary):
                (readers if any(_uses(x, reads[x]) for x in fitting) else fillers).append(function)
        if readers or (fillers and not partners):
            yield Unfollowed(writer, readers or fillers[:_MOST_READERS])


def _shown_outside(summary: Summary, entries: Container[Summary]) -> int:
    """The labels that a function shows an observer, other than through the entry points that it calls."""
    passed = (mine for call in summary.calls if call.callee not in entries for mine in call.passed.values())
    return either(union(summary.observed.values()) | union(passed))


def _left(layout: ObjectLayout, secret: int, pointers: Container[int | None]) -> list[Span]:
    """The bytes that get a secret, and those behind another of the `pointers` that the object is made to point to."""
    # What is only rearranged in place was as secret before the call.
    secret &= ~sum(layout.summary.labels.existing(source) for _, source in layout.reads)
    found = [span for span, value, _ in layout.writes if either(value.labels) & secret]
    for (root, _), path in layout.parts.items():
        if (other := argument_root(root)) and other != layout.root and argument_index(other) in pointers:
            found.append((path, 0, FAR))
    return found


def _read(layout: ObjectLayout, spans: list[Span]) -> int:
    """The labels under which a function reads any of these bytes."""
    found = 0
    for path, source in layout.reads:
        for where, start, stop in spans:
            leads_there = source.kind == "reach" and where[: len(path)] == path
            if leads_there or (where == path and source.start < stop and start < source.stop):
                found |= layout.summary.labels.existing(source)
                break
    return found


def _uses(layout: ObjectLayout, labels: int) -> bool:
    """Whether they reach a result. A key set-up also reads its schedule, but only to fill it."""
    summary, own = layout.summary, {root for root, _ in layout.parts}
    results = (value.labels for root, _, _, value in summary.stores() if root not in own)
    return any(either(found) & labels for found in (summary.uses.results, *results))


def _may_be_handle(layout: ObjectLayout, others: Iterable[ObjectLayout]) -> bool:
    """Whether it may be more than an output buffer. `others` are those of the same function."""
    claims, existing = claims_of(layout.summary), layout.summary.labels.existing
    if _marks(layout) or _nested(layout) or any(existing(source) & claims.lengths for _, source in layout.reads):
        return True
    uses = layout.summary.uses
    filled = [value.labels for (_, start, stop), value, _ in layout.writes if start <= 0 < OPEN_ENDED <= stop]
    is_copy = all(direct(labels) and not direct(labels) & uses.computed for labels in filled)
    is_buffer = claims.lengths & claims.values and layout.size <= _LONGEST_UNROLLED and not is_copy
    if is_buffer or uses.pointers.get(layout.root) is False:
        return False
    is_under_a_key = any(x.size > LARGE or any(path for path, _ in x.reads) for x in others if x is not layout)
    return layout.size > LARGE or not is_under_a_key


def _marks(layout: ObjectLayout) -> set[Span]:
    """The fields beside the data that get a pointer, a constant or an argument's value."""
    data = layout.summary.labels.where(lambda source: argument_root(source.root))
    plain = (span for span, value, is_fixed in layout.writes if is_fixed and not either(value.labels) & data)
    return {span for span in plain if span[2] - span[1] >= 4}


def _nested(layout: ObjectLayout) -> set[Path]:
    return {path for (path, _, _), _, _ in layout.writes if path}


def _is_open(layout: ObjectLayout) -> bool:
    stops = [*(x.stop for path, x in layout.reads if not path), *(span[2] for span, _, _ in layout.writes)]
    return max(stops, default=0) >= OPEN_ENDED


def _is_last(relatives: Relatives, layout: ObjectLayout) -> bool:
    others = relatives.layouts(layout.summary).values()
    return layout.position > 0 and not any(x.position > layout.position and x.size > 0 for x in others)


def fits(relatives: Relatives, writer: ObjectLayout, reader: ObjectLayout) -> bool:
    """Whether the two look like one type of structure."""
    is_named = bool(relatives.shared_words(writer.summary.function.address, reader.summary.function.address))
    is_first = writer.position == reader.position == 0
    same_place = writer.position == reader.position or all(_is_last(relatives, x) for x in (writer, reader))
    shares_a_field = any(span[:2] != ((), 0) or same_place or is_named for span in _marks(writer) & reader.fields)
    if shares_a_field or _nested(writer) & {path for path, _ in reader.reads}:
        return True
    if min(writer.size, reader.size) > LARGE:
        return is_named or same_place or writer.size == reader.size >= _SMALLEST_SCHEDULE
    if _is_open(writer) and reader.size > LARGE:
        return is_named or same_place
    if _is_open(reader) and writer.size > LARGE:
        return is_first or (is_named and same_place)
    if _is_open(writer) and _is_open(reader):
        return False
    read = max((source.stop for _, source in writer.reads if source.stop < OPEN_ENDED), default=0)
    is_block = read >= writer.size > 0  # it is changed in place
    return (is_first and (is_named or not is_block)) or (is_named and same_place and writer.size == reader.size)


def _is_copy(layout: ObjectLayout) -> bool:
    """Whether the function only copies bytes there. It has then made no result, and keeps them for a later call."""
    summary = layout.summary
    data = summary.labels.where(lambda source: source.kind in IN_MEMORY)
    stored = [either(value.labels) & data for _, value, _ in layout.writes]
    used = either(union(summary.observed.values()) | summary.uses.computed)
    is_a_key = layout.size >= _SMALLEST_KEY or _is_open(layout)
    return is_a_key and any(stored) and not any(labels & used for labels in stored)


def _stays_within(writer: ObjectLayout, reader: ObjectLayout) -> bool:
    """Unknown code that the reader calls may reach any byte, so only its own reads count then."""
    own = [x for path, x in reader.reads if not path]
    is_lent = any(x.kind == "reach" for x in own) and any(x.kind != "reach" for x in own)
    is_short = is_lent and all(x.kind == "reach" or x.stop <= writer.size for x in own)
    return _is_open(writer) or is_short or (reader.size <= writer.size and not _is_open(reader))


def _is_sibling(relatives: Relatives, writer: ObjectLayout, other: Summary) -> bool:
    """Whether both work in place on a block, as encryption and decryption do, under a key that neither changes."""
    mine, theirs = (
        {(x.position, x.size, bool(x.writes)) for x in relatives.layouts(summary).values() if x.size}
        for summary in (writer.summary, other)
    )
    return mine == theirs and len(mine) > 1 and writer.size <= LARGE and bool(writer.reads)
