"""Run a whole function on abstract states until they settle, following implicit flows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from iced_x86 import Mnemonic

from vectbin.analysis.domain import widening
from vectbin.analysis.domain.cells import EMPTY, Cell, StoredBy
from vectbin.analysis.domain.labels import OverBudget, either, indirect
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import FRAME, Root
from vectbin.analysis.domain.state import AbstractMachine, State, merger
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import block_moves, contracts, declared, landing_pads
from vectbin.analysis.interp.jumps import JumpChecker
from vectbin.analysis.interp.transfer import Executor
from vectbin.analysis.interproc.calls import Caller, Summaries
from vectbin.analysis.interproc.summary import ArgumentFacts
from vectbin.analysis.models import streams
from vectbin.cfg.throws import Checks
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import ARGUMENTS, RSP
from vectbin.ir.structure import EXIT, Loop
from vectbin.support import deadline

BUDGET = 400_000
"""Instructions and merges for one function. A count rather than a time, so that every run gives the same result."""
_MAX_BLOCKS = 3000
_MAX_ROUNDS = 40
_MAX_SEPARATE_MERGES = 4
_SYSTEM_CALL, _INVALID = Flow.SYSTEM_CALL, Flow.INVALID
"""Looking up an enum's member is slow, and these are wanted at every step."""


class Interpreter:
    def __init__(self, function: Function, memory: Memory, summaries: Summaries, facts: ArgumentFacts = ()) -> None:
        if len(function.blocks) > _MAX_BLOCKS:
            raise OverBudget
        self.function = function
        self.structure = function.structure
        self.machine = AbstractMachine(memory)
        self.executor = Executor(self.machine)
        self.caller = Caller(self.executor, summaries, function.address)
        self.caller.begin(function)
        self.jumps = JumpChecker(self.executor, summaries.program)
        self.entering: dict[int, State] = {}
        """The state at the start of each block."""
        self.returning: set[int] = set()
        """The blocks from which the function returns."""
        self.checks = Checks({}, {}) if self.executor.strict else summaries.throws.checks(function)
        self.failing: set[int] = set()
        """The checks that ranges do not prove dead."""
        self.replayed: dict[tuple[int, int], list[State]] = {}
        """What `replay` gave."""
        self.budget = BUDGET

        self._start = State()
        for location, fact in facts:
            if isinstance(location, Root):
                self.caller.pointers.known[location] = fact
                continue
            value = self.machine.on_entry(location)
            low = fact.low and fact.low._replace(labels=value.labels)
            self._start.registers[location] = value._replace(parts=fact.parts, low=low).numbered((None, location))
        if self.executor.strict:
            self.executor.strict.pointer_fields = declared.followed(summaries.policy, function.address)
            self._start = declared.strict_start(self.executor, self._start, summaries.policy, function.address)
        self._edges: dict[int, dict[int, State]] = defaultdict(dict)
        self._steering: dict[int, int] = {}
        """The labels of the branch that ends each block."""
        self._steering_changes = 0
        self._work = 0
        operations = () if self.executor.strict else function.operations()
        self._random = {
            op.address for op in operations if op.instruction.mnemonic in (Mnemonic.RDRAND, Mnemonic.RDSEED)
        }
        # A strict run carries no taint, so it has no implicit flows.
        self._controllers = {} if self.executor.strict else self.structure.controllers
        self._merges = {} if self.executor.strict else self.structure.merges
        self._cycles_left = {} if self.executor.strict else self.structure.cycles_left

    @property
    def work(self) -> int:
        return self._work + self.caller.work + self.machine.memory.work // 8

    def start_with(self, root: Root, cell: Cell) -> None:
        self.machine.memory.put(self._start.objects, root, cell)

    def run(self) -> State | None:
        """The state on leaving the function, or None if it can only abort."""
        self._run_all(self.structure.order)
        exits = self._edges[EXIT]
        # Other threads and signal handlers see what a loop that never ends has stored.
        exits |= {head: self.entering[head] for head in self.structure.endless if head in self.entering}
        for source in exits.keys() - self.returning if self.returning else ():
            # Only the memory of a path that never returns is seen again.
            exits[source] = State(exits[min(self.returning)].registers, exits[source].objects)
        return self._merge(EXIT, exits)

    def replay(self, block: Block) -> Iterator[tuple[Operation, State]]:
        """Each operation of a block that was reached, with the settled state before it, which must not be changed."""
        key = block.address, len(block.operations)  # a caller may have added one at the end
        if key not in self.replayed:
            states = [self.entering[block.address]]
            for operation in block.operations[:-1]:
                states.append(states[-1].copy())
                self._step(operation, states[-1])
            self.replayed[key] = states
        return zip(block.operations, self.replayed[key], strict=False)

    def arriving(self, block: int) -> dict[int, State]:
        """The state on each edge into a block, by its source."""
        return self._edges[block]

    def brought(self, block: int, wanted: Callable[[int], bool]) -> State | None:
        """The settled state that some of a block's predecessors bring."""
        return self._merge(block, {source: state for source, state in self._edges[block].items() if wanted(source)})

    def loaded(self, operation: Operation, state: State) -> list[Value]:
        return self.executor.load(operation, state)

    def is_read_only(self, start: int, size: int) -> bool:
        return self.machine.memory.image.is_read_only(start, start + size)

    def _run_all(self, items: Iterable[int | Loop]) -> None:
        for item in items:
            if isinstance(item, Loop):
                self._run_loop(item)
            elif state := self._merge(item, self._edges[item], self._start if item == self.function.address else None):
                self._run_block(self.function.blocks[item], state)

    def _run_loop(self, loop: Loop) -> None:
        head, edges = loop.head, self._edges[loop.head]
        outside = {source: state for source, state in edges.items() if source not in loop.blocks}
        state = self._merge(head, outside, self._start if head == self.function.address else None)
        if state and head in self.entering:
            state = self.machine.combine(state, self.entering[head], widening.resumer(head))
        # A loop that a branch enters in two places: which way it was entered shows at its head.
        meeting = self._merges.get(head, {}).items()
        sideways = [b for ways, some in meeting if not ways <= loop.blocks and ways & loop.blocks for b in some]
        for round_ in range(_MAX_ROUNDS):
            changes = self._steering_changes
            if state:
                self._run_block(self.function.blocks[head], state)
            self._run_all(loop.body)
            back = self._merge(head, {source: state for source, state in edges.items() if source in loop.blocks})
            if back is None:
                return
            entered = self._labels(sideways)
            merge = widening.widener(head, round_, self.executor.guards.limits, entered)
            merged = self.machine.combine(state, back, merge) if state else back
            if merged == state and changes == self._steering_changes:
                return
            state = merged
        raise OverBudget

    def _merge(self, block: int, edges: dict[int, State], extra: State | None = None) -> State | None:
        """Join states. What differs between the outcomes of a branch depends on that branch."""
        if len(edges) < 2 and extra is None:
            return next(iter(edges.values()), None)
        groups: dict[frozenset[int], int] = defaultdict(int)
        meeting = self._merges.get(block, {})
        for sources, branches in meeting.items():
            present = sources.intersection(edges)
            if len(present) > 1 and (labels := self._labels(branches)):
                groups[present] |= labels
        if len(groups) > _MAX_SEPARATE_MERGES:
            groups = {frozenset().union(*groups): self._labels(chain.from_iterable(meeting.values()))}
        grouped = frozenset().union(*groups)
        states = [self._fold(block, [edges[at] for at in sorted(group)], labels) for group, labels in groups.items()]
        states += [state for source, state in edges.items() if source not in grouped]
        states += [extra] if extra else []
        return self._fold(block, states, 0) if states else None

    def _fold(self, block: int, states: list[State], labels: int) -> State:
        merged, merge = states[0], merger(block, labels)
        for state in states[1:]:
            merged = self.machine.combine(merged, state, merge)
            self._work += 4 + sum(len(contents.words) for contents in merged.objects.values()) // 8
        return merged

    def _labels(self, branches: Iterable[int]) -> int:
        labels = 0
        for branch in branches:
            labels |= self._steering.get(branch, 0)
        return labels

    def _run_block(self, block: Block, state: State) -> None:
        self._work += len(block.operations) + 1
        if self.work > self.budget:
            raise OverBudget
        if deadline.has_passed():
            raise deadline.OutOfTime
        stack = self.machine.get(state, RSP)
        if not stack.place and block.address not in block.successors:
            state = state.copy()
            state.registers[RSP] = self.executor.stack_pointer(stack, block.address)
        self.entering[block.address] = state
        self.executor.control = self._labels(self._controllers.get(block.address, ()))
        if block.may_trap:
            if condition := landing_pads.trap_condition(self.executor, block.operations[0], state):
                self._steer(block, condition)
            self._unwind(block, state)
        state = state.copy()
        target = None
        for operation in block.operations:
            target = self._step(operation, state)
        self._leave(block, state, target)

    def _step(self, operation: Operation, state: State) -> Value | None:
        """Returns the condition or target of a control transfer."""
        flow = operation.flow
        if flow is _SYSTEM_CALL:
            self.caller.system_call(operation.address, state)
        elif operation.instruction.is_string_instruction:
            block_moves.run_string_instruction(self.executor, operation, state, self.function.sets_direction)
        elif flow is not _INVALID:
            loaded = self.executor.step(operation, state)
            if operation.address in self._random:
                location, made = operation.access.results[0].location, streams.made(self.executor, "rdrand")
                state.registers[location] = state.registers[location].tainted(made)
                self.executor.carried[operation.address] |= made
            if control := operation.semantics.control:
                return self.executor.evaluate(control, state, loaded)
        return None

    def _leave(self, block: Block, state: State, control: Value | None) -> None:
        at = block.operations[-1].address if block.operations else block.address
        if control is not None and block.address in self.checks.failing:
            self._check(block, state, control)
        elif control is not None:
            self._steer(block, control)
        match block.ending:
            case Ending.LOCAL:
                self._branch(block, state)
            case Ending.CALL | Ending.TAIL_CALL:
                target = block.callee or control
                assert target is not None
                after, returns = self.caller.call(at, state, target, tail=block.ending is Ending.TAIL_CALL)
                if block.callee and block.callee.is_predicated and not self.executor.strict:
                    after = contracts.under_predicate(self.machine, state, after)
                for successor in block.successors:
                    self._follow(block, successor, after)
                self._unwind(block, after)
                if block.may_exit:
                    self._exit(block, after, returns and block.ending is Ending.TAIL_CALL)
            case Ending.INDIRECT_JUMP:
                assert control is not None
                self._jump(block, state, control)
            case Ending.RETURN:
                if (stored := self._return_address(state)) is not None:
                    self._steer(block, stored)
                    state = self.caller.leave_for_unknown_code(at, state)
                self.executor.observed.pop((at, "unanalysed"), None)
                if (top := self.machine.get(state, RSP).place) and top[0] == FRAME and top[1] > 0:
                    self.caller.give_up(at, "it returns past its caller, which is not followed")
                self._exit(block, state, True)
            case Ending.UNDECODABLE:
                self.caller.give_up(at, "these bytes are not an instruction that can be followed")

    def _unwind(self, block: Block, state: State) -> None:
        if block.landing_pad is not None:
            there = landing_pads.at_pad(self.machine, block, state)
            if block.landing_pad in block.successors and block.ending is Ending.CALL:
                there = self.machine.combine(there, state, merger(block.landing_pad))
            self._follow(block, block.landing_pad, there)

    def _return_address(self, state: State) -> Value | None:
        """What the function itself put on top of the stack, which makes a return a jump."""
        place = self.machine.get(state, RSP).place
        cells = state.objects.get(place[0], EMPTY).cells(place[1], place[1] + 8) if place else ()
        stored = (cell.value for cell in cells if cell.writer is StoredBy.SELF)
        return next((value for value in stored if value.vn not in self.machine.memory.saved), None)

    def _steer(self, block: Block, control: Value) -> None:
        self.executor.observe(block.operations[-1], "branch", control.labels)
        self.machine.memory.uses.control |= control.labels
        if self.caller.is_io_branch(self.function, block.address, control.labels):
            return
        labels = self._steering.get(block.address, 0) | indirect(control.labels)
        if labels != self._steering.get(block.address, 0):
            self._steering[block.address] = labels
            self._steering_changes += 1

    def _check(self, block: Block, state: State, control: Value) -> None:
        """A branch to a throw is dead or else remains. It then shows its outcome, which so makes nothing secret."""
        branch, uses = block.operations[-1], self.machine.memory.uses
        condition, flip = branch.semantics.control, block.successors.index(self.checks.failing[block.address])
        uses.control |= control.labels
        if condition and condition.op == "condition" and self.executor.guards.excludes(state, condition.value ^ flip):
            return
        self.failing.add(block.address)
        self.executor.observe(branch, "branch", control.labels)
        uses.checked |= either(control.labels)

    def _branch(self, block: Block, state: State) -> None:
        condition = block.operations[-1].semantics.control
        if condition is None or condition.op != "condition" or len(set(block.successors)) == 1:
            for successor in block.successors:
                self._follow(block, successor, state)
            return
        for flip, successor in enumerate(block.successors):
            self._follow(block, successor, self.executor.guards.refine(state, condition.value ^ flip))

    def _jump(self, block: Block, state: State, target: Value) -> None:
        for successor in block.successors:
            self._follow(block, successor, state)
        at = block.operations[-1].address
        if self.jumps.check(block, self.entering[block.address], target):
            self.executor.observed.pop((at, "call"), None)
            self._edges[EXIT].pop(block.address, None)
            self.returning.discard(block.address)
        elif not block.successors and target.pointers and self._is_tail_call(state):
            self._exit(block, *self.caller.call(at, state, target, tail=True))
        else:
            self._exit(block, self.caller.leave_for_unknown_code(at, state), True)

    def _is_tail_call(self, state: State) -> bool:
        """A computed goto looks the same in a function that has no frame, but all its registers are still in use."""
        if self.machine.get(state, RSP).place != (FRAME, 0):
            return False
        return state.registers.keys() <= set(ARGUMENTS) or not self.caller.program.has_labels(self.function)

    def _exit(self, block: Block, state: State, returns: bool) -> None:
        if returns:
            self.returning.add(block.address)
        self._follow(block, EXIT, state)

    def _follow(self, block: Block, successor: int, state: State) -> None:
        """Pass a state along an edge. What a loop computed depends, once it is left, on when it was left."""
        if cycles := self._cycles_left.get((block.address, successor)):
            for cycle, branches in cycles.items():
                if labels := self._labels(branches):
                    state = self._after_cycle(state, cycle, labels)
        self._edges[successor][block.address] = state

    def _after_cycle(self, state: State, cycle: frozenset[int], labels: int) -> State:
        block_of = self.function.block_of

        def mark(value: Value) -> Value:
            made_at = value.vn.definition[0] if value.vn else None
            inside = made_at in block_of and block_of[made_at].address in cycle
            return value.tainted(labels) if inside and not value.place else value

        return state.changed(mark)
