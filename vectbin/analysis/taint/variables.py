"""The file's variables: which functions name them, and which of them a caller can write."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import FAR, GLOBALS, Kind, Root
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.layouts import IN_MEMORY, Relatives
from vectbin.cfg.recover import Program
from vectbin.ir.registers import RAX
from vectbin.ir.structure import reachable

Bytes = tuple[Root, int, int]

_BEFORE = 4096
"""How far before a field the code may take the address of its structure."""
_LARGEST_GETTER = 100
_TEXTS = {"environ": 2, "__environ": 2, "_environ": 2, "optarg": 1}
"""The C library's pointers into the command line and the environment, with how many pointers lead to the text."""
_STREAMS = ("stdin", "stdout", "stderr")


class VariableUsers:
    """Goes by the cross-references alone, so it is quick and may say too much."""

    def __init__(self, program: Program) -> None:
        self._program, self._xrefs = program, program.xrefs
        self._named = sorted(self._xrefs.namers)

    def naming(self, start: int, stop: int, before: int = _BEFORE) -> set[int]:
        """The functions that name these bytes, a structure around them, or a word that points there."""
        start -= before
        near = self._named[bisect_left(self._named, start) : bisect_right(self._named, stop)]
        near = [address for address in near if not self._program.image.is_read_only(address, address + 1)]
        slots = self._program.image.relocations.items()
        return self._at([*near, *(at for at, slot in slots if start <= (slot.target or -FAR) <= stop)])

    def of_thread_locals(self) -> set[int]:
        return self._at(at for at, slot in self._program.image.relocations.items() if slot.kind == "other")

    def callers(self, functions: Iterable[int]) -> set[int]:
        return {caller for function in functions for caller in self._callers[function]}

    def above(self, functions: Iterable[int]) -> set[int]:
        """These and all that lead to them by direct calls."""
        return reachable(functions, self._callers)

    def _at(self, addresses: Iterable[int]) -> set[int]:
        found = {self._xrefs.start_before(at) for address in addresses for at in self._xrefs.namers.get(address, ())}
        return {function for function in found if function is not None}

    @cached_property
    def _callers(self) -> dict[int, set[int]]:
        program, found = self._program, defaultdict[int, set[int]](set)
        edges = [*self._xrefs.calls.items(), *self._xrefs.jumps.items()]
        for slot, users in self._xrefs.slot_users.items():
            edges.append((program.image.relocations[slot].target or 0, [at for at, calls in users if calls]))
        starts = set(self._xrefs.starts)
        for target, sources in edges:
            if target in starts and (callee := program.callee_at(target).address) is not None:
                found[callee].update(filter(None, map(self._xrefs.start_before, sources)))
        return found


class Exposed:
    """The globals that code outside the file may fill, and all that they lead to."""

    def __init__(self, program: Program, places: Iterable[Bytes]) -> None:
        self._image = program.image
        self._places: dict[Root, set[tuple[int, int]]] = defaultdict(set)
        for root, start, stop in places:
            self._places[root].add((start, stop))

    def has(self, source: Source) -> bool:
        if source.kind not in IN_MEMORY or not self._places:
            return False
        root, start, stop = source[1:]
        segment = self._image.segment_at(start) if root == GLOBALS and source.kind == "span" else None
        if segment and stop >= segment.end:
            stop = start + 1  # an array of unknown length, which does not run on into another variable
        steps = [(root, start, stop), *((link.parent, link.key, link.key + 8) for link in root.lineage()[1:])]
        return any(
            low < last and (first < high or first == FAR)
            for holder, first, last in steps
            for low, high in self._places.get(holder, ())
        )


def exposed_places(program: Program, relatives: Relatives, entries: Collection[Summary]) -> Iterator[Bytes]:
    """The variables that are exported, imported or handed out, and the text of the environment."""
    image = program.image
    for symbol in image.symbols:
        if symbol.name in _TEXTS:
            yield _text(GLOBALS.pointee(symbol.address)[0], _TEXTS[symbol.name])
        elif symbol.exported and not (symbol.is_function or image.is_program):
            yield GLOBALS, symbol.address, symbol.address + symbol.size
    sources = [source for summary in entries for source in summary.labels.sources]
    for root in {source.root.lineage()[0] for source in sources}:
        if root.kind is Kind.IMPORT and root.key in _TEXTS:
            yield _text(root.pointee(0)[0], _TEXTS[root.key])
        elif root.kind is Kind.IMPORT and not (root.key in _STREAMS or root.key.startswith("_")):
            yield from [(root, -FAR, FAR)] * (not image.is_program)
    if not image.is_program:
        summaries = [*entries, *filter(None, map(relatives.summary, _possible_getters(program, relatives, entries)))]
        yield from _handed_out(program, summaries)


def _text(pointee: Root, depth: int) -> Bytes:
    return pointee if depth == 1 else pointee.pointee(FAR)[0], -FAR, FAR


def _possible_getters(program: Program, relatives: Relatives, entries: Collection[Summary]) -> list[int]:
    """The short exports that are no entry points, but lead to code that names a variable which matters to one."""
    others = program.exports - {summary.function.address for summary in entries}
    read = set()
    for summary in entries if others else ():
        for _, source in summary.labels.among(summary.relevant):
            first, *behind = source.root.lineage()
            if first == GLOBALS and source.kind in IN_MEMORY:
                read.add(behind[0].key if behind else source.start)
    users = VariableUsers(program)
    namers = {function for address in read for function in users.naming(address, address + 1)}
    short = {function for function in namers if relatives.is_small(function, _LARGEST_GETTER)}
    return [at for at in sorted(others & (short | users.callers(short))) if relatives.is_small(at, _LARGEST_GETTER)]


def _handed_out(program: Program, summaries: Collection[Summary]) -> Iterator[Bytes]:
    image = program.image
    stores = [store for summary in summaries for store in summary.stores() if store[0] == GLOBALS]
    written = sorted(start for _, start, _, _ in stores)
    taken = sorted(program.xrefs.computed | program.xrefs.stored)
    sizes = {symbol.address: symbol.size for symbol in image.symbols}

    def end(start: int, limit: int) -> int:
        """Without a symbol, it takes in each further array that the file's code is not seen to write."""
        ends = [*(address for address in taken[bisect_right(taken, start) :] if address < limit), limit]
        first_write = next(iter(written[bisect_left(written, ends[0]) :]), limit)
        return start + sizes[start] if sizes.get(start) else max(x for x in ends if x <= max(first_write, ends[0]))

    for summary in (summary for summary in summaries if summary.function.address in program.exports):
        given = [value for root, _, _, value in summary.stores() if argument_root(root)]
        given += [summary.exit.registers[RAX]] if _returns(summary) and RAX in summary.exit.registers else []
        for root, reach in {part for value in given for part in value.pointers}:
            if root.in_file:
                start = root.key + max(reach.low, 0)
                if (segment := image.segment_at(start)) and not image.is_read_only(start, start + 1):
                    yield GLOBALS, start, end(start, segment.end)
            elif root.kind is Kind.HEAP:
                slots = (start for _, start, _, value in stores if any(to == root for to, _ in value.pointers))
                yield from ((GLOBALS.pointee(slot)[0], -FAR, FAR) for slot in slots)
            elif root.parent == GLOBALS:
                yield root, -FAR, FAR


def _returns(summary: Summary) -> bool:
    return summary.uses.returns_a_value or any(call.callee.uses.returns_a_value for call in summary.calls)
