"""Whether another thread or a signal handler may have the address of a frame or of a fresh allocation.

A run with taint follows pointers through memory and callees. An address escapes when it is stored outside the stack,
sent out, or within reach of unknown code, which is taken to leave pointers of its own there. Any address in an object
gives away all of it, for good: whoever got it can keep it, and work back to the structure around it.
"""

from collections.abc import Iterable, Iterator

from vectbin.analysis.domain.cells import EMPTY, Contents
from vectbin.analysis.domain.roots import FAR, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.models.imports import SENDERS
from vectbin.ir.function import Block
from vectbin.ir.registers import RDX, RSI
from vectbin.ir.structure import reachable


def after_escape(run: Interpreter, root: Root) -> set[int]:
    """The blocks during which others may be using an object."""
    blocks = (run.function.blocks[at] for at in run.entering)
    return reachable((block.address for block in blocks if _escapes_in(run, block, root)), run.structure.successors)


def _escapes_in(run: Interpreter, block: Block, root: Root) -> bool:
    state, has_stored = run.entering[block.address], True
    for operation, state in run.replay(block):
        if has_stored and _is_out(state, root):
            return True
        has_stored = any(use.writes and use.size >= 8 for use in operation.access.memory)
    return bool(block.callee and block.callee.name in SENDERS) and _leads_to(_sent(run, state), root)


def _is_out(state: State, root: Root) -> bool:
    weak_updates = state.objects.get(root, EMPTY).weak_updates.values()
    if any(target.kind is Kind.HEAP for update in weak_updates for target, _ in update.value.pointers):
        return True
    holders = (holder for holder, held in state.objects.items() if holder != root and _leads_to(_values(held), root))
    return any(not holder.is_local or (not root.is_local and _is_out(state, holder)) for holder in holders)


def _sent(run: Interpreter, state: State) -> Iterator[Value]:
    length = run.machine.get(state, RDX).number
    for holder, offsets in run.machine.get(state, RSI).pointers:
        for cell in state.objects.get(holder, EMPTY).cells(offsets.low, offsets.high + length.low):
            yield cell.value


def _values(contents: Contents) -> Iterator[Value]:
    yield from (cell.value for cell in contents.cells(-FAR, FAR))
    yield from (update.value for update in contents.weak_updates.values())


def _leads_to(values: Iterable[Value], root: Root) -> bool:
    return any(target == root for value in values for target, _ in value.pointers)
