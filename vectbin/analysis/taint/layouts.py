"""Which arguments of different functions are the same kind of object, going by names, neighbourhood and layout."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import argument_index, argument_root
from vectbin.analysis.domain.roots import GLOBALS, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import Summary
from vectbin.ir.registers import RAX

Path = tuple[int, ...]
"""The offsets of the pointer fields that lead from an argument to an object."""
Span = tuple[Path, int, int]

IN_MEMORY = ("field", "span", "reach")
LARGE = 64
"""Blocks, digests and tags are no longer than this."""
OPEN_ENDED = 1 << 20
_MAX_PATH = 2
_NEIGHBOURS, _CLOSE_NEIGHBOURS = 16, 4
_LARGEST_RELATIVE = 6000
"""The instructions, with its callees', up to which a function that is no entry point is worth summarising."""
_WORDS = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+(?![a-z]))[0-9]*")


@dataclass(eq=False)
class ObjectLayout:
    """What one function does with one argument's object, or with the one that it returns."""

    summary: Summary
    root: Root
    position: int
    parts: dict[tuple[Root, int], Path] = field(default_factory=dict)
    """The objects that it leads to, each with the offset at which the pointer enters it."""

    @cached_property
    def reads(self) -> list[tuple[Path, Source]]:
        own = {root: path_of(root) for root, _ in self.parts if argument_root(root) == self.root}
        return [(own[x.root], x) for x in self.summary.labels.sources if x.root in own and x.kind in IN_MEMORY]

    @cached_property
    def writes(self) -> list[tuple[Span, Value, bool]]:
        """The bytes, the value, and whether it is a store at a fixed offset."""
        found = []
        for (root, base), path in self.parts.items():
            contents = self.summary.exit.objects.get(root, EMPTY)
            found += [((path, x.start - base, x.stop - base), x.value, True) for x in contents.all_cells()]
            found += [
                ((path, at - base, x.stop - base), x.value, False) for (at, _), x in contents.weak_updates.items()
            ]
        return found

    @cached_property
    def fields(self) -> set[Span]:
        """Those that are read or written at a fixed offset."""
        read = {(path, source.start, source.stop) for path, source in self.reads if source.kind == "field"}
        return read | {span for span, _, is_fixed in self.writes if is_fixed}

    @cached_property
    def size(self) -> int:
        """How far the object itself is known to reach."""
        spans = [*((path, x.start, x.stop) for path, x in self.reads), *(span for span, _, _ in self.writes)]
        return max((stop for path, _, stop in spans if not path and stop < OPEN_ENDED), default=0)


def path_of(root: Root) -> Path:
    lineage = root.lineage()
    return tuple(link.key for link in lineage[lineage.index(argument_root(root) or root) + 1 :])


def layouts(summary: Summary) -> dict[Root, ObjectLayout]:
    found: dict[Root, ObjectLayout] = {}
    for root in dict.fromkeys((*(source.root for source in summary.labels.sources), *summary.exit.objects)):
        if top := argument_root(root):
            found.setdefault(top, ObjectLayout(summary, top, argument_index(top) or 0)).parts[root, 0] = path_of(root)
    result = summary.exit.registers.get(RAX)
    for root, reach in result.pointers if result else ():
        if root.kind is Kind.HEAP and reach.exact:
            found[root] = ObjectLayout(summary, root, 0, {(root, reach.low): ()})
    return {root: _with_stored_pointers(layout) for root, layout in found.items()}


def variables_layout(summary: Summary) -> ObjectLayout:
    """The file's data as one more object."""
    reached = (root for root in (GLOBALS, *summary.exit.objects) if root.lineage()[0] == GLOBALS)
    parts = {(root, 0): tuple(link.key for link in root.lineage()[1:]) for root in reached}
    return _with_stored_pointers(ObjectLayout(summary, GLOBALS, 0, parts))


def _with_stored_pointers(layout: ObjectLayout) -> ObjectLayout:
    pending = list(layout.parts.items())
    for (root, base), path in pending:
        for cell in layout.summary.exit.objects.get(root, EMPTY).all_cells() if len(path) < _MAX_PATH else ():
            for target, reach in cell.value.pointers:
                is_object = target.kind is Kind.HEAP or (target.kind is Kind.INPUT and reach.exact)
                if is_object and (target, reach.low) not in layout.parts:
                    layout.parts[target, reach.low] = (*path, cell.start - base)
                    pending.append(((target, reach.low), (*path, cell.start - base)))
    return layout


class Relatives:
    """The functions that may share a kind of object with a given one, and what they do with their arguments."""

    def __init__(self, summarizer: Summarizer, entries: Iterable[int]) -> None:
        self._summarizer, self.program, self._entries = summarizer, summarizer.program, set(entries)
        self.only_neighbours = summarizer.limits.compares_neighbours
        self.of, self.summary, self.layouts = cache(self._near), cache(self._summary), cache(layouts)

    def _near(self, function: int) -> list[int]:
        """Those whose name fits come first, and then the nearest in the file. In a small file, it is all of them."""
        found = set(self._by_address)
        if self.only_neighbours:
            at = bisect_left(self._by_address, function)
            name = bisect_left(self._by_name, self.program.name(function), key=self.program.name)
            found = {*_around(self._by_address, at, _NEIGHBOURS), *_around(self._by_name, name, _NEIGHBOURS)}
            found = {other for other in found if self.shared_words(function, other)}
            found.update(() if self._words[function] else _around(self._by_address, at, _CLOSE_NEIGHBOURS))
            found |= self._entries if len(self._entries) <= _NEIGHBOURS else set()
        return sorted(found - {function}, key=lambda x: (-self._kinship(function, x), abs(x - function), x))

    def shared_words(self, a: int, b: int) -> frozenset[str]:
        """Of their names, if one's first word is among them. Those of most names in a large file do not count."""
        mine, theirs = self._words[a], self._words[b]
        shared = frozenset(mine).intersection(theirs)
        return shared if shared and (mine[0] in shared or theirs[0] in shared) else frozenset()

    def are_one_family(self, a: int, b: int) -> bool:
        return self.family(a) == self.family(b) != ""

    def family(self, function: int) -> str:
        """The first word of its name."""
        return "".join(self._words[function][:1])

    def stem(self, function: int) -> frozenset[str]:
        """The words of its name but the last, which is likely to say what it does rather than to what."""
        return frozenset(self._words[function][:-1])

    def differing_words(self, a: int, b: int) -> tuple[str, str] | None:
        """Of two names that differ in just one."""
        mine, theirs = self._words[a], self._words[b]
        pairs = [(x, y) for x, y in zip(mine, theirs, strict=True) if x != y] if len(mine) == len(theirs) else []
        return pairs[0] if len(pairs) == 1 else None

    def has_word(self, function: int, word: str) -> bool:
        return word in self._words[function]

    def _kinship(self, a: int, b: int) -> int:
        shared = self.shared_words(a, b)
        return bool(shared) + len(shared & self.stem(a))

    def _summary(self, function: int) -> Summary | None:
        """None if it has none, or is no entry point and too large to be worth one."""
        return self._summarizer.entry(function) if function in self._entries or self.is_small(function) else None

    @cached_property
    def _by_address(self) -> list[int]:
        return sorted(self._entries | set(filter(self.program.xrefs.is_code, self.program.exports)))

    @cached_property
    def _by_name(self) -> list[int]:
        return sorted(self._by_address, key=self.program.name)

    @cached_property
    def _words(self) -> dict[int, list[str]]:
        names = {address: self.program.symbol(address) for address in self._by_address}
        words = {at: [x.lower() for x in _WORDS.findall(name)] for at, name in names.items() if name}
        counts = Counter(word for some in words.values() for word in set(some))
        common = {
            word for word, count in counts.items() if self.only_neighbours and 2 * count > len(words) > _NEIGHBOURS
        }
        return defaultdict(list, {at: [word for word in some if word not in common] for at, some in words.items()})

    def is_small(self, function: int, limit: int = _LARGEST_RELATIVE) -> bool:
        return self._summarizer.graph.is_within(limit, function)


def _around(items: list[int], at: int, reach: int) -> Iterator[int]:
    return iter(items[max(at - reach, 0) : at + reach + 1])
