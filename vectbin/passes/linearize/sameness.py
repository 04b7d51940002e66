"""Tell the values that every edge to a block brings alike. They need no selection, and so stay public."""

from collections.abc import Callable

from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value, ValueNumber
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.passes.linearize.schedule import Schedule, block_of


class Arrivals:
    def __init__(self, run: Interpreter, schedule: Schedule, node: int) -> None:
        self._machine, self._block_of, block = run.machine, run.function.block_of, block_of(node)
        edges = run.arriving(block)
        sources = [at for at in edges if at in schedule.region.blocks and schedule.successors(at).get(block) == node]
        self._inside = schedule.region.blocks
        self._states = [edges[at] for at in sources]
        left = (loop for loop in schedule.loops.values() if block not in loop.blocks)
        self._repeated = set().union(*(loop.blocks for loop in left))
        """What these blocks make has one name, but another value in each iteration, and so at each exit."""

    def same_register(self, location: int) -> bool:
        return self._agree(lambda state: self._machine.get(state, location))

    def same_slot(self, root: Root, start: int, size: int) -> bool:
        cell = self._machine.memory.cell
        return self._agree(lambda state: cell(state.objects.get(root, EMPTY), root, start, start + size).value)

    def from_outside(self, location: int) -> ValueNumber | None:
        """The value that every edge brings in a register, if it was made before the region."""
        name = self._name([self._machine.get(state, location) for state in self._states])
        return name if name and self._maker(name) not in self._inside else None

    def _agree(self, value_in: Callable[[State], Value]) -> bool:
        found = [value_in(state) for state in self._states]
        places, name = {value.place for value in found}, self._name(found)
        return (len(places) == 1 and None not in places) or bool(name and self._maker(name) not in self._repeated)

    @staticmethod
    def _name(found: list[Value]) -> ValueNumber | None:
        names = {value.vn for value in found}
        return names.pop() if len(names) == 1 else None

    def _maker(self, name: ValueNumber) -> int | None:
        block = self._block_of.get(name.definition[0] or 0)
        return block.address if block else name.definition[0]
