"""Choose the entry points from the calls that a run made.

A function that computes with a secret is analysed, and so are its direct callers, a few levels up, since they may have
another routine for the same job. A call through a pointer ends that: what else it may lead to, only another run shows.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain

from vectbin.analysis.interproc.call_graph import CallGraph
from vectbin.ir.instruction import Flow
from vectbin.learning.observations import Observations
from vectbin.support.graphs import walk

_LEVELS = 2
_TRANSFERS = (Flow.CALL, Flow.JUMP, Flow.BRANCH, Flow.INDIRECT_JUMP)


class Scope:
    def __init__(self, graph: CallGraph, seen: Observations, named: Collection[int]) -> None:
        self._graph, self._program, self._seen = graph, graph.program, seen
        self._callers: dict[int, set[int]] = defaultdict(set)
        self._callees: dict[int, set[int]] = defaultdict(set)
        for at, targets in seen.went.items():
            if self._program.operation(at).flow in _TRANSFERS:
                self._note(at, targets)
        self._named = named
        self._working = set(filter(None, map(self.function_of, seen.computing | seen.showing)))
        self.on_the_way = set(walk(self._working, self._callers.__getitem__))
        """The functions that met a secret, or led to one that did."""

    def function_of(self, at: int) -> int | None:
        start = self._program.xrefs.start_before(at)
        return start if start is not None and self._program.callee_at(start).address == start else None

    def below(self, functions: Iterable[int]) -> set[int]:
        """With all that they called."""
        return set(walk(functions, self._callees.__getitem__))

    def entries(self) -> set[int]:
        chosen = set(self._working)
        for _ in range(_LEVELS):
            chosen |= {x for callee in self._whole(chosen) for x in self._callers[callee] if self._is_direct(x, callee)}
        inside = self.below({*self._whole(chosen), *self._named} & self._seen.started) & self.on_the_way
        outside = self._seen.called_from_outside
        return {x for x in self._whole(inside) if x in outside or not self._callers[x] <= inside}

    def holding(self, addresses: Iterable[int]) -> set[int]:
        return self._whole(filter(None, map(self.function_of, addresses)))

    def _whole(self, parts: Iterable[int]) -> set[int]:
        """The functions whose calls were seen. A cold part stands for the function that jumps to it."""
        is_start = self._program.is_function_start
        found = chain.from_iterable([part] if is_start(part) else self._callers[part] for part in parts)
        return set(filter(is_start, found)) & self._seen.started

    def _is_direct(self, caller: int, callee: int) -> bool:
        return any(callee in self._graph.callees(function) for function in self._whole([caller]))

    def _note(self, at: int, targets: Iterable[int | str | None]) -> None:
        """A call of a PLT entry counts as one of the function behind it, and the entry's own jump as none."""
        program, caller = self._program, self.function_of(at)
        is_entered = caller in self._seen.started and program.is_function_start(caller or at)
        if caller is None or (program.callee_at(at).address != at and not is_entered):
            return
        for callee in (program.callee_at(target).address for target in targets if isinstance(target, int)):
            if callee is not None and callee != caller and program.xrefs.start_before(callee) == callee:
                self._callers[callee].add(caller)
                self._callees[caller].add(callee)
