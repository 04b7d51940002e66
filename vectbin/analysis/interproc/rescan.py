"""The second scan of a large file, which runs only the copies again.

A copy computes what its original did, so its callers keep the original's summary as a proxy. The proxy calls the copy,
which is thereby checked against the secrets that reach the original. An input that the original did not let an observer
see counts as secret, since the first scan never asked.
"""

from collections import defaultdict
from copy import copy
from dataclasses import replace

from vectbin.analysis.domain.labels import Labels, Source, positions
from vectbin.analysis.interproc.bottom_up import Counted, PackedSummary, pack, receive, take_back, unpack
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summarize import FirstScan, Summarizer
from vectbin.analysis.interproc.summary import FollowedCall, Note, Summary, summaries_among
from vectbin.support import workers

_BATCH_STEPS = 5000


def check_copies(summarizer: Summarizer, first: FirstScan, entries: tuple[int, ...], progress: Counted) -> None:
    summarizer.reuses_originals = True
    moved = {first.origin(entry): entry for entry in entries}
    proxies, done = _take_over(summarizer, first, moved), 0

    def task(batch: list[int]) -> tuple[list[PackedSummary], list[PackedSummary]]:
        start, checked = len(summarizer.done), []
        for address in (moved.get(address, address) for address in batch):
            checked.append(pack((address, ()), summarizer.summarize(address)))
            summarizer.kept_runs.clear()
        return take_back(summarizer, start), checked

    def finished(batch: list[int]) -> None:
        nonlocal done
        progress(done := done + len(batch), len(proxies) + 1)

    batches = workers.batches(sorted(proxies), lambda at: proxies[at][0].work, _BATCH_STEPS)
    for batch, (others, checked) in zip(batches, workers.run_all(task, batches, finished), strict=True):
        own = receive(summarizer, others)
        for address, packed in zip(batch, checked, strict=True):
            new = unpack(summarizer, packed, own)
            for proxy in proxies[address]:
                _lead_to(proxy, new)


def _take_over(summarizer: Summarizer, first: FirstScan, moved: dict[int, int]) -> dict[int, list[Summary]]:
    """Take over the first scan's summaries, and return the proxies. `moved` has each entry point's new address."""
    made: dict[Summary, Summary] = {}
    proxies: dict[int, list[Summary]] = defaultdict(list)
    originals = summaries_among(first.done)
    for old in reversed(callers_first(originals.values())):
        address = old.function.address
        if address in first.changed:
            function = summarizer.program.function(moved.get(address, address))
            made[old] = replace(old, function=function, observed={}, notes={}, calls=[], assumptions=[])
            proxies[address].append(made[old])
        else:
            made[old] = replace(old, calls=[call._replace(callee=made[call.callee]) for call in old.calls])
    summarizer.done |= {key: made[old] for key, old in originals.items()}
    summarizer.done |= {(new, ()): summarizer.done[old, ()] for old, new in moved.items() if old in proxies}
    return proxies


def _lead_to(proxy: Summary, new: Summary | Note) -> None:
    """Make the proxy call the new code with its own inputs."""
    labels = proxy.labels = copy(proxy.labels)
    address, secret = proxy.function.address, labels.extended(Source("unknown"))  # which is always secret
    if isinstance(new, Note):
        proxy.observed[address, "unanalysed"] = secret
        proxy.notes[address] = Note("its copy is past the budget of the second scan")
        return
    passed = {
        1 << position: _counterparts(new.labels.sources[position // 2], labels, proxy.relevant) or secret
        for position in positions(new.relevant)
    }
    proxy.calls.append(FollowedCall(address, new, passed, ()))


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
