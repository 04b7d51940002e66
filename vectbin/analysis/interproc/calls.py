"""Follow the calls of one function: direct, through the PLT, or through a pointer."""

from typing import Protocol

from iced_x86 import Register

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.labels import ANY_INPUT, UNIDENTIFIED, Source, indirect, union
from vectbin.analysis.domain.roots import FRAME, Kind, Root
from vectbin.analysis.domain.state import State, merger
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.contracts import touched
from vectbin.analysis.interp.transfer import Executor
from vectbin.analysis.interproc.constructors import chosen_at_load
from vectbin.analysis.interproc.instantiate import Substitution
from vectbin.analysis.interproc.io_branches import IoBranches
from vectbin.analysis.interproc.pointers import (
    MOST_NESTED_POINTERS,
    OTHER_CALLEE,
    OTHER_LEARNED_TARGETS,
    Pointers,
    Variables,
    is_supplied,
    with_learned,
)
from vectbin.analysis.interproc.recursion import Recursion, with_moved_pointers
from vectbin.analysis.interproc.summary import (
    ArgumentFacts,
    FollowedCall,
    NoSummary,
    Note,
    Obstacle,
    Summary,
    UnknownCall,
)
from vectbin.analysis.models import imports, streams
from vectbin.analysis.models.by_value import LocaleSlot
from vectbin.analysis.models.external import ExternalCall, ImportModel
from vectbin.analysis.models.libc import Allocate, BlockFunction, StringFunction, ThreadAddress
from vectbin.analysis.models.printf import PrintOrExit
from vectbin.analysis.models.static_libc import LinkedLibc
from vectbin.cfg.leftovers import CALL_THROUGH_RAX
from vectbin.cfg.throws import Throws
from vectbin.ir import registers
from vectbin.ir.function import Callee, Function
from vectbin.ir.registers import ARGUMENTS, RSP
from vectbin.policy.model import Policy
from vectbin.results.assumptions import BLOCK_MOVES, FATAL_ERROR, LEFTOVERS, MISSED_SLOTS, PANICS

_ALLOCATORS = ("malloc", "calloc")
"""Compilers too take them to change none of the caller's variables. `new` may run a handler."""
_SYSTEM_CALL = imports.SystemCall((registers.RAX, *ARGUMENTS[:3], registers.R10, *ARGUMENTS[4:]))
_UNKNOWN_POINTER = Note("a call through an unknown pointer")
_OTHER_TARGETS = Note("a call through a pointer that may also hold a function that was not found")
_NEVER_CALLED = Note("a call through a pointer that no run made", Obstacle.NOT_EXERCISED)
_PANIC = Note("the code that prints a panic")
_NO_TABLE = (Register.RSP, Register.RBP, Register.RIP)


class Summaries(Variables, Protocol):
    premises: Policy
    """All of the policy that a taint run may see."""
    linked: LinkedLibc
    io_branches: IoBranches
    recursion: Recursion
    throws: Throws

    @property
    def policy(self) -> Policy:
        """With the assertions, for a strict run."""

    def attempt(self, address: int) -> Summary | None: ...

    def follow(self, caller: int, callee: int) -> Summary: ...

    def specialise(self, caller: int, general: Summary, facts: ArgumentFacts) -> Summary: ...


class Caller:
    def __init__(self, executor: Executor, summaries: Summaries, function: int) -> None:
        self.function = function
        self.executor = executor
        self.summaries = summaries
        self.program = summaries.program
        self.calls: dict[tuple[int, int], FollowedCall] = {}
        self.unknown_calls: dict[int, UnknownCall] = {}
        self.callbacks: dict[int, tuple[int, int]] = {}
        self.notes: dict[int, Note] = {}
        self.assumptions: dict[tuple[str, str], int | None] = {}
        self.pointers = Pointers(summaries, lambda *guess: self.assumptions.update({guess: None}))
        self.work = 0
        self._io_branches: set[int] | None = None

    def call(self, at: int, state: State, target: Callee | Value, tail: bool) -> tuple[State, bool]:
        """The state after the call at `at`, and whether it can return."""
        self.executor.observed.pop((at, "call"), None)
        if isinstance(target, Value) and (distance := self._by_tls_descriptor(at, state)):
            after = self._forget(at, state, Callee()) if self.executor.strict else state.copy()
            if self.executor.strict:
                after.registers |= {x: self.executor.machine.get(state, x) for x in registers.GENERAL}
            after.registers[registers.RAX] = distance.numbered((at, registers.RAX))
            return after, True
        if self.executor.strict:
            return self._forget(at, state, target if isinstance(target, Callee) else Callee()), True
        callees = [target] if isinstance(target, Callee) else self._resolve(at, state, target)
        if not callees:
            return self._leave_out(at, state, _NEVER_CALLED), True
        if tail and len(callees) > 1 and self._starts_over(state):
            # A stub that fills its own slot and jumps through it again does nothing new the second time.
            callees = [callee for callee in callees if callee.address != self.function]
        slot = self._slot(target) if isinstance(target, Value) else None
        chosen_by = indirect(target.labels) if isinstance(target, Value) and len(callees) > 1 else 0
        control, self.executor.control = self.executor.control, self.executor.control | chosen_by
        outcomes = [self._call_one(at, state, callee, tail, slot) for callee in callees]
        self.executor.control = control
        returning = [after for after, returns in outcomes if returns]
        after, *others = returning or [after for after, _ in outcomes]
        for other in others:
            after = self.executor.machine.combine(after, other, merger(at, chosen_by))

        def mark(value: Value) -> Value:
            """The results of all callees have one name, so a merge takes them for equal."""
            return value.tainted(chosen_by) if value.vn and value.vn.definition[0] == at and not value.place else value

        return after.changed(mark) if chosen_by else after, bool(returning)

    def system_call(self, at: int, state: State) -> None:
        before, call = state.registers.copy(), ExternalCall(self.executor, at, state)
        if self.executor.strict:
            self.executor.strict.forget(state.objects)
            call.clobber()
        else:
            self._show(at, _SYSTEM_CALL.apply(call), Note("a system call"))
        changed = {
            location: values.unknown(0, 64).numbered((at, location)) for location in (registers.RCX, registers.R11)
        }
        state.registers = before | changed | {registers.RAX: state.registers[registers.RAX]}

    def leave_for_unknown_code(self, at: int, state: State) -> State:
        """A jump that may stay in the function, where any register and the whole frame are in reach."""
        state = state.copy()
        if not self.executor.strict and not self._jumps_to_null(at, state):
            everything = tuple({*registers.GENERAL, *state.registers})
            reads = self.summaries.linked.may_read_through(0, self.summaries.premises)
            shown = ExternalCall(self.executor, at, state).run_unknown_code(everything, in_file=True, reads=reads)
            self._show(at, shown, Note("a jump whose targets are not all known"))
        return state

    def give_up(self, at: int, why: str) -> None:
        self.executor.observed[at, "unanalysed"] = self.executor.memory.labels.of(UNIDENTIFIED)
        self.notes[at] = Note(why)

    def begin(self, function: Function) -> None:
        """Mark the loads that read input without a call."""
        self._graph = function
        if not self.executor.strict and (loads := streams.buffer_loads(function, self.summaries.linked.models)):
            read = self.executor.memory.labels.of(ANY_INPUT)
            self.executor.memory.input_loads = dict.fromkeys(loads, read)

    def is_io_branch(self, function: Function, block: int, labels: int) -> bool:
        """Whether, in a program, a block's branch is sure to remain, so that its outcome makes nothing secret."""
        if not (labels and self.summaries.premises.main):
            return False
        if self._io_branches is None:
            waived = {function.block_of.get(waiver.address) for waiver in self.summaries.premises.waived}
            branches = self.summaries.io_branches.branches(function)
            self._io_branches = {at for at in branches if function.blocks[at] not in waived}
        return block in self._io_branches

    def _resolve(self, at: int, state: State, target: Value) -> list[Callee]:
        self.executor.memory.note_use(target)
        callees = self.pointers.callees(target)
        call = ExternalCall(self.executor, at, state)
        if self.summaries.premises.learned:
            callees, is_whole = with_learned(self.summaries.premises.learned, self.program.origin(at), callees)
            if not is_whole and callees and all(callee.address for callee in callees):
                self._show(at, call.reached(self._passed(call))[0], OTHER_LEARNED_TARGETS)
        if Callee() in callees and (inputs := tuple(root for root, _ in target.pointers if root.parent)):
            passed = ((call.get(x).labels, call.reached((x,), only=True)[0]) for x in self._passed(call))
            self.unknown_calls[at] = UnknownCall(inputs, tuple(passed))
        self.callbacks.pop(at, None)
        if callees == [Callee()] and is_supplied(target):
            # Past those that were set for the call, what the function has computed and used is taken for scratch.
            least, most = self.program.argument_count(self._graph, at)
            inherited = (x for x in call.args[least:most] if x.vn and x.vn.definition[0] is None)
            self.callbacks[at] = target.labels, values.labels_of((*call.args[:least], *inherited))
        if OTHER_CALLEE in callees:
            callees.remove(OTHER_CALLEE)
            self._show(at, call.reached(self._passed(call))[0], _OTHER_TARGETS)
        return callees

    def _jumps_to_null(self, at: int, state: State) -> bool:
        """A static linker leaves such a jump, behind a test, for a weak function that is absent."""
        control = self.program.operation(at).semantics.control
        is_register = control is not None and control.op == "register"
        return bool(control and is_register and self.executor.evaluate(control, state).is_null)

    def _by_tls_descriptor(self, at: int, state: State) -> Value | None:
        """The result, if it is the call that finds a thread-local variable, which changes no other register."""
        address = self.executor.machine.get(state, registers.RAX).file_address
        slot = None if address is None else self.program.image.relocations.get(address)
        if address is None or not slot or slot.kind != "other" or self.program.operation(at).raw != CALL_THROUGH_RAX:
            return None
        found = self.executor.memory.constants.thread_data.distance(address, "descriptor")
        return values.pointer(0, *found) if found else values.unknown(0, 64)

    def _starts_over(self, state: State) -> bool:
        """Whether each argument register is as it was on entry, or holds nothing that came from the caller."""
        for location in ARGUMENTS:
            value = self.executor.machine.get(state, location)
            if value.vn and value.vn.definition == (None, location) and not value.vn.delta:
                continue
            sources = (source for _, source in self.executor.memory.labels.among(value.labels))
            if any(source.kind == "register" or source.root.lineage()[0].kind is Kind.INPUT for source in sources):
                return False
        return True

    def _slot(self, target: Value) -> int | None:
        """The offset in its table from which a function pointer was loaded, if that shows."""
        made_at, what = target.vn.definition if target.vn else (None, None)
        if made_at is None:
            return target.place[0].key if target.place and target.place[0].parent else None
        load = self.program.operation(made_at).instruction
        is_plain = what == ("load", 0) and not load.memory_index and load.memory_base not in _NO_TABLE
        return (load.memory_displacement or None) if is_plain else None

    def _call_one(self, at: int, state: State, callee: Callee, tail: bool, slot: int | None) -> tuple[State, bool]:
        linked = self.summaries.linked
        if callee.address == 0 and self.program.image.fixed_address:  # a weak function that is absent
            return state.copy(), False
        if self.summaries.throws.is_panic(callee.address):
            return self._panic(at, state), False
        if callee.address in linked.models:
            callee = Callee(name=linked.models[callee.address])
        if callee.address is None:
            why = Note(f"the import {callee.name}", Obstacle.IMPORT) if callee.name else _UNKNOWN_POINTER
        elif linked.hides(callee.address, self.summaries.premises):
            why = Note(f"the C library's function at {callee.address:#x}", Obstacle.C_LIBRARY)
        elif self.summaries.premises.learned.skips(self.program.origin(at), self.program.origin(callee.address)):
            return self._leave_out(at, state, Obstacle.NOT_EXERCISED.note_on(self.program.name(callee.address))), True
        else:
            try:
                return self._apply(at, state, callee.address, tail)
            except NoSummary as missing:
                why = Note(f"{self.program.name(callee.address)}, which {missing.note.text}", missing.note.obstacle)
        return self._call_external(at, state, callee, why, slot), True

    def _leave_out(self, at: int, state: State, why: Note) -> State:
        """For code outside the scope that a command has set. The call is listed if it may be handed a secret."""
        call = ExternalCall(self.executor, at, state.copy())
        self._show(at, call.reached(self._passed(call))[0] | self.executor.control, why)
        call.returns(values.pointer(0, call.heap))
        return call.state

    def _panic(self, at: int, state: State) -> State:
        """The runtime may print what it is handed, and changes nothing that its callers see."""
        call = ExternalCall(self.executor, at, state.copy())
        passed, image = self._passed(call), self.program.image
        # Its last argument is a constant that points to the name of the source file. Any later register is a leftover.
        addresses = enumerate(value.file_address for value in call.args[: len(passed)])
        last = max((n for n, to in addresses if to and image.has_relocation(to, to + 8)), default=len(passed))
        self._show(at, call.reached(passed[: last + 1], only=True)[0], _PANIC)
        self.assumptions[PANICS, ""] = None
        call.clobber()
        return call.state

    def _call_external(self, at: int, state: State, callee: Callee, why: Note, slot: int | None) -> State:
        """Apply the model of an import, or else let unknown code run."""
        executor, linked, policy = self.executor, self.summaries.linked, self.summaries.premises
        name, model = callee.name or "", imports.model_of(callee.name)
        call = ExternalCall(executor, at, state.copy(), name)
        handed = set() if model.keeps_apart else self._handed(call)
        answers = self._call_back(call, model, handed) if model.passes_on else 0
        shown = model.apply(call)
        if shown is None:
            is_library = why.obstacle is Obstacle.C_LIBRARY
            reads = model.reads_input or not linked.readers.isdisjoint({callee.address, *handed})
            if callee == Callee() and linked.may_read_through(slot, policy):
                reads, why = True, Note(f"{why.text}, which may read input")
            makes = not (is_library or why.obstacle is Obstacle.RECURSIVE or model.only_computes)
            made = streams.made(executor) if makes else 0
            made |= union(streams.named(executor, item.name) for item in policy.imports if not name)
            passed = self._passed(call) if callee.address is None else ARGUMENTS
            shown = call.run_unknown_code(passed, bool(handed) or not (name or is_library), reads=reads, made=made)
        if name in imports.BLOCK_MOVES:
            self._assume(BLOCK_MOVES, name, executor.carried[at])
        for item in (item for item in policy.imports if item.name == name):
            streams.fill_named(ExternalCall(executor, at, state), call, model, item)
        self._show(at, 0 if name == "_Unwind_Resume" else shown | answers, why)  # what it unwinds was thrown before
        if isinstance(model, PrintOrExit):
            self.assumptions[FATAL_ERROR, ""] = None
        if model.returns_twice:
            self.give_up(at, f"the path by which {name} returns a second time, which is not followed")
        return call.state

    def _passed(self, call: ExternalCall) -> tuple[int, ...]:
        """The argument registers, without those that only hold leftovers."""
        passed = self.program.passed_in(self._graph, call.at)
        if left := values.labels_of(call.args[len(passed) :]):
            self._assume(LEFTOVERS, "", left)
        return passed

    def _call_back(self, call: ExternalCall, model: ImportModel, handed: set[int]) -> int:
        """Let the function that an import runs fill what is passed on to it. Returns the labels that this shows."""
        linked, before = self.summaries.linked, call.state.registers.copy()
        reads = bool(handed & linked.readers) if handed else linked.may_read_through(0, self.summaries.premises)
        learned = call.run_unknown_code(model.passes_on, in_file=True, reads=reads, only=True)
        call.state.registers = before
        return learned if model.awaits else 0

    def _assume(self, rule: str, detail: str, labels: int) -> None:
        self.assumptions[rule, detail] = (self.assumptions.get((rule, detail)) or 0) | labels

    def _handed(self, call: ExternalCall) -> set[int]:
        """The file's functions among the arguments of code that is not analysed."""
        addresses = (at for arg in call.args for part in arg.pointers for at in values.file_addresses([part]))
        return self.program.xrefs.taken.intersection(addresses)

    def _apply(self, at: int, state: State, address: int, tail: bool) -> tuple[State, bool]:
        """Raises NoSummary."""
        stack = self.executor.machine.get(state, RSP)
        if not tail:
            stack = values.apply("sub", stack, values.constant(8))
        summary, recursion = self._summary(address, state), self.summaries.recursion
        if (self.function, address) in recursion.edges:
            state = with_moved_pointers(state, self.executor.machine.get)
        substitution = self._specialised(Substitution(self.executor, at, state, stack, summary))
        summary = substitution.callee
        if recursion.is_assumed(summary):  # the branches that lead to it decide its depth
            self._show(
                at, self.executor.control, Note(f"{summary.function.name}, which is recursive", Obstacle.RECURSIVE)
            )
        self.calls[at, summary.function.address] = substitution.call()
        after = substitution.after(chosen_at_load(self.program, summary))
        if substitution.kept_apart:
            missed = substitution.labels(substitution.kept_apart)
            self._assume(MISSED_SLOTS, f"fields that {summary.function.name} reads", missed)
        self.work += substitution.work // 8
        return after, summary.returns

    def _summary(self, address: int, state: State) -> Summary:
        summary = self.summaries.follow(self.function, address)
        if not (summary.open_calls or summary.uses.checked):
            return summary
        passed = {location: self.executor.machine.get(state, location) for location in ARGUMENTS}
        known = {location for location, value in passed.items() if summary.open_calls and self._leads_to_code(value)}
        known |= _bounded_for_checks(summary, passed)
        facts = tuple((location, Value(0, 64, value.parts)) for location, value in passed.items() if location in known)
        return self.summaries.specialise(self.function, summary, facts) if facts else summary

    def _specialised(self, call: Substitution) -> Substitution:
        """With a summary made for what is known here of the callee's open pointers. Their targets may have more."""
        for _ in range(MOST_NESTED_POINTERS):
            general = call.callee
            ways = {root: [call.of(x) for x in root.lineage() if x.kind is Kind.INPUT] for root in general.open_calls}
            known = [(root, fact) for root in sorted(ways) if (fact := self.pointers.fact(ways[root]))]
            special = self.summaries.specialise(self.function, general, (*general.facts, *known)) if known else general
            if len(special.facts) <= len(general.facts):
                break
            call = Substitution(self.executor, call.at, call.before, call.of(FRAME), special)
        return call

    def _leads_to_code(self, value: Value) -> bool:
        """Whether it is a function's address, or that of a constant table that may hold some."""
        address, image = value.file_address, self.program.image
        if address is None:
            return False
        table = image.is_read_only(address, address + 8) and image.has_relocation(address, address + 64)
        return table or self.program.xrefs.is_code(address)

    def _show(self, at: int, labels: int, why: Note) -> None:
        if labels:
            self.executor.observed[at, "call"] = self.executor.observed.get((at, "call"), 0) | labels
            self.notes[at] = why

    def _forget(self, at: int, state: State, callee: Callee) -> State:
        """After a call in a strict run, only what the callee is known to leave alone is still certain."""
        strict, state, model = self.executor.strict, state.copy(), imports.MODELS.get(callee.name or "")
        assert strict is not None
        if model and model.returns_twice:
            strict.expose(state.objects, values.pointer(0, FRAME))
        target = self.executor.machine.get(state, ARGUMENTS[0])
        is_tame = callee.name in imports.STAND_INS or (callee.address is None and callee.name in _ALLOCATORS)
        if callee.contract:
            for address, size, writes in list(touched(self.executor.machine, state, callee.contract.may)):
                if writes:
                    block_moves.forget(self.executor, state, address, values.constant(size))
        elif not is_tame or (isinstance(model, StringFunction) and model.action == "copy"):
            strict.forget(state.objects)
        elif isinstance(model, BlockFunction) and model.action != "compare":
            block_moves.forget(self.executor, state, target, self.executor.machine.get(state, model.count))
        changed = set(registers.members(registers.CALLER_SAVED & ~registers.AVX512_ONLY))
        if callee.address is not None:
            summary = self.summaries.attempt(callee.address)
            changed.update(summary.exit.registers if summary else registers.CALLEE_SAVED)
        changed |= state.registers.keys() - {RSP, *registers.CALLEE_SAVED}
        if callee.contract:
            changed &= set(registers.members(callee.contract.changes))
        for location in changed:
            state.registers[location] = values.unknown(0, 64).numbered((at, location))
        if callee.address is None and isinstance(model, Allocate) and model.size:
            state.registers[registers.RAX] = values.pointer(0, Root(Kind.HEAP, at)).numbered((at, registers.RAX))
        returns_target = callee.name in imports.FILLERS or (isinstance(model, StringFunction) and model.returns_target)
        if callee.address is None and returns_target:
            state.registers[registers.RAX] = target
        if callee.address is None and isinstance(model, LocaleSlot):
            state.registers[registers.RAX] = values.pointer(0, model.slot).numbered((at, registers.RAX))
        if callee.address is None and isinstance(model, ThreadAddress):
            found = strict.constants.thread_data.address(target.file_address)
            state.registers |= {registers.RAX: values.pointer(0, *found).numbered((at, registers.RAX))} if found else {}
        state.compared = None
        return state


def _bounded_for_checks(callee: Summary, passed: dict[int, Value]) -> set[int]:
    """The arguments whose ranges may prove a callee's bounds check dead, if that could be a secret one."""
    checked = (at for at in passed if callee.labels.existing(Source("register", start=at)) & callee.uses.checked)
    bounded = {at for at in checked if not passed[at].pointers and roots.is_bounded(passed[at].number)}
    return bounded if any(passed[at].labels for at in bounded) else set()
