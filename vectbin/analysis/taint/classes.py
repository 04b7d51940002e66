"""Object classes: which arguments and results of different functions are the same kind of object.

A function's view of an object is an `ObjectLayout`. `ObjectClasses.members` gives the other views of the same class,
each with its evidence, and the `writes` of those are what the file stores there. The file may show the link, and as a
last resort an export's name or layout fits. Summaries are made without regard to classes, so none is ever invalidated.
"""

from collections.abc import Collection, Container, Iterable, Iterator
from enum import Enum
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import GLOBALS, SHARED_HEAP, Kind, Root
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import FollowedCall, Summary
from vectbin.analysis.taint import resemblance
from vectbin.analysis.taint.layouts import LARGE, ObjectLayout, Path, Relatives, Span, path_of
from vectbin.analysis.taint.variables import VariableUsers
from vectbin.ir.registers import ARGUMENTS, RAX

_LARGEST_MEMBER = 16_000
"""The instructions, with its callees', up to which a function is summarised to see what it does with an object."""
_POINTER = 8
_ANY_POSITION = 256
_FEW_EXPORTS = 32
_MOST_CALLERS = 16


class Link(Enum):
    """Why a function is taken to get an object, best first."""

    BESIDE = "its address is stored in the object"
    PASSED = "a caller passes the object to both"
    LISTED = "one table lists both"
    FITS = "its name or its layout fits"


class Member(NamedTuple):
    layout: ObjectLayout
    link: Link
    path: Path = ()
    """The pointers that lead from the object that was asked about to the one that this is a view of."""

    @property
    def function(self) -> int:
        return self.layout.summary.function.address


class ObjectClasses:
    def __init__(self, summarizer: Summarizer, entries: Collection[int]) -> None:
        self.summarizer, self.program, self._entries = summarizer, summarizer.program, entries
        self.relatives = Relatives(summarizer, entries)
        self.members, self.views, self.summary = cache(self._members), cache(self._views), cache(self._summary)

    @cached_property
    def compares_all(self) -> bool:
        """Whether every export is a candidate for every class."""
        return not self.relatives.only_neighbours or len(self._exports) <= _FEW_EXPORTS

    def candidates(self, function: int) -> list[int]:
        """The other functions through which a caller may hand in or get the same object, the likeliest first."""
        relatives = self.relatives
        family = (other for other in self._exports if self.compares_all or relatives.are_one_family(function, other))
        start = self.program.image.entry if self.program.image.is_program else None  # nobody calls that
        return [other for other in dict.fromkeys((*relatives.of(function), *family)) if other not in (function, start)]

    def unexamined(self, function: int) -> list[int]:
        """The candidates that have no summary, so that nothing is known of their arguments."""
        return [other for other in self.candidates(function) if self.summary(other) is None]

    def _summary(self, function: int) -> Summary | None:
        is_worth_it = function in self._entries or self.relatives.is_small(function, _LARGEST_MEMBER)
        return self.summarizer.attempt(function) if is_worth_it else None

    def _views(self, summary: Summary) -> list[ObjectLayout]:
        """Of its arguments, its result, and the allocations that it hands out through an argument."""
        found = list(self.relatives.layouts(summary).values())
        found += self._other_results(summary, {x.root for x in found})
        for slot in [x for x in found if x.size == _POINTER]:
            allocated = {part: path for part, path in slot.parts.items() if argument_root(part[0]) != slot.root}
            part = _part(ObjectLayout(summary, slot.root, 0, allocated), (0,))
            found += [part] if part and part.root.kind is Kind.HEAP else []
        return found

    def _other_results(self, summary: Summary, known: Container[Root]) -> Iterator[ObjectLayout]:
        """A variable whose address it returns, or an allocation that it returns some place in, as after aligning."""
        result, image = summary.exit.registers.get(RAX), self.program.image
        for root, reach in result.pointers if result else ():
            start = max(reach.low, 0)
            if root.kind is Kind.HEAP and root not in known:
                yield ObjectLayout(summary, root, 0, {(root, start): ()})
            elif root.in_file and not image.is_read_only(address := root.key + start, address + 1):
                view = ObjectLayout(summary, root, 0, {(GLOBALS, address): ()})
                size = (self.program.data_objects.around(address) or range(0)).stop - address
                view.writes = [write for write in view.writes if write[0][2] > 0 and write[0][1] < size]
                yield view

    def _members(self, layout: ObjectLayout) -> list[Member]:
        """Each view once, under its best link. The layout's own function is left out."""
        listed, function = list(self._listed(layout)), layout.summary.function.address
        is_private = listed and function not in self.program.exports  # its callers get it from that table
        alike = [*self._passed(layout), *listed]
        is_shown = not self.compares_all and layout.size > LARGE and any(x.layout.reads for x in alike)
        fitting = () if is_private else self.fitting(layout)
        alike += [x for x in fitting if not (is_shown and resemblance.is_lent_text(x.layout))]
        found: dict[tuple[int, Root, Path], Member] = {}
        for member in (*self._beside(layout, [layout, *(x.layout for x in alike)]), *alike):
            if member.function != function:
                found.setdefault((member.function, member.layout.root, member.path), member)
        return list(found.values())

    def _beside(self, layout: ObjectLayout, writers: list[ObjectLayout]) -> Iterator[Member]:
        """Such a function gets the object, or one that it points to, as a callback gets its context.

        Where the file makes the call itself, its summaries show what is passed.
        """
        parts = {path: part for path in sorted(set(layout.parts.values())) if (part := _part(layout, path))}
        called = {path_of(x) for view in writers for x in view.summary.open_calls if argument_root(x) == view.root}
        uncalled = dict.fromkeys(function for path, function in self._held(writers) if path not in called)
        pointers = pointer_fields(writers)
        for function, (path, part) in product(uncalled, parts.items()):
            taken = self._taken_as(part, function, range(_ANY_POSITION))
            yield from (Member(x, Link.BESIDE, path) for x in taken if not _splits_one(x, path, pointers))

    def _passed(self, layout: ObjectLayout) -> Iterator[Member]:
        address = layout.summary.function.address
        callers = sorted(self._users.callers([address]) - {address} - self._above_libc)[:_MOST_CALLERS]
        for caller in filter(None, (self.summary(at) for at in callers if self.relatives.is_small(at))):
            own = (call for call in caller.calls if call.callee.function.address == address)
            given = {name for call in own for name in _given(layout, call)}
            # A callee that was also handed a function only passes the object on to that.
            for call in (call for call in caller.calls if not call.callee.facts):
                for location, value in zip(ARGUMENTS, call.arguments, strict=True):
                    theirs = self.relatives.layouts(call.callee).get(Root(Kind.INPUT, location))
                    if theirs and any((root, reach.low) in given for root, reach in value.pointers if reach.exact):
                        yield Member(theirs, Link.PASSED)

    def _listed(self, layout: ObjectLayout) -> Iterator[Member]:
        tables = self.program.pointer_tables
        for table in tables.listing(layout.summary.function.address):
            for function in tables.functions_in(table).values():
                yield from (Member(x, Link.LISTED) for x in self._taken_as(layout, function, [layout.position]))

    def fitting(self, layout: ObjectLayout) -> Iterator[Member]:
        summaries = filter(None, map(self.summary, self.candidates(layout.summary.function.address)))
        views = [view for summary in summaries for view in self.views(summary)]
        return (Member(view, Link.FITS) for view in resemblance.resembling(self.relatives, layout, views))

    def _taken_as(self, layout: ObjectLayout, function: int, otherwise: Container[int]) -> list[ObjectLayout]:
        """Which arguments of a function may be the object. If none fits, those at the positions `otherwise` may."""
        summary = self.summary(function) if self.program.callee_at(function).address == function else None
        views = self.views(summary) if summary else []
        fitting = [x for x in views if resemblance.fits(self.relatives, layout, x, are_kin=True)]
        if readers := [x for x in fitting if x.reads]:
            # A chaining value or a counter fits a context of unknown length too.
            has_best = any(x.position == layout.position for x in readers)
            return [x for x in fitting if not has_best or x.position == layout.position or x.size > LARGE]
        return [x for x in views if x in fitting or x.position in otherwise]

    def held(self, layout: ObjectLayout) -> list[int]:
        """The functions that the file stores in objects of a class, itself or by way of a table."""
        writers = [layout, *(member.layout for member in self.members(layout) if member.link is not Link.BESIDE)]
        return list(dict.fromkeys(function for _, function in self._held(writers)))

    def too_large(self, layout: ObjectLayout) -> list[int]:
        """The functions that may get the object, going by what can be told without a summary, and that have none."""
        tables, address = self.program.pointer_tables, layout.summary.function.address
        shown = [
            *self.held(layout),
            *(x for table in tables.listing(address) for x in tables.functions_in(table).values()),
        ]
        is_kin = self.relatives.shared_words
        named = (x for x in self.unexamined(address) if self.compares_all or is_kin(address, x))
        is_object = layout.root.kind is not Kind.INPUT or layout.root in layout.summary.uses.pointers
        callers = sorted(self._users.callers([address]) & self._above_libc - {address}) if is_object else []
        found = dict.fromkeys((*callers, *(x for x in shown if self.summary(x) is None), *named))
        return [function for function in found if function not in self._entries]  # such a one is a finding itself

    def _held(self, writers: list[ObjectLayout]) -> Iterator[tuple[Path, int]]:
        """Each with the pointers that lead to it."""
        tables = self.program.pointer_tables
        for (path, start, _), value, _ in (write for writer in writers for write in writer.writes):
            for address in (root.key + max(reach.low, 0) for root, reach in value.pointers if root.in_file):
                listed = (((offset,), function) for offset, function in tables.functions_in(address).items())
                found = [((), address)] if tables.is_function(address) else listed
                yield from (((*path, start, *way), x) for way, x in found if self.program.callee_at(x).address == x)

    @cached_property
    def _exports(self) -> list[int]:
        return sorted(filter(self.program.xrefs.is_code, self.program.exports))

    @cached_property
    def _above_libc(self) -> set[int]:
        """The functions that lead into a linked C library. To summarise one would take in most of that."""
        return self._users.above(self.summarizer.linked.library) if self.summarizer.linked.library else set()

    @cached_property
    def _users(self) -> VariableUsers:
        return VariableUsers(self.program)


def pointer_fields(views: Iterable[ObjectLayout]) -> set[Span]:
    """Those in which any of these views of an object stores an address that it has made."""
    fixed = ((span, value) for view in views for span, value, is_fixed in view.writes if is_fixed)
    return {span for span, value in fixed if any(_is_made(root) for root, _ in value.pointers)}


def _is_made(root: Root) -> bool:
    return root.in_file or (root.kind is Kind.HEAP and root not in SHARED_HEAP)


def _splits_one(view: ObjectLayout, path: Path, pointers: set[Span]) -> bool:
    """Whether it reads bytes out of a pointer, if it is a view of what lies at `path`."""
    reads = (((*path, *way), x) for way, x in view.reads if x.kind != "reach")
    return any(
        way == where and start <= x.start < stop and x[2:] != (start, stop)
        for way, x in reads
        for where, start, stop in pointers
    )


def _part(layout: ObjectLayout, path: Path) -> ObjectLayout | None:
    """What lies behind some pointers of an object, as an object of its own."""
    parts = {part: way[len(path) :] for part, way in layout.parts.items() if way[: len(path)] == path}
    root = next((root for (root, _), way in parts.items() if not way), None)
    return layout if not path else root and ObjectLayout(layout.summary, root, 0, parts)


def _given(layout: ObjectLayout, call: FollowedCall) -> set[tuple[Root, int]]:
    """The caller's names for the object of a call."""
    if layout.root.kind is not Kind.INPUT:
        bases = [base for (root, base), path in layout.parts.items() if not path and root != GLOBALS] or [0]
        return {(root, base) for root in (layout.root, Root(Kind.HEAP, call.address)) for base in bases}
    passed = call.arguments[layout.position].pointers if layout.position < len(call.arguments) else ()
    return {(root, reach.low) for root, reach in passed if reach.exact}
