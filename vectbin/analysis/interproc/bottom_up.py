"""Summarise a large file on every core, callees first, within the limits of `triage`.

A call that is not followed counts as one of unknown code, so it remains if a secret reaches it. Its callee becomes an
entry point, as do the callees of a function that is given up on, so that what lies below is still hardened.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.interproc import triage
from vectbin.analysis.interproc.call_graph import CallGraph, Edge, levels
from vectbin.analysis.interproc.calls import RECURSIVE, NoSummary
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import ArgumentFacts, Shortcuts, Summary
from vectbin.cfg.jump_tables import JumpTables
from vectbin.cfg.recover import Program
from vectbin.errors import InputError
from vectbin.ir.function import Ending, Function
from vectbin.policy import limits
from vectbin.policy.model import Policy
from vectbin.support import workers

_ON_DEMAND = 4000
"""The instructions that a task may summarise ahead of their turn, to follow a call through a pointer."""
_SMALLEST_BATCH, _LARGEST_BATCH, _BATCHES = 500, 4000, 12
"""In instructions, and the number that a level is split into between those limits."""
_FORKS = 500
"""In a very large file a fork takes longer, so no batch need be less than this part of it."""
_THUNK = 2
"""The instructions of a function that only jumps to another, and so stands for it."""
_COMMON = 4
"""An instruction that occurs this often is lifted once, before the workers start."""


class PackedSummary(NamedTuple):
    """A summary on its way from a worker, with addresses in place of the function and of the callees."""

    address: int
    fields: dict[str, Any] | None
    """None if the function is past its budget."""
    jumps: dict[int, tuple[int, ...]]
    failure: str | None = None


class BottomUpSummarizer(Summarizer):
    past_budget = triage.PAST_BUDGET

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        program.proposals = _NoProposals(program.image)
        self.graph = CallGraph(program, self.linked.library)
        _ = self.linked.readers  # or else each worker would find them again
        self.unfollowed: dict[Edge, str] = {}
        """The calls that count as ones of unknown code, and why."""
        self._heavy: dict[Summary, bool] = {}
        self._shallow: set[int] = set()
        self._failures: dict[int, str] = {}

    def prepare(self, entries: tuple[int, ...], progress: Callable[[int, int], None]) -> tuple[int, ...]:
        """Each round summarises the functions that the last one's calls through pointers turned out to reach."""
        found, seen, pending = set(entries), set(), list(entries)
        while pending:
            self.summarize_all(pending, self._callees_left, progress)
            cut, later = _by_caller(self.unfollowed), set[int]()
            while pending:
                if (address := pending.pop()) not in seen:
                    seen.add(address)
                    summary = self._attempt(address)
                    below = set(cut.get(address, ()) if summary else self.graph.callees(address)) - {address}
                    found |= below
                    below.update(call.callee.function.address for call in (summary.calls if summary else ()))
                    later.update(to for to in below if (to, ()) not in self._done)
                    pending += sorted(below - later)
            pending = sorted(later)
        return tuple(sorted(found))

    def shortcuts(self) -> Shortcuts:
        given_up = sorted(address for (address, _), summary in self._done.items() if summary is None)
        return Shortcuts(tuple(sorted((*edge, why) for edge, why in self.unfollowed.items())), tuple(given_up))

    def follow(self, caller: int, callee: int) -> Summary:
        if why := self.unfollowed.get((caller, callee)):
            raise NoSummary(why)
        try:
            summary = self.of(callee)
            if caller in self._shallow or (self._is_heavy(summary) and self.graph.size(caller) > _THUNK):
                raise NoSummary(triage.SEPARATE)
        except NoSummary as reason:
            self.unfollowed[caller, callee] = str(reason)
            raise
        return summary

    def of(self, address: int, facts: ArgumentFacts = ()) -> Summary:
        """There are no variants: a function whose address is passed is an entry point itself."""
        if self._active and (address, ()) not in self._done and not self._is_at_hand(address):
            raise NoSummary(triage.SEPARATE)
        try:
            return super().of(address)
        except NoSummary as reason:
            raise NoSummary(self._failures.get(address, reason)) from None

    def summarize_all(
        self, roots: Iterable[int], callees: Callable[[int], Iterable[int]], progress: Callable[[int, int], None]
    ) -> None:
        def recovered(address: int) -> Iterable[int]:
            progress(0, len(self.program.xrefs.starts))  # for a large file, this takes a while too
            return callees(address)

        order, closing = levels(roots, recovered, self.graph.calls_through_pointer)
        self._cut(closing)
        size, done = self.graph.size, 0
        total = sum(map(len, order))
        smallest = max(_SMALLEST_BATCH, sum(size(address) for level in order for address in level) // _FORKS)
        self._lift_common(address for level in order for address in level)

        def finished(batch: list[int]) -> None:
            nonlocal done
            progress(done := done + len(batch), total + 1)

        for level in order:
            wanted = [address for address in level if (address, ()) not in self._done]
            done += len(level) - len(wanted)
            limit = min(max(sum(map(size, wanted)) // _BATCHES, smallest), _LARGEST_BATCH)
            for summaries, unfollowed in workers.run_all(self._task, workers.batches(wanted, size, limit), finished):
                self._receive(summaries)
                self.unfollowed |= unfollowed

    def _callees_left(self, address: int) -> list[int]:
        return [to for to in self.graph.callees(address) if (to, ()) not in self._done]

    def _cut(self, closing: Iterable[Edge]) -> None:
        self.unfollowed |= dict.fromkeys(sorted(closing), RECURSIVE)

    def _budget(self, function: Function) -> int:
        return triage.budget(function)

    def _summarize(self, address: int, facts: ArgumentFacts) -> Summary:
        """In a run over thousands of functions, a failure on one leaves that one unanalysed."""
        try:
            return self._deep_or_shallow(address, facts)
        except (OverBudget, NoSummary, MemoryError, InputError):
            raise
        except Exception as error:
            self._failures[address] = f"made vectbin fail ({type(error).__name__}: {error})"
            raise OverBudget from error

    def _deep_or_shallow(self, address: int, facts: ArgumentFacts) -> Summary:
        try:
            return super()._summarize(address, facts)
        except OverBudget:
            if not self.graph.callees(address) or not triage.may_look_up(self.program.function(address)):
                raise
        self._shallow.add(address)
        try:
            return super()._summarize(address, facts)
        finally:
            self._shallow.remove(address)

    def _attempt(self, address: int) -> Summary | None:
        try:
            return self.of(address)
        except NoSummary:
            return None

    def _is_heavy(self, summary: Summary) -> bool:
        if summary not in self._heavy:
            self._heavy[summary] = triage.is_heavy(summary)
        return self._heavy[summary]

    def _is_at_hand(self, address: int) -> bool:
        """Whether little is left to summarise before a function can be."""
        seen, pending, size = {address}, [address], 0
        while pending and size <= _ON_DEMAND:
            caller = pending.pop()
            size += self.graph.size(caller)
            fresh = {to for to in self.graph.callees(caller) if (to, ()) not in self._done} - seen
            seen |= fresh
            pending += [to for to in sorted(fresh) if (caller, to) not in self.unfollowed]
        return size <= _ON_DEMAND

    def _lift_common(self, functions: Iterable[int]) -> None:
        counts: Counter[bytes] = Counter()
        for operation in (op for address in functions for op in self.program.function(address).operations()):
            counts[operation.raw] += 1
            if counts[operation.raw] == _COMMON:
                _ = operation.semantics

    def _task(self, batch: list[int]) -> tuple[list[PackedSummary], dict[Edge, str]]:
        """It takes back what it adds, so that it gives the same in a worker and in this process."""
        start, edges = len(self._done), len(self.unfollowed)
        for address in batch:
            self._attempt(address)
            self.kept_runs.clear()
        cut = {edge: self.unfollowed.pop(edge) for edge in list(islice(self.unfollowed, edges, None))}
        return self._take_back(start), cut

    def _take_back(self, start: int) -> list[PackedSummary]:
        made = (pack(key[0], self._done.pop(key)) for key in list(islice(self._done, start, None)))
        return [packed._replace(failure=self._failures.pop(packed.address, None)) for packed in made]

    def _receive(self, summaries: list[PackedSummary]) -> dict[int, Summary | None]:
        """Two tasks may have made the same summary. If they differ, each one's callers keep their own."""
        own: dict[int, Summary | None] = {}
        for packed in summaries:
            summary = self._unpack(packed, own)
            known = self._done.setdefault((packed.address, ()), summary)
            own[packed.address] = known if known and summary and _is_same(known, summary) else summary
        return own

    def _unpack(self, packed: PackedSummary, own: dict[int, Summary | None]) -> Summary | None:
        address, fields, jumps, failure = packed
        if failure:
            self._failures[address] = failure
        if fields is None:
            return None
        calls = [call._replace(callee=own.get(call.callee) or self.of(call.callee)) for call in fields["calls"]]
        fields.update(function=self._function(address, jumps), calls=calls)
        return Summary(**fields)

    def _function(self, address: int, jumps: dict[int, tuple[int, ...]]) -> Function:
        """With the targets that a worker proved."""
        function = self.program.function(address)
        for jump, targets in jumps.items():
            if jump not in function.block_of or not set(targets) <= set(function.block_of[jump].successors):
                function = self.program.add_jump_targets(function, jump, targets)
        return function


def summarizer_for(program: Program, policy: Policy) -> Summarizer:
    chosen = limits.limits_for(policy, program.image)
    summarizer = BottomUpSummarizer(program) if chosen.bottom_up else Summarizer(program)
    summarizer.limits = chosen
    return summarizer


def recalled(program: Program, shortcuts: Shortcuts | None) -> Summarizer:
    """In place of the first scan, of which an output keeps only this much. It serves to make a `successor`."""
    if shortcuts is None:
        return Summarizer(program)
    first = BottomUpSummarizer(program)
    first.unfollowed = {(caller, callee): why for caller, callee, why in shortcuts.unfollowed}
    first._done = {(address, ()): None for address in shortcuts.given_up}
    return first


class _NoProposals(JumpTables):
    """angr takes longer over a function than the analysis, which has to prove each table anyway."""

    def propose(self, entry: int, regions: Collection[tuple[int, int]], jumps: Collection[int]) -> dict[int, set[int]]:
        return {}


def pack(address: int, summary: Summary | None) -> PackedSummary:
    if summary is None:
        return PackedSummary(address, None, {})
    blocks = (block for block in summary.function.blocks.values() if block.ending is Ending.INDIRECT_JUMP)
    calls = [call._replace(callee=call.callee.function.address) for call in summary.calls]  # type: ignore[arg-type]
    jumps = {block.operations[-1].address: block.successors for block in blocks if block.successors}
    return PackedSummary(address, vars(summary) | {"function": None, "calls": calls}, jumps)


def _is_same(a: Summary, b: Summary) -> bool:
    return (a.labels.sources, a.observed, a.calls) == (b.labels.sources, b.observed, b.calls)


def _by_caller(edges: Iterable[Edge]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for caller, callee in edges:
        found.setdefault(caller, []).append(callee)
    return found
