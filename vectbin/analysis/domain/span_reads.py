"""What a read at a variable offset finds among all that a function and its callees have stored in an object."""

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import KNOWN_EXTENT, SAVED, Contents, StoredBy
from vectbin.analysis.domain.labels import indirect
from vectbin.analysis.domain.roots import FRAME, Kind, Root
from vectbin.analysis.domain.values import Value


class SpanReads:
    def __init__(self) -> None:
        self._last: dict[Root, tuple[Contents, dict[tuple[int, int, int], tuple[Value, int]]]] = {}
        """The contents that each object was last read with, and what its spans held then."""

    def of(self, contents: Contents, root: Root, start: int, stop: int, size: int) -> tuple[Value, int]:
        """For reads of `size` bytes each. It comes with the number of stores that went into it."""
        last = self._last.get(root)
        if last is None or last[0] is not contents:
            last = self._last[root] = contents, {}
        if (key := (start, stop, size)) not in last[1]:
            last[1][key] = _gathered(contents, root, start, stop, size)
        return last[1][key]


def _gathered(contents: Contents, root: Root, start: int, stop: int, size: int) -> tuple[Value, int]:
    if root == FRAME and start < 0:
        stop = min(stop, 0)
    found = [stored for stored, _ in contents.weakly_stored(start, stop)]
    labels, array_end = values.labels_of(found), start
    is_open, is_local = root.kind is Kind.INPUT and stop - start > KNOWN_EXTENT, root.is_local
    nobody = StoredBy.NOBODY  # looking up an enum's member is slow
    for first, last, value, writer, clobber in contents.cells(start, stop):
        if writer is nobody or (is_local and value.vn in SAVED):
            continue
        found.append(value)
        array_end = last if first <= array_end or first <= 0 else array_end
        # A wider number that lies apart from the array still taints the read, but not as data that it uses.
        is_apart = is_open and first > array_end and value.width > 8 * size and not value.pointers
        labels |= (indirect(value.labels) if is_apart else value.labels) | (clobber or 0)
    anything = values.unknown(labels, 64)
    distinct = {id(value.parts): value for value in found}.values() if size == 8 else ()
    if parts := {part for value in distinct for part in value.pointers}:
        anything = anything._replace(parts=values.gather([*anything.parts, *parts], 64))
    return anything, len(found)
