"""The stack slots from which added code may fetch a value that the program has put there.

A state remembers a slot for as long as no instruction of the function changes it. That is enough for the program, which
never reads what a call may have overwritten: the bytes below the stack pointer, and the arguments that it passed.
"""

from collections.abc import Iterator
from functools import lru_cache

from iced_x86 import Mnemonic

from vectbin.analysis.domain.cells import EMPTY, Cell
from vectbin.analysis.domain.roots import FAR, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir.function import Ending
from vectbin.ir.registers import RED_ZONE, RSP


def spills(run: Interpreter, state: State) -> Iterator[Cell]:
    """In the object that the stack pointer is in. A slot that the function reads back somewhere is no argument."""
    if (top := run.machine.get(state, RSP).place) is None:
        return
    (root, offset), read = top, _read_back(run)
    cells = state.objects.get(root, EMPTY).cells(offset - RED_ZONE, FAR)
    yield from (x for x in cells if read is None or (x.start >= offset and (root, x.start) in read))


@lru_cache(maxsize=4)
def _read_back(run: Interpreter) -> set[tuple[Root, int] | None] | None:
    """None for a function that makes no call. A `pop` may only be dropping an argument."""
    blocks = [run.function.blocks[at] for at in run.entering]
    if not any(block.ending is Ending.CALL for block in blocks):
        return None
    steps = (step for block in blocks for step in run.replay(block) if step[0].instruction.mnemonic != Mnemonic.POP)
    uses = ((use, state) for operation, state in steps for use in operation.access.memory if use.reads)
    return {run.executor.evaluate(use.address, state).place for use, state in uses}
