"""Compute each function's summary once, when it is first needed."""

from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress

from iced_x86 import Mnemonic

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Cell, Contents, StoredBy, WeakUpdate
from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import Labels, OverBudget, Source, direct, either
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT, Memory, entry_vn
from vectbin.analysis.domain.place_names import describe_bytes
from vectbin.analysis.domain.roots import FRAME, GLOBALS, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import StrictMemory
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import declared
from vectbin.analysis.interp.fixpoint import BUDGET, Interpreter
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.calls import RECURSIVE, NoSummary
from vectbin.analysis.interproc.io_branches import IoBranches
from vectbin.analysis.interproc.summary import ArgumentFacts, ConditionalAssumption, Shortcuts, Summary, callers_first
from vectbin.analysis.models.static_libc import LinkedLibc
from vectbin.cfg.recover import Program
from vectbin.ir.function import Ending, Function
from vectbin.ir.registers import RAX, RSP
from vectbin.policy.limits import NAMED
from vectbin.policy.model import Policy
from vectbin.results.assumptions import ABORTING_PATHS, KNOWN_TARGETS, LOST_STORE, MISSED_SLOTS, SWITCH_RANGE

MAX_DEPTH = 120
_MAX_VARIANTS = 16
_WORTH_KEEPING = 3000
_MAX_REDISCOVERIES = 8


class Summarizer:
    past_budget = "is past the analysis budget"

    def __init__(self, program: Program) -> None:
        self.program = program
        self.constants = Constants(program.image)
        self.policy, self.limits = Policy(), NAMED
        self.linked = LinkedLibc(program)
        self.io_branches = IoBranches(program)
        self._done: dict[tuple[int, ArgumentFacts], Summary | None] = {}
        self.kept_runs: dict[tuple[int, ArgumentFacts], Interpreter] = {}
        """The runs that would be slow to repeat for rewriting. Keeping all would take too much memory."""
        self.watch: Callable[[Interpreter], None] | None = None
        """It may add to what a finished run observed, before that is summarised."""
        self._active: set[int] = set()
        self._variants: Counter[int] = Counter()

    def of(self, address: int, facts: ArgumentFacts = ()) -> Summary:
        key = (address, facts)
        if key not in self._done:
            if address in self._active:
                raise NoSummary(RECURSIVE)
            if len(self._active) >= MAX_DEPTH:
                raise NoSummary("is nested too deeply")
            if facts and self._variants[address] >= _MAX_VARIANTS:
                return self.of(address)
            self._variants[address] += 1
            self._active.add(address)
            try:
                self._done[key] = self._summarize(address, facts)
            except OverBudget:
                self._done[key] = None
            finally:
                self._active.remove(address)
        summary = self._done[key]
        if summary is None:
            raise NoSummary(self.past_budget)
        return summary

    def follow(self, caller: int, callee: int) -> Summary:
        """The summary to apply at a call. Raises NoSummary."""
        return self.of(callee)

    def prepare(self, entries: tuple[int, ...], progress: Callable[[int, int], None]) -> tuple[int, ...]:
        """Summarise the entry points. Returns them, with any that must be added for the calls that are not followed."""
        for done, address in enumerate(entries):
            progress(done, len(entries))
            with suppress(NoSummary):
                self.of(address)
        return entries

    def shortcuts(self) -> Shortcuts | None:
        return None

    def adopt(self, other: "Summarizer", changed: Container[int]) -> None:
        """Take over the summaries of a file with the same code, save those that lead to a `changed` function."""
        stale: set[Summary] = set()
        for summary in reversed(callers_first(filter(None, other._done.values()))):
            if summary.function.address in changed or any(call.callee in stale for call in summary.calls):
                stale.add(summary)
        self._done |= {key: summary for key, summary in other._done.items() if summary and summary not in stale}

    def interpret(
        self, address: int, facts: ArgumentFacts = (), strict: bool = False, thrifty: bool = False
    ) -> tuple[Interpreter, State | None]:
        """Run a function, extending its graph for as long as that proves new targets of indirect jumps."""
        function = self.program.function(address)
        for _ in range(_MAX_REDISCOVERIES):
            memory = (StrictMemory if strict else Memory)(self.constants, Labels())
            interpreter = Interpreter(function, memory, self, facts)
            if thrifty:
                interpreter.budget = min(interpreter.budget, self._budget(function))
            leaving = interpreter.run()
            if strict or not interpreter.jumps.missing:
                return interpreter, leaving
            for jump, targets in interpreter.jumps.missing.items():
                function = self.program.add_jump_targets(function, jump, targets)
        raise OverBudget

    def stored_in(self, slot: int) -> Value:
        """What a global pointer starts as, or what any code that names it stores there."""
        initial = self.constants.entries(Range(slot, slot, 0), 8)
        for writer in sorted(
            {self.program.xrefs.start_before(at) or at for at in self.program.xrefs.writers.get(slot, ())}
        ):
            contents = self.of(writer).exit.objects.get(GLOBALS, EMPTY)
            for cell in contents.cells(slot, slot + 8):
                initial = values.join(initial, cell.value if cell.value.width == 64 else values.unknown(0, 64))
        return initial

    def _budget(self, function: Function) -> int:
        return BUDGET

    def _summarize(self, address: int, facts: ArgumentFacts) -> Summary:
        run, leaving = self.interpret(address, facts, thrifty=True)
        if self.watch:
            self.watch(run)
        summary = _summarize(run, leaving, facts)
        if run.work > _WORTH_KEEPING:
            self.kept_runs[address, facts] = run
        return summary


def _summarize(interpreter: Interpreter, leaving: State | None, facts: ArgumentFacts) -> Summary:
    function, executor, caller = interpreter.function, interpreter.executor, interpreter.caller
    memory = executor.memory
    labels, uses = memory.labels, memory.uses
    outside = _outliving(leaving or State(), function, memory)
    uses.output = _outputs(outside, labels)
    uses.returns_a_value = RAX in outside.registers and _returns_a_value(function)
    uses.results = outside.registers[RAX].labels if uses.returns_a_value else 0
    uses.output |= uses.results
    uses.results |= _array_data(outside)
    executor.use_tracker.finish(
        function, interpreter.arriving, executor.observed, executor.carried, _walking(interpreter)
    )

    missed = labels.settle(uses, memory.spills)
    assumptions = [ConditionalAssumption(MISSED_SLOTS, describe_bytes(source), stored) for source, stored in missed]
    assumptions += [
        ConditionalAssumption(MISSED_SLOTS, "spill slots", memory.missed_spills),
        ConditionalAssumption(LOST_STORE, "", memory.lost),
    ]
    assumptions += caller.listed_assumptions()
    assumptions += [ConditionalAssumption(KNOWN_TARGETS, "")] if memory.partly_followed else []
    assumptions += [ConditionalAssumption(SWITCH_RANGE, "")] if interpreter.jumps.assumed else []
    settled = labels.settled
    observed = {}
    for (at, channel), shown in executor.observed.items():
        if channel != "unanalysed" and _only_if_aborting(function, at, channel):
            assumptions.append(ConditionalAssumption(ABORTING_PATHS, "", shown))
        elif shown := settled(shown):
            observed[at, channel] = shown
    calls = []
    for call in caller.calls.values():
        passed = {bit: mine for bit, theirs in call.passed.items() if (mine := settled(theirs))}
        if function.block_of[call.address].address in function.structure.no_return:
            assumptions += [ConditionalAssumption(ABORTING_PATHS, "", mine) for mine in set(passed.values())]
        else:
            calls.append(call._replace(passed=passed))
    uses.control, uses.table_index = direct(settled(uses.control)), direct(settled(uses.table_index))
    uses.index, uses.output = direct(settled(uses.index)), direct(settled(uses.output))
    uses.lengths, uses.counts = direct(settled(uses.lengths)), direct(settled(uses.counts))
    uses.wide_lengths = direct(settled(uses.wide_lengths))
    uses.computed, uses.mixed = direct(settled(uses.computed)), direct(settled(uses.mixed))
    compared = ((bit, settled(other)) for bit, other in uses.against.items() if settled(bit) == bit)
    uses.against = {bit: other for bit, other in compared if not bit & uses.computed}
    uses.results = settled(uses.results)
    summary = Summary(
        function=function,
        facts=facts,
        labels=labels,
        uses=uses,
        exit=declared.declassified(_settled_state(outside, labels), caller.summaries.policy, function.address),
        returns=bool(interpreter.returning),
        observed=observed,
        notes=caller.notes,
        carried=executor.carried,
        calls=calls,
        assumptions=[
            assumption._replace(labels=assumption.labels and settled(assumption.labels)) for assumption in assumptions
        ],
        has_open_calls=caller.has_open_calls,
        work=interpreter.work,
    )
    for shown in (*observed.values(), *(mine for call in summary.calls for mine in call.passed.values())):
        summary.relevant |= shown
    for assumption in summary.assumptions:
        summary.relevant |= assumption.labels or 0
    summary.relevant = either(summary.relevant)
    return summary


def _walking(interpreter: Interpreter) -> set[int]:
    """The calls that may be passed a pointer that moves."""
    blocks = interpreter.function.blocks.values()
    calls = {block.operations[-1].address for block in blocks if block.ending is Ending.CALL and block.operations}
    followed = interpreter.caller.calls.values()
    return calls - {call.address for call in followed if all(x.place or not x.pointers for x in call.arguments)}


def _array_data(state: State) -> int:
    """The labels of what is stored at a variable offset, or as the byte that a pointer points to."""
    found = 0
    for contents in state.objects.values():
        found |= values.labels_of(update.value for update in contents.weak_updates.values())
        found |= values.labels_of(cell.value for cell in contents.cells(0, 1) if cell.stop == 1)
    return found


def _only_if_aborting(function: Function, at: int, channel: Channel) -> bool:
    """Whether an instruction shows nothing in a run that does not abort."""
    block, no_return = function.block_of[at], function.structure.no_return
    chooses = channel == "branch" and block.ending is Ending.LOCAL and block.operations[-1].address == at
    return block.address in no_return or (chooses and not no_return.isdisjoint(block.successors))


def _outliving(state: State, function: Function, memory: Memory) -> State:
    """What a caller can see of a state."""
    # A register that is pushed and later loaded is taken to be restored, even if the stack pointer was lost between.
    loaded = {field.location for op in function.operations() if op.semantics.loads for field in op.access.results}
    restored = {RSP, *(location for location in loaded if entry_vn(location) in memory.saved)}
    changed = {
        location: value
        for location, value in state.registers.items()
        if location not in restored and value.vn != entry_vn(location)
    }
    objects = {}
    for root, contents in state.objects.items():
        if root == FRAME:  # from the stack arguments up, it is the caller's
            words = {index: cells for index, cells in contents.words.items() if 8 * index >= FIRST_STACK_ARGUMENT}
            weak_updates = {
                key: update for key, update in contents.weak_updates.items() if key[0] >= FIRST_STACK_ARGUMENT
            }
            contents = Contents(words, weak_updates)
        if not root.is_local or (root == FRAME and contents != EMPTY):
            kept = (
                tuple(cell for cell in cells if cell.writer is not StoredBy.NOBODY) for cells in contents.words.values()
            )
            objects[root] = Contents({cells[0].start // 8: cells for cells in kept if cells}, contents.weak_updates)
    return State(changed, objects)


def _outputs(state: State, labels: Labels) -> int:
    """The labels of the data left in memory. A field that is only updated from itself, like a count, is not output.

    Nor is a store that may have hit one field, merely because that field is copied to its like.
    """
    found = 0
    for root, contents in state.objects.items():
        if root == FRAME:
            continue
        found |= values.labels_of(update.value for update in contents.weak_updates.values())
        for cell in (cell for cells in contents.words.values() for cell in cells):
            itself = labels.existing(Source("field", root, cell.start, cell.stop))
            itself |= labels.existing(Source("clobber", root, cell.start, cell.stop))
            data = direct(cell.value.labels) & ~itself
            source = labels.sources[data.bit_length() // 2] if data.bit_count() == 1 else None
            copied = source and source.kind == "clobber" and source.stop - source.start == cell.stop - cell.start >= 4
            found |= 0 if copied else data
    return found


def _returns_a_value(function: Function) -> bool:
    """Whether `rax` is set for the caller's sake. A value that the function itself uses last is a leftover."""
    pending = [at for at, block in function.blocks.items() if block.ending in (Ending.RETURN, Ending.TAIL_CALL)]
    seen = set(pending)
    while pending:
        block = function.blocks[pending.pop()]
        touches = (op.access for op in reversed(block.operations) if (op.access.reads | op.access.writes) >> RAX & 1)
        last = next(touches, None)
        if block.ending in (Ending.CALL, Ending.TAIL_CALL):
            continue
        # Without optimisation, clang compares by subtracting.
        tested = block.operations[-2] if len(block.successors) > 1 and len(block.operations) > 1 else None
        is_test = tested is not None and tested.access is last and tested.instruction.mnemonic == Mnemonic.SUB
        if last is not None and last.writes >> RAX & 1 and not is_test:
            return True
        if last is None:
            earlier = set(function.structure.predecessors[block.address]) - seen
            seen |= earlier
            pending += earlier
    return False


def _settled_state(state: State, labels: Labels) -> State:
    def value(old: Value) -> Value:
        return Value(labels.settled(old.labels), old.width, old.parts, None, old.low and value(old.low))

    def cell(old: Cell) -> Cell:
        return old._replace(value=value(old.value), may_clobber=old.may_clobber and labels.settled(old.may_clobber))

    def contents(old: Contents) -> Contents:
        weak_updates = {key: WeakUpdate(update.stop, value(update.value)) for key, update in old.weak_updates.items()}
        return Contents(old.changed(cell).words, weak_updates)

    objects: dict[Root, Contents] = {root: contents(old) for root, old in state.objects.items()}
    return State({location: value(old) for location, old in state.registers.items()}, objects)
