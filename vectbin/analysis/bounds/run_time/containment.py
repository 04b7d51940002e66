"""Which accesses stay within what some witnesses have covered, where no polynomial shows it.

A compiler that vectorizes a loop of secret length splits that length by masks and shifts, and bounds lose track of how
the parts add up. So the function is run on samples, and each access is tested as its guard would test it.
"""

from collections import Counter
from collections.abc import Container
from contextlib import suppress
from functools import partial
from random import Random

from vectbin.analysis.bounds.run_time.coverage import CoverageRun
from vectbin.analysis.domain import values
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir import registers
from vectbin.ir.instruction import Operation

_RUNS, _FEWEST = 200, 2
_STEPS, _STEPS_EACH = 60_000, 2500
_LONGEST = 1 << 20
"""An array of more bytes comes from a sample that was meant for a secret."""


def contained(model: Interpreter, accesses: Container[int], root: Root) -> set[int]:
    """The instructions that several runs saw to access the object, and none outside the bytes of the `accesses`."""
    inside, outside, left = Counter[int](), set[int](), _STEPS
    for draw in map(Random, range(_RUNS)):
        run = _ContainmentRun(model, draw, accesses, root)
        with suppress(OverBudget):
            run.walk()
        inside.update(run.inside)
        outside |= run.outside
        if (left := left - run.work) <= 0:
            break
    return {at for at, runs in inside.items() if runs >= _FEWEST} - outside


def _number(draw: Random) -> int:
    """A short length, a longer one or a secret."""
    return draw.randrange(1, draw.choice((4, 12, 80, 300, 300, 1 << 31)))


class _ContainmentRun(CoverageRun):
    """What the samples leave open is drawn too, so that a path is one that values can take."""

    def __init__(self, model: Interpreter, draw: Random, accesses: Container[int], root: Root) -> None:
        super().__init__(model, draw, partial(_number, draw), accesses, root, ())
        self.budget, self.inside, self.outside = _STEPS_EACH, set[int](), set[int]()

    def walk(self) -> None:
        at, state = self.function.address, self._start
        while ways := self.ways(at, state):
            at = self.draw(list(ways))
            state = ways[at]

    def _step(self, operation: Operation, state: State) -> Value | None:
        for location in registers.members(operation.access.reads & registers.bits(registers.GENERAL)):
            value = self.machine.get(state, location)
            if not value.pointers and not (known := value.number).exact:
                steps = self._draw.randrange(known.size)
                state.registers[location] = values.constant(known.low + steps * known.step)
        for use in operation.access.memory if 0 < self.stop - self.start < _LONGEST else ():
            address = self.executor.evaluate(use.address, state)
            if self._root in dict(address.parts) and operation.address not in self._accesses:
                is_inside = address.place and self.start <= address.place[1] <= self.stop - use.size
                (self.inside if is_inside else self.outside).add(operation.address)
        return super()._step(operation, state)
