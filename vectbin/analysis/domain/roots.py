"""What a pointer is an offset from, and the arithmetic of those offsets."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

from vectbin.analysis.domain.intervals import CACHED, Range

FAR = 1 << 62
"""An offset without a bound."""
_NEAR = 1 << 40
BOUNDED_SPAN = 1 << 20
_MAX_DEPTH = 4
ANYWHERE = FAR
"""In place of a field's offset: any element of an array of pointers."""
OWN_BLOCK = -1
"""In place of a thread-local symbol's offset."""


class Kind(IntEnum):
    NUMBER = 0
    FRAME = 1
    """The stack pointer on entry."""
    STACK = 2
    """The stack pointer after the instruction `key` realigned it."""
    ALLOCA = 3
    """The stack pointer after it moved by any other unknown amount, and so the start of an array of variable length."""
    IMAGE = 4
    """The file's byte `key`, wherever the file is loaded."""
    FIXED = 5
    """The same, in a file that is always loaded at one address."""
    BOUND = 6
    """The file's byte `key`, or what another module interposes for it."""
    RESOLVED = 7
    """What the IFUNC resolver at `key` returned."""
    IMPORT = 8
    THREAD = 9
    THREAD_DATA = 10
    """The file's thread-local block; or if `key` is an offset in that, the symbol there or what interposes it."""
    THREAD_DISTANCE = 11
    """How far that lies from the thread pointer."""
    SHIFTED = 12
    """An address in an array of variable length, shifted down. `key` has its root, its offset and the count."""
    HEAP = 13
    """What the call at `key` returned."""
    UNKNOWN = 14
    INPUT = 15
    """The value on entry of register `key`, or with a parent, of the parent's field at offset `key`."""


_LOCAL = frozenset((Kind.FRAME, Kind.STACK, Kind.ALLOCA))
_MANY, _INPUT = frozenset((Kind.HEAP, Kind.UNKNOWN)), Kind.INPUT
_IN_FILE = frozenset((Kind.IMAGE, Kind.FIXED, Kind.BOUND))


class Root(NamedTuple):
    kind: Kind
    key: Any = 0
    parent: Any = ()
    """A Root, or () so that roots sort."""

    @property
    def is_local(self) -> bool:
        return self.kind in _LOCAL

    @property
    def in_file(self) -> bool:
        return self.kind in _IN_FILE

    @property
    def is_many(self) -> bool:
        """Whether it stands for several objects, so that a store to one leaves the others as they were."""
        kind, parent = self.kind, self.parent
        return kind in _MANY or (kind is _INPUT and (self.key == ANYWHERE or (bool(parent) and parent.is_many)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Root.restored, (tuple(self),)

    @staticmethod
    def restored(items: Iterable[Any]) -> "Root":
        """Two roots are told by identity, so they must come back from a worker or the cache as themselves."""
        root = Root(*items)
        return _SINGLE.get(root, root)

    def lineage(self) -> list["Root"]:
        """From the outermost object to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def pointee(self, offset: int) -> tuple["Root", Range]:
        """What this object's field at `offset` pointed to on entry."""
        return _pointee(self, offset)


NUMBER = Root(Kind.NUMBER)
FRAME = Root(Kind.FRAME)
GLOBALS = Root(Kind.IMAGE)
THREAD = Root(Kind.THREAD)
UNKNOWN = Root(Kind.UNKNOWN)
FOREIGN = Root(Kind.HEAP)
"""All that unknown code hands out."""
TRANSLATED = Root(Kind.HEAP, 1)
"""All that `gettext` returns in place of its argument."""
CLASSES_SLOT, CASES_SLOT, CLASSES, CASES = (Root(Kind.HEAP, key) for key in range(2, 6))
"""The thread's pointers to ctype.h's tables, and the tables. Each stands for many, since the locale may change."""
LOCALE_SLOTS = {CLASSES_SLOT: CLASSES, CASES_SLOT: CASES}
CHARACTERS = range(-128, 256)
"""The indices of those tables."""
LOCALE_BYTES = dict.fromkeys(LOCALE_SLOTS, range(8)) | {
    table: range(size * CHARACTERS.start, size * CHARACTERS.stop) for table, size in ((CLASSES, 2), (CASES, 4))
}
"""They can be read, are public, and only the C library writes them."""
SHARED_HEAP = frozenset((FOREIGN, TRANSLATED, *LOCALE_BYTES))

_SINGLE = {NUMBER: NUMBER, UNKNOWN: UNKNOWN}

ZERO = Range(0, 0, 0)
ONWARDS = Range(0, FAR, 1)
EVERYWHERE = Range(-FAR, FAR, 1)


@lru_cache(maxsize=CACHED)
def _pointee(root: Root, offset: int) -> tuple[Root, Range]:
    if root.kind is Kind.UNKNOWN or len(root.lineage()) >= _MAX_DEPTH:
        return UNKNOWN, EVERYWHERE
    return Root(Kind.INPUT, offset, root), ZERO


@lru_cache(maxsize=CACHED)
def offsets(low: int, high: int, step: int) -> Range:
    if low >= -_NEAR and high <= _NEAR:
        return Range(low, high, step if high > low else 0)
    return Range(low if abs(low) <= _NEAR else -FAR, high if abs(high) <= _NEAR else FAR, 1)


@lru_cache(maxsize=CACHED)
def shifted(base: Range, by: Range) -> Range:
    return offsets(base.low + by.low, base.high + by.high, gcd(base.step, by.step))


@lru_cache(maxsize=CACHED)
def spread(a: Range, b: Range) -> Range:
    return a if a == b else offsets(min(a.low, b.low), max(a.high, b.high), gcd(a.step, b.step, a.low - b.low))


def is_bounded(reach: Range) -> bool:
    return reach.high - reach.low <= BOUNDED_SPAN


def is_slot(root: Root, offset: int) -> bool:
    """Whether it is a fixed part of the stack. An array of variable length may be too short to have the offset."""
    return root.is_local and (offset < 0 or root.kind is not Kind.ALLOCA)


def is_in_locale(parts: tuple[tuple[Root, Range], ...]) -> bool:
    """Whether an address is a fixed offset from one of ctype.h's tables, whichever locale that is of."""
    return len(parts) == 1 and parts[0][0] in LOCALE_BYTES and parts[0][1].exact
