"""Set up the summarizer for the scan of an original or of its output, and drive it over the entry points."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace
from math import inf

from vectbin.analysis.interproc.bottom_up import Counted, summarize_bottom_up, summarize_levels
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.rescan import check_copies
from vectbin.analysis.interproc.summarize import FirstScan, Summarizer
from vectbin.analysis.interproc.summary import Note, Obstacle, Shortcuts, Summary, SummaryKey, summaries_among
from vectbin.cfg.recover import Program
from vectbin.policy import limits
from vectbin.policy.model import Policy
from vectbin.support.graphs import walk


def summarizer_for(program: Program, policy: Policy) -> Summarizer:
    return Summarizer(program, limits.limits_for(policy, program.image))


def recalled(program: Program, shortcuts: Shortcuts | None) -> Summarizer:
    """In place of the first scan, of which an output keeps only this much. It serves to make a `successor`."""
    if shortcuts is None:
        return Summarizer(program, limits.named_limits(program.image))
    first, obstacles = Summarizer(program, limits.LARGE_FILE), {obstacle.text: obstacle for obstacle in Obstacle}
    first.unfollowed = {(caller, callee): Note(why, obstacles.get(why)) for caller, callee, why in shortcuts.unfollowed}
    first.done = {(address, ()): Obstacle.PAST_FILE_BUDGET.note for address in shortcuts.given_up}
    first.specialised = set(shortcuts.specialised)
    return first


def successor(
    first: Summarizer, program: Program, changed: Collection[int], origin: Callable[[int], int]
) -> Summarizer:
    """One for the hardened file. `origin` gives the function that an address is a copy of, or else the address."""
    if not first.limits.bottom_up:
        second = Summarizer(program, first.limits)
        second.done |= _unaffected(first.done, changed)
        second.done |= {key: found for key, found in first.done.items() if found == Obstacle.OUT_OF_TIME.note}
        return second
    # A copy takes more steps than its original, and the first scan has settled which calls are followed.
    lifted = replace(first.limits, base_steps=inf, summary_weight=inf, on_demand=inf)
    scan = FirstScan(first.program.image, first.done, first.unfollowed, first.specialised, changed, origin)
    second = Summarizer(program, lifted, scan)
    second.done |= {key: found for key, found in first.done.items() if isinstance(found, Note)}
    return second


def summarize_entries(summarizer: Summarizer, entries: tuple[int, ...], progress: Counted) -> tuple[int, ...]:
    """Returns the entry points, with any that must be added for the calls that are not followed."""
    first = summarizer.first
    if not summarizer.limits.bottom_up:
        for done, address in enumerate(entries):
            progress(done, len(entries))
            summarizer.attempt(address)
        return entries
    _ = summarizer.linked.readers  # or else each worker would find them again
    if first is None:
        return summarize_bottom_up(summarizer, entries, progress)
    # A watcher sees more than the first scan did, and a recalled first scan has no summaries to reuse.
    if summarizer.watch or not summaries_among(first.done):
        _summarize_again(summarizer, first, entries, progress)
    else:
        check_copies(summarizer, first, entries, progress)
    return entries


def _summarize_again(summarizer: Summarizer, first: FirstScan, entries: tuple[int, ...], progress: Counted) -> None:
    def callees(address: int) -> list[int]:
        before = first.done.get((first.origin(address), ()))
        followed = (call.callee.function.address for call in before.calls) if isinstance(before, Summary) else ()
        left = (to for to in {*summarizer.graph.callees(address), *followed} if (to, ()) not in summarizer.done)
        return sorted(to for to in left if not first.why_unfollowed(address, to))

    summarizer.done |= _unaffected(first.done, first.changed)
    summarize_levels(summarizer, [entry for entry in entries if (entry, ()) not in summarizer.done], callees, progress)


def _unaffected(done: Mapping[SummaryKey, Summary | Note], changed: Container[int]) -> dict[SummaryKey, Summary]:
    """The summaries that lead to no `changed` function."""
    summaries, callers = summaries_among(done), defaultdict[Summary, list[Summary]](list)
    for summary in (reached := callers_first(summaries.values())):
        for call in summary.all_calls:
            callers[call.callee].append(summary)
    stale = set(walk((summary for summary in reached if summary.function.address in changed), callers.__getitem__))
    return {key: summary for key, summary in summaries.items() if summary not in stale}
