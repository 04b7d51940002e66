"""What an entry point's function pointers may be, going by what the file stores in objects of their class."""

from collections.abc import Iterator

from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import ANYWHERE, FOREIGN, NUMBER, ZERO, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.pointers import ANY_CODE, MOST_NESTED_POINTERS, OTHER_CODE, Target, Targets, targets_of
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint import resemblance
from vectbin.analysis.taint.classes import ObjectClasses
from vectbin.analysis.taint.layouts import OPEN_ENDED, ObjectLayout, Path, path_of


def entry_targets(classes: ObjectClasses, general: Summary) -> Targets:
    """For each pointer behind an argument that a function calls, if the file puts any function of its own there."""
    summary, known = general, dict[Root, frozenset[Target]]()
    for _ in range(MOST_NESTED_POINTERS):
        held = {root: _Pointer(classes, summary, root).targets() for root in sorted(summary.open_calls)}
        more = {root: found for root, found in held.items() if any(isinstance(target, int) for target in found)}
        special = classes.summarizer.under(general.function.address, known | more) if more else None
        if special is None or special is general:
            break
        summary, known = special, known | more
    return known


class _Pointer:
    def __init__(self, classes: ObjectClasses, caller: Summary, root: Root) -> None:
        self._classes, self._caller, self._root, self._path = classes, caller, root, path_of(root)
        self._tables = classes.program.pointer_tables

    def targets(self) -> frozenset[Target]:
        classes, function, top = self._classes, self._caller.function.address, argument_root(self._root)
        if top is None or not self._path:
            return frozenset()
        reader, found = classes.relatives.layouts(self._caller)[top], set[Target]()
        summaries = filter(None, map(classes.summary, (function, *classes.candidates(function))))
        for writer in (view for summary in summaries for view in classes.views(summary)):
            stored = set(self._stored(writer, is_whole=writer.size >= reader.size))
            # To store one of the file's functions at just that place is evidence enough.
            is_shown = any(isinstance(target, int) for target in stored)
            if is_shown or (stored and resemblance.fits(classes.relatives, writer, reader)):
                found |= stored
        is_complete = classes.compares_all and not (classes.unexamined(function) or classes.program.image.is_program)
        found = found or {ANY_CODE}
        # The file's own callers may build objects that none of theirs gets to see.
        for facts in (facts for address, facts in classes.summarizer.done if address == function):
            found.update(target for place, fact in facts if place == self._root for target in targets_of(fact))
        return frozenset(found if is_complete else {*found, OTHER_CODE})

    def _stored(self, writer: ObjectLayout, is_whole: bool) -> Iterator[Target]:
        """The targets behind the pointers on the path that `writer` stores. If it `is_whole`, it may be a copy."""
        path = self._path
        for (way, start, stop), value, is_fixed in writer.writes:
            if len(way) >= len(path) or way != path[: len(way)]:
                continue
            offset, rest = path[len(way)], path[len(way) + 1 :]
            if offset == ANYWHERE:
                yield from (x for root, at in value.pointers if root.in_file for x in self._from(root, at, rest))
                yield OTHER_CODE
            elif is_fixed and (start, stop) == (offset, offset + 8):
                yield from self._held(writer, value, rest, is_whole)
            elif not is_fixed and start <= offset < stop < start + OPEN_ENDED and not writer.summary.open_calls:
                yield from [ANY_CODE] * bool(value.labels or value.pointers)

    def _held(self, writer: ObjectLayout, value: Value, rest: Path, is_whole: bool) -> Iterator[Target]:
        for root, reach in value.parts:
            if root.in_file:
                yield from self._from(root, reach, rest)
            elif root.kind is Kind.IMPORT and not rest:
                yield root.key
            elif top := argument_root(root):
                if (*path_of(root), *rest) != self._path or not (top == writer.root or is_whole):
                    yield ANY_CODE
            elif root is NUMBER or root == FOREIGN:
                # A null pointer is never called. What a call through the object's own pointers may store is no news.
                is_null = root is NUMBER and (reach == ZERO or not value.labels)
                yield from [ANY_CODE] * (not is_null and not writer.summary.open_calls)
            elif all(root != part for part, _ in writer.parts):
                yield ANY_CODE

    def _from(self, root: Root, reach: Range, rest: Path) -> Iterator[Target]:
        """Where the pointers at the offsets `rest` lead from an address in the file."""
        address, summarizer = root.key + reach.low, self._classes.summarizer
        if not rest:
            yield from [address] * self._tables.is_function(address)
            return
        first, step = (address, 0) if rest[0] == ANYWHERE else (address + rest[0], reach.step)
        slots = [first] if reach.exact and rest[0] != ANYWHERE else self._tables.column(first, step) or []
        if not slots or not summarizer.program.image.is_read_only(first, slots[-1] + 8):
            yield OTHER_CODE
        for target, at in (x for slot in slots for x in summarizer.constants.entries(Range(slot, slot, 0), 8).pointers):
            if target.in_file:
                yield from self._from(target, at, rest[1:])
            else:
                yield target.key if target.kind is Kind.IMPORT and not rest[1:] else OTHER_CODE
