"""Tell the values that every edge to a block brings alike. They need no selection, and so stay public."""

from collections.abc import Callable

from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.passes.linearize.schedule import Schedule, block_of


class Arrivals:
    def __init__(self, run: Interpreter, schedule: Schedule, node: int) -> None:
        self._machine, self._block_of, block = run.machine, run.function.block_of, block_of(node)
        edges = run.arriving(block)
        sources = [at for at in edges if at in schedule.region.blocks and schedule.successors(at).get(block) == node]
        self._states = [edges[at] for at in sources]
        left = (loop for loop in schedule.loops.values() if block not in loop.blocks)
        self._repeated = set().union(*(loop.blocks for loop in left))
        """What these blocks make has one name, but another value in each iteration, and so at each exit."""

    def same_register(self, location: int) -> bool:
        return self._agree(lambda state: self._machine.get(state, location))

    def same_slot(self, root: Root, start: int, size: int) -> bool:
        cell = self._machine.memory.cell
        return self._agree(lambda state: cell(state.objects.get(root, EMPTY), root, start, start + size).value)

    def _agree(self, value_in: Callable[[State], Value]) -> bool:
        found = [value_in(state) for state in self._states]
        places, names = {value.place for value in found}, {value.vn for value in found}
        if len(places) == 1 and None not in places:
            return True
        name = names.pop() if len(names) == 1 else None
        if name is None:
            return False
        maker = self._block_of.get(name.definition[0] or 0)
        return (maker.address if maker else name.definition[0]) not in self._repeated
