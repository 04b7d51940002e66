"""The object that an address starts in, and where that ends. Nothing here is proven, so each extent needs a guard.

An end that comes too early makes the guard fail, which leaks. One that comes too late only makes the sweep longer.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.bounds.terms import AnalysisRuns, BlockTerms
from vectbin.analysis.domain.cells import EMPTY, Cell
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import direct, either
from vectbin.analysis.domain.roots import FAR, Kind, Root
from vectbin.analysis.domain.values import Part
from vectbin.elf.headers import PAGE
from vectbin.ir.registers import RED_ZONE, RSP

_MOST_SLACK = 16
"""How much longer a sweep may get for covering what lies between tables."""
_LARGEST_BIAS = 127
"""In elements, as in `table[letter - 'a']`."""


class Object(NamedTuple):
    start: int
    stop: int
    """Both are offsets from the root."""
    guard: Guard


class Objects:
    """For the addresses in one function."""

    def __init__(self, views: AnalysisRuns) -> None:
        self._views, self._data = views, views.strict.caller.program.data_objects

    def around(self, terms: BlockTerms, position: int, origins: Sequence[Part], size: int) -> Object | None:
        """`origins` has what the address may be when its secret part is zero. The result is from the first one's root.

        Tables of the file that lie near one another count as one.
        """
        (first, _), *others = origins
        if not others:
            return self._around(terms, position, *origins[0], size)
        spans = []
        for root, origin in origins:
            is_table = root.kind in (Kind.IMAGE, Kind.FIXED)
            if not is_table or (found := self._around(terms, position, root, origin, size)) is None:
                return None
            spans.append(range(root.key - first.key + found.start, root.key - first.key + found.stop))
        start, stop = min(span.start for span in spans), max(span.stop for span in spans)
        return Object(start, stop, Guard.NEXT_NAME) if stop - start <= _MOST_SLACK * sum(map(len, spans)) else None

    def _around(self, terms: BlockTerms, position: int, root: Root, origin: Range, size: int) -> Object | None:
        first = origin.low if origin.low > -FAR else origin.high if origin.high < FAR else 0
        last = origin.high if origin.high < FAR else first
        if root.in_file:
            return self._in_file(root, last, size)
        if root.is_local and first < 0:
            return self._in_frame(terms, position, root, first)
        if block := self._views.strict.machine.memory.constants.thread_data.bytes_of(root):
            return Object(max(block.start, first - PAGE), block.stop, Guard.THREAD)
        if root.kind in (Kind.HEAP, Kind.INPUT) and origin.exact:
            return self._as_set_up(terms, position, root, first, size)
        return None

    def _as_set_up(self, terms: BlockTerms, position: int, root: Root, origin: int, size: int) -> Object | None:
        set_up, function = self._views.set_up, self._views.strict.function.address
        if set_up is None:
            return None
        span = set_up.allocated(function, root) if root.kind is Kind.HEAP else set_up.pointed_to(function, root)
        if span:
            return Object(span.start, span.stop, Guard.ALLOCATION)
        span = set_up.filled(function, root, origin) if root.kind is Kind.INPUT else None
        if not span and (run := set_up.informed(self._views.likely)) and terms.block.address in run.entering:
            operation, state = next(islice(run.replay(terms.block), position, None))
            parts = dict(run.executor.evaluate(operation.access.memory[0].address, state).parts)
            span = range(parts[root].low, parts[root].high + size) if parts.keys() == {root} else None
        return Object(span.start, span.stop, Guard.WRITERS) if span else None

    def _in_file(self, root: Root, last: int, size: int) -> Object | None:
        symbol, highest = self._data.symbol_at(root.key), root.key + max(last, 0)
        if symbol and (symbol.start == root.key or root.kind is Kind.BOUND):
            return Object(symbol.start - root.key, symbol.stop - root.key, Guard.SYMBOL) if highest in symbol else None
        span = self._data.named_as(root.key, highest, _LARGEST_BIAS * size)
        return Object(span.start - root.key, span.stop - root.key, Guard.NEXT_NAME) if span else None

    def _in_frame(self, terms: BlockTerms, position: int, root: Root, origin: int) -> Object | None:
        """All the variables that were written, but no further than a page into another array."""
        top = self._views.strict.machine.get(terms.states[position], RSP).place
        if top is None or top[0] != root:
            return None
        start, stop = origin, 0
        for (run, _), state in zip(self._views.tainted, terms.tainted_states[position], strict=True):
            contents = state.objects.get(root, EMPTY)
            cells = list(contents.cells(top[1] - RED_ZONE, 0))
            saved = (x.start for x in cells if x.start > origin and x.value.vn in run.machine.memory.saved)
            arrays = [first for first, _ in contents.weak_updates if top[1] - RED_ZONE <= first < 0]
            start = min(start, *(cell.start for cell in cells), *arrays, origin)
            stop = min(stop, *saved, *(first for first in arrays if first > origin + PAGE), 0)
        if terms.block.operations[position].semantics.stores:
            slots = [slot for holder, slot in self._spill_slots if holder == root]
            stop = min([stop, *(slot.start for slot in slots if slot.start > origin)])
            start = max([start, *(slot.stop for slot in slots if slot.stop <= origin)])
            # A counter goes up from its start, but an index that an input went into may be negative.
            address = terms.addresses[position].likely
            start = start if direct(address.labels) else max(start, min(at.low for _, at in address.pointers))
        return Object(max(start, origin - PAGE, top[1] - RED_ZONE), stop, Guard.FRAME)

    @cached_property
    def _spill_slots(self) -> list[tuple[Root, Cell]]:
        """Those that stay public although a secret store of unknown extent might have hit them."""
        found = []
        for run, secret in self._views.tainted:
            for operation, state in (step for at in run.entering for step in run.replay(run.function.blocks[at])):
                for load, value in zip(operation.semantics.loads, run.loaded(operation, state), strict=True):
                    place = run.executor.evaluate(load.address, state).place
                    if place and place[0].is_local and not either(value.labels) & secret:
                        cells = state.objects.get(place[0], EMPTY).cells(place[1], place[1] + load.size)
                        found += [(place[0], cell) for cell in cells if either(cell.may_clobber or 0) & secret]
        return found
