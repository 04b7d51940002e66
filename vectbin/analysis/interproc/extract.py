"""Make a summary of a finished run: what outlives it, with each may-clobber label settled."""

from collections.abc import Container

from iced_x86 import Mnemonic

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Contents, StoredBy
from vectbin.analysis.domain.labels import Labels, Source, direct, union
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT, Memory
from vectbin.analysis.domain.place_names import describe_bytes
from vectbin.analysis.domain.roots import FRAME
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import entry_vn
from vectbin.analysis.interp import declared
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.constructors import configuration
from vectbin.analysis.interproc.summary import ArgumentFacts, ConditionalAssumption, Summary
from vectbin.ir.function import Ending, Function
from vectbin.ir.registers import RAX, RDX, RSP
from vectbin.results.assumptions import (
    ABORTING_PATHS,
    CONFIGURATION,
    DISPATCH_RANGE,
    KNOWN_TARGETS,
    LOST_STORE,
    MISSED_SLOTS,
    SWITCH_RANGE,
)


def extract_summary(run: Interpreter, leaving: State | None, facts: ArgumentFacts) -> Summary:
    function, executor, caller = run.function, run.executor, run.caller
    memory = executor.memory
    labels, uses = memory.labels, memory.uses
    outside = _outliving(leaving or State(), function, memory)
    uses.returns_a_value = RAX in outside.registers and _is_result(function, RAX)
    result = outside.registers[RAX].labels if uses.returns_a_value else 0
    for location in outside.registers.keys() & {RAX, RDX}:
        giving = {call.address for call in caller.calls.values() if location in call.callee.uses.result_registers}
        uses.result_registers |= {location} if _is_result(function, location, giving) else set()
    uses.output, uses.results = result | _outputs(outside, labels), result | _array_data(outside)
    executor.use_tracker.finish(function, run.arriving, executor.observed, executor.carried, _walking(run))
    uses.lengths |= _fill_levels(outside, labels, uses.mixed) & uses.index & ~uses.table_index

    missed = labels.settle(uses, memory.defaults)
    spills = memory.missed_spills | union(stored for source, stored in missed if source in labels.slots)
    assumed: list[tuple[str, str, int | None]] = [
        *((MISSED_SLOTS, describe_bytes(source), stored) for source, stored in missed if source not in labels.slots),
        (MISSED_SLOTS, "spill slots", spills),
        (LOST_STORE, "", memory.lost),
        *((rule, detail, shown) for (rule, detail), shown in caller.assumptions.items()),
    ]
    assumed += [(KNOWN_TARGETS, "", None)] if memory.partly_followed else []
    assumed += [(DISPATCH_RANGE, "", None)] if memory.stays_in_table else []
    assumed += [(SWITCH_RANGE, "", None)] if run.jumps.assumed else []
    observed = {}
    for (at, channel), shown in executor.observed.items():
        if channel != "unanalysed" and _only_if_aborting(function, at, channel):
            assumed.append((ABORTING_PATHS, "", shown))
        elif not _is_dead(run, at):
            observed[at, channel] = shown
    calls = []
    for call in caller.calls.values():
        if function.block_of[call.address].address in function.structure.no_return:
            assumed += [(ABORTING_PATHS, "", mine) for mine in set(call.passed.values()) if mine]
        elif not _is_dead(run, call.address):
            calls.append(call)
    policy = caller.summaries.premises
    if function.address in memory.image.initializers and (chosen_by := configuration(outside, memory, policy)):
        labels.replace(chosen_by, 0)
        assumed.append((CONFIGURATION, "", None))
    summary = Summary(
        function=function,
        facts=facts,
        labels=labels,
        uses=uses,
        exit=outside,
        returns=bool(run.returning),
        observed=observed,
        notes=caller.notes,
        carried=executor.carried,
        calls=calls,
        assumptions=[ConditionalAssumption(*guess) for guess in assumed],
        open_calls=frozenset(caller.pointers.open),
        unknown_calls=caller.unknown_calls,
        work=run.work,
        callbacks=caller.callbacks,
        after_checks=_after_checks(run),
        dead_checks=tuple(function.blocks[at].operations[-1].address for at in run.checks.failing.keys() - run.failing),
    ).settled()
    summary.exit = declared.declassified(summary.exit, policy, function.address)
    return summary


def _is_dead(run: Interpreter, at: int) -> bool:
    """Whether an instruction runs only after a check has failed that never does."""
    checks = run.checks.behind.get(run.function.block_of[at].address)
    return checks is not None and run.failing.isdisjoint(checks)


def _after_checks(run: Interpreter) -> dict[int, int]:
    blocks, observed, found = run.function.blocks, run.executor.observed, dict[int, int]()
    for block, checks in run.checks.behind.items():
        if labels := union(observed.get((blocks[at].operations[-1].address, "branch"), 0) for at in checks):
            found |= dict.fromkeys((block, *(operation.address for operation in blocks[block].operations)), labels)
    return found


def _walking(interpreter: Interpreter) -> set[int]:
    """The calls that may be passed a pointer that moves."""
    blocks = interpreter.function.blocks.values()
    calls = {block.operations[-1].address for block in blocks if block.ending is Ending.CALL and block.operations}
    followed = interpreter.caller.calls.values()
    return calls - {call.address for call in followed if all(x.place or not x.pointers for x in call.arguments)}


def _fill_levels(state: State, labels: Labels, mixed: int) -> int:
    """The may-clobber labels of the fields that are read and stored back, as a count of a buffer's bytes is.

    A read of that buffer may run over the count, which then looks `mixed`. It is not, if nothing else goes into it.
    """
    stored = ((labels.existing(Source("clobber", root, *span)), x.labels) for root, *span, x in state.stores())
    return union(own for own, held in stored if own & held & ~mixed or own == direct(held))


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
            kept = (tuple(x for x in word if x.writer is not StoredBy.NOBODY) for word in contents.words.values())
            objects[root] = Contents({word[0].start // 8: word for word in kept if word}, contents.weak_updates)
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
        for cell in contents.all_cells():
            itself = labels.existing(Source("field", root, cell.start, cell.stop))
            itself |= labels.existing(Source("clobber", root, cell.start, cell.stop))
            data = direct(cell.value.labels) & ~itself
            source = labels.sole(data)
            copied = source and source.kind == "clobber" and source.stop - source.start == cell.stop - cell.start >= 4
            found |= 0 if copied else data
    return found


def _is_result(function: Function, location: int, giving: Container[int] = ()) -> bool:
    """Whether a register is set for the caller's sake, by the function or by one of the `giving` calls.

    A value that the function itself uses last is a leftover.
    """
    pending = [at for at, block in function.blocks.items() if block.ending in (Ending.RETURN, Ending.TAIL_CALL)]
    seen = set(pending)
    while pending:
        block = function.blocks[pending.pop()]
        accesses = (op.access for op in reversed(block.operations))
        last = next((access for access in accesses if (access.reads | access.writes) >> location & 1), None)
        if block.ending in (Ending.CALL, Ending.TAIL_CALL):
            if (block.operations[-1] if block.operations else block).address in giving:
                return True
            continue
        # Without optimisation, clang compares by subtracting.
        tested = block.operations[-2] if len(block.successors) > 1 and len(block.operations) > 1 else None
        is_test = tested is not None and tested.access is last and tested.instruction.mnemonic == Mnemonic.SUB
        if last is not None and last.writes >> location & 1 and not is_test:
            return True
        if last is None:
            earlier = set(function.structure.predecessors[block.address]) - seen
            seen |= earlier
            pending += earlier
    return False
