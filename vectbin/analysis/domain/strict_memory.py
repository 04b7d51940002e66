"""Loads and stores with no assumptions at all, for the facts on which a rewrite's correctness rests.

Only the function's own stack is remembered, and only until something may have changed it.
"""

from collections.abc import Container
from functools import reduce

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.cells import EMPTY, Cell, StoredBy
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.memory import Memory, Objects, of_locale
from vectbin.analysis.domain.roots import FRAME, NUMBER, THREAD, UNKNOWN, Kind, Root
from vectbin.analysis.domain.values import Value

_LONGEST_LIST = 4
"""The most words, such as pointers, among which a load at a variable offset is followed."""
_EXPOSED = UNKNOWN
"""Present among the objects once an address on the stack has been taken."""
SAVED_REGISTERS = Root(Kind.STACK, -1)
"""The stack slots in which inlined callees keep their callers' registers."""
_ABOVE_ARRAYS = (FRAME, SAVED_REGISTERS)


def is_off_stack(root: Root, reach: Range) -> bool:
    """Whether an address surely lies outside the function's own stack. Strict runs know only allocators' heap."""
    return (root.in_file or root.kind in (Kind.INPUT, Kind.THREAD_DATA, Kind.HEAP)) and _is_index(reach)


def _is_index(reach: Range) -> bool:
    """An offset that may be negative or is over 32 bits may instead be the distance to another object."""
    return roots.is_bounded(reach) or (reach.low >= 0 and reach.span < max(reach.step, 1) << 32)


def is_exposed(objects: Objects) -> bool:
    return _EXPOSED in objects


class StrictMemory(Memory):
    pointer_fields: Container[Root] = ()
    """What the fields point to that the policy says keep their value."""

    def load(self, objects: Objects, address: Value, size: int) -> Value:
        if len(address.parts) == 1:
            root, reach = address.parts[0]
            if root.is_local and reach.exact and size <= 8:
                return self.cell(objects.get(root, EMPTY), root, reach.low, reach.low + size).value
            if root.is_local and size == 8 and reach.step >= 8 and reach.span < _LONGEST_LIST * reach.step:
                held = (self.cell(objects.get(root, EMPTY), root, at, at + 8).value for at in reach.values())
                return reduce(values.join, held)._replace(vn=None, low=None)
            if (root, reach, size) == (THREAD, roots.ZERO, 8):
                return values.pointer(0, THREAD)  # the ABI keeps the thread pointer there
            if root in roots.LOCALE_BYTES:
                return of_locale(root, reach, size)
            if reach.exact and size == 8 and self.pointer_fields:
                holder, offset = self.targets(address)[0] if address.pointers else (root, reach)
                if (target := Root(Kind.INPUT, offset.low, holder)) in self.pointer_fields:
                    return values.pointer(0, target)
            if root.kind in (Kind.IMAGE, Kind.FIXED) and roots.is_bounded(reach):
                reach = self.targets(address)[0][1]
                if self.constants.is_read_only(reach.low, reach.high + size):
                    return self.constants.entries(reach, size)
        return values.unknown(0, min(8 * size, 64))

    def store(self, objects: Objects, address: Value, size: int, value: Value, doubt: int | None = None) -> None:
        self.expose(objects, value)
        if (place := address.slot) and doubt is None and size <= 8:
            self.put(objects, place[0], Cell(place[1], place[1] + size, value, StoredBy.SELF))
            return
        for root, reach in address.parts or ((UNKNOWN, roots.EVERYWHERE),):
            if root.is_local and roots.is_bounded(reach):
                objects[root] = objects.get(root, EMPTY).without(reach.low, reach.high + size)
            elif root.kind is Kind.ALLOCA and _is_index(reach):  # it stays in its array, below the frame
                objects |= {other: EMPTY for other in objects if other.is_local and other not in _ABOVE_ARRAYS}
            elif root.is_local:
                objects[_EXPOSED] = EMPTY
                self.forget(objects)
            elif not is_off_stack(root, reach):
                self.forget(objects)

    @staticmethod
    def expose(objects: Objects, value: Value) -> None:
        for root, _ in value.parts:
            if root is not NUMBER and root.is_local:
                objects[_EXPOSED] = EMPTY

    @staticmethod
    def forget(objects: Objects) -> None:
        """Anything that other code can reach may have changed."""
        if _EXPOSED in objects:
            for root in objects.keys() - {SAVED_REGISTERS}:
                del objects[root]
            objects[_EXPOSED] = objects[FRAME] = EMPTY

    def _on_entry(self, root: Root, start: int, stop: int) -> Value:
        return values.unknown(0, 8 * (stop - start))
