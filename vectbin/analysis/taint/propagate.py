"""Spread the entry points' secrets through globals and down the calls."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import cast

from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import Source, direct, either
from vectbin.analysis.domain.place_names import argument_index
from vectbin.analysis.domain.roots import GLOBALS, Kind, Root
from vectbin.analysis.domain.values import Part, Value
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import EntrySecrets, FollowedCall, Passed, Summary
from vectbin.analysis.models.streams import ENVIRONMENT
from vectbin.analysis.taint.arity import doubtful
from vectbin.analysis.taint.overlap import overwritten
from vectbin.analysis.taint.secret_lengths import SecretLengths
from vectbin.ir.instruction import Flow

_SHARED = (Kind.IMAGE, Kind.THREAD, Kind.IMPORT)


class Secrets:
    """For each function that an entry point reaches, which of its labels are secret in some call."""

    def __init__(
        self, entries: dict[Summary, EntrySecrets], constants: Constants, lengths: SecretLengths, has_none: bool = False
    ) -> None:
        """With `has_none`, there is no secret that unidentified memory could hold."""
        self._declared, self._pointers = entries, _GlobalPointers(entries, constants)
        self.came_by: dict[tuple[Summary, int], Passed] = {
            (summary, bit): by for summary, secrets in entries.items() for bit, by in secrets.left.items()
        }
        self.entries = _with_globals(entries, self._pointers)
        self.labels: dict[Summary, int] = dict(self.entries)
        self.callers: dict[int, list[tuple[Summary, FollowedCall]]] = defaultdict(list)
        """The calls of each function, by its address."""
        self._lengths = lengths
        self.stopped: dict[Summary, dict[int, tuple[FollowedCall, int]]] = defaultdict(dict)
        """By address, the calls that are not followed for their secret lengths, and the labels of those."""
        order = callers_first(self.entries)
        for summary in order:
            self.labels[summary] = self.labels.get(summary, 0) | (0 if has_none else summary.labels.unidentified)
            for call in summary.all_calls:
                self.callers[call.callee.function.address].append((summary, call))
        while sum(map(self._pass_on, order)):
            pass

    def _pass_on(self, summary: Summary) -> bool:
        """Returns whether a recursive call passes on a further secret."""
        secret, is_news = self.labels[summary], False
        for call in summary.all_calls:
            if summary.is_behind_secret_check(call.address, secret):
                continue
            if either(lengths := self._lengths.passed(summary, call)) & secret:
                self.stopped[summary][call.address] = call, lengths
                continue
            known = self.labels[call.callee]
            for bit, passed in call.passed.items():
                if not bit & known and (mine := either(passed) & secret):
                    known |= bit
                    self.came_by[call.callee, bit] = Passed(summary, call.address, _plainest(summary, mine))
                    is_news |= any(call is other for other in summary.closing)
            self.labels[call.callee] = known
        return is_news

    def only(self, labels: Mapping[Summary, int]) -> "Secrets":
        """With the same calls, these labels, and nothing else."""
        part = Secrets({}, self._pointers.constants, self._lengths)
        part.labels, part.callers = cast(dict[Summary, int], labels), self.callers
        return part

    def observed(self, summary: Summary) -> dict[tuple[int, Channel], int]:
        """The function's own, and what it hands to the calls that were stopped."""
        found = summary.observed
        for at, (_, labels) in self.stopped.get(summary, {}).items():
            found = found | {(at, "call"): found.get((at, "call"), 0) | labels}
        return found

    def among(self, summary: Summary, labels: int) -> int:
        """One secret label among `labels`, or 0."""
        found = either(labels) & self.labels[summary]
        return found and _plainest(summary, found)

    def is_shown_by(self, entry: Summary) -> bool:
        """Whether an entry point, or a function below it, has a site."""
        below = (x for x in callers_first([entry]) if x in self.labels)
        return any(either(labels) & self.labels[x] for x in below for labels in x.observed.values())

    def is_guessed(self, summary: Summary, source: Source) -> bool:
        """Whether an entry point's input is secret by inference, and for no better reason."""
        is_inferred = summary in self._declared and self._declared[summary].inferred.get(source) is False
        return is_inferred and (summary, summary.labels.existing(source)) not in self.came_by

    def left_in_globals(self) -> Iterator[tuple[Summary, "SharedSecrets"]]:
        """Each entry point that leaves secrets there, and those secrets."""
        for summary, secret in self.entries.items():
            left = SharedSecrets(self._pointers)
            left.add(summary, secret, self._declared[summary].pointers)
            if left.places():
                yield summary, left


def left_by(summary: Summary, labels: int) -> Passed:
    """The way out of an entry point for secret labels that it stores: the last instruction that may store one."""
    bit, function = _plainest(summary, labels), summary.function
    settled = summary.labels.settled
    carrying = (function.operation_at(at) for at, held in summary.carried.items() if settled(held) & 3 * bit)
    stores = (op.address for op in carrying if op and (op.semantics.stores or op.flow is not Flow.NEXT))
    return Passed(summary, max(stores, default=function.address), bit)


def _plainest(summary: Summary, labels: int) -> int:
    """The label that best explains a leak: any rather than unidentified memory or an argument that may be none."""
    labels = labels & ~summary.labels.unidentified or labels
    labels = labels & ~doubtful(summary) or labels if labels & labels - 1 else labels
    return labels & -labels


class _GlobalPointers:
    """The variables and allocations that each global pointer starts at, or that an entry point aims it at."""

    def __init__(self, entries: Iterable[Summary], constants: Constants) -> None:
        self.constants = constants
        self._stored: dict[int, set[Part]] = defaultdict(set)
        for summary in entries:
            for root, start, _, value in summary.stores():
                if root == GLOBALS:
                    self._stored[start].update(value.pointers)
        self._aimed_at: dict[Root, list[tuple[int, Range]]] = defaultdict(list)
        for slot, parts in self._stored.items():
            for target, offsets in parts:
                self._aimed_at[target].append((slot, offsets))
        self._names: dict[int, set[tuple[Root, int, int]]] = {}

    def is_configured(self, summary: Summary, value: Value, secret: int) -> bool:
        """Whether it is one of the file's functions, and the only secret in the choice is the environment."""
        code = self.constants.image.code_ranges
        is_code = (root.in_file and start <= root.key < end for root, _ in value.pointers for start, end in code)
        if direct(value.labels) & secret or not any(is_code):
            return False
        return all(source.root.key in ENVIRONMENT for _, source in summary.labels.among(either(value.labels) & secret))

    def aliases(self, root: Root, start: int, stop: int) -> Iterator[tuple[Root, int, int]]:
        """These bytes, under each name that they have."""
        yield root, start, stop
        if root.parent == GLOBALS and not root.is_many:
            if root.key not in self._names:
                self._names[root.key] = set(self._other_names(root.key))
            yield from ((name, start + low, stop + high) for name, low, high in self._names[root.key])

    def _other_names(self, pointer: int) -> Iterator[tuple[Root, int, int]]:
        """For what the global at `pointer` points to, each with the least and the most that offsets move by."""
        initial = self.constants.entries(Range(pointer, pointer, 0), 8)
        for target, reach in (*initial.pointers, *self._stored.get(pointer, ())):
            if target.in_file and not self.constants.image.is_read_only(target.key, target.key + 1):
                yield GLOBALS, target.key + reach.low, target.key + reach.high
            elif target.kind is Kind.HEAP:
                for slot, there in self._aimed_at.get(target, ()):
                    if slot != pointer:
                        yield GLOBALS.pointee(slot)[0], reach.low - there.high, reach.high - there.low


class SharedSecrets:
    """The bytes of globals, and behind global pointers, that hold a secret or a pointer to one."""

    def __init__(self, pointers: _GlobalPointers) -> None:
        self._pointers = pointers
        self._held: dict[Root, set[tuple[int, int]]] = defaultdict(set)
        self._led_to: dict[Root, set[tuple[int, int]]] = defaultdict(set)
        self._on_the_way: set[Root] = set()
        """Objects from which pointers lead to one that holds a secret."""
        self._noted: set[tuple[Root, int, int]] = set()
        self._answers: dict[tuple[Source, bool], bool] = {}

    def hold(self, root: Root, start: int, stop: int) -> None:
        if (root, start, stop) in self._noted:
            return
        self._noted.add((root, start, stop))
        for name, first, last in self._pointers.aliases(root, start, stop):
            if name not in self._held:
                self._on_the_way.update(name.lineage()[:-1])
            self._held[name].add((first, last))

    def add(self, summary: Summary, secret: int, arguments: Container[int | None]) -> None:
        """Note what an entry point leaves behind. `arguments` are those that may point to secrets."""
        self._answers.clear()
        left = list(summary.stores())
        holders = {root for root, _, _, value in left if either(value.labels) & secret}
        holders |= {source.root for _, source in summary.labels.among(secret)}
        for root, start, stop, value in left:
            if not _is_shared(root):
                continue
            if either(value.labels) & secret and not self._pointers.is_configured(summary, value, secret):
                self.hold(root, start, stop)
            for target, _ in value.pointers:
                if target in holders or any(argument_index(link) in arguments for link in target.lineage()):
                    self._led_to[root].add((start, stop))
                    break

    def places(self) -> list[tuple[Root, int, int]]:
        return [(root, *span) for held in (self._held, self._led_to) for root, spans in held.items() for span in spans]

    def has(self, summary: Summary, source: Source) -> bool:
        if source.kind == "clobber" or not _is_shared(source.root):
            return False
        label = summary.labels.existing(source)
        bookkeeping = source.kind == "field" and summary.uses.is_bookkeeping(label, source.pointees)
        if (source, bookkeeping) not in self._answers:
            self._answers[source, bookkeeping] = self._covers(source, bookkeeping)
        return self._answers[source, bookkeeping]

    def _covers(self, source: Source, bookkeeping: bool) -> bool:
        if source.kind == "reach" and (source.root in self._on_the_way or source.root in self._led_to):
            return True
        for name, first, last in self._pointers.aliases(*source[1:]):
            for start, stop in self._held.get(name, ()):
                if start < last and first < stop and not (bookkeeping and start != first and stop - start > 1 << 12):
                    return True
        links = ((link, slot) for link in source.root.lineage() for slot in self._led_to.get(link.parent, ()))
        return not bookkeeping and any(link.is_many or start <= link.key < stop for link, (start, stop) in links)


def _is_shared(root: Root) -> bool:
    return root.lineage()[0].kind in _SHARED


def _with_globals(declared: dict[Summary, EntrySecrets], pointers: _GlobalPointers) -> dict[Summary, int]:
    """A secret that one entry point leaves in a global, or behind a global pointer, is secret for all of them."""
    entries = {summary: secrets.labels for summary, secrets in declared.items()}
    changed = list(entries)
    # By whether it is for an entry point that runs once, which finds only what the others left.
    shared = {secrets.runs_once: SharedSecrets(pointers) for secrets in declared.values()}
    for place in {place for secrets in declared.values() for place in secrets.globals}:
        for view in shared.values():
            view.hold(*place)
    while changed:
        for summary in changed:
            entries[summary] |= overwritten(summary, entries[summary], declared[summary])
            for for_once, view in shared.items():
                if not (for_once and (declared[summary].runs_once or declared[summary].runs_last)):
                    view.add(summary, entries[summary], declared[summary].pointers)
        changed = []
        for summary, secret in entries.items():
            known, view = secret | declared[summary].public, shared[declared[summary].runs_once]
            if found := sum(bit for bit, x in summary.labels.items() if not bit & known and view.has(summary, x)):
                entries[summary] |= found
                changed.append(summary)
    return entries
