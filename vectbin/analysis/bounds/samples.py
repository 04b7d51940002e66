"""Follow one path through a function, with small sample numbers for its inputs.

It shows what ordinary calls access, whatever the compiler has made of their loops. It proves nothing.
"""

from collections.abc import Callable
from functools import partial
from random import Random

from vectbin.analysis.domain import values
from vectbin.analysis.domain.labels import Labels
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir.function import Block
from vectbin.ir.registers import ARGUMENTS
from vectbin.ir.structure import reachable

NUMBERS = (0, 1, 2, 3, 5, 6, 9, 19, 35)


class _Samples(Memory):
    def __init__(self, model: Memory, draw: Callable[[], int]) -> None:
        super().__init__(model.constants, Labels())
        self._pointers, self._draw = model.uses.pointers, draw
        self._drawn: dict[Root, int] = {}

    def sample(self, name: Root, width: int) -> Value | None:
        """For the input that would point to this root. None if it does."""
        if self._pointers.get(name):
            return None
        return values.constant(self._drawn.setdefault(name, self._draw()), width)

    def _on_entry(self, root: Root, start: int, stop: int) -> Value:
        value = super()._on_entry(root, start, stop)
        return (value.labels and self.sample(root.pointee(start)[0], value.width)) or value


class SampleRun(Interpreter):
    """Its methods raise OverBudget."""

    def __init__(self, model: Interpreter, draw: Random, number: Callable[[], int] | None = None) -> None:
        """`model` is a settled run, which tells pointers from numbers. `number` gives each input, if it is set."""
        samples = _Samples(model.machine.memory, number or partial(draw.choice, NUMBERS))
        super().__init__(model.function, samples, model.caller.summaries)
        self.executor.decides = self.executor.guards.inputs_are_pointers = True
        self.taken: set[tuple[int, int]] = set()
        """The edges on the way."""
        self._draw, self._cycles_left = draw, {}
        for location in ARGUMENTS:
            if value := samples.sample(Root(Kind.INPUT, location), 64):
                self._start.registers[location] = value

    def approach(self, goal: int, is_secret: Callable[[int], bool] = lambda _: False) -> State | None:
        """The state at the start of a block, unless the samples lead elsewhere."""
        at, state, upstream = self.function.address, self._start, reachable([goal], self.structure.predecessors)
        while at != goal:
            if not (ways := self.ways(at, state, is_secret(at))):
                return None
            to = self.draw([to for to in ways if to in upstream] or list(ways))
            self.taken.add((at, to))
            if to not in upstream:
                return None
            at, state = to, ways[to]
        return state

    def ways(self, at: int, state: State, is_secret: bool = False) -> dict[int, State]:
        """Run a block. A secret branch goes both ways, and a public one whichever way the samples allow."""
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
        return {to: ways[to] for to in possible}

    def draw(self, ways: list[int]) -> int:
        return self._draw.choice(ways)

    def _branch(self, block: Block, state: State) -> None:
        for successor in block.successors:
            self._follow(block, successor, state)
