"""Find the stores that every path from a branch makes, after others that only some paths make.

The first store to a page of the caller's shows when it comes. A sure store proves its page writable before the paths
part, so touching it there hides which of them stores first.
"""

from collections import defaultdict

from iced_x86 import Mnemonic, OpKind

from vectbin.ir import registers
from vectbin.ir.semantics import signed
from vectbin.passes.adaptive.graph import Call, Graph, Step
from vectbin.passes.adaptive.heights import whole
from vectbin.passes.adaptive.order import Order
from vectbin.passes.adaptive.steps import Place, can_be_decoy, is_block, place_of

Address = tuple[int, int]
"""A register and an offset."""
Sure = dict[Address, bool]
"""For each, whether another store may come first."""


def early_touches(graph: Graph, order: Order) -> dict[int, list[Address]]:
    """For the start of some parts, one address for each register."""
    at_start: dict[int, Sure] = {}
    wanted: dict[int, Sure] = {}
    carried_into = defaultdict(list)
    for key in sorted(graph.parts, key=order.numbers.__getitem__, reverse=True):
        part = graph.parts[key]
        later = [at_start.get(to, {}) for to in part.exits] or [{}]
        sure = passing = {at: any(x[at] for x in later) for at in later[0] if all(at in x for x in later)}
        for to in part.exits:
            carried_into[to].append(bool(sure))
        for step in reversed(part.steps):
            passing = _carried(step, passing, graph.heights.frame)
            sure = _carried(step, sure, graph.heights.frame) | _stored(step, graph.heights.frame)
        at_start[key], wanted[key] = sure, passing if part.choice else {}
    found = {}
    for key, sure in wanted.items():
        if not (carried_into[key] and all(carried_into[key])):
            lowest = dict(sorted((at for at, is_late in sure.items() if is_late), reverse=True))
            found[key] = list(lowest.items())
    return found


def _stored(step: Step, frame: int) -> Sure:
    if isinstance(step, Call) or not _may_store(step, frame):
        return {}
    instruction = step.operation.instruction
    base = whole(instruction.memory_base)
    if base is None or instruction.memory_index or not step.operation.access.memory[0].certain:
        return {}
    return {(base, signed(instruction.memory_displacement, 64)): False} if can_be_decoy(step, frame) else {}


def _may_store(step: Step, frame: int) -> bool:
    if isinstance(step, Call) or is_block(step.operation):
        return True
    is_push = step.operation.instruction.mnemonic == Mnemonic.PUSH
    return place_of(step, frame) is Place.LEARNED and step.operation.access.memory[0].writes and not is_push


def _carried(step: Step, sure: Sure, frame: int) -> Sure:
    """From after a step to before it. Only a block function is known to return, and to leave the pages as they are."""
    if not sure:
        return sure
    if isinstance(step, Call):
        is_plain = step.model and step.model.block and not step.model.is_checked
        return {at: True for at in sure if at[0] in registers.CALLEE_SAVED} if is_plain else {}
    if not can_be_decoy(step, frame) or step.operation.semantics.divides:
        return {}
    instruction, stores = step.operation.instruction, _may_store(step, frame)
    found = {at: is_late or stores for at, is_late in sure.items() if not step.operation.access.writes >> at[0] & 1}
    if instruction.mnemonic == Mnemonic.MOV and instruction.op0_kind == instruction.op1_kind == OpKind.REGISTER:
        target, source = whole(instruction.op0_register), whole(instruction.op1_register)
        if source is not None and source not in step.known:
            found |= {(source, offset): is_late for (base, offset), is_late in sure.items() if base == target}
    return found
