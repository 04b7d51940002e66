"""Implicit flows: what a secret decides without being copied there, as a key schedule does that sets one bit for each.

A run sees only constants there, and nothing of the arm that it does not take. The analysis knows both. So when a
function with a secret branch, store or library call returns, the run marks all that its summary leaves secret.
"""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from iced_x86 import Register

from vectbin.analysis.domain.labels import direct, either
from vectbin.analysis.domain.roots import FRAME, GLOBALS, THREAD, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summary import Summary
from vectbin.ir.registers import RAX, RDX, vector_parts
from vectbin.learning import shadow
from vectbin.learning.inputs import View, can_be_named
from vectbin.learning.marks import ARGUMENTS
from vectbin.learning.objects import allocation_at
from vectbin.learning.watch import NEVER_AGAIN, Call
from vectbin.verification.tracer.ptrace import Tracee

MOST_INNER_CALLS, MOST_CALLS = 200, 5000
"""Whose flows are marked. Past the first, a function's callers stand in for it, if all are analysed."""
_RESULTS = {RAX: Register.RAX, RDX: Register.RDX, vector_parts(0)[0]: Register.XMM0, vector_parts(1)[0]: Register.XMM1}
_LONGEST_SURE = 1024
"""A store with a longer reach is more likely bounded by its index's type than by its array."""
_BEHIND, _GUESSED_LENGTH, _LONGEST = 256, 4096, 1 << 20


class Store(NamedTuple):
    root: Root
    start: int
    stop: int

    @property
    def is_sure(self) -> bool:
        return self.stop - self.start <= _LONGEST_SURE


_ERRNO = Store(THREAD, 0, 4)


class Route(NamedTuple):
    """Where a call leaves a pointer into an object that it has made. Without a `field`, that is its result."""

    root: Root
    offset: int
    field: Store | None


class Leavings(NamedTuple):
    """What a function may leave secret."""

    stores: frozenset[Store] = frozenset()
    results: frozenset[int] = frozenset()
    routes: tuple[Route, ...] = ()
    """Each needs only those before it."""
    is_whole: bool = True
    """False if it also stores to an object that a run cannot find."""
    fields: frozenset[Store] = frozenset()
    """Its stores of known extent to the same objects, whatever they hold."""

    def joined(self, other: "Leavings") -> "Leavings":
        routes = tuple(dict.fromkeys(self.routes + other.routes))
        stores, results, is_whole = (
            self.stores | other.stores,
            self.results | other.results,
            self.is_whole and other.is_whole,
        )
        return Leavings(stores, results, routes, is_whole, self.fields | other.fields)


def leavings(summary: Summary, secret: int, skipped: Container[int], has_library_site: bool) -> Leavings:
    """`skipped` has the calls that were left out, whose results need not be new objects.

    The model of an import does not say which of its flows are implicit, so `has_library_site` takes them all.
    """

    def is_decided(value: Value) -> bool:
        return bool(either(value.labels if has_library_site else value.labels ^ direct(value.labels)) & secret)

    routes = tuple(_routes(summary))
    made = {route.root for route in routes}
    stores = {Store(root, start, stop) for root, start, stop, value in summary.stores() if is_decided(value)} - {_ERRNO}
    found = frozenset(store for store in stores if store.root in made or _is_known_on_entry(store.root))
    # An allocation to which it keeps no pointer is gone.
    lost = (x.root for x in stores - found if x.root.kind is not Kind.HEAP or not x.root.key or x.root.key in skipped)
    held = summary.exit.registers
    results = frozenset(name for at, name in _RESULTS.items() if at in held and is_decided(held[at]))
    open_ended = {store.root for store in found if not store.is_sure}
    fields = (Store(root, start, stop) for root, start, stop, _ in summary.stores() if root in open_ended)
    return Leavings(found, results, routes if found else (), not any(lost), frozenset(x for x in fields if x.is_sure))


def _is_known_on_entry(root: Root) -> bool:
    return root in (FRAME, GLOBALS) or (can_be_named(root) and not root.is_many)


def _routes(summary: Summary) -> Iterator[Route]:
    held: list[tuple[Store | None, Value]] = (
        [(None, summary.exit.registers[RAX])] if RAX in summary.exit.registers else []
    )
    held += [(Store(root, start, stop), value) for root, start, stop, value in summary.stores() if stop - start == 8]
    routes = [
        Route(root, offsets.low, field)
        for field, value in held
        for root, offsets in value.pointers
        if root.kind is Kind.HEAP and offsets.exact
    ]
    made = set[Root]()
    while ready := [x for x in routes if not x.field or x.field.root in made or _is_known_on_entry(x.field.root)]:
        yield from ready
        made.update(route.root for route in ready)
        routes = [route for route in routes if route not in ready]


class Marker:
    """For one run. It follows only so many calls of each function."""

    def __init__(self, functions: Mapping[int, Leavings], most_calls: Mapping[int, int]) -> None:
        self._functions, self._most_calls = functions, most_calls
        self._calls = Counter[int]()
        self._allocations: dict[int, range | None] = {}

    def given_up(self) -> set[int]:
        return {function for function, count in self._calls.items() if count >= self._most_calls[function]}

    def __call__(self, function: int, call: Call) -> tuple[int, Callable[[], None] | None]:
        self._calls[function] += 1
        if self._calls[function] > self._most_calls[function]:
            return NEVER_AGAIN, None
        left, view = self._functions[function], View(call)
        roots = {store.root for store in (*left.stores, *(route.field for route in left.routes if route.field))}
        bases = {root: _base(root, view, call, function) for root in roots if _is_known_on_entry(root)}
        arguments = [view.argument(index) for index in range(len(ARGUMENTS))]
        is_handed_one = any(shadows & shadow.SECRET_WORD for _, shadows in arguments)
        met = None if is_handed_one else call.thread.word(call.state + shadow.MET)
        others = [value for value, _ in arguments]
        reaches = (
            self._doubtful(call, base, x, others) for x in left.stores if (base := bases.get(x.root)) and not x.is_sure
        )
        before = {reach: call.thread.read(reach.start, len(reach)) for reach in reaches}
        return 0, partial(self._mark, left, call, bases, others, met, before)

    def _mark(
        self,
        left: Leavings,
        call: Call,
        known: Mapping[Root, int | None],
        others: Collection[int],
        met: int | None,
        before: Mapping[range, bytes],
    ) -> None:
        thread = call.thread
        if thread.word(call.state + shadow.MET) == met:
            return  # it met no secret, as a self-test does not
        bases = {root: {base} for root, base in known.items() if base is not None}
        for root, offset, field in left.routes:
            found = [thread.word(x + field.start) for x in bases.get(field.root, ())] if field else []
            found += [thread.registers().rax] * (not field)
            bases.setdefault(root, set()).update(x - offset for x in found if thread.read(x, 1))
        fields = [range(base + x.start, base + x.stop) for x in left.fields for base in bases.get(x.root, ())]
        for store in left.stores:
            for base in bases.get(store.root, ()):
                if store.is_sure:
                    shadow.add(thread, range(base + store.start, base + store.stop), shadow.SECRET)
                else:
                    shadow.add(thread, reach := self._doubtful(call, base, store, others), shadow.DOUBT)
                    _mark_changes(thread, reach, before.get(reach, b""), fields)
        for part in filter(None, map(shadow.of_register, left.results)):
            thread.write(call.state + part.offset, bytes([shadow.SECRET]) * part.size)

    def _doubtful(self, call: Call, base: int, store: Store, others: Collection[int]) -> range:
        """The bytes of a store of unknown extent. They end with its object, or where another argument's starts."""
        _, start, stop = store
        inside = base + max(start, 0)
        if inside not in self._allocations:
            self._allocations[inside] = allocation_at(call.thread, inside)
        around = self._allocations[inside] or range(inside - _BEHIND, inside + _GUESSED_LENGTH)
        ends = (other for other in others if other > inside and not self._allocations[inside])
        return range(
            max(base + start, around.start, inside - _LONGEST), min(base + stop, around.stop, inside + _LONGEST, *ends)
        )


def _mark_changes(thread: Tracee, reach: range, before: bytes, fields: Iterable[range]) -> None:
    """Where a call has changed what is no field of its own, the store has hit, and a mode there is none."""
    now = np.frombuffer(thread.read(reach.start, len(before)), np.uint8)
    is_array = np.ones(len(now), bool)
    for field in fields:
        is_array[max(field.start - reach.start, 0) : max(field.stop - reach.start, 0)] = False
    if len(changed := np.flatnonzero((now != np.frombuffer(before, np.uint8, len(now))) & is_array)):
        for start, stop in shadow.stretches(
            is_array[changed[0] : changed[-1] + 1].tobytes(), reach.start + int(changed[0])
        ):
            shadow.add(thread, range(start, stop), shadow.SECRET)


def _base(root: Root, view: View, call: Call, function: int) -> int | None:
    if root == GLOBALS:
        return (call.places.in_process(function) or function) - function
    return call.registers.rsp if root == FRAME else view.pointer(root)[0] or None
