"""Compute each function's summary once, when it is first needed, within the limits of the run."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import dropwhile
from math import inf

from iced_x86 import Mnemonic, Register

from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.labels import Labels, OverBudget
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import StrictMemory
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.strict_runs import StrictRuns
from vectbin.analysis.interproc.call_graph import CallGraph, Edge
from vectbin.analysis.interproc.condense import condensed
from vectbin.analysis.interproc.extract import extract_summary
from vectbin.analysis.interproc.global_pointers import held_in
from vectbin.analysis.interproc.io_branches import IoBranches
from vectbin.analysis.interproc.pointers import Targets, one_of
from vectbin.analysis.interproc.recursion import Recursion
from vectbin.analysis.interproc.summary import (
    ArgumentFacts,
    NoSummary,
    Note,
    Obstacle,
    Shortcuts,
    Summary,
    SummaryKey,
)
from vectbin.analysis.models.static_libc import LinkedLibc
from vectbin.cache.results import OFF
from vectbin.cfg.recover import Program
from vectbin.cfg.throws import Throws
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow
from vectbin.policy.limits import NAMED, Limits, lifted
from vectbin.policy.model import Policy
from vectbin.support.deadline import OutOfTime
from vectbin.support.graphs import walk

_MAX_DEPTH = 120
_MAX_SPECIALISATIONS = 15
_WORTH_KEEPING = 3000
_MAX_REDISCOVERIES = 8
_THUNK = 2
"""The instructions of a function that only jumps to another, and so stands for it."""
_CIPHER_LOOKUPS = 4
"""With this many indexed accesses, a function may be a table cipher."""


@dataclass(frozen=True)
class FirstScan:
    """The bottom-up scan of an original. That of its output follows the same calls, so that the two can be compared."""

    image: Image
    done: Mapping[SummaryKey, Summary | Note]
    unfollowed: Mapping[Edge, Note]
    specialised: Container[Edge]
    changed: Collection[int]
    origin: Callable[[int], int]
    """The function that an address is a copy of, or else the address."""

    def is_inward(self, caller: int, callee: int) -> bool:
        """Whether it is a step from a function's entry into a copy of it."""
        return caller != callee != self.origin(callee) == self.origin(caller)

    def why_unfollowed(self, caller: int, callee: int) -> Note | None:
        edge = (self.origin(caller), self.origin(callee))
        return None if self.is_inward(caller, callee) else self.unfollowed.get(edge)

    def did_specialise(self, caller: int, callee: int) -> bool:
        return self.is_inward(caller, callee) or (self.origin(caller), self.origin(callee)) in self.specialised


class Summarizer:
    def __init__(self, program: Program, limits: Limits = NAMED, first: FirstScan | None = None) -> None:
        self.program, self.limits, self.first = program, limits, first
        program.proposals.is_enabled &= limits.asks_angr
        self.policy = Policy()
        self.cache = OFF
        """Under the premises that all further work on this summarizer shares."""
        self.constants = Constants(program.image, program.pointer_tables)
        self.linked = LinkedLibc(program)
        self.io_branches, self.throws = IoBranches(program), Throws(program)
        self.done: dict[SummaryKey, Summary | Note] = {}
        """Each summary, or why there is none."""
        self.entry_targets: dict[int, Targets] = {}
        """For entry points, what the file stores in the function pointers that their arguments lead to."""
        self.unfollowed: dict[Edge, Note] = {}
        """In a bottom-up run, the calls that count as ones of unknown code."""
        self.specialised: set[Edge] = set()
        """And the calls that got a summary made for the functions that they pass."""
        self.specialisations: Counter[int] = Counter()
        """How many summaries of each function were made under facts about its arguments."""
        self.kept_runs: dict[SummaryKey, Interpreter] = {}
        """The runs that would be slow to repeat for rewriting. Keeping all would take too much memory."""
        self.strict_runs = StrictRuns(self.constants, self)
        self.watch: Callable[[Interpreter], None] | None = None
        """It may add to what a finished run observed, before that is summarised."""
        self.reuses_originals = False
        """Whether a call of a copy gets the first scan's summary of its original."""
        self.recursion = Recursion(self.done, self._forget)
        self._active: dict[int, ArgumentFacts] = {}
        self._shallow: set[int] = set()

    @property
    def policy(self) -> Policy:
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self._policy, self.premises = policy, policy.for_summaries()

    @property
    def revision(self) -> object:
        """It changes with all that may change what a later summary says, or the `shortcuts`."""
        cut = (len(self.unfollowed), len(self.done)) if self.limits.bottom_up else None
        return self.specialisations.total(), len(self.recursion.edges), self.program.revision, cut

    @cached_property
    def graph(self) -> CallGraph:
        return CallGraph(self.program, lambda at: at in self.linked.library or self.throws.is_panic(at))

    @cached_property
    def _in_full(self) -> set[int]:
        """In a whole-file run, what the policy names under `functions`, and all that those call."""
        return set(walk(self.premises.inferred, self.graph.callees)) if self.premises.whole_file else set()

    def limits_for(self, function: int) -> Limits:
        return lifted(self.limits) if function in self._in_full else self.limits

    def of(self, address: int, facts: ArgumentFacts = ()) -> Summary:
        """Raises NoSummary."""
        key = (address, facts)
        if key not in self.done:
            if self._active and not self._is_at_hand(address):
                raise NoSummary(Obstacle.SEPARATE.note)
            if address in self._active:
                raise NoSummary(Obstacle.RECURSIVE.note)
            if len(self._active) >= _MAX_DEPTH:
                raise NoSummary(Obstacle.TOO_DEEP.note)
            if facts and self.specialisations[address] >= _MAX_SPECIALISATIONS:
                return self.of(address)
            self.specialisations[address] += bool(facts)
            self._active[address] = facts
            try:
                self.done[key] = self.recursion.settled(key, partial(self.summarize, address, facts))
            finally:
                del self._active[address]
        if isinstance(found := self.done[key], Note):
            raise NoSummary(found)
        return found

    def attempt(self, address: int, facts: ArgumentFacts = ()) -> Summary | None:
        try:
            return self.of(address, facts)
        except NoSummary:
            return None

    def entry(self, address: int) -> Summary | None:
        """The summary that a function has as an entry point."""
        return self.under(address, self.entry_targets.get(address, {}))

    def under(self, address: int, targets: Targets) -> Summary | None:
        return self.attempt(address, tuple((root, one_of(targets[root])) for root in sorted(targets)))

    def follow(self, caller: int, callee: int) -> Summary:
        """The summary to apply at a call. Raises NoSummary."""
        if first := self.first:
            if why := first.why_unfollowed(caller, callee):
                raise NoSummary(why)
            is_original = self.reuses_originals and not first.is_inward(caller, callee)
            return self.of(first.origin(callee) if is_original else callee)
        if not self.limits.bottom_up:
            return self._called(callee, ())
        if why := self.unfollowed.get((caller, callee)):
            raise NoSummary(why)
        try:
            summary = self.of(callee)
            is_heavy = summary.weight > self.limits_for(caller).summary_weight and self.graph.size(caller) > _THUNK
            if is_heavy or caller in self._shallow:
                raise NoSummary(Obstacle.SEPARATE.note)
        except NoSummary as missing:
            self.unfollowed[caller, callee] = missing.note
            raise
        return summary

    def specialise(self, caller: int, general: Summary, facts: ArgumentFacts) -> Summary:
        """In place of what `follow` gave, for a call that passes known functions. Raises NoSummary."""
        callee = general.function.address
        if not self.limits.bottom_up:
            return self._called(callee, facts)
        if self.first and not self.first.did_specialise(caller, callee):
            return general
        special = self.attempt(callee, facts)
        return special if special and special.weight <= self.limits.summary_weight else general

    def summarize(self, address: int, facts: ArgumentFacts = ()) -> Summary | Note:
        """Make a summary afresh, or say why there is none."""
        try:
            run, leaving = self._interpret_within_limits(address, facts)
            if self.watch:
                self.watch(run)
                run.replayed.clear()
            summary = extract_summary(run, leaving, facts)
            if summary.weight > self.limits.summary_weight:
                summary = condensed(summary)
        except OverBudget:
            is_limited = self.limits.bottom_up and address not in self._in_full
            return (Obstacle.PAST_FILE_BUDGET if is_limited else Obstacle.PAST_BUDGET).note
        except OutOfTime:
            return Obstacle.OUT_OF_TIME.note
        except Exception as error:
            # In a run over thousands of functions, a failure on one leaves only that one unanalysed.
            if not self.limits.bottom_up or isinstance(error, NoSummary | MemoryError | InputError):
                raise
            return Note(f"{Obstacle.FAILED.text} ({type(error).__name__}: {error})", Obstacle.FAILED)
        if run.work > _WORTH_KEEPING:
            self.kept_runs[address, facts] = run
        else:
            self.kept_runs.pop((address, facts), None)  # that of an earlier round
        return summary

    def interpret(
        self, address: int, facts: ArgumentFacts = (), strict: bool = False, steps: float = inf
    ) -> tuple[Interpreter, State | None]:
        """Run a function, extending its graph for as long as that proves new targets of indirect jumps.

        Each run may take `steps`, and more according to the function's size. Raises OverBudget.
        """
        function = self.program.function(address)
        for _ in range(_MAX_REDISCOVERIES):
            memory = (StrictMemory if strict else Memory)(self.constants, Labels())
            interpreter = Interpreter(function, memory, self, facts)
            if steps < interpreter.budget:
                interpreter.budget = int(min(interpreter.budget, steps + self._steps_for_size(function)))
            leaving = interpreter.run()
            if strict or not interpreter.jumps.missing:
                return interpreter, leaving
            for jump, targets in interpreter.jumps.missing.items():
                function = self.program.add_jump_targets(function, jump, targets)
        raise OverBudget

    def stored_in(self, slot: int) -> Value:
        return held_in(slot, self.constants, self.graph, self.of)

    def shortcuts(self) -> Shortcuts | None:
        if not self.limits.bottom_up:
            return None
        unfollowed = sorted((*edge, why.text) for edge, why in self.unfollowed.items())
        given_up = sorted(at for (at, facts), found in self.done.items() if isinstance(found, Note) and not facts)
        return Shortcuts(tuple(unfollowed), tuple(given_up), tuple(sorted(self.specialised)))

    def callees_left(self, address: int) -> list[int]:
        """Those that are called directly and not yet summarised."""
        return [to for to in self.graph.callees(address) if (to, ()) not in self.done]

    def _called(self, address: int, facts: ArgumentFacts) -> Summary:
        if self._active.get(address) != facts:
            return self.of(address, facts)
        cycle = list(dropwhile(lambda caller: caller != address, self._active))
        return self.recursion.assumed((address, facts), self.program.function(address), cycle)

    def _forget(self, key: SummaryKey) -> None:
        del self.done[key]
        self.kept_runs.pop(key, None)
        self.specialisations[key[0]] -= bool(key[1])

    def _is_at_hand(self, address: int) -> bool:
        """Whether little is left to summarise before a function can be."""

        def needed(caller: int) -> list[int]:
            return [to for to in self.callees_left(caller) if (caller, to) not in self.unfollowed]

        is_unlimited = self.limits.on_demand == inf or not self._in_full.isdisjoint(self._active)
        return is_unlimited or self.graph.is_within(self.limits.on_demand, address, needed)

    def _interpret_within_limits(self, address: int, facts: ArgumentFacts) -> tuple[Interpreter, State | None]:
        """A cipher that is past the limit is tried again with none of its calls followed."""
        run = partial(self.interpret, address, facts, steps=self.limits_for(address).base_steps)
        try:
            return run()
        except OverBudget:
            may_be_cipher = _lookups(self.program.function(address)) >= _CIPHER_LOOKUPS
            if (
                facts
                or self.limits_for(address).base_steps == inf
                or not (may_be_cipher and self.graph.callees(address))
            ):
                raise
        self._shallow.add(address)
        try:
            return run()
        finally:
            self._shallow.remove(address)

    def _steps_for_size(self, function: Function) -> int:
        size = sum(len(block.operations) for block in function.blocks.values())
        return self.limits.steps_per_instruction * size + self.limits.steps_per_lookup * _lookups(function)


def _lookups(function: Function) -> int:
    """The accesses whose address has an index register."""
    code = (operation.instruction for operation in function.operations() if operation.flow is Flow.NEXT)
    return sum(one.memory_index != Register.NONE and one.mnemonic not in (Mnemonic.LEA, Mnemonic.NOP) for one in code)
