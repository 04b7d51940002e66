"""What the file's own calls show of an input: what they pass for it, and which callee's field it is."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

from vectbin.analysis.domain.labels import Source, direct
from vectbin.analysis.domain.place_names import argument_index, by_value
from vectbin.analysis.domain.roots import FAR, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import FollowedCall, Summary
from vectbin.elf.image import Image
from vectbin.support.graphs import walk

_DESCRIPTOR = 32
"""The bytes within which one has its first pointer."""


class Passing:
    def __init__(self, image: Image, entries: Collection[Summary]) -> None:
        self._image, self._entries = image, {summary.function.address: summary for summary in entries}
        self._calls: dict[int, list[tuple[Summary, FollowedCall]]] = defaultdict(list)
        self._above = cache(self._callers_above)
        for summary in callers_first(entries):
            for call in summary.calls:
                self._calls[call.callee.function.address].append((summary, call))

    def is_constant(self, summary: Summary, source: Source) -> bool:
        """Whether the file passes a descriptor for the object that has a field.

        A descriptor is a constant table with pointers in it, which a test vector is not.
        """
        calls = [call for _, call in self._calls[summary.function.address]]
        addresses = (value.file_address for call in calls if (value := _argument(call, source.root)))
        tables = (at for at in addresses if at and self._image.is_read_only(at + source.start, at + source.stop))
        return any(self._image.has_relocation(at, at + max(source.stop, _DESCRIPTOR)) for at in tables)

    def is_length(self, summary: Summary, source: Source) -> bool:
        """Whether the file passes a length for an argument, and no data."""
        passed = [
            (caller, direct(call.passed.get(call.callee.labels.existing(source), 0)))
            for caller, call in self._calls[summary.function.address]
        ]
        has_data = any(by_value(x) is None for caller, labels in passed for _, x in caller.labels.among(labels))
        return not has_data and any(labels and not labels & ~caller.uses.wide_lengths for caller, labels in passed)

    def takers(self, summary: Summary, bit: int) -> Iterator[tuple[Summary, int]]:
        """The entry points to which an argument is passed on as it is, and their labels for it."""
        for call in summary.calls if not bit & summary.uses.table_index else ():
            entry = self._entries.get(call.callee.function.address)
            for theirs in (theirs for theirs, labels in call.passed.items() if direct(labels) == bit):
                source = call.callee.labels.source(theirs)
                if entry and (index := by_value(source)) is not None:
                    is_whole = all(value.spread == FAR for value in call.arguments[index : index + 1])
                    yield from [(entry, entry.labels.existing(source))] * is_whole

    def leads_to(self, caller: Summary, callee: int) -> bool:
        return caller.function.address in self._above(callee)

    def _callers_above(self, function: int) -> set[int]:
        return set(walk([function], lambda at: (caller.function.address for caller, _ in self._calls[at])))

    def members(self, summary: Summary, bit: int) -> Iterator[tuple[Summary, int]]:
        """The entry points that are handed a member of a field's object, and get the field as one of their own."""
        source = summary.labels.source(bit)
        pending, seen = [(summary, bit)], set[tuple[Summary, int]]()
        while pending:
            caller, mine = pending.pop()
            for call in caller.calls:
                for theirs in (theirs for theirs, labels in call.passed.items() if direct(labels) == mine):
                    field = call.callee.labels.source(theirs)
                    is_alike = field.kind == "field" and field.stop - field.start == source.stop - source.start
                    pointer = _argument(call, field.root) if is_alike else None
                    is_member = pointer and pointer.place and not pointer.place[0].is_local
                    if not is_member or (call.callee, theirs) in seen:
                        continue
                    seen.add((call.callee, theirs))
                    entry = self._entries.get(call.callee.function.address)
                    if entry and not call.callee.facts:
                        yield entry, theirs
                    pending.append((call.callee, theirs))


def _argument(call: FollowedCall, root: Root) -> Value | None:
    index = argument_index(root)
    return call.arguments[index] if index is not None and index < len(call.arguments) else None
