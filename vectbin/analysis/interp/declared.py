"""What a policy tells the run of one function: owned bytes, ranges of arguments, and results that are public."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from vectbin.analysis.domain import places, values
from vectbin.analysis.domain.cells import Cell, Contents, StoredBy, WeakUpdate
from vectbin.analysis.domain.roots import FRAME, GLOBALS, Kind, Root
from vectbin.analysis.domain.state import Compared, State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.transfer import Executor
from vectbin.ir.registers import ARGUMENTS, RAX
from vectbin.policy.model import RESULT, Policy

OwnedSpans = Mapping[Root, Sequence[tuple[int, int]]]

_AT_LEAST, _AT_MOST = 3, 6
"""The x86 condition codes, unsigned."""


def owned_places(policy: Policy, function: int) -> Iterator[places.Place]:
    yield from (argument for argument in policy.owned if argument.function == function)
    yield from policy.owned_globals


def owned_extents(policy: Policy, function: int) -> OwnedSpans:
    found = defaultdict(list)
    for root, start, stop in map(places.locate, owned_places(policy, function)):
        found[root].append((start, stop))
    return found


def owned_spans(declared: OwnedSpans, root: Root) -> Sequence[tuple[int, int]]:
    """The owned bytes, as offsets from a root."""
    if root.in_file:
        return [(start - root.key, stop - root.key) for start, stop in declared.get(GLOBALS, ())]
    return declared.get(root, ())


def followed(policy: Policy, function: int) -> set[Root]:
    """The pointers in memory that lead to owned bytes."""
    return {link for root in owned_extents(policy, function) for link in root.lineage() if link.parent}


def strict_premises(policy: Policy, function: int) -> object:
    """All of the policy that a strict run depends on."""
    return followed(policy, function), policy.ranges


def strict_start(executor: Executor, state: State, policy: Policy, function: int) -> State:
    """The state on entry to a strict run, which otherwise knows nothing of arguments in memory or of their ranges."""
    assert executor.strict is not None
    memory, bounded = executor.strict, [item for item in policy.ranges if item.function == function]
    # A real cell, so that it is forgotten like any other once something may have written to it.
    slots = {places.stack_offset(item.argument) for item in bounded if item.argument >= len(ARGUMENTS)}
    for offset in sorted(slots | {link.key for link in followed(policy, function) if link.parent == FRAME}):
        value = values.pointer(0, Root(Kind.INPUT, offset, FRAME)).numbered((None, (FRAME, offset, offset + 8)))
        memory.put(state.objects, FRAME, Cell(offset, offset + 8, value, StoredBy.SELF))
    for _, index, width, low, high in bounded:
        for bound, condition in ((high, _AT_MOST), (low, _AT_LEAST)):
            if index < len(ARGUMENTS):
                value = executor.machine.get(state, ARGUMENTS[index])
            else:
                offset = places.stack_offset(index)
                value = memory.cell(state.objects[FRAME], FRAME, offset, offset + 8).value
            limit = values.constant(bound, width)
            state.compared = Compared(values.truncate(value, width), limit, False)
            state = executor.guards.refine(state, condition)
    state.compared = None
    return state


def declassified(state: State, policy: Policy, function: int) -> State:
    """What a function leaves behind, without the labels of what the policy makes public."""
    for result in (item for item in policy.declassified if item.function == function):
        state = state.copy()
        if result.index == RESULT:
            state.registers[RAX] = _public(state.registers.get(RAX) or values.unknown(0, 64))
            continue
        root, start, stop = places.locate(result)
        if contents := state.objects.get(root):
            weak_updates = {
                key: WeakUpdate(update.stop, _public(update.value))
                if start <= key[0] and update.stop <= stop
                else update
                for key, update in contents.weak_updates.items()
            }
            state.objects[root] = Contents(contents.changed(partial(_public_cell, start, stop)).words, weak_updates)
    return state


def _public_cell(start: int, stop: int, cell: Cell) -> Cell:
    inside = start <= cell.start and cell.stop <= stop
    return cell._replace(value=_public(cell.value), may_clobber=None) if inside else cell


def _public(value: Value) -> Value:
    return Value(0, value.width, value.parts, value.vn, value.low and _public(value.low))
