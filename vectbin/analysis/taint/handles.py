"""Follow a secret that an entry point leaves in its caller's memory into the functions that read it there.

The object's class says which functions get it. Each of them that reads a secret byte becomes an entry point, and what
it stores in the object in turn is secret for all the others. A reader that cannot be analysed is a finding.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property, partial

from vectbin.analysis.domain.labels import Source, either, union
from vectbin.analysis.domain.place_names import argument_index, argument_root, describe_bytes
from vectbin.analysis.domain.roots import FAR, FOREIGN, ZERO, Kind, Root
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import ConditionalAssumption, EntrySecrets, Passed, Summary
from vectbin.analysis.taint import copies, descriptors, resemblance
from vectbin.analysis.taint.classes import Link, Member, ObjectClasses, pointer_fields
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.layouts import ObjectLayout, Path, Span
from vectbin.analysis.taint.left import Left, clashes, hits, is_unwritten, overlap, overrun, stored_in
from vectbin.analysis.taint.propagate import Secrets
from vectbin.policy.model import RESULT
from vectbin.results.assumptions import MISSED_SLOTS, READERS

_LONGEST_PATH, _MOST_MAKERS = 3, 3


@dataclass(eq=False)
class _Handle:
    writer: ObjectLayout
    members: list[Member]
    """The writer is among them, since its next call may find what this one left."""
    held: list[int]
    is_followed: bool
    is_anyones: bool = False
    """Whether its members are there only because nothing fits it."""
    left: dict[Span, Left] = field(default_factory=dict)

    @property
    def has_readers(self) -> bool:
        return any(x.layout.reads and x.layout is not self.writer for x in self.members)

    def is_only_fitted(self, buffer: ObjectLayout) -> bool:
        """Whether nothing but its looks says that a function's buffer is this object, and that is a structure."""
        place = buffer.summary.function.address, buffer.root
        links = {x.link for x in self.members if (x.function, x.layout.root) == place}
        return links == {Link.FITS} and not resemblance.is_text(self.writer) and buffer.size < self.writer.size // 2

    def shows_in(self, member: Member) -> bool:
        """Whether an observer of another function sees something of what was left."""
        summary, spans = member.layout.summary, _within([(self, member.path)])
        shown = ((path, x) for path, x in member.layout.reads if summary.labels.existing(x) & summary.relevant)
        return member.layout is not self.writer and any(overlap(*read, span) for read in shown for span, _ in spans)

    def add(self, path: Path, left: Mapping[Span, Left]) -> None:
        """Later data over one of the object's pointers is from a function that was wrongly taken to get it."""
        is_later = bool(self.left)
        for (way, start, stop), what in left.items():
            where = (*path, *way)
            is_over_pointer = what.is_data and any(x[0] == where and x[1] <= start < x[2] for x in self._pointers)
            if len(where) <= _LONGEST_PATH and not (is_later and is_over_pointer):
                self.left.setdefault((where, start, stop), what)

    @cached_property
    def _pointers(self) -> set[Span]:
        return pointer_fields([self.writer, *(member.layout for member in self.members if not member.path)])


class Handles:
    def __init__(self, classes: ObjectClasses, named: Set[int], entry: Callable[[int], Summary | None]) -> None:
        """`entry` gives the summary that a function has as an entry point, and `named` are those under `functions`."""
        self.summarizer, self._classes, self._named, self._entry = classes.summarizer, classes, named, entry
        self._handles: dict[tuple[Summary, Root], _Handle | None] = {}
        self._keys: dict[ObjectLayout, None] = {}
        """The objects that get a key where the secret enters."""
        self.undispatched: dict[tuple[int, int], dict[int, None]] = defaultdict(dict)
        """By function and call, the targets in descriptors that were left out."""
        self._reads: dict[Summary, dict[int, Passed]] = defaultdict(dict)
        self._compared: dict[tuple[Summary, Root], set[Span]] = defaultdict(set)
        self._missed: dict[Summary, int] = defaultdict(int)
        """The labels of the fields that a store of unknown extent was taken to miss."""
        self._derived: dict[Summary, int] = defaultdict(int)
        """The labels that were secret for another reason first. Their paths must not lead back to themselves."""
        self._joined: dict[int, dict[Root, list[tuple[_Handle, Path]]]] = defaultdict(lambda: defaultdict(list))
        """For each argument of a function, the handles that it may be, or may lie in."""

    def follow(self, secrets: Secrets, declared: Mapping[Summary, EntrySecrets]) -> set[int]:
        """Note what the entry points leave. Returns the functions that read a secret and are not yet analysed so."""
        for summary, secret in secrets.entries.items():
            for layout in self._classes.views(summary):
                if left := dict(self._left(layout, secret, declared[summary])):
                    is_key = self._may_make_key(summary, secrets)
                    is_key = is_key and resemblance.is_derived_key(layout, secret, secrets.is_shown_by(summary))
                    self._keys |= {layout: None} if is_key and resemblance.is_fresh(layout) else {}
                    for handle, path in self._handles_of(layout, left, declared[summary], is_key):
                        handle.add(path, left)
        found, targets = set[int](), set[int]()
        for caller, at, function in descriptors.dispatches(secrets, self.summarizer.program.pointer_tables):
            callee = self._classes.summary(function) and self._entry(function)
            if not callee or any(summary.unknown_calls for summary in callers_first([callee])):
                self.undispatched[caller.function.address, at][function] = None
            else:
                passed = descriptors.handed(secrets, caller, at, callee, self._joined.get(function, ()))
                self._reads[callee] = passed | self._reads[callee]
                targets.add(function)
        for taker, reads in self._copies(secrets):
            if sum(reads) & self._telling(taker) and (callee := self._entry(taker.function.address)):
                bits = ((callee.labels.existing(taker.labels.source(bit)), by) for bit, by in reads.items())
                self._reads[callee] = {bit: by for bit, by in bits if bit} | self._reads[callee]
                targets.add(taker.function.address)
        for summary, secret in secrets.entries.items():
            if not declared[summary].inferred and (reads := dict(self._overrun(summary, secret))):
                self._reads[summary] = reads | self._reads[summary]
                targets.add(summary.function.address)
        # A caller may call what an object holds, so no such function may live on only inside the file's own callers.
        reached = {summary.function.address for summary, secret in secrets.labels.items() if secret}
        held = (x for handle in self._handles.values() if handle and handle.is_followed for x in handle.held)
        found.update(reached.intersection(held) - {summary.function.address for summary in declared})
        for function in sorted({*self._joined, *targets}):
            if reader := self._entry(function):
                known = secrets.entries[reader] | declared[reader].public if reader in declared else 0
                self._derived[reader] |= known & ~sum(self._reads[reader])
                is_new = sum(self._read(reader)) & self._telling(reader) & ~known
                found.update([function] if is_new or (reader not in declared and self._keeps_one(reader)) else ())
        return found

    def _overrun(self, summary: Summary, secret: int) -> Iterator[tuple[int, Passed]]:
        """Under inference, a field with no writer is secret anyway."""
        classes, function = self._classes, summary.function.address
        for layout in classes.relatives.layouts(summary).values():
            for path, source, by in overrun(layout, secret):
                kin = (x for x in classes.candidates(function) if classes.relatives.are_one_family(function, x))
                named = (view for other in filter(None, map(classes.summary, kin)) for view in classes.views(other))
                views = [((), x) for x in (layout, *named)] + [(x.path, x.layout) for x in classes.members(layout)]
                if is_unwritten(summary, path, source, views):
                    yield summary.labels.existing(source), by

    def _is_source(self, summary: Summary) -> bool:
        """Whether the policy says that a secret enters there, and does not make it the scope by `functions`."""
        return summary.function.address in self.summarizer.policy.named - self._named

    def _may_make_key(self, summary: Summary, secrets: Secrets) -> bool:
        """Among many functions that a policy names, one with sites is where a key is used, and not where it is made."""
        is_listed = len(self.summarizer.policy.named) > _MOST_MAKERS
        return self._is_source(summary) and not (is_listed and secrets.is_shown_by(summary))

    def _copies(self, secrets: Secrets) -> copies.Reads:
        """An object that is read in place is not taken to be copied too."""
        for summary, secret in secrets.entries.items():
            if self._may_make_key(summary, secrets):
                yield from copies.of_result(self._classes, summary, secret, secrets.is_shown_by(summary))
        for handle in filter(None, self._handles.values()):
            if handle.is_followed and handle.left and (handle.is_anyones or not handle.has_readers):
                first = next(iter(handle.left.values()))
                yield from copies.of_object(self._classes, handle.writer, first.by, any_name=handle.is_anyones)

    def add_to(self, summary: Summary, secrets: EntrySecrets) -> None:
        known, derived = secrets.labels | secrets.public, self._derived[summary]
        secrets.left = {bit: by for bit, by in self._read(summary).items() if not bit & (known | derived)}
        secrets.labels |= sum(self._read(summary)) & ~secrets.public
        missed = (source for _, source in summary.labels.among(self._missed[summary] & ~secrets.labels))
        secrets.assumptions += [ConditionalAssumption(MISSED_SLOTS, describe_bytes(source)) for source in missed]
        handles = (x for (writer, _), x in self._handles.items() if writer is summary and x and x.has_readers)
        secrets.assumptions += [ConditionalAssumption(READERS, "")] * any(handle.is_followed for handle in handles)
        if held := self._joined.get(summary.function.address):
            secrets.pointers = {*secrets.pointers, *map(argument_index, held)}

    def decided(self, summary: Summary, secrets: EntrySecrets) -> dict[Source, bool]:
        """Whether each input in a handle is public, for the scan of the output."""
        joined, layouts = self._joined.get(summary.function.address, ()), self._classes.relatives.layouts
        sources = (source for root in joined if root in layouts(summary) for _, source in layouts(summary)[root].reads)
        found = {source: not summary.labels.existing(source) & secrets.labels for source in sources}
        found |= {source: False for _, source in summary.labels.among(sum(self._reads[summary]) & secrets.labels)}
        return {source: is_public for source, is_public in found.items() if not (is_public and secrets.inferred)}

    def followed(self, summary: Summary) -> set[int | None]:
        """The arguments of an entry point that are handles, and whose readers are entry points too."""
        joined = self._joined.get(summary.function.address, {})
        return {argument_index(root) for root, handles in joined.items() if any(x.has_readers for x, _ in handles)}

    def unfollowed(self) -> Iterator[tuple[ObjectLayout, list[int]]]:
        """Each writer's view of a handle, with the functions that may read it and were not analysed for that."""
        for handle in filter(None, self._handles.values()):
            leaking = (x.function for x in handle.members if not handle.is_followed and handle.shows_in(x))
            readers = (*leaking, *self._classes.too_large(handle.writer), *self._strangers(handle))
            if readers:
                yield handle.writer, list(dict.fromkeys(readers))

    def unread_keys(self, secrets: Secrets) -> Iterator[tuple[Summary, ObjectLayout | None]]:
        """In a large file, those that an export of any name may read: each maker, and the object or None for a result.

        Nothing confirms a reader by value, so only one that the policy names will do for a result.
        """
        if self._classes.compares_all:
            return
        sources = (x for x in secrets.entries if self._may_make_key(x, secrets))
        makers = (x for x in sources if copies.returns_key(x, secrets.entries[x], secrets.is_shown_by(x)))
        found: list[tuple[Summary, ObjectLayout | None]] = [(summary, None) for summary in makers]
        for layout in self._keys:
            is_joined = layout.root in self._joined.get(layout.summary.function.address, ())
            handle = self._handles.get((layout.summary, layout.root))
            found += [] if (handle.has_readers if handle else is_joined) else [(layout.summary, layout)]
        policy = self.summarizer.policy
        cleared = {x.function for x in policy.declassified if x.index == RESULT}
        for maker, view in found if policy.named <= {summary.function.address for summary, _ in found} else ():
            if maker.function.address not in cleared or (view and view.root.kind is Kind.INPUT):
                yield maker, view

    def _strangers(self, handle: _Handle) -> Iterator[int]:
        """Those that may read what only looks as a key, if no export fits it."""
        if handle.is_followed and not handle.has_readers and resemblance.is_schedule(handle.writer):
            yield from (view.summary.function.address for view in self._showing(handle.writer))

    def _left(self, layout: ObjectLayout, secret: int, declared: EntrySecrets) -> Iterator[tuple[Span, Left]]:
        summary = layout.summary
        joined = self._joined.get(summary.function.address, {})
        if not joined and self._is_only_source(layout):
            return
        if layout.root not in joined:  # what is only rearranged in place was as secret before the call
            secret &= ~sum(summary.labels.existing(source) for _, source in layout.reads)
        yield from stored_in(layout, secret)
        for (root, base), path in layout.parts.items():
            if (other := argument_root(root)) is None or other == layout.root:
                continue
            if root in joined:
                for (way, start, stop), left in _within(joined[root]):
                    yield ((*path, *way), start - base * (not way), stop - base * (not way)), left
            elif other not in joined and argument_index(other) in declared.pointers:
                lent = Passed(summary, summary.function.address, 0, Source("reach", root, 0, FAR))
                yield (path, 0, FAR), Left(lent, is_data=False)

    def _is_only_source(self, layout: ObjectLayout) -> bool:
        """Whether it is a plain buffer from which all secrets come, so that nothing can make it more secret."""
        policy, place = self.summarizer.policy, (layout.summary.function.address, argument_index(layout.root))
        is_alone = {(x.function, x.index) for x in policy.secrets} == {place} and not (
            policy.globals or policy.inferred
        )
        return is_alone and resemblance.is_text(layout)

    def _handles_of(
        self, layout: ObjectLayout, left: dict[Span, Left], declared: EntrySecrets, is_key: bool
    ) -> list[tuple[_Handle, Path]]:
        """Those that an object is known to be, or else one that starts with it. None for an output buffer."""
        key, function = (layout.summary, layout.root), layout.summary.function.address
        joined = self._joined.get(function, {})
        if key not in self._handles and layout.root not in joined:
            handle = self._new_handle(layout, left, bool(declared.inferred), bool(joined))
            if is_key and not (joined or (handle and handle.has_readers)):
                handle = self._for_anyone(layout, left) or handle
            self._handles[key] = handle
            if handle and handle.is_followed:
                for member in (x for x in handle.members if x.layout.root.kind is Kind.INPUT):
                    self._joined[member.function][member.layout.root].append((handle, member.path))
        own = self._handles.get(key)
        # An output buffer fits a large structure too, and what fills it would cover every field.
        is_text = resemblance.is_text(layout)
        fitting = (x for x in joined.get(layout.root, []) if not (is_text and x[0].is_only_fitted(layout)))
        return [(own, ())] if own else list(fitting)

    def _new_handle(
        self, layout: ObjectLayout, left: dict[Span, Left], is_inferred: bool, has_a_key: bool
    ) -> _Handle | None:
        """Under `functions`, which sets the scope, it is not followed, and is of no concern once a reader is named.

        Nor is it followed if only unknown code fills it, since all its fields would then be secret.
        """
        relatives, others = self._classes.relatives, self._named - {layout.summary.function.address}
        arguments, lengths = relatives.layouts(layout.summary).values(), claims_of(layout.summary).lengths
        is_likely = resemblance.may_be_handle(layout, arguments, lengths, has_a_key)
        if not is_likely and (is_inferred or has_a_key):
            return None
        if is_inferred and any(self._is_partner(layout, other) for other in others):
            return None
        is_vague = all(x.is_vague for x in left.values())
        if is_vague and layout.root == FOREIGN:
            return None  # it is only what unknown code returned
        is_unused = layout.root.kind is Kind.INPUT and layout.root not in layout.summary.uses.pointers
        may_be_no_argument = is_vague and is_unused
        found = self._classes.fitting(layout) if may_be_no_argument else self._classes.members(layout)
        members = self._of_named_family(layout, [x for x in found if not self._is_of_another_type(layout, x, left)])
        if has_a_key and layout.root.kind is not Kind.INPUT and not resemblance.only_copies(layout):
            # What a reader computes and returns is most often a digest or a text.
            members = [x for x in members if x.link is not Link.FITS or not resemblance.is_text(x.layout)]
        if not is_likely:
            is_context = partial(resemblance.is_context_of, relatives, layout)
            members = [x for x in members if x.link is Link.BESIDE or is_context(x.layout)]
        if is_inferred and resemblance.is_block(layout):  # a self-test hands a block of output to a comparison
            members = [x for x in members if x.link is not Link.PASSED or not resemblance.is_text(x.layout)]
        is_kept = resemblance.has_state(layout) or (resemblance.is_schedule(layout) and not (is_inferred or has_a_key))
        if not (members or (is_likely and (is_kept or self._classes.too_large(layout)))):
            return None
        members.append(Member(layout, Link.PASSED))
        return _Handle(layout, members, self._classes.held(layout), is_followed=not (is_inferred or is_vague))

    def _for_anyone(self, layout: ObjectLayout, left: dict[Span, Left]) -> _Handle | None:
        """A key is made to be read. If no export of a small file fits it, each that shows its data may be a reader."""
        if not self._classes.compares_all or any(x.is_vague for x in left.values()):
            return None
        members = [Member(view, Link.FITS) for view in self._showing(layout) if not clashes(view, (), left)]
        return _Handle(layout, [*members, Member(layout, Link.PASSED)], [], is_followed=True, is_anyones=True)

    def _showing(self, writer: ObjectLayout) -> Iterator[ObjectLayout]:
        """The arguments of the other exports from whose bytes an observer learns something."""
        others = self._classes.candidates(writer.summary.function.address) if self._classes.compares_all else []
        unnamed = (function for function in others if function not in self.summarizer.policy.named)
        for summary in filter(None, map(self._classes.summary, unnamed)):
            shown = summary.relevant & ~claims_of(summary).public
            views = self._classes.relatives.layouts(summary).values()
            yield from (view for view in views if any(summary.labels.existing(x) & shown for _, x in view.reads))

    def _is_of_another_type(self, layout: ObjectLayout, member: Member, left: dict[Span, Left]) -> bool:
        """With better evidence than a layout, an object that has data where a function finds a pointer is a union."""
        is_named = self._classes.relatives.are_one_family(layout.summary.function.address, member.function)
        is_guess = bool(member.path) or (member.link is Link.FITS and not is_named)
        return is_guess and clashes(member.layout, member.path, left)

    def _of_named_family(self, layout: ObjectLayout, members: list[Member]) -> list[Member]:
        """If the policy names a reader too, the words that it shares with the writer say which other exports fit."""
        shared = partial(self._classes.relatives.shared_words, layout.summary.function.address)
        families = [shared(x.function) for x in members if x.function in self.summarizer.policy.named]
        closest = [words for words in families if len(words) == max(map(len, families))] or [frozenset()]
        return [x for x in members if x.link is not Link.FITS or any(words <= shared(x.function) for words in closest)]

    def _is_partner(self, layout: ObjectLayout, function: int) -> bool:
        summary = self._entry(function)
        relatives = self._classes.relatives
        return any(
            (other.reads and resemblance.fits(relatives, layout, other))
            or (other.writes and layout.reads and resemblance.fits(relatives, other, layout))
            for other in (self._classes.views(summary) if summary else ())
        )

    def _read(self, summary: Summary) -> dict[int, Passed]:
        """The labels under which an entry point reads what was left, and who left it."""
        found, layouts = self._reads[summary], self._classes.relatives.layouts(summary)
        for root, handles in self._joined.get(summary.function.address, {}).items():
            news = [x for x in _within(handles) if x[0] not in self._compared[summary, root]]
            self._compared[summary, root].update(span for span, _ in news)
            for path, source in layouts[root].reads if news and root in layouts else ():
                bit = summary.labels.existing(source)
                for span, left in (x for x in news if overlap(path, source, x[0])) if bit not in found else ():
                    may_fill = span[1] <= 0 and not left.is_vague
                    if hits(summary, source, span, left) or (
                        may_fill and _is_unwritten(summary, path, source, handles)
                    ):
                        found[bit] = left.by  # the first writer is the nearest to where the secret enters
                        break
                    self._missed[summary] |= bit
        return found

    @staticmethod
    def _telling(summary: Summary) -> int:
        """The labels that a function shows an observer, or stores where another may find them."""
        existing = summary.labels.existing
        stored = (
            x.labels & ~(3 * existing(Source("field", root, start, stop))) for root, start, stop, x in summary.stores()
        )
        return summary.relevant | either(union(stored))

    def _keeps_one(self, summary: Summary) -> bool:
        """Whether it stores a pointer to a handle, as a mode does that is built on a cipher."""
        joined = self._joined.get(summary.function.address, {})
        stores = (value for root, _, _, value in summary.stores() if argument_root(root) not in joined)
        return any((root, ZERO) in value.pointers for value in stores for root in joined)


def _is_unwritten(reader: Summary, path: Path, source: Source, handles: list[tuple[_Handle, Path]]) -> bool:
    return all(
        is_unwritten(reader, (*way, *path), source, ((x.path, x.layout) for x in handle.members))
        for handle, way in handles
    )


def _within(handles: list[tuple[_Handle, Path]]) -> list[tuple[Span, Left]]:
    """What was left in an object that lies behind a path in each of some handles."""
    spans = ((span, left, path) for handle, path in handles for span, left in handle.left.items())
    return [((x[0][len(path) :], x[1], x[2]), left) for x, left, path in spans if x[0][: len(path)] == path]
