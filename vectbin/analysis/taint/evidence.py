"""The evidence that an input is public: it is a pointer, a length or a mode.

A function's own uses of an input make a claim. The claim for a field stands only if the file has a writer of that
field and no writer stores a secret there. Claims rest on each other, so all are made first, and then withdrawn until
those that are left agree.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, KNOWN_EXTENT, WORD
from vectbin.analysis.domain.labels import Source, direct, either, indirect, positions
from vectbin.analysis.domain.memory import SMALLEST_FIELD
from vectbin.analysis.domain.place_names import argument_index, argument_root, by_value
from vectbin.analysis.domain.roots import GLOBALS, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.layouts import LARGE, OPEN_ENDED, ObjectLayout, Relatives, Span, path_of
from vectbin.analysis.taint.passing import Passing


@dataclass
class Claims:
    """One function's, as labels."""

    pointers: int = 0
    lengths: int = 0
    modes: int = 0
    values: int = 0
    """The arguments passed by value."""
    fields: int = 0
    withdrawn: int = 0

    @property
    def public(self) -> int:
        return (self.pointers | self.lengths | self.modes) & ~self.withdrawn


class FieldStore(NamedTuple):
    summary: Summary
    labels: int
    is_writer: bool
    """Whether it is meant for the field, and does not just cover it as a wipe or a copy of the whole object does."""


class Declared(NamedTuple):
    """Labels of one function, by what the policy says of them."""

    open: int
    """Secret unless they are shown to be public."""
    secret: int
    public: int


def claims_of(summary: Summary) -> Claims:
    uses, found = summary.uses, Claims()
    counters = uses.index & ~(uses.table_index | uses.mixed)
    spans: dict[Root, list[Source]] = defaultdict(list)
    for source in summary.labels.sources:
        spans[source.root] += [source] * (source.kind == "span")
    for bit, source in summary.labels.items():
        if source.kind not in ("register", "field"):
            continue
        if by_value(source) is not None:
            found.values |= bit
        elif source.kind == "register":
            continue
        if _is_pointer(summary, source):
            found.pointers |= bit
        elif bit & found.values:
            continue
        elif not source.root.is_many and not _is_element(source, spans[source.root], bool(bit & uses.index)):
            found.fields |= bit
            # A fill level needs no loop: it says where the next byte goes, and is then advanced.
            found.lengths |= bit if bit & counters and bit & _stored(summary, source) else 0
    undecided = (found.values | found.fields) & ~found.pointers
    # A few bits of a key may count rounds or bytes. That says nothing for an argument that is also computed with.
    found.lengths |= undecided & uses.lengths & ~(found.values & uses.mixed & ~uses.wide_lengths)
    whole = uses.control & ~uses.computed | uses.counts & ~(uses.index | uses.mixed)
    whole &= undecided & ~(found.lengths | uses.results)
    # Two inputs that are only compared with each other do not vouch for each other.
    inputs = summary.labels.where(lambda source: by_value(source) is not None or argument_root(source.root))
    while more := sum(bit for bit in _bits(whole) if not uses.against.get(bit, 0) & inputs & ~found.public & ~bit):
        found.modes |= more
        whole &= ~more
    return found


def _bits(labels: int) -> Iterator[int]:
    return (1 << position for position in positions(labels))


def _is_pointer(summary: Summary, source: Source) -> bool:
    """Of two inputs that are added up for an address, one is an offset. If nothing says which, it is the later."""
    uses = summary.uses
    root = Root(Kind.INPUT, source.start) if source.kind == "register" else next(iter(source.pointees), None)
    if root not in uses.pointers or uses.pointers[root]:
        return root in uses.pointers

    def rank(term: Root) -> tuple[bool, bool, int, Root]:
        bit = summary.labels.existing(Source.pointer_to(term))
        return not uses.pointers.get(term), bool(bit & uses.lengths), argument_index(term) or 0, term

    assert root is not None
    return not rank(root)[1] and all(min(terms, key=rank) == root for terms in uses.added if root in terms)


def _is_element(source: Source, spans: list[Source], is_index: bool) -> bool:
    """Whether it belongs to an array: the first element, or a byte that a read of known extent covers."""
    size = source.stop - source.start
    for other in () if is_index else spans:
        covered = size == 1 and other.start <= source.start < other.stop < other.start + KNOWN_EXTENT
        if other.start == source.start or covered:
            return True
    return False


def _stored(summary: Summary, source: Source) -> int:
    """The labels of the data that the function is known to put in a field."""
    cells = summary.exit.objects.get(source.root, EMPTY).cells(source.start, source.stop)
    return values.labels_of(cell.value for cell in cells)


class PublicEvidence:
    def __init__(
        self, relatives: Relatives, entries: Collection[Summary], declared: Callable[[Summary], Declared]
    ) -> None:
        self._relatives, self._entries, self._declare = relatives, entries, declared
        self._addresses = {summary.function.address for summary in entries}
        self._passing = Passing(relatives.program.image, entries)
        self._stores = cache(self._find_stores)
        self._claims: dict[Summary, Claims] = {}
        self._declared: dict[Summary, Declared] = {}
        self._counterparts: dict[tuple[ObjectLayout, int], ObjectLayout | None] = {}
        self._global_stores: dict[tuple[Root, int], list[Summary]] = defaultdict(list)
        for summary in entries:
            for root, contents in summary.exit.objects.items():
                for word in contents.words if root.lineage()[0] == GLOBALS else ():
                    self._global_stores[root, word].append(summary)

    def public(self, inferred: Collection[Summary]) -> dict[Summary, int]:
        """The labels that are shown to be public, at each of these entry points."""
        stores, inferred = {}, dict.fromkeys(inferred)
        for summary in (x for x in reversed(callers_first(inferred)) if x in inferred):
            claims, declared = self._claims_of(summary), self._declared[summary]
            for bit in _bits(claims.fields & declared.open & ~claims.public & summary.relevant):
                is_length = self._lengths_of_members(summary, bit) or self._is_length_elsewhere(summary, bit)
                claims.lengths |= bit if is_length else 0
            for bit in _bits(claims.values & declared.open & ~claims.public & summary.relevant):
                claims.lengths |= bit if self._is_passed_as_length(summary, bit) else 0
            for bit in _bits(claims.public & ~claims.values & declared.open):
                stores[summary, bit] = self._stores(summary, bit)
                if not (bit & claims.pointers or any(store.is_writer for store in stores[summary, bit])):
                    claims.withdrawn |= bit
        promoted = self._through_globals()
        while self._withdraw(stores, inferred, promoted):
            pass
        for (summary, bit), found in stores.items():
            for store in found if bit & self._claims[summary].public else ():
                promoted[store.summary] |= store.labels & self._plain(store.summary, summary, bit)
        return {summary: self._claims[summary].public | promoted[summary] for summary in inferred}

    def _claims_of(self, summary: Summary) -> Claims:
        if summary not in self._claims:
            self._claims[summary], self._declared[summary] = claims_of(summary), self._declare(summary)
        return self._claims[summary]

    def _secret(self, summary: Summary) -> int:
        public, declared = self._claims_of(summary).public, self._declared[summary]
        return (declared.secret | declared.open & ~public) & ~declared.public

    def _plain(self, writer: Summary, reader: Summary, bit: int) -> int:
        """The arguments that are what the field is, if they are stored in it: a setter shows nothing else of them."""
        uses = writer.uses
        spoiled = uses.computed if bit & self._claims_of(reader).modes else uses.mixed | uses.table_index
        return self._claims_of(writer).values & ~spoiled & ~self._declared[writer].secret

    def _withdraw(
        self,
        stores: dict[tuple[Summary, int], list[FieldStore]],
        inferred: Collection[Summary],
        known: dict[Summary, int],
    ) -> bool:
        """Returns whether any claim fell. `known` has further public labels."""
        secret = {summary: self._secret(summary) & ~known[summary] for summary in list(self._claims)}
        fallen = []
        for (summary, bit), found in stores.items():
            for writer, labels, _ in found if bit & self._claims[summary].public else ():
                doubtful = either(labels) & secret[writer]
                if doubtful & ~(labels & self._plain(writer, summary, bit)):
                    fallen.append((summary, bit))
        for summary in inferred:
            claims, against = self._claims[summary], summary.uses.against
            modes = _bits(claims.modes & claims.public)
            fallen += [(summary, bit) for bit in modes if either(against.get(bit, 0)) & secret[summary]]
        for summary, bit in fallen:
            self._claims[summary].withdrawn |= bit
        return bool(fallen)

    def _through_globals(self) -> dict[Summary, int]:
        """The arguments that are stored in a global which its readers show to be a pointer, a length or a mode."""
        readers: dict[tuple[Summary, int], list[tuple[Summary, int]]] = defaultdict(list)
        for reader in self._entries:
            for bit, source in reader.labels.items():
                if source.kind == "field":
                    for writer in self._global_stores.get((source.root, source.start // 8), ()):
                        for argument in _bits(_stored(writer, source) & self._claims_of(writer).values):
                            readers[writer, argument].append((reader, bit))
        found: dict[Summary, int] = defaultdict(int)
        for (writer, argument), reads in readers.items():
            shown = [(reader, bit) for reader, bit in reads if bit & self._claims_of(reader).public]
            if all(
                (x, bit) in shown or not bit & x.uses.mixed | bit & x.uses.computed & x.relevant for x, bit in reads
            ):
                found[writer] |= argument if any(argument & self._plain(writer, *read) for read in shown) else 0
        return found

    def _lengths_of_members(self, summary: Summary, bit: int) -> list[tuple[Summary, int]]:
        """The entry points that get a field as a length of their own, as a hash does inside a MAC's context."""
        members = self._passing.members(summary, bit)
        return [(member, field) for member, field in members if field & self._claims_of(member).lengths]

    def _is_length_elsewhere(self, summary: Summary, bit: int) -> bool:
        """Whether another entry point walks memory by this field, or by what it stores there."""
        source = summary.labels.source(bit)
        if bit & summary.uses.mixed or not (mine := self._layout(summary, source)):
            return False
        span = (path_of(source.root), source.start, source.stop)
        for other in self._relatives.of(summary.function.address):
            theirs = self._counterpart(mine, other) if other in self._addresses else None
            if theirs and span in theirs.fields:
                existing = theirs.summary.labels.existing
                used = [existing(x) for path, x in theirs.reads if (path, x.start, x.stop) == span]
                used += [direct(value.labels) for written, value, _ in theirs.writes if written == span]
                if any(labels and not labels & ~theirs.summary.uses.lengths for labels in used):
                    return True
        return False

    def _is_passed_as_length(self, summary: Summary, bit: int) -> bool:
        """An argument's writers are the file's own calls. A constant is no evidence, since a test may pass one."""
        uses, source = summary.uses, summary.labels.source(bit)
        if any(theirs & self._claims_of(taker).lengths for taker, theirs in self._passing.takers(summary, bit)):
            return True
        return not bit & uses.table_index and self._passing.is_length(summary, source)

    def _layout(self, summary: Summary, source: Source) -> ObjectLayout | None:
        top = argument_root(source.root)
        return self._relatives.layouts(summary)[top] if top else None

    def _find_stores(self, summary: Summary, bit: int) -> list[FieldStore]:
        """What the file may put in a field. For a pointer, only what the function itself does."""
        source, claims = summary.labels.source(bit), self._claims[summary]
        if bit & claims.pointers:
            return [FieldStore(summary, _stored(summary, source), True)]
        mine = self._layout(summary, source)
        if mine is None:
            writers = self._global_stores.get((source.root, source.start // 8), ())
            cells = ((x, cell) for x in writers for cell in x.exit.objects[source.root].cells(*source[2:]))
            return [self._store(writer, cell.value.labels, True) for writer, cell in cells]
        span, address = (path_of(source.root), source.start, source.stop), summary.function.address
        is_length = bool(bit & claims.lengths)
        found, family = list(self._stores_in(mine, span, is_length)), None
        if self._passing.is_constant(summary, source):
            return [*found, FieldStore(summary, 0, True)]
        for member in self._lengths_of_members(summary, bit) if is_length else ():
            found += self._stores(*member)
        relatives, stem = self._relatives.of(address), self._relatives.stem(address)
        if self._relatives.only_neighbours and any(store.is_writer for store in found):
            family = stem or None
        for among_entries in (True, False):
            for other in (x for x in relatives if (x in self._addresses) == among_entries):
                # The nearest writer's name says which others handle the same kind of object.
                shared = self._relatives.shared_words(address, other)
                is_kin = family is None or family <= shared
                theirs = self._counterpart(mine, other) if is_kin or not self._relatives.only_neighbours else None
                is_block = theirs and not shared and theirs.size <= LARGE < mine.size and span not in theirs.fields
                if (
                    theirs
                    and not (is_block or _splits(theirs, span) or self._brings_its_own(theirs, mine, span))
                    and (is_kin or theirs.size == mine.size)
                ):
                    found += (stores := list(self._stores_in(theirs, span, is_length)))
                    if family is None and any(store.is_writer for store in stores):
                        family = shared & stem or shared
            if family is not None and self._relatives.only_neighbours:
                break
        return found

    def _brings_its_own(self, theirs: ObjectLayout, mine: ObjectLayout, span: Span) -> bool:
        """Whether an object is the output of a function that calls this one with another, such as its local."""
        is_read = any((path, x.start, x.stop) == span for path, x in theirs.reads)
        is_other = theirs.size != mine.size and not is_read
        return is_other and self._passing.leads_to(theirs.summary, mine.summary.function.address)

    def _store(self, writer: Summary, labels: int, is_writer: bool) -> FieldStore:
        self._claims_of(writer)
        return FieldStore(writer, labels, is_writer)

    def _stores_in(self, layout: ObjectLayout, span: Span, is_length: bool) -> Iterator[FieldStore]:
        (path, start, stop), labels = span, layout.summary.labels
        own = sum(labels.existing(x) for where, x in layout.reads if (where, x.start, x.stop) == span)
        for (where, first, last), value, is_fixed in layout.writes:
            if where != path or last <= start or stop <= first:
                continue
            is_open = last - first > OPEN_ENDED or indirect(own | layout.summary.uses.lengths) & value.labels
            if not is_fixed and is_open and (is_length or first != start):
                continue  # it fills an array beside the field, to an extent that is not known
            if is_length and _copies_its_like(layout, value, first, last):
                continue
            is_meant = stop - start >= 4 or (first, last) == (start, stop) or bool(value.number.exact)
            yield self._store(layout.summary, value.labels & ~(3 * own), is_fixed and is_meant)

    def _counterpart(self, mine: ObjectLayout, function: int) -> ObjectLayout | None:
        """Which of a function's arguments is most like this one, if any is."""
        if (mine, function) not in self._counterparts:
            claims, existing = self._claims_of(mine.summary), mine.summary.labels.existing
            marks = {(path, x.start, x.stop) for path, x in mine.reads if existing(x) & claims.public}

            def likeness(theirs: ObjectLayout) -> tuple[bool, int, bool]:
                are_large = min(mine.size, theirs.size) > LARGE
                return are_large, len(marks & theirs.fields), theirs.position == mine.position

            summary = self._relatives.summary(function)
            best = max(self._relatives.layouts(summary).values() if summary else (), key=likeness, default=None)
            self._counterparts[mine, function] = best if best and any(likeness(best)) else None
        return self._counterparts[mine, function]


def _copies_its_like(layout: ObjectLayout, value: Value, start: int, stop: int) -> bool:
    """Whether a store is part of a copy of one object to another."""
    source = layout.summary.labels.sole(value.labels)
    if source is None or source.kind == "register":
        return False
    if source.root != layout.root:
        # The start of a key may go to the start of a context too, but it is widened, or nothing else moves with it.
        sole = layout.summary.labels.sole
        others = ((span, sole(held.labels)) for span, held, _ in layout.writes if span != ((), start, stop))
        has_more = any(x and source.root in x.root.lineage() and x.start == span[1] for span, x in others)
        is_field = source.kind == "field" and stop - start <= WORD
        return source.start == start and (not is_field or (source.stop >= stop and (start > 0 or has_more)))
    # One member is copied over another, if the next word moves as far.
    following = source._replace(start=source.stop, stop=source.stop + WORD)
    after = start + source.stop - source.start
    stored = (x.labels for (path, first, _), x, is_fixed in layout.writes if is_fixed and not path and first == after)
    return any(layout.summary.labels.sole(labels) == following for labels in stored)


def _splits(layout: ObjectLayout, span: Span) -> bool:
    """Whether it has smaller fields where the other has a word, and so is another kind of object."""
    path, start, stop = span
    inside = (x for x in layout.fields if x[0] == path and start <= x[1] and x[2] <= stop)
    return stop - start >= SMALLEST_FIELD and span not in layout.fields and any(inside)
