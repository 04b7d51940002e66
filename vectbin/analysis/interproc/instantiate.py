"""Apply a callee's summary at one call, by putting the caller's values in place of the callee's inputs."""

from collections import defaultdict
from collections.abc import Container
from functools import cached_property, lru_cache
from itertools import chain, starmap

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.cells import Cell, StoredBy
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import UNIDENTIFIED, Source, direct, indirect, positions
from vectbin.analysis.domain.roots import ANYWHERE, FRAME, GLOBALS, NUMBER, SHARED_HEAP, UNKNOWN, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Part, Value
from vectbin.analysis.interp.transfer import Executor
from vectbin.analysis.interproc.summary import FollowedCall, Summary, is_bookkeeping
from vectbin.analysis.models import streams
from vectbin.analysis.models.external import stack_arguments
from vectbin.ir import registers

_FROM_CALLER = frozenset((Kind.INPUT, Kind.FRAME))
_FIRST_BLOCK, _UNROLLED = 16, 128
_PIECE = 64
"""The bits of a set of labels that are looked up together."""


class Substitution:
    def __init__(self, executor: Executor, at: int, state: State, stack: Value, callee: Summary) -> None:
        """`stack` is the callee's stack pointer on entry."""
        self.executor = executor
        self.memory = executor.memory
        self.at = at
        self.before = state
        self.callee = callee
        self._roots: dict[Root, Value] = {FRAME: stack._replace(labels=0)}
        self._found: dict[tuple[Root, Range], list[Part]] = {}
        self._asking: set[Root] = set()
        self._bits: dict[int, int] = {}
        self._sets: dict[int, int] = {0: 0}
        self._pieces: dict[int, int] = {}
        self._alternatives: dict[tuple[Part, ...], tuple[Part, ...]] = {}
        self._stored: dict[int, int] = {}
        self._inputs: dict[int, tuple[int, int]] = {}
        self.kept_apart = 0
        """The callee's labels of stores that were taken to miss a field that it reaches through another input."""
        self.work = 0

    def call(self) -> FollowedCall:
        """The record of this call. It also passes on what the callee uses its inputs for."""
        mine, theirs = self.memory.uses, self.callee.uses
        mine.control |= self.labels(direct(theirs.control))
        mine.checked |= self.labels(theirs.checked)
        mine.index |= self.labels(direct(theirs.index))
        mine.table_index |= self.labels(direct(theirs.table_index))
        mine.lengths |= self.labels(theirs.lengths)
        for position in positions(theirs.wide_lengths):
            source = self.callee.labels.sources[position // 2]
            length = self.executor.machine.get(self.before, source.start) if source.kind == "register" else None
            mine.measure(self._label(position), (length or values.unknown(0, 64)).spread)
        mine.counts |= self.labels(theirs.counts)
        mine.computed |= self.labels(theirs.computed)
        mine.altered |= self.labels(theirs.altered)
        mine.mixed |= self.labels(theirs.mixed)
        for sides in dict.fromkeys((self.labels(label), self.labels(other)) for label, other in theirs.against.items()):
            mine.compare(*sides)
        for pair in theirs.added:
            mine.add_up(*({root for root, _ in self.of(term).pointers} for term in pair))
        for root, alone in theirs.pointers.items():
            self.memory.note_use(self.of(root)._replace(labels=0), alone)
        for terms in theirs.sums:
            known = frozenset(root for term in terms for root, _ in self.of(term).pointers)
            if known and all(root.kind is Kind.INPUT for root in known):
                mine.sums.add(known)
        passed = {1 << position: self._label(position) for position in positions(self.callee.relevant)}
        arguments = tuple(self.executor.machine.get(self.before, location) for location in registers.ARGUMENTS)
        return FollowedCall(self.at, self.callee, passed, arguments)

    def after(self, unchanged: Container[int] = ()) -> State:
        """`unchanged` has the addresses of the globals in which the callee only stores what is there already."""
        state = self.before.copy()
        state.compared = None
        carried = 0
        for location, value in self.callee.exit.registers.items():
            state.registers[location] = value = self.value(value).numbered((self.at, location))
            carried |= value.labels
        for root, contents in self.callee.exit.objects.items():
            for (start, bounded), update in contents.weak_updates.items():
                stored = self.value(update.value).tainted(self.executor.control)
                carried |= stored.labels
                self._weak_update(state, root, start, update.stop, stored, bounded)
        for root, contents in self.callee.exit.objects.items():
            for cell in contents.all_cells():
                carried |= 0 if root == GLOBALS and cell.start in unchanged else self._store(state, root, cell)
        self.executor.carried[self.at] = carried
        return state

    def labels(self, theirs: int) -> int:
        mine = self._sets.get(theirs)
        if mine is None:
            mine, rest = 0, theirs
            while rest:
                start = rest.bit_length() - 1 & -_PIECE
                mine |= self._piece(piece := rest >> start << start)
                rest ^= piece
            self.work += theirs.bit_count()
            self._sets[theirs] = mine
        return mine

    def _piece(self, theirs: int) -> int:
        """The sets in a summary are large and much alike, so they share most of their pieces."""
        mine = self._pieces.get(theirs)
        if mine is None:
            found, rest, bits = [0, 0], theirs, self._bits
            while rest:
                position = rest.bit_length() - 1
                label = bits.get(position & ~1)
                found[position & 1] |= self._label(position & ~1) if label is None else label
                rest ^= 1 << position
            mine = self._pieces[theirs] = found[0] | indirect(found[1])
        return mine

    def value(self, value: Value) -> Value:
        parts = value.parts
        if value.pointers:
            self.work += 4 * len(parts)
            if (mine := self._alternatives.get(parts)) is None:
                mine = self._alternatives[parts] = values.gather(chain(*starmap(self._parts, parts)), 64)
            parts = mine
        labels = self.labels(value.labels)
        return values.make(Value, (labels, value.width, parts, None, value.low and self.value(value.low)))

    def _parts(self, root: Root, reach: Range) -> tuple[Part, ...]:
        if root.kind not in _FROM_CALLER:
            return () if root.is_local else ((Root(Kind.HEAP, self.at) if root in self._fresh else root, reach),)
        return _shifted(self.of(root).parts, reach)

    @cached_property
    def _fresh(self) -> set[Root]:
        """What the callee allocates and only returns. A wrapper of `malloc` gives each call its own object."""
        result = self.callee.exit.registers.get(registers.RAX)
        found = {root for root, _ in result.pointers if root.kind is Kind.HEAP} - SHARED_HEAP if result else set()
        for holder, _, _, value in self.callee.stores() if found else ():
            found -= {root for root, _ in value.pointers if root != holder}
        return found

    def of(self, root: Root) -> Value:
        """The caller's value of one of the callee's inputs."""
        if root not in self._roots:
            if not root.parent:
                value = self.executor.machine.get(self.before, root.key)
            else:
                reach = roots.EVERYWHERE if root.key == ANYWHERE else Range(root.key, root.key, 0)
                value = Value(0, 64, ())
                for mine, offsets in self._targets(root.parent, reach):
                    value = values.join(value, self.memory.read(self.before.objects, mine, offsets, 8))
            self._roots[root] = value
        return self._roots[root]

    def _targets(self, root: Root, reach: Range) -> list[Part]:
        if (found := self._found.get(key := (root, reach))) is None:
            found = self._found[key] = self._find(root, reach)
        return found

    def _find(self, root: Root, reach: Range) -> list[Part]:
        if root == GLOBALS:
            return [(root, reach)]
        address = Value(0, 64, self._parts(root, reach))
        targets = self.memory.targets(address)
        # A number that the callee only adds to a pointer is a count; one that it follows is a pointer that was lost.
        lost = not targets and address.parts and not address.number.exact and self._is_followed(root)
        return [(UNKNOWN, roots.EVERYWHERE)] if lost else targets

    def _is_followed(self, root: Root) -> bool:
        """Whether an input is dereferenced alone, or in a sum of which no other term is known to be the pointer."""
        uses = self.callee.uses
        if uses.pointers.get(root) or root in self._asking:  # another term may lie behind this one
            return True
        self._asking.add(root)
        followed = any(root in terms and not any(self.of(term).pointers for term in terms) for terms in uses.sums)
        self._asking.remove(root)
        return followed

    def _label(self, position: int) -> int:
        """What an input held before the call, and all that the callee may have stored in it under another name."""
        mine = self._bits.get(position)
        if mine is None:
            held, stored = self._input(position & ~1)
            mine = held | self._behind(stored) if stored else held
            mine = self._bits[position] = indirect(mine) if position & 1 else mine
        return mine

    def _behind(self, stored: int) -> int:
        """The same for all the labels of what was so stored. The words of an array share them."""
        if stored not in self._stored:
            found, seen, pending = [0, 0], 0, stored
            while pending:
                seen |= pending
                further = [0, 0]
                for position in positions(pending):
                    if (known := self._bits.get(position & ~1)) is None:
                        known, more = self._input(position & ~1)
                        further[position & 1] |= more
                    found[position & 1] |= known
                pending = (further[0] | indirect(further[1])) & ~seen
            self._stored[stored] = found[0] | indirect(found[1])
        return self._stored[stored]

    def _input(self, position: int) -> tuple[int, int]:
        if position not in self._inputs:
            source = self.callee.labels.sources[position // 2]
            held, stored = self._source(source), 0
            if source.kind in ("field", "span", "reach"):
                late = bool(self.callee.uses.late >> position & 1)
                sure, possible = self._aliased(*source[1:])
                stored = values.labels_of(sure)
                if late and possible and is_bookkeeping(self.callee, source):
                    self.kept_apart |= values.labels_of(possible)
                elif late:
                    stored |= values.labels_of(possible)
                    self.memory.uses.late |= held if self._is_callers_input(source.root) else 0
                if self._is_redirected(source.root):
                    held |= self.memory.labels.of(UNIDENTIFIED)
            self._inputs[position] = held, stored
            self.work += 8
        return self._inputs[position]

    def _is_callers_input(self, root: Root) -> bool:
        return any(mine.kind is Kind.INPUT for mine, _ in self._targets(root, roots.ZERO))

    def _is_redirected(self, root: Root) -> bool:
        """Whether the callee may have changed a pointer on the way to an object, through another of its inputs."""
        if not root.parent:
            return False
        fields = (link for link in root.lineage() if link.parent and self.callee.uses.pointers.get(link))
        return any(value.pointers for link in fields for value in self._aliased(link.parent, link.key, link.key + 8)[0])

    @cached_property
    def _writers(self) -> dict[Root, list[tuple[Root, Range]]]:
        """For each of the caller's objects, the callee's objects that lie in it and are stored to, and where."""
        found = defaultdict(list)
        for root in self.callee.exit.objects:
            for mine, base in self._targets(root, roots.ZERO):
                found[mine].append((root, base))
        return found

    @cached_property
    def _stored_in(self) -> dict[Root, int]:
        """The callee's labels of all that it stores in each of its objects."""
        found: dict[Root, int] = defaultdict(int)
        for root, _, _, value in self.callee.stores():
            found[root] |= value.labels
        return found

    def _aliased(self, root: Root, start: int, stop: int) -> tuple[list[Value], list[Value]]:
        """What the callee stores through its other inputs: in these bytes, and where its extent or object is unsure."""
        found: list[Value] = []
        possible: list[Value] = []
        for mine, base in self._targets(root, roots.ZERO) if self._writers else ():
            writers, many = self._writers.get(mine, ()), mine.is_many
            self.work += len(writers)
            for other, other_base in writers:
                if other == root:
                    continue
                if many:
                    possible.append(values.unknown(self._stored_in[other], 64))
                    continue
                low, high = start + base.low - other_base.high, stop + base.high - other_base.low
                contents = self.callee.exit.objects[other]
                stores = [(cell.value, True) for cell in contents.cells(low, high)]
                stores += contents.weakly_stored(low, high)
                self.work += len(stores)
                near, same = roots.is_bounded(Range(low, high, 1)), base.exact and base == other_base
                for value, bounded in stores:
                    (found if same or (bounded and near) else possible).append(value)
        return found, possible

    def _source(self, source: Source) -> int:
        kind, root, start, stop = source
        objects = self.before.objects
        match kind:
            case "register":
                return self.executor.machine.get(self.before, start).labels
            case "field":
                targets = self._targets(root, Range(start, start, 0))
                return values.labels_of(self.memory.read(objects, *target, stop - start) for target in targets)
            case "span":
                targets = self._targets(root, roots.offsets(start, max(stop - 1, start + 1), 1))
                return values.labels_of(self.memory.read(objects, *target, 1) for target in targets)
            case "reach" if root == FRAME and self._roots[FRAME].place != (FRAME, 0):
                passed = stack_arguments(self.executor, self.before)
                behind = [part for value in passed for part in self.memory.targets(value)]
                return values.labels_of(passed) | self.memory.reachable(objects, behind)[0]
            case "reach":
                return self.memory.reachable(objects, self._targets(root, Range(max(start, 0), max(start, 0), 0)))[0]
            case "stream" if root.kind is Kind.INPUT:
                return streams.label(self.executor, self.of(root))
        return self.memory.labels.of(source)

    def _weak_update(self, state: State, root: Root, start: int, stop: int, value: Value, bounded: bool) -> None:
        if self._is_unrolled(root, start):
            start, stop, bounded = 0, roots.FAR, False
        sure = self._array_within(root, start, stop) if bounded else range(start, stop)
        for first, last in ((start, sure.start), (sure.stop, stop)):
            for mine, reach in self._targets(root, roots.offsets(first, last - 1, 1)) if first < last else ():
                if roots.is_bounded(reach) and (mine.is_local if last <= 0 else mine.kind is Kind.INPUT):
                    self.memory.weak_update(state.objects, mine, reach.low, reach.high + 1, value, False)
                else:
                    self._weak_update_at(state, mine, reach, value, bounded)
        for mine, reach in self._targets(root, roots.offsets(sure.start, sure.stop - 1, 1)) if sure else ():
            self._weak_update_at(state, mine, reach, value, bounded)

    def _is_unrolled(self, root: Root, start: int) -> bool:
        """Whether a store is a later one of a loop that fills a buffer from its start, several blocks at a time."""
        updates = self.callee.exit.objects[root].weak_updates
        is_walked = (start, False) in updates and (0, False) in updates
        return root.kind is Kind.INPUT and _FIRST_BLOCK <= start < _UNROLLED and is_walked

    def _array_within(self, root: Root, start: int, stop: int) -> range:
        """The part of a store of known extent that is taken to lie in its array. The rest is of unknown extent.

        What lies before the pointer comes from the range of an index. In a buffer that the callee also fills to an
        unknown length, what lies past the first block comes from the first rounds of an unrolled loop.
        """
        if root.kind is not Kind.INPUT or stop < 0 or start >= _FIRST_BLOCK:
            return range(start, stop)
        is_open = any(not known and at < _FIRST_BLOCK for at, known in self.callee.exit.objects[root].weak_updates)
        return range(max(start, 0), min(stop, _FIRST_BLOCK) if is_open else stop)

    def _weak_update_at(self, state: State, root: Root, reach: Range, value: Value, bounded: bool) -> None:
        if bounded and root != UNKNOWN and roots.is_bounded(reach) and not root.is_local:
            self.memory.weak_update(state.objects, root, reach.low, reach.high + 1, value, True)
        else:
            self.memory.scatter(state.objects, [(root, reach._replace(high=max(reach.high, reach.low + 1)))], 1, value)

    def _store(self, state: State, root: Root, cell: Cell) -> int:
        value, size = self.value(cell.value), cell.stop - cell.start
        targets = self._targets(root, Range(cell.start, cell.start, 0))
        single = len(targets) == 1 and targets[0][1].exact and not targets[0][0].is_many and not root.is_many
        if single and not self._aliased(root, cell.start, cell.stop)[0]:
            mine, start = targets[0][0], targets[0][1].low
            clobber = None if cell.may_clobber is None else self.labels(cell.may_clobber) | self.executor.control
            numbered = value.numbered((self.at, (mine, start)))
            self.memory.put(state.objects, mine, Cell(start, start + size, numbered, StoredBy.CALLEE, clobber))
        else:
            chosen_by = indirect(self.of(root).labels) if root.kind is Kind.INPUT else 0
            self.memory.scatter(state.objects, targets, size, value.tainted(self.executor.control | chosen_by))
        self.work += 4
        return value.labels


@lru_cache(maxsize=intervals.CACHED)
def _shifted(parts: tuple[Part, ...], reach: Range) -> tuple[Part, ...]:
    offset = intervals.truncate(reach, 64) if roots.is_bounded(reach) else intervals.anything(64)
    return tuple(
        (root, intervals.apply("add", base, offset, 64) if root is NUMBER else roots.shifted(base, reach))
        for root, base in parts
    )
