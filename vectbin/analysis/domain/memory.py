"""Loads and stores on abstract memory, under the assumptions that taint is allowed to make.

Memory is a map from roots to objects: the frame, the file's data as one object, an allocation, or what an input pointed
to on entry. An object has cells for stores at fixed offsets, and weak updates for those at variable ones. Bytes that
neither covers still hold what they did on entry, and get a label when they are first read.

- A store that surely happens, at one known place, replaces the cell. Any other store only adds to what was there.
- A weak update of known extent joins every cell in it. One of unknown extent only marks them as may-clobber. A read of
  such a cell gets a provisional label, and once the function's uses are known `Labels.settle` decides: the store missed
  a pointer, a count or a mode, and hit all else. Each miss is reported as an assumption.
- A read at a variable offset gets the labels of all that lies in its range. A load also depends on its address.
- Different roots are different objects. Whether two inputs are one is decided where a summary is instantiated.
- Saved registers and the stack canary are part of no array, so no weak update or read at a variable offset meets them.

These rules can lose a secret only as `results.assumptions` says. No rewrite's correctness rests on them: that is what
`StrictMemory` is for.
"""

from vectbin.analysis.domain import roots, thread_data, values
from vectbin.analysis.domain.cells import EMPTY, KNOWN_EXTENT, SAVED, WORD, Cell, Contents, StoredBy, WeakUpdate
from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import (
    UNIDENTIFIED,
    InputUses,
    Labels,
    Source,
    SourceKind,
    direct,
    either,
    indirect,
)
from vectbin.analysis.domain.roots import ANYWHERE, FAR, FRAME, GLOBALS, THREAD, UNKNOWN, Kind, Root
from vectbin.analysis.domain.span_reads import SpanReads
from vectbin.analysis.domain.values import Part, Value, ValueNumber
from vectbin.ir import registers

Objects = dict[Root, Contents]

FIRST_STACK_ARGUMENT = 8
SMALLEST_FIELD = 4
"""A store of unknown extent is never taken to miss anything narrower: that is more likely a byte of its buffer."""
_FAR_BEHIND = 256
_INPUT, _SELF, _CALLEE, _NOBODY = Kind.INPUT, StoredBy.SELF, StoredBy.CALLEE, StoredBy.NOBODY
"""Looking up an enum's member is slow."""
_PLAIN = frozenset((Kind.FRAME, Kind.STACK, Kind.ALLOCA, Kind.INPUT))
"""The kinds of root that stand for an object of their own, of which no byte is known beforehand."""


class Memory:
    def __init__(self, constants: Constants, labels: Labels) -> None:
        self.constants = constants
        self.image = constants.image
        self.labels = labels
        self.uses = InputUses()
        self.work = 0
        """The cells and weak updates that were visited, which counts towards the budget."""
        self.missed_spills = 0
        """The labels of stores that were taken to miss a spill slot."""
        self.defaults: set[Source] = set()
        """The locals that held zero when such a store may have hit them."""
        self.hidden: set[Root] = set()
        """The objects whose address went into arithmetic that gives no known pointer."""
        self.lost = 0
        """The labels of what was stored through a pointer that could not be followed."""
        self.partly_followed = False
        """Whether an address was used that may be a known pointer or else an unknown number."""
        self.stays_in_table = False
        """Whether an index into an array of functions was taken to stay within it."""
        self.input_loads: dict[int, int] = {}
        """The instructions that take a byte from a stream's buffer, and its label."""
        self.allocas: set[Root] = set()
        """Those of unbounded size."""
        self.frame_floors: dict[Root, int] = {}
        """For a stack pointer that has moved by an unknown amount, the last offset that it had in the frame."""
        self._is_variadic = False
        self.saved: set[ValueNumber] = set()
        """The caller's registers that this function put on its stack."""
        self._inputs: dict[tuple[Root, int, int], Value] = {}
        self._spans = SpanReads()
        self._constant_loads: dict[tuple[tuple[Part, ...], int], tuple[Value, bool]] = {}
        """By the address and size of a load from read-only bytes: what it gives, and whether it is a lookup."""

    def targets(self, address: Value) -> list[Part]:
        """The objects that an address may lie in, with the file as one object."""
        found = []
        for root, reach in address.pointers:
            if root.in_file:
                root, reach = GLOBALS, self.constants.within_segment(root.key, reach)
            elif root.kind in thread_data.KINDS:
                root, reach = THREAD, self.constants.thread_data.from_pointer(root, reach)
            elif root.is_local and not roots.is_bounded(reach):
                # Compilers also reach the result of an `alloca` from the old stack pointer.
                found += [(other, roots.ONWARDS) for other in sorted(self.allocas) if other != root]
            found.append((root, reach))
        return found

    def note_use(self, address: Value, alone: bool = True) -> list[Part]:
        """The targets of an address that is dereferenced."""
        self.uses.index |= address.labels
        if _is_plain(parts := address.parts):
            if parts[0][0].kind is _INPUT:
                self.uses.pointers[parts[0][0]] = alone or self.uses.pointers.get(parts[0][0], False)
            return [parts[0]]
        pointers = address.pointers
        if len(pointers) > 1 and all(root.kind is Kind.INPUT for root, _ in pointers):
            self.uses.sums.add(frozenset(root for root, _ in pointers))
        self.partly_followed |= alone and bool(pointers) and may_be_lost(address)
        for root, reach in pointers:
            if root.kind is _INPUT:
                self.uses.pointers[root] = self.uses.pointers.get(root) or (alone and len(pointers) == 1)
            elif root.in_file and not reach.exact:
                self.uses.table_index |= address.labels
        return self.targets(address) or [(UNKNOWN, roots.EVERYWHERE)]

    def load(self, objects: Objects, address: Value, size: int) -> Value:
        labels, key = address.labels, (address.parts, size)
        if _is_plain(address.parts):
            root, reach = self.note_use(address)[0]
            found = self.read(objects, root, reach, size)
        elif known := self._constant_loads.get(key):
            found, is_lookup = known
            self.uses.index |= labels
            self.uses.table_index |= labels if is_lookup else 0
        else:
            found = self._load(objects, address, size)
            if len(address.parts) == 1 and address.parts[0][0].in_file and self._is_read_only(*key):
                self._constant_loads[key] = found, not address.parts[0][1].exact
        return found.tainted(indirect(labels)) if labels else found

    def _is_read_only(self, parts: tuple[Part, ...], size: int) -> bool:
        reach = self.constants.within_segment(parts[0][0].key, parts[0][1])
        return self.constants.is_read_only(reach.low, reach.high + size)

    def _load(self, objects: Objects, address: Value, size: int) -> Value:
        found, is_lost = None, may_be_lost(address)
        targets = self.note_use(address)
        for root, reach in (*targets, *self._behind_number(address)) if is_lost and address.pointers else targets:
            value = self.read(objects, root, reach, size)
            if reach.low < reach.high and (before := self._before(address, root, reach)):
                value = value.tainted(indirect(self.read(objects, root, before, 1).labels))
            found = value if found is None else values.join(found, value)
        assert found is not None
        if is_lost and any(root.in_file for root, _ in found.pointers):
            found = values.join(found, values.unknown(0, 64))  # or else a call would go to the known few alone
        return found

    def read(self, objects: Objects, root: Root, reach: Range, size: int) -> Value:
        value = self._read(objects, root, reach, size)
        if root.kind is _INPUT and value.labels & ~self.uses.late and _has_other_input(objects, root):
            # A span has a label of its own. What was stored in it was read earlier, and cannot change any more.
            own = self.labels.existing(Source("span", root, reach.low, min(reach.high + size, FAR)))
            self.uses.late |= own & value.labels or value.labels
        return value

    def _before(self, address: Value, root: Root, reach: Range) -> Range | None:
        """What lies before `reach`, if an input went into an index of unknown range, which may then be negative."""
        if not address.labels or reach.exact or reach.low <= -FAR or self.constants.is_constant(root, reach):
            return None
        if root == GLOBALS:
            if not any(other.in_file and offsets.high >= FAR for other, offsets in address.pointers):
                return None
            first = self.constants.within_segment(reach.low, roots.EVERYWHERE).low
        elif reach.high >= FAR:
            first = 0 if root.kind is Kind.ALLOCA and reach.low >= 0 else -FAR
        else:
            return None
        index = direct(address.labels) & ~(self._own_labels(root) | self.labels.of_slots)
        return Range(first, reach.low - 1, 1) if index and first < reach.low - 1 else None

    def _own_labels(self, root: Root) -> int:
        """Those that the pointer to an input has."""
        if root.kind is not Kind.INPUT:
            return 0
        pointer = Source.pointer_to(root)
        return self.labels.existing(pointer) | self.labels.existing(pointer._replace(kind="clobber"))

    def _behind_number(self, address: Value) -> list[Part]:
        """Where an address may lead if it is a pointer that masking, or a copy of its bytes, turned into a number."""
        if not may_be_lost(address):
            return []
        found = set(self.hidden)
        for _, source in self.labels.among(direct(address.labels)):
            if source.kind == "register" and source.start in registers.ARGUMENTS:
                found.add(Root(Kind.INPUT, source.start))
            elif source.kind == "field":
                found.update(source.pointees)
        found -= {UNKNOWN, *(root for root, _ in address.pointers)}
        return self.targets(Value(0, 64, tuple((root, roots.EVERYWHERE) for root in sorted(found))))

    def _fixed(self, root: Root, reach: Range, size: int) -> Value | None:
        """What no store can change."""
        if root == GLOBALS and self.constants.is_read_only(reach.low, reach.high + size):
            within = self.constants.dispatched(reach) if size == 8 and not reach.exact else reach
            self.stays_in_table |= within != reach
            return self.constants.entries(within, size)
        if root in roots.LOCALE_BYTES:
            return of_locale(root, reach, size)
        if (root, reach, size) == (THREAD, roots.ZERO, 8):
            return values.pointer(0, THREAD)  # the ABI keeps the thread pointer there, just past the last variable
        return None

    def _read(self, objects: Objects, root: Root, reach: Range, size: int) -> Value:
        if root.kind not in _PLAIN and (fixed := self._fixed(root, reach, size)):
            return fixed
        contents = objects.get(root, EMPTY)
        if reach.low != reach.high or size > 8:
            return self._read_span(contents, root, reach.low, reach.high + size, size)
        cell = self.cell(contents, root, reach.low, reach.low + size)
        value = cell.value
        if cell.may_clobber is None:
            return value
        source = Source("clobber", root, cell.start, cell.stop)
        if root.is_local and cell.writer is StoredBy.SELF:
            # A compiler has no need to spill a constant. What never holds anything else is a field with its default.
            if value.labels or not value.place or value.pointers:
                return self._read_slot(source, value, cell.may_clobber)
            if value.place[1] == 0:
                self.defaults.add(source)
        elif size < SMALLEST_FIELD or not value.parts:
            return values.unknown(value.labels | cell.may_clobber, value.width)
        label = self.labels.may_clobber(source, cell.may_clobber, tuple(root for root, _ in value.parts))
        return value.tainted(label) if value.pointers else values.unknown(value.labels | label, value.width)

    def _read_slot(self, source: Source, value: Value, stored: int) -> Value:
        """A spill slot looks like a member of a local structure, so its uses decide unless it surely is a pointer."""
        held = tuple(root for root, _ in value.parts)
        # A guard that shows a value to be zero leaves only indirect labels of where it came from.
        self.labels.mark_slot(source, value.labels | (either(value.labels) & self.uses.lengths) * value.is_null)
        if self.uses.is_pointer(held):
            self.missed_spills |= stored
            return value
        return value.tainted(self.labels.may_clobber(source, stored, held))

    def cell(self, contents: Contents, root: Root, start: int, stop: int) -> Cell:
        """Up to eight bytes at a fixed offset, as one cell."""
        word = contents.words.get(start // WORD, ())
        for cell in word:
            if cell.start == start and cell.stop == stop:
                return cell
        if not word and (stop - 1) // WORD not in contents.words:
            return self._uncovered(contents, root, start, stop)
        pieces = [self._piece(cell, start, stop) for cell in contents.cells(start, stop)]
        if sum(piece.stop - piece.start for piece in pieces) < stop - start:
            pieces.append(self._uncovered(contents, root, start, stop))
        if len(pieces) == 1:
            return pieces[0]
        labels, clobber = 0, None
        for piece in pieces:
            labels |= piece.value.labels
            clobber = either_clobber(clobber, piece.may_clobber)
        return Cell(start, stop, values.unknown(labels, 8 * (stop - start)), StoredBy.CALLEE, clobber)

    def _piece(self, cell: Cell, start: int, stop: int) -> Cell:
        """Part of a word that was copied from an input depends on just that part, such as a count beside a buffer."""
        piece = cell.cut(start, stop)
        copied, offset = (piece is not cell and cell.value.place) or (UNKNOWN, 0)
        if offset or not copied.parent or copied.parent == FRAME:
            return piece
        whole, first = self.labels.existing(Source.pointer_to(copied)), copied.key + piece.start - cell.start
        if not whole & piece.value.labels:
            return piece
        part = self._label("field", copied.parent, first, first + piece.stop - piece.start)
        return piece._replace(value=piece.value._replace(labels=piece.value.labels & ~whole | part))

    def reachable(self, objects: Objects, pointers: list[Part]) -> tuple[int, list[Part]]:
        """The labels of all that can be read by following these pointers, and the objects on the way."""
        labels, seen, pending = 0, {}, list(pointers)
        starts: dict[Root, int] = {}
        while pending:
            root, reach = pending.pop()
            start = reach.low if root.is_local or root == GLOBALS else -FAR
            if starts.get(root, FAR) <= start or self.constants.is_constant(root, reach):
                continue
            starts[root] = start = self.constants.past_read_only(start) if root == GLOBALS else start
            stop = self.constants.within_segment(start, roots.ONWARDS).high + 1 if root == GLOBALS else FAR
            seen[root] = Range(reach.low, stop, 1)
            found = self._stored(objects.get(root, EMPTY), root, start, stop)
            labels |= found.labels
            if self._has_input(root, start):
                labels |= (own := self._label("reach", root, start, stop))
                self.uses.late |= own if root.kind is _INPUT and _has_other_input(objects, root) else 0
            pending += self.targets(found)
        return labels, list(seen.items())

    def variables(self) -> list[Part]:
        """The file's writable data."""
        return [(GLOBALS, Range(s.start, s.end - 1, 1)) for s in self.image.segments if s.writable]

    def store(self, objects: Objects, address: Value, size: int, value: Value, doubt: int | None = None) -> None:
        """`doubt` is None for a store that is sure to happen, else the labels on which that depends."""
        if value.vn in SAVED and value.vn and address.parts and address.parts[0][0].is_local:
            self.saved.add(value.vn)
        targets = self.note_use(address)
        place = address.place
        if place and place[0] == FRAME and value.place and value.place[0] == FRAME:
            self._is_variadic |= value.place[1] >= FIRST_STACK_ARGUMENT  # as `va_start` does
        if place and doubt is None and size <= 8 and place[0].kind is not Kind.NUMBER:
            root, reach = targets[0]
            if earlier := value.labels & self.labels.of_slots:
                self.uses.stepped |= earlier & self.labels.existing(
                    Source("clobber", root, reach.low, reach.low + size)
                )
            self.put(objects, root, values.make(Cell, (reach.low, reach.low + size, value, _SELF, None)))
        else:
            value = value.tainted((doubt or 0) | indirect(address.labels))
            self.scatter(objects, targets + self._behind_number(address), size, value)
            for root, reach in targets:
                if before := self._before(address, root, reach):
                    self.weak_update(
                        objects, root, before.low, reach.low, values.unknown(indirect(value.labels), 8), False
                    )

    def mark_array(self, objects: Objects, start: Value, size: int) -> None:
        """A block that is written as one holds no spill slots."""
        if size and start.place and (root := start.place[0]).is_local:
            for cell in list(objects.get(root, EMPTY).cells(start.place[1], start.place[1] + size)):
                self.put(objects, root, cell._replace(writer=StoredBy.CALLEE))

    def put(self, objects: Objects, root: Root, cell: Cell) -> None:
        objects[root] = objects.get(root, EMPTY).put(cell)

    def scatter(self, objects: Objects, targets: list[Part], size: int, value: Value) -> None:
        """Store `value` at one of the targets, or at none."""
        for root, reach in targets:
            if root == UNKNOWN:
                self.lost |= value.labels
            elif self.constants.is_constant(root, reach):
                continue
            elif reach.exact and size <= 8:
                old = self.cell(objects.get(root, EMPTY), root, reach.low, reach.low + size)
                joined = values.join(old.value, value)
                self.put(objects, root, Cell(*old[:2], joined.named(None, joined.low), _CALLEE, old.may_clobber))
            else:
                if root.kind is Kind.INPUT and reach.low < -_FAR_BEHIND and reach.high > 0:
                    reach = roots.EVERYWHERE  # the range of the index, rather than the extent of any array
                stop = reach.high + size
                bounded = stop - reach.low <= KNOWN_EXTENT and not (root == FRAME and reach.low < 0 < stop)
                if not bounded and reach.low > -FAR:
                    self._mark_words(objects, root, reach.low)
                    self.weak_update(
                        objects, root, reach.low, self._array_end(objects, root, reach.low, size), value, True
                    )
                self.weak_update(objects, root, reach.low, stop, value, bounded)

    def weak_update(self, objects: Objects, root: Root, start: int, stop: int, value: Value, bounded: bool) -> None:
        """Any of these bytes may now hold part of `value`."""
        if root == FRAME and start < 0:
            stop = min(stop, 0)
        stored = values.shuffle(value.labels, [value])

        def hit(cell: Cell) -> Cell:
            if cell.stop <= start or stop <= cell.start or (root.is_local and cell.value.vn in SAVED):
                return cell
            if not bounded or self._counts(root, cell.start, cell.stop, value):
                clobber = (cell.may_clobber or 0) | value.labels
                return cell if clobber == cell.may_clobber else values.make(Cell, (*cell[:4], clobber))
            return values.make(Cell, (*cell[:2], _with_stored(cell.value, stored), _CALLEE, cell.may_clobber))

        contents, update = objects.get(root, EMPTY), {(start, bounded): WeakUpdate(stop, stored)}
        self.work += len(contents.words)
        objects[root] = contents.changed(hit, (start, stop)).with_weak_updates(update)

    def _counts(self, root: Root, start: int, stop: int, stored: Value) -> bool:
        """Whether a field helped to say where a store goes, as the fill level of a buffer beside it does."""
        return bool(indirect(self.labels.existing(Source("field", root, start, stop))) & stored.labels)

    def _array_end(self, objects: Objects, root: Root, start: int, size: int) -> int:
        """How far an array surely reaches: its first element, and on the stack, equal cells that follow unbroken."""
        stop, step = start, None
        for cell in objects.get(root, EMPTY).cells(start, FAR) if root.is_local else ():
            if cell.start > stop or step not in (None, cell.stop - cell.start) or cell.value.pointers:
                break
            stop, step = cell.stop, cell.stop - cell.start
        return max(stop, start + min(size, 64))

    def _mark_words(self, objects: Objects, root: Root, start: int) -> None:
        """An object that starts with a word from an input is a structure, and so are such words that follow."""
        stop = start
        for cell in objects.get(root, EMPTY).cells(start, FAR) if root.is_local else ():
            is_input = any(target.kind is Kind.INPUT for target, _ in cell.value.pointers)
            if cell.start != stop or not is_input or cell.value.vn in SAVED:
                break
            stop = cell.stop
        self.mark_array(objects, values.pointer(0, root, Range(start, start, 0)), stop - start)

    def _uncovered(self, contents: Contents, root: Root, start: int, stop: int) -> Cell:
        value, clobber = self._on_entry(root, start, stop), None
        for stored, bounded in contents.weakly_stored(start, stop) if contents.weak_updates else ():
            if (bounded and not self._counts(root, start, stop, stored)) or not value.parts:
                value = _with_stored(value, stored)
            else:
                clobber = either_clobber(clobber, stored.labels)
        return values.make(Cell, (start, stop, value, _NOBODY, clobber))

    def _on_entry(self, root: Root, start: int, stop: int) -> Value:
        if (value := self._inputs.get(key := (root, start, stop))) is None:
            value = self._inputs[key] = self._input(root, start, stop)
        return value

    def _input(self, root: Root, start: int, stop: int) -> Value:
        width = 8 * (stop - start)
        if not self._has_input(root, start):
            return Value(0, width, ())
        label = self._label("field", root, start, stop)
        value = values.pointer(label, *root.pointee(start)) if width == 64 else values.unknown(label, width)
        return value if root.is_many else value.numbered((None, (root, start, stop)))

    def _read_span(self, contents: Contents, root: Root, start: int, stop: int, size: int) -> Value:
        found = self._stored(contents, root, start, stop, size)
        labels, parts = found.labels, found.parts
        if root == FRAME and self._is_variadic and start < FIRST_STACK_ARGUMENT < stop:
            start = FIRST_STACK_ARGUMENT  # `va_arg` reads either the saved registers or the caller's stack
        if self._has_input(root, start):
            labels |= self._label("span", root, start, stop)
            parts = values.union(parts, (root.pointee(ANYWHERE),), 64) if size == 8 else parts
        if size == 8:
            return values.make(Value, (labels, 64, parts, None, None))
        return values.unknown(labels, min(8 * size, 64))

    def _stored(self, contents: Contents, root: Root, start: int, stop: int, size: int = 8) -> Value:
        value, work = self._spans.of(contents, root, start, stop, size)
        self.work += work
        return value

    def _label(self, kind: SourceKind, root: Root, start: int, stop: int) -> int:
        source = UNIDENTIFIED if root == UNKNOWN else values.make(Source, (kind, root, start, min(stop, FAR)))
        return self.labels.of(source)

    @staticmethod
    def _has_input(root: Root, start: int) -> bool:
        """Whether the bytes had a value before the function was called."""
        return start >= FIRST_STACK_ARGUMENT if root == FRAME else not (root.is_local or root.kind is Kind.HEAP)


def _is_plain(parts: tuple[Part, ...]) -> bool:
    """Whether an address is a fixed offset in the stack or in an input, as most are."""
    return len(parts) == 1 and parts[0][0].kind in _PLAIN and parts[0][1].low == parts[0][1].high


def _has_other_input(objects: Objects, root: Root) -> bool:
    for other in objects:  # noqa: SIM110  (a generator is slow)
        if other.kind is _INPUT and other != root:
            return True
    return False


def of_locale(root: Root, reach: Range, size: int) -> Value:
    """What a load from one of ctype.h's tables gives, or from the pointer to one."""
    is_pointer = root in roots.LOCALE_SLOTS and (reach, size) == (roots.ZERO, 8)
    return values.pointer(0, roots.LOCALE_SLOTS[root]) if is_pointer else values.unknown(0, min(8 * size, 64))


def may_be_lost(address: Value) -> bool:
    """Whether one of its alternatives is a number of unknown range."""
    return bool(address.parts) and address.parts[0][0].kind is Kind.NUMBER and not roots.is_bounded(address.parts[0][1])


def either_clobber(a: int | None, b: int | None) -> int | None:
    return b if a is None else a | (b or 0)


def _with_stored(value: Value, stored: Value) -> Value:
    if value.width < 64:
        return values.unknown(value.labels | stored.labels, value.width)
    parts = values.union(value.parts, stored.parts, 64)
    return values.make(Value, (value.labels | stored.labels, 64, parts, None, None))
