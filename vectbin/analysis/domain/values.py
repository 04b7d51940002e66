"""Abstract values: what a register or a memory cell depends on, and what it may equal."""

from collections.abc import Callable, Collection, Hashable, Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from vectbin.analysis.domain import intervals, roots
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import EVERYWHERE, FAR, NUMBER, UNKNOWN, Kind, Root
from vectbin.ir import semantics
from vectbin.ir.semantics import Operator

_MAX_INPUT_PARTS = 6
_MAX_PARTS = 48
_NUMERIC = (Kind.NUMBER, Kind.FIXED)
_FIRST_OF_MANY = Kind.HEAP
"""No root of an earlier kind stands for several objects."""

Part = tuple[Root, Range]

make = tuple.__new__
"""Twice as fast as calling a named tuple's class, which counts for the millions of values that a run makes."""


class ValueNumber(NamedTuple):
    """The value is what `definition` made, plus `delta`, cut to `width` bits. Values that share one are related."""

    definition: tuple[int | None, Hashable]
    """The address of the instruction or block that made it (None for an input), and which of its results it is."""
    width: int
    delta: int = 0


class Value(NamedTuple):
    labels: int
    width: int
    parts: tuple[Part, ...]
    """The alternatives, sorted by root: a number, or an offset from a root. None at all if it was never set."""
    vn: ValueNumber | None = None
    low: "Value | None" = None
    """The low bits, where more is known about them than about the whole."""

    @property
    def number(self) -> Range:
        parts = self.parts
        if len(parts) == 1 and parts[0][0] is NUMBER:
            return parts[0][1]
        if not parts or parts[-1][0].kind not in _NUMERIC:
            return intervals.anything(self.width)
        if any(root.kind not in _NUMERIC or reach.span > FAR // 2 for root, reach in parts):
            return intervals.anything(self.width)
        numbers = [intervals.make(r.low + root.key, r.high + root.key, r.step, self.width) for root, r in parts]
        for other in numbers[1:]:
            numbers[0] = intervals.join(numbers[0], other, self.width)
        return numbers[0]

    @property
    def pointers(self) -> tuple[Part, ...]:
        parts = self.parts
        return parts[1:] if parts and parts[0][0] is NUMBER else parts

    @property
    def place(self) -> tuple[Root, int] | None:
        """The root and offset, if it is known to be exactly that."""
        parts = self.parts
        if len(parts) != 1:
            return None
        root, reach = parts[0]
        is_exact = reach.low == reach.high and (root.kind < _FIRST_OF_MANY or not root.is_many)
        return (root, reach.low) if is_exact else None

    @property
    def slot(self) -> tuple[Root, int] | None:
        """Its place, if that is a fixed part of the stack."""
        place = self.place
        return place if place and roots.is_slot(*place) else None

    @property
    def file_address(self) -> int | None:
        """The byte of the file that it is known to point to."""
        place = self.place
        return place[0].key + place[1] if place and place[0].in_file else None

    @property
    def spread(self) -> int:
        """How far its values lie apart. An input that is taken whole has them all, however it was compared."""
        is_input = self.vn is not None and self.vn.definition[0] is None and self.vn.width >= 32
        return FAR if is_input else self.number.span

    @property
    def is_null(self) -> bool:
        return self.place == (NUMBER, 0)

    def tainted(self, labels: int) -> "Value":
        mine, low = self.labels, self.low
        if low is None and mine | labels == mine:
            return self
        return make(Value, (mine | labels, self.width, self.parts, self.vn, low and low.tainted(labels)))

    def relabelled(self, change: Callable[[int], int]) -> "Value":
        """With other labels, and no value number."""
        low = self.low and self.low.relabelled(change)
        return make(Value, (change(self.labels), self.width, self.parts, None, low))

    def named(self, vn: ValueNumber | None, low: "Value | None") -> "Value":
        return make(Value, (self.labels, self.width, self.parts, vn, low))

    def numbered(self, definition: tuple[int | None, Hashable]) -> "Value":
        width, low = self.width, self.low
        if low is not None:
            low = make(Value, (low.labels, low.width, low.parts, make(ValueNumber, (definition, low.width, 0)), None))
        return make(Value, (self.labels, width, self.parts, make(ValueNumber, (definition, width, 0)), low))


@cache
def _anything(width: int) -> tuple[Part, ...]:
    return ((NUMBER, intervals.anything(width)),)


def unknown(labels: int, width: int, definition: tuple[int | None, Hashable] | None = None) -> Value:
    vn = definition and make(ValueNumber, (definition, width, 0))
    return make(Value, (labels, width, _anything(width), vn, None))


def number(labels: int, width: int, reach: Range) -> Value:
    return make(Value, (labels, width, ((NUMBER, reach),), None, None))


def constant(value: int, width: int = 64) -> Value:
    return number(0, width, intervals.exactly(value, width))


def pointer(labels: int, root: Root, reach: Range = roots.ZERO) -> Value:
    return make(Value, (labels, 64, ((root, reach),), None, None))


def file_addresses(parts: Collection[Part]) -> list[int]:
    """The byte of the file that each alternative points to. None at all unless that is known of every one."""
    is_known = all(root.in_file and reach.exact for root, reach in parts)
    return [root.key + reach.low for root, reach in parts] if is_known else []


def gather(parts: Iterable[Part], width: int) -> tuple[Part, ...]:
    """The union of alternatives."""
    found: dict[Root, Range] = {}
    for root, reach in parts:
        if root in found:
            reach = intervals.join(found[root], reach, width) if root is NUMBER else roots.spread(found[root], reach)
        found[root] = reach
    if len(found) == 1:
        return tuple(found.items())
    inputs = sum(root.kind is Kind.INPUT for root in found) if len(found) > _MAX_INPUT_PARTS else 0
    if UNKNOWN in found or inputs > _MAX_INPUT_PARTS:
        found = {root: reach for root, reach in found.items() if root.kind is not Kind.INPUT} | {UNKNOWN: EVERYWHERE}
    return ((UNKNOWN, EVERYWHERE),) if len(found) > _MAX_PARTS else tuple(sorted(found.items()))


def join(a: Value, b: Value) -> Value:
    """Either value. It keeps a value number that both have."""
    if a == b:
        return a
    if not (a.low or b.low):
        return _joined(a, b, None)
    width = min(a.low.width if a.low else 64, b.low.width if b.low else 64)
    return _joined(a, b, _joined(truncate(a, width), truncate(b, width), None))


def _joined(a: Value, b: Value, low: Value | None) -> Value:
    parts = a.parts if a.parts == b.parts else union(a.parts, b.parts, a.width)
    return make(Value, (a.labels | b.labels, a.width, parts, a.vn if a.vn == b.vn else None, low))


@lru_cache(maxsize=intervals.CACHED)
def union(a: tuple[Part, ...], b: tuple[Part, ...], width: int) -> tuple[Part, ...]:
    return gather(a + b, width)


def truncate(value: Value, width: int) -> Value:
    old, vn, low = value.width, value.vn, value.low
    if old == width:
        return value
    if low and width <= low.width:
        return truncate(low, width)
    if vn and vn.width > width:
        vn = make(ValueNumber, (vn.definition, width, vn.delta and semantics.signed(vn.delta, width)))
    return make(Value, (value.labels, width, _truncated(value.parts, old, width), vn, low))


@lru_cache(maxsize=intervals.CACHED)
def _truncated(parts: tuple[Part, ...], old: int, width: int) -> tuple[Part, ...]:
    return ((NUMBER, intervals.truncate(Value(0, old, parts).number, width)),)


def zero_extend(value: Value, width: int) -> Value:
    parts, is_negative = _extended(value.parts, value.width, width)
    return make(Value, (value.labels, width, parts, value.vn, value if is_negative else value.low))


@lru_cache(maxsize=intervals.CACHED)
def _extended(parts: tuple[Part, ...], old: int, width: int) -> tuple[tuple[Part, ...], bool]:
    """And whether its range starts below zero."""
    reach = Value(0, old, parts).number
    return ((NUMBER, intervals.zero_extend(reach, old, width)),), reach.low < 0


def sign_extend(value: Value, width: int) -> Value:
    reach = intervals.sign_extend(value.number, value.width, width)
    return make(Value, (value.labels, width, ((NUMBER, reach),), value.vn if reach.low >= 0 else None, value))


def insert(whole: Value, offset: int, piece: Value) -> Value:
    """`whole` with some of its bits replaced."""
    rest = whole.number.ones & ~((1 << piece.width) - 1 << offset)
    if not rest and not offset:
        return zero_extend(piece, whole.width)
    kept = intervals.apply("and", whole.number, intervals.exactly(rest, whole.width), whole.width)
    moved = intervals.zero_extend(piece.number, piece.width, whole.width)
    moved = intervals.apply("shl", moved, intervals.exactly(offset, 8), whole.width)
    merged = number(whole.labels | piece.labels, whole.width, intervals.apply("or", kept, moved, whole.width))
    return merged._replace(low=truncate(whole, offset) if offset else piece)


def apply(op: Operator, a: Value, b: Value) -> Value:
    width = a.width
    if op == "and" and a.low and a.low.width < 8 and b.number.low >= 0 and not b.number.high >> a.low.width:
        a = zero_extend(a.low, width).tainted(a.labels)
    parts, added = _applied(op, a.parts, width, b.parts, b.width)
    vn = None
    if added is not None and (old := a.vn):
        (root, reach), known = parts[0], old.width
        if known == width or (root is NUMBER and reach.low >= 0 and reach.high >> known == 0):
            vn = make(ValueNumber, (old.definition, known, semantics.signed(old.delta + added, known)))
    return make(Value, (a.labels | b.labels, width, parts, vn, None))


@lru_cache(maxsize=intervals.CACHED)
def _applied(
    op: Operator, left: tuple[Part, ...], width: int, right: tuple[Part, ...], other: int
) -> tuple[tuple[Part, ...], int | None]:
    """And the constant that it adds, if that is what it does. `other` is the width of the right operand."""
    a, b = Value(0, width, left), Value(0, other, right)
    parts = _pointer_arithmetic(op, a, b) if width == 64 and (a.pointers or b.pointers) else None
    added = None
    if op in ("add", "sub") and len(right) == 1 and b.number.exact:
        added = b.number.low if op == "add" else -b.number.low
    return parts or ((NUMBER, intervals.apply(op, a.number, b.number, width)),), added


def _pointer_arithmetic(op: Operator, a: Value, b: Value) -> tuple[Part, ...] | None:
    if op == "add" and a == b and (doubled := _shifted_address("shl", a, 1)):
        return doubled
    if op in ("shr", "shl") and b.number.exact:
        return _shifted_address(op, a, b.number.low)
    if op == "add":
        return gather((part for x in _set(a) for y in _set(b) for part in add_parts(x, y)), 64)
    if op == "sub":
        return _difference(a, b)
    mask = b.number
    if op == "and" and mask.exact and -4096 <= mask.low < 0:
        return _moved(a, Range(mask.low + 1, 0, 1))
    if op == "or" and mask.exact and 0 <= mask.low < 4096:
        return _moved(a, Range(0, mask.low, 1))
    return None


def _shifted_address(op: Operator, value: Value, count: int) -> tuple[Part, ...] | None:
    """gcc aligns an array of variable length by shifting its address down, and scaling that where it is used."""
    root, offset = value.place or (NUMBER, 0)
    if op == "shr" and root.kind is Kind.ALLOCA and offset >= 0 and 0 < count < 12:
        return ((Root(Kind.SHIFTED, (root, offset, count)), roots.ZERO),)
    if op == "shl" and root.kind is Kind.SHIFTED and root.key[2] == count:
        start = root.key[1] + (offset << count)
        return ((root.key[0], roots.offsets(start + 1 - (1 << count), start, 1)),)
    return None


def entry_vn(location: int) -> ValueNumber:
    return ValueNumber((None, location), 64)


def _set(value: Value) -> tuple[Part, ...]:
    return value.parts or _anything(64)


def _moved(value: Value, by: Range) -> tuple[Part, ...]:
    return gather((part for x in _set(value) for part in add_parts(x, (NUMBER, intervals.truncate(by, 64)))), 64)


def add_parts(a: Part, b: Part) -> tuple[Part, ...]:
    (first, x), (second, y) = (a, b) if a[0] <= b[0] else (b, a)
    if second is NUMBER:
        return ((NUMBER, intervals.apply("add", x, y, 64)),)
    if first is NUMBER:
        if second.kind < Kind.UNKNOWN and x.low < -(1 << 20) and x.high > 1 << 20:
            # An index of unknown sign into an object whose start is known. The result is unbounded either way.
            x = roots.ONWARDS
        elif x.low > 0 and x.high >> 64:  # it wraps around to zero
            x = roots.ONWARDS
        return ((second, roots.shifted(y, x)),)
    if first.kind is Kind.THREAD and second.kind is Kind.THREAD_DISTANCE:
        return ((Root(Kind.THREAD_DATA, second.key), roots.shifted(x, y)),)
    # An input may be a pointer or a count. Beside a sure pointer it is a count, unless it is a difference of pointers.
    counted = first.kind not in (Kind.UNKNOWN, Kind.INPUT, Kind.FIXED) and second.kind >= Kind.UNKNOWN
    counted = counted or (first.kind is Kind.FIXED and second.kind is Kind.INPUT)
    onwards = (first, roots.shifted(x, roots.ONWARDS if y.low > -FAR or counted else EVERYWHERE))
    if counted and (y.low > -FAR or second is UNKNOWN):
        return (onwards,)
    return onwards, (second, roots.shifted(y, roots.ONWARDS if x.low > -FAR else EVERYWHERE))


def _difference(a: Value, b: Value) -> tuple[Part, ...] | None:
    if not b.pointers:
        by = b.number
        return (
            _moved(a, Range(-by.high, -by.low, by.step)) if by.span < 1 << 40 else _backwards(a.pointers, by.low >= 0)
        )
    if len(a.parts) == len(b.parts) == 1:
        (first, x), (second, y) = a.parts[0], b.parts[0]
        same = first == second and not first.is_many
        if (same or first.kind is second.kind is Kind.IMAGE) and roots.is_bounded(x) and roots.is_bounded(y):
            apart = 0 if same else first.key - second.key
            left = intervals.truncate(roots.shifted(x, Range(apart, apart, 0)), 64)
            return ((NUMBER, intervals.apply("sub", left, intervals.truncate(y, 64), 64)),)
    subtracted = {root for root, _ in b.parts}
    return _backwards(tuple(part for part in a.pointers if part[0] not in subtracted), True)


def _backwards(parts: tuple[Part, ...], only: bool) -> tuple[Part, ...]:
    return tuple((root, roots.offsets(-FAR, reach.high if only else FAR, 1)) for root, reach in parts)


def shuffle(labels: int, values: Iterable[Value]) -> Value:
    """Any of these values' pointers, moved by any amount, or any number."""
    return make(Value, (labels, 64, _shuffled(*[value.parts for value in values]), None, None))


@lru_cache(maxsize=intervals.CACHED)
def _shuffled(*operands: tuple[Part, ...]) -> tuple[Part, ...]:
    pointers = (part for parts in operands for part in Value(0, 64, parts).pointers)
    moved = ((root, roots.spread(reach, roots.shifted(reach, roots.ONWARDS))) for root, reach in pointers)
    return gather([*_anything(64), *moved], 64)


def labels_of(operands: Iterable[Value]) -> int:
    labels = 0
    for operand in operands:
        labels |= operand.labels
    return labels
