"""The second scan of a large file. It follows the calls that the first did, so that the two can be compared.

A copy computes what its original did, so its callers keep the original's summary, and only the copies are run again.
Each is checked against the secrets that reach the original. An input that the original did not let an observer see
counts as secret, since the first scan never asked.
"""

from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import replace

from vectbin.analysis.domain.labels import Labels, OverBudget, Source, positions
from vectbin.analysis.interproc.bottom_up import BottomUpSummarizer, PackedSummary, pack
from vectbin.analysis.interproc.call_graph import Edge
from vectbin.analysis.interproc.calls import NoSummary
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import FollowedCall, Summary, callers_first
from vectbin.cfg.recover import Program
from vectbin.ir.function import Function
from vectbin.support import workers

_BATCH_STEPS = 5000
_UNKNOWN = Source("unknown")
"""It is always secret."""


def successor(
    first: Summarizer, program: Program, changed: Collection[int], origin: Callable[[int], int]
) -> Summarizer:
    """One for the hardened file. `origin` gives the function that an address is a copy of, or else the address."""
    if isinstance(first, BottomUpSummarizer):
        return Rescan(program, first, changed, origin)
    summarizer = Summarizer(program)
    summarizer.adopt(first, changed)
    return summarizer


class Rescan(BottomUpSummarizer):
    def __init__(
        self, program: Program, first: BottomUpSummarizer, changed: Collection[int], origin: Callable[[int], int]
    ) -> None:
        super().__init__(program)
        self._first, self._changed, self._origin = first, changed, origin
        self._in_full = False
        self._done |= {key: None for key, summary in first._done.items() if summary is None}

    def prepare(self, entries: tuple[int, ...], progress: Callable[[int, int], None]) -> tuple[int, ...]:
        # A watcher sees more than the first scan did, and a recalled first scan has no summaries to stand in.
        self._in_full = bool(self.watch) or not any(self._first._done.values())
        if self._in_full:
            self.adopt(self._first, self._changed)
            self.summarize_all((entry for entry in entries if (entry, ()) not in self._done), self._callees, progress)
        else:
            self._check_copies({self._origin(entry): entry for entry in entries}, progress)
        return entries

    def follow(self, caller: int, callee: int) -> Summary:
        if why := self._why_not(caller, callee):
            raise NoSummary(why)
        return self.of(callee if self._in_full or self._is_inward(caller, callee) else self._origin(callee))

    def _check_copies(self, entries: dict[int, int], progress: Callable[[int, int], None]) -> None:
        """`entries` gives the new address of each entry point."""
        stand_ins = self._stand_ins(entries)
        done = 0

        def task(batch: list[int]) -> tuple[list[PackedSummary], list[PackedSummary]]:
            start = len(self._done)
            checked = [self._check(entries.get(address, address)) for address in batch]
            return self._take_back(start), checked

        def finished(batch: list[int]) -> None:
            nonlocal done
            progress(done := done + len(batch), len(stand_ins) + 1)

        batches = workers.batches(sorted(stand_ins), lambda at: stand_ins[at][0].work, _BATCH_STEPS)
        for batch, (others, checked) in zip(batches, workers.run_all(task, batches, finished), strict=True):
            own = self._receive(others)
            for address, packed in zip(batch, checked, strict=True):
                new = self._unpack(packed, own)
                for stand_in in stand_ins[address]:
                    _lead_to(stand_in, new)

    def _stand_ins(self, entries: dict[int, int]) -> dict[int, list[Summary]]:
        """Take over the first scan's summaries. Returns those of the changed functions, less their sites."""
        made: dict[Summary, Summary] = {}
        stand_ins: dict[int, list[Summary]] = {}
        for old in reversed(callers_first(filter(None, self._first._done.values()))):
            address = old.function.address
            if address in self._changed:
                function = self.program.function(entries.get(address, address))
                made[old] = replace(old, function=function, observed={}, notes={}, calls=[], assumptions=[])
                stand_ins.setdefault(address, []).append(made[old])
            else:
                made[old] = replace(old, calls=[call._replace(callee=made[call.callee]) for call in old.calls])
        self._done |= {key: made[old] for key, old in self._first._done.items() if old}
        self._done |= {(new, ()): self._done[old, ()] for old, new in entries.items() if old in stand_ins}
        return stand_ins

    def _check(self, address: int) -> PackedSummary:
        try:
            return pack(address, self._summarize(address, ()))
        except OverBudget:
            return pack(address, None)
        finally:
            self.kept_runs.clear()

    def _is_inward(self, caller: int, callee: int) -> bool:
        """Whether it is a step from a function's entry into a copy of it."""
        return caller != callee != self._origin(callee) == self._origin(caller)

    def _why_not(self, caller: int, callee: int) -> str | None:
        edge = (self._origin(caller), self._origin(callee))
        return None if self._is_inward(caller, callee) else self._first.unfollowed.get(edge)

    def _callees(self, address: int) -> list[int]:
        before = self._first._done.get((self._origin(address), ()))
        callees = {*self.graph.callees(address), *(c.callee.function.address for c in (before.calls if before else ()))}
        return [to for to in sorted(callees) if (to, ()) not in self._done and not self._why_not(address, to)]

    def _cut(self, closing: Iterable[Edge]) -> None:
        pass

    def _budget(self, function: Function) -> int:
        return Summarizer._budget(self, function)

    def _is_at_hand(self, address: int) -> bool:
        return True


def _lead_to(stand_in: Summary, new: Summary | None) -> None:
    """Make the stand-in call the new code with its own inputs."""
    labels = stand_in.labels = copy(stand_in.labels)
    address, secret = stand_in.function.address, labels.extended(_UNKNOWN)
    if new is None:
        stand_in.observed[address, "unanalysed"] = secret
        stand_in.notes[address] = "its copy is past the budget of the second scan"
        return
    passed = {
        1 << position: _counterparts(new.labels.sources[position // 2], labels, stand_in.relevant) or secret
        for position in positions(new.relevant)
    }
    stand_in.calls.append(FollowedCall(address, new, passed, ()))


def _counterparts(source: Source, labels: Labels, known: int) -> int:
    """The labels among `known` that stand for the same input, or for some of its bytes."""
    if same := labels.existing(source):
        return same & known
    found = 0
    for position in positions(known) if source.kind != "register" else ():
        other = labels.sources[position // 2]
        if other.root == source.root and other.start < source.stop and source.start < other.stop:
            found |= 1 << position
    return found
