"""Whether some accesses together cover an array, as they do when a compiler has split the loop that fills it.

The function is run on sample lengths, and what the accesses cover is noted as their added code would note it.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from random import Random

from iced_x86 import MemorySizeExt

from vectbin.analysis.bounds.run_time.forms import Forms
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.analysis.bounds.samples import NUMBERS, SampleRun
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.roots import NUMBER, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value, ValueNumber
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir.function import Block
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RCX, RDI, RDX

GAP = 256
"""Bytes this close to what a witness has covered join it. No page fits between."""
_ALIKE = (*NUMBERS, 4, 8, 16, 32, 64, 131)
"""Each is first given to all inputs at once. A multiple of a vector's length skips the loop for what is left over."""
_MIXED, _STEPS_EACH, _FEWEST = 8, 20_000, 4

Edges = set[tuple[int, int]]


def filled_length(operation: Operation) -> tuple[int, int] | None:
    """For a call that fills a block, or a `rep stos`: the register with the count, and the bytes of each."""
    if operation.flow is Flow.CALL:
        return RDX, 1
    return (RCX, int(MemorySizeExt.size(operation.instruction.memory_size))) if operation.is_repeat else None


def covering_edges(
    forms: Forms, accesses: Container[int], root: Root, site: int, ends: Sequence[Polynomial]
) -> Edges | None:
    """The edges that the samples took, if each time the `accesses` had covered the bytes between two `ends`.

    They are the addresses of instructions, and `site` is that of the block before which they must have.
    """
    taken, checked = Edges(), 0
    makers = {x.name.definition[0] for end in ends for x in end.symbols() if isinstance(x.name, ValueNumber)}
    for seed, number in enumerate((*(partial(int, x) for x in _ALIKE), *[None] * _MIXED)):
        run = CoverageRun(forms.likely, Random(seed), number, accesses, root, makers)
        with suppress(OverBudget):
            if state := run.approach(site, forms.is_secret_branch):
                run.ways(site, state)
                start, stop = (run.offset(end) for end in ends)
                if start is None or stop is None or (start < stop and not run.start <= start < stop <= run.stop):
                    return None
                checked += start < stop
            taken |= run.taken
    return taken if checked >= _FEWEST else None


class CoverageRun(SampleRun):
    def __init__(
        self,
        model: Interpreter,
        draw: Random,
        number: Callable[[], int] | None,
        accesses: Container[int],
        root: Root,
        makers: Container[int | None],
    ) -> None:
        """`offset` knows only the symbols that the instructions at `makers` make, and those of blocks."""
        super().__init__(model, draw, number)
        self._accesses, self._root, self.budget = accesses, root, _STEPS_EACH
        self._makers = makers
        self.start = self.stop = 0
        self._states: dict[int | None, State] = {None: self._start}
        """The latest at the start of each block, by the complement of its address, and after each instruction."""
        self._loads: dict[int, list[Value]] = {}

    def offset(self, address: Polynomial) -> int | None:
        """From the root."""
        known = {symbol: value.place for symbol in address.symbols() for value in self._values(symbol)}
        places = {x: Polynomial.of(at[1]) for x, at in known.items() if at and at[0] in (NUMBER, self._root)}
        found = address.given(places)
        return int(found.constant) if found.is_constant else None

    def _values(self, symbol: Symbol) -> Iterator[Value]:
        if not isinstance(symbol.name, ValueNumber):
            return
        at, which = symbol.name.definition
        match which:
            case ("load", int(number)) if at in self._loads:
                yield self._loads[at][number]
            case ("merge", slot) if at is not None and ~at in self._states:
                yield self.machine.held(self._states[~at], slot)
            case int() | (Root(), _, _) if at in self._states:
                yield self.machine.held(self._states[at], which)

    def _run_block(self, block: Block, state: State) -> None:
        self._states[~block.address] = state
        super()._run_block(block, state)

    def _step(self, operation: Operation, state: State) -> Value | None:
        if operation.address in self._accesses:
            self._note(operation, state)
        if operation.address not in self._makers:
            return super()._step(operation, state)
        self._loads[operation.address] = self.loaded(operation, state)
        control = super()._step(operation, state)
        self._states[operation.address] = state.copy()
        return control

    def _note(self, operation: Operation, state: State) -> None:
        if length := filled_length(operation):
            count = self.machine.get(state, length[0]).number
            address, size = self.machine.get(state, RDI), count.low * length[1] * count.exact
        else:
            use = operation.access.memory[0]
            address, size = self.executor.evaluate(use.address, state), use.size
        if address.place is None or address.place[0] != self._root:
            self.start = self.stop = 0
        elif size > 0:
            start, stop = address.place[1], address.place[1] + size
            is_near = self.start < self.stop and start - GAP <= self.stop and stop + GAP >= self.start
            self.start, self.stop = (min(start, self.start), max(stop, self.stop)) if is_near else (start, stop)
