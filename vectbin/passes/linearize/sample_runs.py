"""Run a function with small sample numbers for its inputs, and a region in it as its linearized form would run.

It shows what decoys access in ordinary calls, whatever the compiler has made of their loops. It proves nothing.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from random import Random
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.labels import Labels, OverBudget
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import ARGUMENTS
from vectbin.passes.linearize.schedule import Schedule, block_of

_SAMPLES, _STEPS, _STEPS_EACH = 16, 100_000, 40_000
_NUMBERS = (0, 1, 2, 3, 5, 6, 9, 19, 35)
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
        run = _SampleRun(model, Random(seed))
        run.budget = min(left, _STEPS_EACH)
        with suppress(OverBudget):
            if state := run.approach(schedule.region.entry):
                run.follow(schedule, state, counts)
        yield run.accesses
        if (left := left - run.work) <= 0:
            return


class _Samples(Memory):
    def __init__(self, model: Memory, draw: Random) -> None:
        super().__init__(model.constants, Labels())
        self._pointers, self._draw = model.uses.pointers, draw
        self._drawn: dict[Root, int] = {}

    def sample(self, name: Root, width: int) -> Value | None:
        """For the input that would point to this root. None if it does."""
        if self._pointers.get(name):
            return None
        return values.constant(self._drawn.setdefault(name, self._draw.choice(_NUMBERS)), width)

    def _on_entry(self, root: Root, start: int, stop: int) -> Value:
        value = super()._on_entry(root, start, stop)
        return (value.labels and self.sample(root.pointee(start)[0], value.width)) or value


class _SampleRun(Interpreter):
    def __init__(self, model: Interpreter, draw: Random) -> None:
        samples = _Samples(model.machine.memory, draw)
        super().__init__(model.function, samples, model.caller.summaries)
        self.executor.decides = self.executor.guards.inputs_are_pointers = True
        self.accesses: list[Access] = []
        self._draw, self._cycles_left = draw, {}
        self._is_decoy: bool | None = None
        for location in ARGUMENTS:
            if value := samples.sample(Root(Kind.INPUT, location), 64):
                self._start.registers[location] = value

    def approach(self, entry: int) -> State | None:
        at, state = self.function.address, self._start
        while at != entry:
            if not (ways := self._ways(at, state, is_secret=False)):
                return None
            ((at, state),) = ways.items()
        return state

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
            ways = self._ways(at, state, at in schedule.secret)
            waiting = {nodes[to]: ways[to] for to in ways if to in nodes} | waiting

    def _ways(self, at: int, state: State, is_secret: bool) -> dict[int, State]:
        """Run a block. Of the ways that a public branch may take, one is drawn."""
        block = self.function.blocks[at]
        self._edges.clear()
        self._run_block(block, state)
        ways = {to: self._edges[to][at] for to in block.successors if to in self._edges}
        if is_secret or len(ways) < 2:
            return ways
        possible = [to for to in ways if to not in self.structure.no_return] or list(ways)
        control = block.operations[-1].semantics.control
        if control and control.op == "condition" and len(possible) == 2:
            excludes = self.executor.guards.excludes
            possible = [to for flip, to in enumerate(ways) if not excludes(ways[to], control.value ^ flip)] or possible
        to = self._draw.choice(possible)
        return {to: ways[to]}

    def _branch(self, block: Block, state: State) -> None:
        for successor in block.successors:
            self._follow(block, successor, state)

    def _step(self, operation: Operation, state: State) -> Value | None:
        if self._is_decoy is not None and len(operation.access.memory) == 1:
            address = self.executor.evaluate(operation.access.memory[0].address, state)
            self.accesses.append(Access(operation.address, address, self._is_decoy))
        return super()._step(operation, state)
