"""Prove how often a loop can go round."""

from vectbin.analysis import ranges, roots
from vectbin.analysis.interpret import Interpreter
from vectbin.analysis.labels import OverBudget
from vectbin.analysis.roots import NUMBER
from vectbin.analysis.state import State
from vectbin.analysis.strict_runs import StrictRun
from vectbin.analysis.values import Name, Value
from vectbin.program.structure import Loop

_MAX_ROUNDS = 1100
_MAX_WORK = 15_000
_MAX_COUNT = 1 << 20


class _Unroller(StrictRun):
    def unroll(self, loop: Loop, state: State) -> int | None:
        """How often the way back can be taken, if the loop is entered at its head in `state`."""
        limit = self.work + _MAX_WORK
        for rounds in range(_MAX_ROUNDS):
            for block in loop.blocks:
                self._edges.pop(block, None)
                self.entering.pop(block, None)
            try:
                self._run_block(self.function.blocks[loop.head], state)
                self._run_all(loop.body)
            except OverBudget:
                return None
            back = self._merge(loop.head, self._edges[loop.head])
            if back is None:
                return rounds
            if self.work > limit or back.changed(_nameless) == state.changed(_nameless):
                return None
            state = self._aged(back, loop, rounds)
        return None

    def _aged(self, state: State, loop: Loop, rounds: int) -> State:
        """Tell what this iteration made from what the next one will make in the same places."""
        block_of = self.function.block_of

        def rename(value: Value) -> Value:
            name = value.name
            if name and name.origin[0] in block_of and block_of[name.origin[0]].address in loop.blocks:
                name = Name((-1, (rounds, name.origin)), name.width, name.delta)
            return value._replace(name=name, low=value.low and rename(value.low))

        aged = state.changed(rename)
        aged.compared = None
        return aged


def unrolled(run: StrictRun, loop: Loop) -> int | None:
    """A bound on the ways back, by following the iterations one at a time from a settled run's way in."""
    if not _is_entered_at_head(run, loop):
        return None
    state = run.brought(loop.head, lambda source: source not in loop.blocks)
    unroller = _Unroller(run.function, run.machine.memory.constants, run.caller.summaries, run.saves, prunes=True)
    return unroller.unroll(loop, state) if state else None


def counted(run: Interpreter, loop: Loop) -> int | None:
    """A bound on the ways back, from a value of small range that moves by the same step in each iteration."""
    back = run.brought(loop.head, loop.blocks.__contains__)
    if back is None:
        return None
    found = []

    def compare(head: Value, later: Value, _: object) -> Value:
        old, new = head.name, later.name
        if old and new and old[:2] == new[:2] and old.delta != new.delta and len(head.parts) == 1:
            (root, reach), step = head.parts[0], abs(new.delta - old.delta)
            reach = ranges.truncate(reach, old.width) if root is NUMBER else reach
            if roots.is_bounded(reach) and reach.span + step < 1 << old.width - 1 and not root.is_many:
                found.append(reach.span // step)
        return head

    run.machine.combine(run.entering[loop.head], back, compare)
    least = min(found, default=_MAX_COUNT)
    # A way in at the side adds part of an iteration.
    return least + (not _is_entered_at_head(run, loop)) if least < _MAX_COUNT else None


def _is_entered_at_head(run: Interpreter, loop: Loop) -> bool:
    sources = run.structure.predecessors
    return all(source in loop.blocks for block in loop.blocks - {loop.head} for source in sources[block])


def _nameless(value: Value) -> Value:
    return value._replace(name=None, low=value.low and _nameless(value.low))
