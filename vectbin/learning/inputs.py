"""Find which of a function's inputs hold a secret, by looking at some of its calls.

The function's summary names the inputs. Where it does not say how far the function reads, a byte counts only if the
call did read it, and if no other pointer of the call leads there more directly.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from iced_x86 import RegisterExt

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import argument_index, argument_root, by_value
from vectbin.analysis.domain.places import stack_offset
from vectbin.analysis.domain.roots import ANYWHERE, GLOBALS, Root
from vectbin.analysis.interproc.summary import Summary, is_bookkeeping
from vectbin.analysis.taint.arity import doubtful
from vectbin.learning import shadow
from vectbin.learning.marks import ARGUMENTS
from vectbin.learning.places import register_name
from vectbin.learning.shadow import Span, stretches
from vectbin.learning.watch import Call, thinned
from vectbin.policy.grammar import MOST_LEARNED_HOPS
from vectbin.policy.model import Argument, Global
from vectbin.support.grouping import grouped

_EVERY_CALL, _MOST_PUBLIC_CALLS = 32, 500
"""After so many calls of a function, ever fewer are looked at. So many do not count, as long as none had a secret."""
_FURTHEST, _BEHIND = 1 << 14, 256
"""How far a read of unknown extent is looked for."""
_MOST_SPANS = 12


class _Window(NamedTuple):
    root: Root
    start: int
    stop: int
    is_exact: bool


class Inputs:
    def __init__(self, summaries: Mapping[int, Summary]) -> None:
        self._windows = {function: list(_windows(summary)) for function, summary in summaries.items()}
        self._values = {function: _values(summary) for function, summary in summaries.items()}
        self._stored = {function: _written(summary) for function, summary in summaries.items()}
        self._kept = {function: _bookkeeping(summary) for function, summary in summaries.items()}
        self._calls, self._public_calls = Counter[int](), Counter[int]()
        self._overlapping: set[int] = set()
        self._secret_values: set[Argument] = set()
        self._spans: dict[tuple[int, Root], set[Span | None]] = defaultdict(set)
        """None stands for all that a pointer leads to."""

    def __call__(self, function: int, call: Call) -> tuple[int, Callable[[], None] | None]:
        self._calls[function] += 1
        view = View(call)
        secret = [index for index in self._values[function] if view.argument(index)[1] & shadow.SECRET_WORD]
        self._secret_values.update(Argument(function, index) for index in secret)
        found = {window: origin for window in self._windows[function] if (origin := view.origin(window))}
        bases = {base + window.start * (window.root == GLOBALS) for window, (base, _) in found.items()}
        buffers = {window.root: base for window, (base, _) in found.items() if window.root != GLOBALS}
        outputs = {root: view.pointer(root)[0] for root in self._stored[function]}
        if any(root != other and at == there for root, at in outputs.items() for other, there in buffers.items()):
            self._overlapping.add(function)
        unsure = []
        for window, (base, is_marked) in found.items():
            spans, start = self._spans[function, window.root], base + window.start
            others = (x for x in bases if x > max(start, base) and not window.is_exact)
            stop = min([base + window.stop, *others])
            start = max([start, *(base for x in bases if start <= x < base and not window.is_exact)])
            if is_marked:
                spans.add(None)
                continue
            shadows = view.shadow(shadow.MEMORY, start, stop - start)
            held, if_read = self._held(function, window.root, shadows, start - base)
            spans.update(held if window.is_exact else ())
            if if_read := if_read + held * (not window.is_exact):
                call.thread.write(shadow.of_address(start, shadow.READ), bytes(stop - start))
                unsure.append((spans, base, if_read))
        if not (secret or any(self._spans[function, window.root] for window in found)):
            self._public_calls[function] = min(self._public_calls[function] + 1, _MOST_PUBLIC_CALLS)
        passing = thinned(self._calls[function], _EVERY_CALL + self._public_calls[function])
        return passing, partial(self._confirm, view, unsure) if unsure else None

    def _held(self, function: int, root: Root, shadows: bytes, first: int) -> tuple[list[Span], list[Span]]:
        """The secret bytes with the data in doubt, and the pointers, lengths and modes in doubt."""
        bits, fields = np.frombuffer(shadows, np.uint8), list[Span]()
        doubts = bits & shadow.DOUBT != 0
        for field in self._kept[function].get(root, ()):
            if (inside := doubts[max(field.start - first, 0) : max(field.stop - first, 0)]).any():
                fields.append((field.start, field.stop))
                inside[:] = False
        return stretches((bits | doubts).tobytes(), first), fields

    @staticmethod
    def _confirm(view: "View", unsure: list[tuple[set[Span | None], int, list[Span]]]) -> None:
        for spans, base, held in unsure:
            spans.update(x for x in held if stretches(view.shadow(shadow.READ, base + x[0], x[1] - x[0])))

    def apart(self) -> set[int]:
        """The functions that were called, and never with one buffer for an output and an input."""
        return self._calls.keys() - self._overlapping

    def secrets(self) -> dict[int, set[Argument | Global]]:
        """By the function that reads them."""
        found = defaultdict[int, set[Argument | Global]](set)
        for value in self._secret_values:
            found[value.function].add(value)
        for (function, root), spans in self._spans.items():
            ahead = _joined((max(span[0], 0), span[1]) for span in spans if span and span[1] > 0)
            if root != GLOBALS and (None in spans or (spans and not ahead)):
                found[function].add(_place(function, root, 0, None))
            else:
                is_scattered = len(ahead) > _MOST_SPANS and root != GLOBALS
                found[function].update(
                    _place(function, root, *x) for x in ([(ahead[0][0], ahead[-1][1])] if is_scattered else ahead)
                )
        return found


class View:
    """The memory of a thread that has stopped at a function's first instruction."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.pointer = cache(self._follow)

    def shadow(self, plane: int, address: int, size: int) -> bytes:
        return self._call.thread.read(shadow.of_address(address, plane), max(size, 0))

    def argument(self, index: int) -> tuple[int, int]:
        """Its value and its shadow."""
        if index >= len(ARGUMENTS):
            return self._field(self._call.registers.rsp + stack_offset(index))
        shadows = self._call.thread.word(self._call.state + 8 * RegisterExt.number(ARGUMENTS[index]))
        return getattr(self._call.registers, register_name(ARGUMENTS[index])), shadows

    def _field(self, address: int) -> tuple[int, int]:
        return self._call.thread.word(address), int.from_bytes(self.shadow(shadow.MEMORY, address, 8), "little")

    def origin(self, window: _Window) -> tuple[int, bool] | None:
        """The address that its offsets count from, and whether all that lies there is secret."""
        if window.root != GLOBALS:
            return found if (found := self.pointer(window.root))[0] else None
        address = self._call.places.in_process(window.start)
        return None if address is None else (address - window.start, False)

    def _follow(self, root: Root) -> tuple[int, bool]:
        """An object's address, or 0, and whether all of it is secret."""
        if (index := argument_index(root)) is not None:
            value, shadows = self.argument(index)
        elif root.parent == GLOBALS:
            value, shadows = self._field(self._call.places.in_process(root.key) or 0)
        else:
            base = self.pointer(root.parent)[0]
            value, shadows = self._field(base + root.key * (root.key != ANYWHERE)) if base else (0, 0)
        return (value, bool(shadows & shadow.POINTER)) if self._call.thread.read(value, 1) else (0, False)


def _values(summary: Summary) -> set[int]:
    unsure = doubtful(summary)
    passed = (by_value(x) for bit, x in summary.labels.items() if x.kind in ("register", "field") and not bit & unsure)
    return {index for index in passed if index is not None and index >= 0}


def _written(summary: Summary) -> set[Root]:
    return {root for root, *_ in summary.stores() if argument_root(root) and can_be_named(root)}


def _bookkeeping(summary: Summary) -> dict[Root, list[Source]]:
    return grouped((x for x in summary.labels.sources if is_bookkeeping(summary, x)), lambda x: x.root)


def _windows(summary: Summary) -> Iterator[_Window]:
    sources = (x for x in summary.labels.sources if x.kind in ("field", "span", "reach") and can_be_named(x.root))
    for (root, is_exact), alike in grouped(sources, lambda x: (x.root, x.kind == "field")).items():
        if root == GLOBALS:
            spans = [(x.start, min(x.stop, x.start + _FURTHEST)) for x in alike if x.start > 0]
        else:
            spans = [
                (start := max(x.start, -_BEHIND * (x.kind != "reach")), min(x.stop, start + _FURTHEST)) for x in alike
            ]
        yield from (_Window(root, *span, is_exact) for span in (_joined(spans) if is_exact else set(spans)))


def can_be_named(root: Root) -> bool:
    links, first = root.lineage(), argument_root(root) or GLOBALS
    hops = links[links.index(first) + 1 :] if first in links else None
    if hops is None or (first == GLOBALS and hops and hops[0].is_many) or (argument_index(first) or 0) < 0:
        return False
    return len(hops) <= MOST_LEARNED_HOPS and all(link.key >= 0 for link in hops)


def _place(function: int, root: Root, start: int, stop: int | None) -> Argument | Global:
    links, first = root.lineage(), argument_root(root) or GLOBALS
    path = tuple(None if link.key == ANYWHERE else link.key for link in links[links.index(first) + 1 :])
    if (index := argument_index(first)) is not None:
        return Argument(function, index, True, start, stop, path)
    return Global(path[0] or 0, start, stop, (0, *path[1:])) if path else Global(start, 0, stop and stop - start)


def _joined(spans: Iterable[Span]) -> list[Span]:
    found: list[Span] = []
    for start, stop in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], stop)
        else:
            found.append((start, stop))
    return found
