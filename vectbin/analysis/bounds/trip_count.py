"""Prove how often a loop can go round, and what its values can be meanwhile.

Cheapest first: a counter of small range, and following the iterations one at a time. `ranking` comes next. The last
resort is to follow each path, or each value of a small input, which keeps what relates one value to another.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.cells import EMPTY, Contents
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.roots import FRAME, NUMBER
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value, ValueNumber
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interp.strict_runs import once_per_run
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import Loop, reachable

_PATIENT, _QUICK = (1100, 20_000), (66, 2000)
"""Iterations and steps."""
_SEARCH_ROUNDS, _SEARCH_STEPS = 130, 30_000
"""The iterations for each value, and the steps for all values of all inputs."""
_PATH_STEPS = 4000
_MAX_COUNT = 1 << 20
_MAX_CASES, _MAX_SPLITS, _MAX_DOMINATORS = 256, 8, 6


class Proof(NamedTuple):
    rounds: int | None = None
    """The most times that the way back is taken."""
    states: dict[int, State] | None = None
    """What holds before some of the loop's blocks and instructions. Its names mean nothing."""
    walk: int | None = None
    """The same as `rounds`, but only if the loop stays inside the local array that it walks."""


class _Split(NamedTuple):
    """A register that has few values just before an instruction."""

    block: int
    at: int
    location: int
    cases: range


def is_placed(address: Value) -> bool:
    """Whether it has a bound, and one that keeps it off the return address."""
    return all(
        roots.is_bounded(reach) and not (root == FRAME and reach.low < 0 <= reach.high) for root, reach in address.parts
    )


def counted(run: Interpreter, loop: Loop) -> int | None:
    """From a value of small range that moves by the same step in each iteration."""
    back = run.brought(loop.head, loop.blocks.__contains__)
    if back is None:
        return None
    found = []

    def compare(head: Value, later: Value, _: object) -> Value:
        old, new = head.vn, later.vn
        if old and new and old[:2] == new[:2] and old.delta != new.delta and len(head.parts) == 1:
            (root, reach), step = head.parts[0], abs(new.delta - old.delta)
            reach = intervals.truncate(reach, old.width) if root is NUMBER else reach
            if roots.is_bounded(reach) and reach.span + step < 1 << old.width - 1 and not root.is_many:
                found.append(reach.span // step)
        return head

    run.machine.combine(run.entering[loop.head], back, compare)
    least = min(found, default=_MAX_COUNT)
    # A way in at the side adds part of an iteration.
    return least + (not run.structure.is_entered_at_head(loop)) if least < _MAX_COUNT else None


@once_per_run
def unrolled(run: StrictRun, loop: Loop, quick: bool = False) -> Proof:
    """`run` is settled. A `quick` attempt gives up after about as many iterations as a word has bits."""
    state = run.brought(loop.head, lambda source: source not in loop.blocks)
    if state is None or not run.structure.is_entered_at_head(loop):
        return Proof()
    try:
        return _Follower(run, loop).unroll(state, *(_QUICK if quick else _PATIENT))
    except OverBudget:
        return Proof()


@once_per_run
def explored(run: StrictRun, loop: Loop) -> Proof:
    """A loop that is entered at its side too is followed from where those ways part."""
    structure = run.structure
    ways_in = (at for at in loop.blocks if not loop.blocks.issuperset(structure.predecessors[at]))
    common = structure.dominators(loop.head).intersection(*map(structure.dominators, ways_in)) - loop.blocks
    dominators = sorted(common, key=lambda at: len(structure.dominators(at)))
    chain = [at for at in dominators[-_MAX_DOMINATORS:] if at in run.entering]
    splits = list(_splits(run, chain))[-_MAX_SPLITS:]
    work = _SEARCH_STEPS
    if chain:
        with suppress(OverBudget):
            return _Follower(run, loop).follow_paths(chain[-1])
    for split in reversed(splits) if run.structure.is_entered_at_head(loop) else ():
        follower = _Follower(run, loop)
        with suppress(OverBudget):
            if (proof := follower.explore(split, work)).rounds is not None:
                return proof
        if (work := work - follower.work) <= 0:
            break
    return Proof()


def _splits(run: StrictRun, chain: list[int]) -> Iterator[_Split]:
    """The values that become small on the way, other than by being computed from one that is."""
    known: set[object] = set()
    for block in chain:
        derived = False
        for operation, state in run.replay(run.function.blocks[block]):
            held = ((location, state.registers.get(location)) for location in registers.GENERAL)
            small = {at: value for at, value in held if value and value.vn and 1 < value.number.size <= _MAX_CASES}
            for location, value in small.items():
                assert value.vn is not None
                if value.vn.definition not in known and not derived:
                    yield _Split(block, operation.address, location, value.number.values())
                known.add(value.vn.definition)
            derived = any(field.location in small for field in operation.access.operands)


class _Follower(StrictRun):
    def __init__(self, run: StrictRun, loop: Loop) -> None:
        super().__init__(
            run.function, run.machine.memory.constants, run.caller.summaries, run.saves, run.ignored, prunes=True
        )
        self._settled, self._loop, self._ages = run, loop, 0
        self.executor.guards.inputs_are_pointers = True
        self._seen: dict[int, State] = {}
        self._last: dict[int, State] = {}
        """What each block was last entered with."""
        self._forced: tuple[_Split, int] | None = None

    def unroll(self, state: State, most: int, work: int) -> Proof:
        loop = self._loop
        for rounds in range(most):
            for block in loop.blocks:
                self._edges.pop(block, None)
                self.entering.pop(block, None)
            self._run_block(self.function.blocks[loop.head], state)
            self._run_all(loop.body)
            for block in loop.blocks & self.entering.keys():
                self._note(block)
            back = self._merge(loop.head, self._edges[loop.head])
            if back is None:
                return Proof(rounds, self._seen)
            if _is_unchanged(state, back):
                return Proof(None, self._seen)
            if self.work > work:
                break
            state = self._aged(back)
        raise OverBudget

    def follow_paths(self, start: int) -> Proof:
        """With no merging, which suits a loop whose inner branches the ranges decide. Raises OverBudget."""
        loop, most = self._loop, 0
        ahead = reachable(loop.blocks, self.structure.predecessors, stop=start) - {start}
        pending = [(start, self._settled.entering[start], 0, frozenset[int]())]
        while pending:
            block, state, rounds, since = pending.pop()
            if self.work > _PATH_STEPS:
                raise OverBudget
            if block in since:
                state, since = self._aged(state), frozenset()
            self._edges.clear()
            self._run_block(self.function.blocks[block], state)
            if block in loop.blocks:
                self._note(block)
            most = max(most, rounds)
            for to in ahead & self._edges.keys():
                count = rounds + (to == loop.head) if {block, to} <= loop.blocks else 0
                pending.append((to, self._edges[to][block], count, since | {block}))
        return Proof(most, self._seen)

    def explore(self, split: _Split, work: int) -> Proof:
        """Every way into the loop comes from the split. Raises OverBudget."""
        loop, start, most, is_useful = self._loop, split.block, 0, False
        ahead = reachable(loop.blocks, self.structure.predecessors, stop=start) - {start}
        leaving = {to for at in loop.blocks for to in self.structure.successors[at]} - loop.blocks
        if leaving & ahead:
            return Proof()
        for case in split.cases:
            self._forced = split, case
            pending = [(start, self._settled.entering[start], frozenset[int]())]
            while pending:
                block, state, since = pending.pop()
                if self.work > work:
                    raise OverBudget
                if block == loop.head:
                    is_useful = is_useful or self._settles_an_exit(state)
                    rounds = self.unroll(self._aged(state), _SEARCH_ROUNDS, work).rounds if is_useful else None
                    if rounds is None:
                        return Proof()
                    most = max(most, rounds)
                    continue
                if block in since:
                    state, since = self._aged(state), frozenset()
                self._edges.clear()
                self._run_block(self.function.blocks[block], state)
                pending += ((to, self._edges[to][block], since | {block}) for to in ahead & self._edges.keys())
        return Proof(most, self._seen)

    def _settles_an_exit(self, state: State) -> bool:
        """Whether a case enters the loop with an exact value where one of its exits compares an inexact one."""
        run, loop, settled = self._settled, self._loop, []
        exits = (
            at for at in loop.blocks & run.entering.keys() if not loop.blocks.issuperset(self.structure.successors[at])
        )
        last = (list(run.replay(self.function.blocks[at]))[-1][1].compared for at in exits)
        origins = {value.vn.definition for compared in last if compared for value in compared[:2] if value.vn}

        def compare(usual: Value, now: Value, _: object) -> Value:
            settled.append(bool(now.place and not usual.place and usual.vn and usual.vn.definition in origins))
            return usual

        self.machine.combine(run.entering[loop.head], state, compare)
        return any(settled) or not origins

    def _step(self, operation: Operation, state: State) -> Value | None:
        if self._forced and self._forced[0].at == operation.address:
            split, case = self._forced
            known = self.executor.guards.assume(state, self.machine.get(state, split.location), case)
            state.registers, state.objects = known.registers, known.objects
        return super()._step(operation, state)

    def _note(self, block: int) -> None:
        state, old = self.entering[block], self._seen.get(block)
        self._work += 4 + sum(len(contents.words) for contents in state.objects.values()) // 4
        news = _news(state, self._last[block], old) if old else state
        self._seen[block] = self.machine.combine(old, news, lambda a, b, _: values.join(a, b)) if old else state
        self._last[block] = state

    def _aged(self, state: State) -> State:
        """Tell what has been made so far from what the same instructions will make next."""
        self._ages += 1

        def rename(value: Value) -> Value:
            name, low = value.vn, value.low and rename(value.low)
            if name and name.definition[0] not in (None, -1):
                name = ValueNumber((-1, (self._ages, name.definition)), name.width, name.delta)
            return value if name is value.vn and low is value.low else value.named(name, low)

        aged = state.changed(rename)
        aged.compared = state.compared and state.compared._replace(
            left=rename(state.compared.left), right=rename(state.compared.right)
        )
        return aged


def _news(state: State, last: State, seen: State) -> State:
    """`state`, with the words of `seen` wherever it equals `last`, which `seen` holds already. Those merge quickly."""
    objects = state.objects.copy()
    for root, (words, weak_updates) in state.objects.items():
        before, known = last.objects.get(root, EMPTY), seen.objects.get(root, EMPTY).words
        if weak_updates == before.weak_updates:  # they stand for the bytes that a word leaves uncovered
            words = {at: known[at] if before.words.get(at) == cells else cells for at, cells in words.items()}
            objects[root] = Contents(words, weak_updates)
    return State(state.registers, objects, state.compared)


def _is_unchanged(state: State, back: State) -> bool:
    """But for names. Most iterations change a register, which is quick to see."""
    held = state.registers
    if any(at not in held or value.parts != held[at].parts for at, value in back.registers.items()):
        return False
    return back.changed(_nameless) == state.changed(_nameless)


def _nameless(value: Value) -> Value:
    return value.named(None, value.low and _nameless(value.low))
