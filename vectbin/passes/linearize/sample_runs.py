"""Run a region on samples as its linearized form would run, to see what its decoys access in ordinary calls."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from random import Random
from typing import NamedTuple

from vectbin.analysis.bounds.samples import SampleRun
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize.schedule import Schedule, block_of

_SAMPLES, _STEPS, _STEPS_EACH = 16, 100_000, 40_000
_LEARNED_ROUNDS = 70


class Access(NamedTuple):
    at: int
    address: Value
    is_decoy: bool
    """Whether other paths are waiting, so that this one may not be real."""


def sample_runs(model: Interpreter, schedule: Schedule, counts: Mapping[int, int | None]) -> Iterator[list[Access]]:
    """The region's accesses in each of some calls. The same are drawn every time.

    `model` is a settled run, which tells pointers from numbers. `counts` has the loops that a count ends.
    """
    left = _STEPS
    for seed in range(_SAMPLES):
        run = _RegionRun(model, Random(seed))
        run.budget = min(left, _STEPS_EACH)
        with suppress(OverBudget):
            if state := run.approach(schedule.region.entry):
                run.follow(schedule, state, counts)
        yield run.accesses
        if (left := left - run.work) <= 0:
            return


class _RegionRun(SampleRun):
    def __init__(self, model: Interpreter, draw: Random) -> None:
        super().__init__(model, draw)
        self.accesses: list[Access] = []
        self._is_decoy: bool | None = None

    def follow(self, schedule: Schedule, state: State, counts: Mapping[int, int | None]) -> None:
        waiting, rounds = {schedule.region.entry: state}, Counter[int]()
        while waiting and (node := min(waiting, key=schedule.position.__getitem__)) != schedule.region.landing:
            state, at = waiting.pop(node), block_of(node)
            if node < 0:
                rounds[at] += 1
                limit = _LEARNED_ROUNDS if counts.get(at) is None else counts[at] or 0
                if at in counts and waiting and rounds[at] > limit:
                    continue
            else:
                rounds[at] = 0
            self._is_decoy, nodes = bool(waiting), schedule.successors(at)
            ways = self.ways(at, state, at in schedule.secret)
            if ways and at not in schedule.secret:
                chosen = self.draw(list(ways))
                ways = {chosen: ways[chosen]}
            waiting = {nodes[to]: ways[to] for to in ways if to in nodes} | waiting

    def _step(self, operation: Operation, state: State) -> Value | None:
        if self._is_decoy is not None and len(operation.access.memory) == 1:
            address = self.executor.evaluate(operation.access.memory[0].address, state)
            self.accesses.append(Access(operation.address, address, self._is_decoy))
        return super()._step(operation, state)
