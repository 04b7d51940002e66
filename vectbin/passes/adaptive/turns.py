"""Let the calls in a loop take turns, where many of them are the same.

A sliding window squares a number in one arm and several times in another. Run in order, every iteration would make all
of those calls. Instead each iteration makes one, for whichever of the equal calls the real path is waiting at.
"""

from collections.abc import Callable, Iterator
from itertools import count, groupby

from vectbin.ir.structure import EXIT, Loop
from vectbin.passes.adaptive.graph import Call, Graph, Part, Step
from vectbin.support.grouping import grouped

_MOST_KINDS = 4
"""The real path may have to wait for all the others before each call."""


def take_turns(graph: Graph, is_cloned: Callable[[Step], bool], has_stack_arguments: Callable[[Call], bool]) -> None:
    """Give such calls parts of their own, and fill in `graph.turns`."""
    keys = count(min(EXIT, *graph.parts) - 1, -1)
    for loop in (item for item in graph.structure().order if isinstance(item, Loop)):
        steps = (step for key in loop.blocks for step in graph.parts[key].steps)
        calls = [step for step in steps if isinstance(step, Call) and is_cloned(step)]
        kinds = len({(call.way, call.first_argument) for call in calls})  # one for all targets of a pointer
        if not 0 < kinds <= min(_MOST_KINDS, len({call.at for call in calls}) / 2):
            continue
        if any(call.first_argument is None or has_stack_arguments(call) for call in calls):
            continue
        found = [pair for key in sorted(loop.blocks) for pair in _isolate(graph, key, keys, is_cloned)]
        groups = grouped(sorted(found, key=lambda pair: pair[1].at), lambda pair: _kind(pair[1]))
        graph.turns += (tuple(key for key, _ in group) for group in groups.values())


def _kind(call: Call) -> tuple[int | str | None, ...]:
    """Calls on different objects stay apart, or each access would sweep all of them."""
    return call.function, call.first_argument, call.stack_pointer


def _isolate(
    graph: Graph, key: int, keys: Iterator[int], is_cloned: Callable[[Step], bool]
) -> Iterator[tuple[int, Call]]:
    """Split a part around each of its calls."""
    whole = graph.parts[key]
    pieces = [Part([], ())] if key == graph.address else []
    for are_calls, steps in groupby(whole.steps, is_cloned):
        run = list(steps)
        pieces += [Part([step], ()) for step in run] if are_calls else [Part(run, ())]
    if not pieces or (whole.choice and any(map(is_cloned, pieces[-1].steps))):
        pieces.append(Part([], ()))
    pieces[-1] = Part(pieces[-1].steps, whole.exits, whole.choice, whole.cases)
    for piece in pieces:
        graph.parts[key] = piece
        if piece.steps and isinstance(call := piece.steps[0], Call) and is_cloned(call):
            yield key, call
        if piece is not pieces[-1]:
            piece.exits = (key := next(keys),)
