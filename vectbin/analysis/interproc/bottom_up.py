"""Drive a summarizer over a large file on every core, callees first.

A call that is not followed counts as one of unknown code, so it remains if a secret reaches it. Its callee becomes an
entry point, as do the callees of a function that is given up on, so that what lies below is still hardened.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sized
from dataclasses import fields
from itertools import islice
from typing import Any, NamedTuple

from vectbin.analysis.interproc.call_graph import Edge, levels
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import FollowedCall, Note, Obstacle, Summary, SummaryKey, summaries_among
from vectbin.cache.results import OFF, Cache
from vectbin.cfg.recover import Program
from vectbin.ir.function import Ending
from vectbin.ir.structure import reachable
from vectbin.support import workers

Counted = Callable[[int, int], None]
"""It is told how much is done, and of how much."""

_SMALLEST_BATCH, _LARGEST_BATCH, _BATCHES = 500, 4000, 12
"""In instructions, and the number that a level is split into between those limits."""
_FORKS = 500
"""In a very large file a fork takes longer, so no batch need be less than this part of it."""
_COMMON = 4
"""An instruction that occurs this often is lifted once, before the workers start."""


class PackedSummary(NamedTuple):
    """A summary on its way from a worker, without its function and with keys in place of its callees."""

    key: SummaryKey
    fields: dict[str, Any] | Note
    jumps: dict[int, tuple[int, ...]]
    """The targets that the worker proved."""


def summarize_bottom_up(summarizer: Summarizer, entries: Iterable[int], progress: Counted) -> tuple[int, ...]:
    """Returns the entry points, with those that must be added for the calls that are not followed.

    Each round summarises the functions that the last one's calls through pointers turned out to reach.
    """
    found, pending = set(entries), list(entries)
    cache = summarizer.cache.under("summaries", summarizer.limits, summarizer.premises, pending)
    while pending:
        summarize_levels(summarizer, pending, summarizer.callees_left, progress, cache)
        followed, cut = _calls(summarizer)
        reached = reachable(found, {caller: followed[caller] | cut[caller] for caller in followed.keys() | cut})
        found.update(*(cut[caller] - {caller} for caller in reached))
        pending = sorted(address for address in reached if (address, ()) not in summarizer.done)
    for (caller, _), summary in summaries_among(summarizer.done).items():
        summarizer.specialised.update((caller, x.callee.function.address) for x in summary.calls if x.callee.facts)
    return tuple(sorted(found))


def _calls(summarizer: Summarizer) -> tuple[dict[int, set[int]], dict[int, set[int]]]:
    """For each function that is done, the callees that were followed and those that were not."""
    followed, cut = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    for caller, callee in summarizer.unfollowed:
        cut[caller].add(callee)
    for (caller, facts), summary in summarizer.done.items():
        if isinstance(summary, Summary):
            followed[caller].update(call.callee.function.address for call in summary.calls)
        elif not facts:
            cut[caller] = set(summarizer.graph.callees(caller))
    return followed, cut


def summarize_levels(
    summarizer: Summarizer,
    roots: Iterable[int],
    callees: Callable[[int], Iterable[int]],
    progress: Counted,
    cache: Cache = OFF,
) -> None:
    program, size = summarizer.program, summarizer.graph.size

    def recovered(address: int) -> Iterable[int]:
        progress(0, len(program.xrefs.starts))  # for a large file, this takes a while too
        return callees(address)

    order, closing = levels(roots, recovered, summarizer.graph.calls_through_pointer)
    summarizer.unfollowed |= dict.fromkeys(sorted(closing), Obstacle.RECURSIVE.note)
    functions = [address for level in order for address in level]
    finished = counter(progress, len(functions))
    smallest = max(_SMALLEST_BATCH, sum(map(size, functions)) // _FORKS)
    _lift_common(program, functions)

    def task(batch: list[int]) -> tuple[list[PackedSummary], dict[Edge, Note]]:
        start, edges = len(summarizer.done), len(summarizer.unfollowed)
        for address in batch:
            summarizer.attempt(address)
            summarizer.kept_runs.clear()
        cut = {edge: summarizer.unfollowed.pop(edge) for edge in list(islice(summarizer.unfollowed, edges, None))}
        return take_back(summarizer, start), cut

    for level in order:
        wanted = [address for address in level if (address, ()) not in summarizer.done]
        finished(set(level).difference(wanted))
        limit = min(max(sum(map(size, wanted)) // _BATCHES, smallest), _LARGEST_BATCH)
        batches = workers.batches(wanted, size, limit)
        for summaries, unfollowed in cache.under(summarizer.revision).run_all(task, batches, finished):
            receive(summarizer, summaries)
            summarizer.unfollowed |= unfollowed


def counter(progress: Counted, total: int) -> Callable[[Sized], None]:
    """To be called with each batch that is done."""
    done = 0

    def finished(batch: Sized) -> None:
        nonlocal done
        progress(done := done + len(batch), total + 1)

    return finished


def take_back(summarizer: Summarizer, start: int) -> list[PackedSummary]:
    """Remove all but the first `start` summaries, so that a task gives the same in a worker and in this process."""
    keys = list(islice(summarizer.done, start, None))
    summarizer.specialisations.subtract(address for address, facts in keys if facts)
    return [pack(key, summarizer.done.pop(key)) for key in keys]


def receive(summarizer: Summarizer, summaries: Iterable[PackedSummary]) -> dict[SummaryKey, Summary]:
    """Two tasks may have made the same summary. If they differ, each one's callers keep their own."""
    own: dict[SummaryKey, Summary] = {}
    for packed in summaries:
        made = unpack(summarizer, packed, own)
        address, facts = packed.key
        summarizer.specialisations[address] += bool(facts) and packed.key not in summarizer.done
        known = summarizer.done.setdefault(packed.key, made)
        if isinstance(made, Summary):
            own[packed.key] = known if isinstance(known, Summary) and _is_same(known, made) else made
    return own


def pack(key: SummaryKey, summary: Summary | Note) -> PackedSummary:
    if isinstance(summary, Note):
        return PackedSummary(key, summary, {})
    blocks = (block for block in summary.function.blocks.values() if block.ending is Ending.INDIRECT_JUMP)
    jumps = {block.operations[-1].address: block.successors for block in blocks if block.successors}
    kept = {field.name: getattr(summary, field.name) for field in fields(summary) if field.name != "function"}
    calls = [(at, (callee.function.address, callee.facts), *rest) for at, callee, *rest in summary.calls]
    return PackedSummary(key, kept | {"calls": calls}, jumps)


def unpack(summarizer: Summarizer, packed: PackedSummary, own: dict[SummaryKey, Summary]) -> Summary | Note:
    """`own` has the summaries that came from the same task."""
    (address, _), kept, jumps = packed
    if isinstance(kept, Note):
        return kept
    kept["calls"] = [FollowedCall(at, own.get(key) or summarizer.of(*key), *rest) for at, key, *rest in kept["calls"]]
    function = summarizer.program.function(address)
    for jump, targets in jumps.items():
        if jump not in function.block_of or not set(targets) <= set(function.block_of[jump].successors):
            function = summarizer.program.add_jump_targets(function, jump, targets)
    return Summary(function, **kept)


def _is_same(a: Summary, b: Summary) -> bool:
    return (a.labels.sources, a.observed, a.calls) == (b.labels.sources, b.observed, b.calls)


def _lift_common(program: Program, functions: Iterable[int]) -> None:
    counts: Counter[bytes] = Counter()
    for operation in (op for address in functions for op in program.function(address).operations()):
        counts[operation.raw] += 1
        if counts[operation.raw] == _COMMON:
            _ = operation.semantics
