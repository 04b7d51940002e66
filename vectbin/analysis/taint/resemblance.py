"""Whether two functions look as if they got one kind of object: the last resort, where the file does not show it."""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import partial

from vectbin.analysis.domain.labels import direct, either, indirect, union
from vectbin.analysis.domain.place_names import argument_root, by_value
from vectbin.analysis.domain.roots import FOREIGN, ZERO, Kind, Root
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.layouts import IN_MEMORY, LARGE, OPEN_ENDED, ObjectLayout, Path, Relatives, Span
from vectbin.support.grouping import grouped

_SMALLEST_KEY, _SMALLEST_BLOCK, _SMALLEST_SCHEDULE = 8, 16, 128
_HELPER = 1000
"""The instructions, with its callees', up to which a function may be one that copies or mixes any buffer."""
_LONGEST_UNROLLED = 1024
"""The bytes of a buffer that an unrolled loop may write at fixed offsets."""


def resembling(relatives: Relatives, writer: ObjectLayout, views: Sequence[ObjectLayout]) -> list[ObjectLayout]:
    """A plain copy of a key fits whatever stays within it. A short result fits only a function with a like name."""
    address, is_copy = writer.summary.function.address, only_copies(writer)
    is_plain = writer.position and writer.size <= LARGE and not (is_copy or _marks(writer) or _nested(writer))
    # Unknown code is taken to write behind every register.
    is_seen = any(FOREIGN not in dict(value.pointers) for _, value, _ in writer.writes)
    found = [
        view
        for view in views
        if (is_seen and not is_plain) or relatives.shared_words(address, view.summary.function.address)
        if fits(relatives, writer, view) or (is_copy and _stays_within(writer, view))
        if not (_is_sibling(relatives, writer, view.summary) or _is_message(writer, view))
    ]
    if writer.size > LARGE and not any(view.reads for view in found):
        # A schedule is made to be read. One that is walked for a given number of rounds looks like any input buffer.
        walked = (view for view in views if view.reads and _is_open(view) and not view.writes)
        found += [view for view in walked if relatives.are_one_family(address, view.summary.function.address)]
    # A pointer to a length shares its one field with many a structure.
    large = {view.summary for view in found if min(view.size, writer.size) > LARGE}
    found = [x for x in found if x.summary not in large or x.size > _SMALLEST_KEY or _is_open(x)]
    foreign = list(_of_other_variants(relatives, writer, found))
    found = [view for view in found if view not in foreign]
    roles = _roles(relatives, writer)
    shown = {x.summary for x in found if roles & _roles(relatives, x)}
    found = [view for view in found if view.summary not in shown or roles & _roles(relatives, view)]
    family = [view for view in found if relatives.are_one_family(address, view.summary.function.address)]
    if relatives.only_neighbours and any(view.reads for view in family):
        # In a large library, a mode that has a cipher's name in its own keeps that cipher's key inside a larger object.
        return [view for view in found if view in family or view.size == writer.size]
    others = grouped((x for x in found if x not in family), lambda x: relatives.family(x.summary.function.address))
    own = {x.function.address for x in callers_first([writer.summary, *(view.summary for view in family)])}
    apart = [x for some in others.values() if _keep_to_themselves(some, writer, views, relatives, own) for x in some]
    return [view for view in found if view not in apart] if any(view.reads for view in family) else found


def _of_other_variants(relatives: Relatives, writer: ObjectLayout, views: list[ObjectLayout]) -> Iterator[ObjectLayout]:
    """Those named after a twin of the writer that sets up an object of another size, as another hash's MAC does.

    The writer must have a reader that is named after itself.
    """

    def named(word: str, other: str) -> list[ObjectLayout]:
        has = ((x, partial(relatives.has_word, x.summary.function.address)) for x in views)
        return [view for view, has_word in has if has_word(word) and not has_word(other)]

    for twin in (x for x in views if x.writes and x.position == writer.position and x.size != writer.size):
        words = relatives.differing_words(writer.summary.function.address, twin.summary.function.address)
        if words and any(view.reads for view in named(*words)):
            yield from named(*reversed(words))


def _roles(relatives: Relatives, view: ObjectLayout) -> set[tuple[int, Root]]:
    """The callees that it is passed to, but for helpers. That tells which argument of a function is like another's."""
    found = set()
    for call in view.summary.calls:
        for root, theirs in relatives.layouts(call.callee).items():
            passed = call.arguments[theirs.position : theirs.position + 1] if root.kind is Kind.INPUT else ()
            is_passed = any((view.root, ZERO) in value.pointers for value in passed)
            if is_passed and not (_is_buffer(theirs) and relatives.is_small(call.callee.function.address, _HELPER)):
                found.add((call.callee.function.address, root))
    return found


def is_text(view: ObjectLayout) -> bool:
    return _is_open(view) and _is_buffer(view)


def is_lent_text(view: ObjectLayout) -> bool:
    """Whether it is a short buffer that is gone through, and that unknown code may then reach."""
    return is_text(view) and view.size <= LARGE and {x.kind for _, x in view.reads} >= {"span", "reach"}


def _is_buffer(view: ObjectLayout) -> bool:
    """Whether it is a block, or is gone through from its start, and shows no structure."""
    is_walked = _is_open(view) and not any(stop - start >= 4 and start >= LARGE for _, start, stop in view.fields)
    return (view.size <= LARGE or is_walked) and not any(path for path, _, _ in view.fields)


def _only_fills(view: ObjectLayout) -> bool:
    """A field that is stored on some paths only is read too, but for nothing."""
    summary = view.summary
    return not any(summary.labels.existing(x) & (summary.relevant | summary.uses.computed) for _, x in view.reads)


def _is_message(writer: ObjectLayout, view: ObjectLayout) -> bool:
    """Whether it is a plain buffer of a function that calls the writer with an object on its own stack."""
    if not _is_open(view) or view.size > LARGE or _nested(view) or any(path for path, _ in view.reads):
        return False
    calls = (x for summary in callers_first([view.summary]) for x in summary.calls)
    given = (x.arguments[writer.position : writer.position + 1] for x in calls if x.callee is writer.summary)
    return any(root.is_local for values in given for value in values for root, _ in value.pointers)


def _keep_to_themselves(
    family: list[ObjectLayout],
    writer: ObjectLayout,
    views: Iterable[ObjectLayout],
    relatives: Relatives,
    functions: Set[int],
) -> bool:
    """Whether a family of functions has a set-up of its own for the object, and calls none of the `functions`."""
    first, read = family[0].summary.function.address, set[Span]().union(*(view.fields for view in family if view.reads))
    kin = (view for view in views if relatives.are_one_family(first, view.summary.function.address))
    has_set_up = any(_only_fills(view) and _replaces(view, writer) and view.fields & read for view in kin)
    return has_set_up and functions.isdisjoint(x.function.address for x in callers_first(v.summary for v in family))


def _replaces(view: ObjectLayout, writer: ObjectLayout) -> bool:
    """Whether it stores over some of the writer's data, as a function that only sets an IV does not."""
    data = [span for span, value, _ in writer.writes if value.labels]
    return any(x[0] == y[0] and x[1] < y[2] and y[1] < x[2] for x, _, _ in view.writes for y in data)


def is_context_of(relatives: Relatives, writer: ObjectLayout, reader: ObjectLayout) -> bool:
    """Whether what looks like an output buffer is a large structure to a function of the same family."""
    functions = (x.summary.function.address for x in (writer, reader))
    return relatives.are_one_family(*functions) and reader.size > LARGE and not _is_open(reader)


def is_schedule(layout: ObjectLayout) -> bool:
    """Whether it looks as what a key set-up leaves: a first argument of fixed size."""
    return layout.position == 0 and layout.size >= _SMALLEST_BLOCK and not _is_open(layout)


def is_derived_key(layout: ObjectLayout, secret: int, is_shown: bool) -> bool:
    """Whether it is filled from a secret and no other data, by a function that does nothing else of note.

    One that `is_shown`, by sites of its own, must fill an array, and only at public offsets. Unless that is a
    schedule, it must do more than pick some of its input, or scale it by an argument.
    """
    summary, uses = layout.summary, layout.summary.uses
    stored = union(value.labels for _, value, _ in layout.writes)
    if either(stored) & other_data(summary, layout.root) & ~secret:
        return False
    scatters = bool(stored & indirect(secret & uses.index & ~uses.table_index))
    is_computed = bool((direct(stored) & (uses.computed | uses.control) | either(stored) & uses.table_index) & secret)
    divided = union(labels for (_, channel), labels in summary.observed.items() if channel == "division")
    is_scaled = bool(direct(stored & divided) & ~secret)
    is_derived = is_computed and not is_scaled and _only_fills(layout)
    return not is_shown or (
        (is_derived or (layout.size >= _SMALLEST_SCHEDULE and not _is_open(layout))) and not scatters
    )


def is_fresh(layout: ObjectLayout) -> bool:
    """Whether it has a fixed size that would do for a key, and the function has no use for what it held."""
    return layout.size >= _SMALLEST_KEY and _only_fills(layout) and not _is_open(layout)


def other_data(summary: Summary, own: Root | None = None) -> int:
    """The labels of what lies behind its arguments, but for one."""
    return summary.labels.where(lambda x: x.kind in IN_MEMORY and argument_root(x.root) not in (None, own))


def is_block(view: ObjectLayout) -> bool:
    return _is_buffer(view) and not _is_open(view)


def has_state(layout: ObjectLayout) -> bool:
    """Whether the function's next call may be handed the same object, and find there what this one left."""
    return bool(_marks(layout) or _nested(layout)) or (layout.position == 0 and layout.size > LARGE)


def may_be_handle(layout: ObjectLayout, others: Iterable[ObjectLayout], lengths: int, has_a_key: bool) -> bool:
    """Whether it may be more than an output buffer. `others` are those of the same function.

    `lengths` has the labels of its lengths. With `has_a_key`, one of the others is known to be a handle.
    """
    labels = layout.summary.labels
    if layout.root.kind is not Kind.INPUT:  # the function hands it out
        return True
    if _marks(layout) or _nested(layout) or any(labels.existing(source) & lengths for _, source in layout.reads):
        return True
    uses = layout.summary.uses
    filled = [value.labels for (_, start, stop), value, _ in layout.writes if start <= 0 < OPEN_ENDED <= stop]
    is_copy = all(direct(stored) and not direct(stored) & uses.computed for stored in filled)
    is_buffer = (
        lengths & labels.where(lambda x: by_value(x) is not None)
        and _is_open(layout)
        and layout.size <= _LONGEST_UNROLLED
        and not is_copy
    )
    if is_buffer or uses.pointers.get(layout.root) is False:
        return False
    is_under_a_key = any(x.size > LARGE or any(path for path, _ in x.reads) for x in others if x is not layout)
    return layout.size > LARGE or not (is_under_a_key or (has_a_key and not only_copies(layout)))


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


def fits(relatives: Relatives, writer: ObjectLayout, reader: ObjectLayout, are_kin: bool = False) -> bool:
    """Whether the two look like one type of structure. With `are_kin`, their functions are known to go together."""
    is_named = are_kin or bool(relatives.shared_words(writer.summary.function.address, reader.summary.function.address))
    is_first = writer.position == reader.position == 0
    same_place = writer.position == reader.position or all(_is_last(relatives, x) for x in (writer, reader))
    shares_a_field = any(span[:2] != ((), 0) or same_place or is_named for span in _marks(writer) & reader.fields)
    if shares_a_field or _nested(writer) & {path for path, _ in reader.reads}:
        return True
    is_array = reader.writes and not (reader.fields or _is_open(reader) or _is_open(writer))
    if is_array and not is_named and reader.size > 2 * writer.size > 2 * LARGE:
        return False  # it stores all over an array that is far longer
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


def only_copies(layout: ObjectLayout) -> bool:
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
