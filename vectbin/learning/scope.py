"""Choose the entry points, and the calls to follow from them, by the calls that a run made.

A function that computes with a secret is analysed, and so are its direct callers, a few levels up, since they may have
another routine for the same job. A call through a pointer ends that: what else it may lead to, only another run shows.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from itertools import chain

from vectbin.analysis.interproc.call_graph import CallGraph
from vectbin.analysis.models import imports
from vectbin.analysis.models.libc import BlockFunction, StringFunction
from vectbin.ir.function import Block, CallResult, Ending
from vectbin.ir.instruction import Flow
from vectbin.learning.observations import Observations
from vectbin.policy.limits import is_large
from vectbin.policy.model import Policy
from vectbin.support.graphs import walk

_LEVELS = 2
_JUMPS = (Flow.JUMP, Flow.BRANCH, Flow.INDIRECT_JUMP)
_LARGEST_UNSEEN = 6000
"""The most instructions, with its callees, in a function that is analysed although it met no secret in the runs."""


class Scope:
    def __init__(self, graph: CallGraph, seen: Observations, policy: Policy, handed: Collection[int]) -> None:
        """The runs know no secrets of the inferred functions, nor the implicit ones that the `handed` calls get.

        So every call below those counts as having met one.
        """
        self._graph, self._program, self._seen, self._named = graph, graph.program, seen, policy.named
        self._callers: dict[int, set[int]] = defaultdict(set)
        self._callees: dict[int, set[int]] = defaultdict(set)
        """Both have only the jumps, and the calls in which a secret was met."""
        calls, made = list(self._calls()), defaultdict[int, set[int]](set)
        for _, caller, callee in calls:
            made[caller].add(callee)
        whole = set(walk([*policy.inferred, *(callee for at, _, callee in calls if at in handed)], made.__getitem__))
        self._busy = {at for at, caller, _ in calls if at in seen.busy or caller in whole or self._is_jump(at)}
        self._busy.update(handed)
        for _, caller, callee in (call for call in calls if call[0] in self._busy):
            self._callers[callee].add(caller)
            self._callees[caller].add(callee)
        working = set(filter(None, map(self.function_of, seen.computing | seen.showing)))
        self.workers = self._whole(working)
        """The functions that computed with a secret, or showed one."""
        self._on_the_way = set(walk(working, self._callers.__getitem__))
        self._is_plain = cache(partial(is_plain, graph))

    def function_of(self, at: int) -> int | None:
        start = self._program.xrefs.start_before(at)
        return start if start is not None and self._program.callee_at(start).address == start else None

    def below(self, functions: Iterable[int]) -> set[int]:
        """With all that they called on the way to a secret."""
        return set(walk(functions, lambda function: self._callees[function] & self._on_the_way))

    def next_below(self, function: int) -> set[int]:
        parts = [function, *(x for x in self._callees[function] if not self._program.is_function_start(x))]
        return self._whole(x for part in parts for x in self._callees[part] & self._on_the_way) - {function}

    def callers(self, function: int) -> set[int]:
        return self._whole(self._callers[function])

    def entries(self) -> set[int]:
        chosen = set(self.workers)
        for _ in range(_LEVELS):
            chosen |= self._whole(x for callee in chosen for x in self._callers[callee] if self._is_direct(x, callee))
        inside = self.below({*chosen, *self._named} & self._seen.started.keys())
        outer = self._seen.called_from_outside
        return {x for x in self._whole(inside) if x in outer or not self._callers[x] <= inside}

    def holding(self, addresses: Iterable[int]) -> set[int]:
        return self._whole(filter(None, map(self.function_of, addresses)))

    def follows(self, at: int, callee: int) -> bool:
        """Code that met no secret is followed too if it only computes, as another routine for the same job does."""
        was_made = at in self._seen.went and not self._is_jump(at)
        is_needed = at in self._busy or (callee in self._on_the_way and not was_made)
        return is_needed or self._is_plain(callee)

    def _whole(self, parts: Iterable[int]) -> set[int]:
        """The functions whose calls were seen. A cold part stands for the function that jumps to it."""
        is_start = self._program.is_function_start
        found = chain.from_iterable([part] if is_start(part) else self._callers[part] for part in parts)
        return set(filter(is_start, found)) & self._seen.started.keys()

    def _is_direct(self, caller: int, callee: int) -> bool:
        return any(callee in self._graph.callees(function) for function in self._whole([caller]))

    def _is_jump(self, at: int) -> bool:
        return self._program.operation(at).flow in _JUMPS

    def _calls(self) -> Iterator[tuple[int, int, int]]:
        """Each with its caller and its callee. That of a PLT entry counts as one of the function behind it."""
        program = self._program
        for at, targets in self._seen.went.items():
            caller = self.function_of(at)
            if caller is None or program.operation(at).flow not in (Flow.CALL, *_JUMPS):
                continue
            is_entered = caller in self._seen.started and program.is_function_start(caller)
            for target in targets if is_entered or program.callee_at(at).address == at else ():
                callee = program.callee_at(target).address if isinstance(target, int) else None
                if callee is not None and callee != caller and program.xrefs.start_before(callee) == callee:
                    yield at, caller, callee


def is_plain(graph: CallGraph, function: int) -> bool:
    """Whether it can be analysed whole without a run's help, since its file is small or it only computes."""
    if not is_large(graph.program.image.file_at(function)):
        return True
    if not graph.is_within(_LARGEST_UNSEEN, function):
        return False
    functions = map(graph.program.function, walk([function], graph.callees))
    return not any(_calls_out(block) for function in functions for block in function.blocks.values())


def _calls_out(block: Block) -> bool:
    """Whether it calls through a pointer, or an import that does more than move or compare bytes."""
    if block.ending not in (Ending.CALL, Ending.TAIL_CALL) or block.outcome is CallResult.ABORTS:
        return False
    if block.callee is None or block.callee.address is not None:
        return block.callee is None
    return not isinstance(imports.model_of(block.callee.name), BlockFunction | StringFunction)
