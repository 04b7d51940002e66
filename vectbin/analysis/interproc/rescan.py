"""The second scan of a large file, which runs only the copies again.

A copy computes what its original did, so its callers keep the original's summary as a proxy. The proxy calls the copy,
which is thereby checked against the secrets that reach the original. An input that the original did not let an observer
see counts as secret, since the first scan never asked, unless it is a variable that only the added code has.
"""

from copy import copy
from dataclasses import replace

from vectbin.analysis.domain.labels import UNIDENTIFIED, Labels, Source
from vectbin.analysis.domain.roots import GLOBALS
from vectbin.analysis.interproc.bottom_up import Counted, PackedSummary, counter, pack, receive, take_back, unpack
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summarize import FirstScan, Summarizer
from vectbin.analysis.interproc.summary import FollowedCall, Note, Summary, summaries_among
from vectbin.elf.image import Image
from vectbin.support import workers

_BATCH_STEPS = 5000


def check_copies(summarizer: Summarizer, first: FirstScan, entries: tuple[int, ...], progress: Counted) -> None:
    summarizer.reuses_originals = True
    proxies = _take_over(summarizer, first, {first.origin(entry): entry for entry in entries})

    def task(batch: list[int]) -> tuple[list[PackedSummary], list[PackedSummary]]:
        start, checked = len(summarizer.done), []
        for key in ((proxies[number].function.address, proxies[number].facts) for number in batch):
            checked.append(pack(key, summarizer.summarize(*key)))
            summarizer.kept_runs.clear()
        return take_back(summarizer, start), checked

    finished = counter(progress, len(proxies))
    batches = workers.batches(range(len(proxies)), lambda number: proxies[number].work, _BATCH_STEPS)
    results = summarizer.cache.under("copies", summarizer.premises, summarizer.revision).run_all(
        task, batches, finished
    )
    for batch, (others, checked) in zip(batches, results, strict=True):
        own = receive(summarizer, others)
        for number, packed in zip(batch, checked, strict=True):
            _lead_to(proxies[number], unpack(summarizer, packed, own), first.image)


def _take_over(summarizer: Summarizer, first: FirstScan, moved: dict[int, int]) -> list[Summary]:
    """Take over the first scan's summaries, and return the proxies. `moved` has each entry point's new address."""
    made: dict[Summary, Summary] = {}
    originals = summaries_among(first.done)
    for old in reversed(callers_first(originals.values())):
        address = old.function.address
        if address in first.changed:
            function = summarizer.program.function(moved.get(address, address))
            made[old] = replace(old, function=function, observed={}, notes={}, calls=[], assumptions=[])
        else:
            made[old] = replace(old, calls=[call._replace(callee=made[call.callee]) for call in old.calls])
    for (address, facts), old in originals.items():
        summarizer.done[address, facts] = summarizer.done[made[old].function.address, facts] = made[old]
    changed = (old for old in made if old.function.address in first.changed)
    return [made[old] for old in sorted(changed, key=lambda old: old.function.address)]


def _lead_to(proxy: Summary, new: Summary | Note, original: Image) -> None:
    """Make the proxy call the new code with its own inputs."""
    labels = proxy.labels = copy(proxy.labels)
    address, secret = proxy.function.address, labels.extended(UNIDENTIFIED)  # which is always secret
    if isinstance(new, Note):
        proxy.observed[address, "unanalysed"] = secret
        proxy.notes[address] = Note("its copy is past the budget of the second scan")
        return
    shown = ((bit, source) for bit, source in new.labels.among(new.relevant) if not _is_added(source, original))
    passed = {bit: _counterparts(source, labels, proxy.relevant) or secret for bit, source in shown}
    proxy.calls.append(FollowedCall(address, new, passed, ()))


def _is_added(source: Source, original: Image) -> bool:
    """Whether it is a variable of the added code, or lies behind one, as the flag that there is one thread does."""
    first, *behind = source.root.lineage()
    is_variable = first == GLOBALS and source.kind == "field" and not (behind and behind[0].is_many)
    return is_variable and original.segment_at(behind[0].key if behind else source.start) is None


def _counterparts(source: Source, labels: Labels, known: int) -> int:
    """The labels among `known` that stand for the same input, or for some of its bytes."""
    if same := labels.existing(source):
        return labels.settled(same) & known
    others = labels.among(known) if source.kind != "register" else ()
    return sum(bit for bit, x in others if x.root == source.root and x.start < source.stop and source.start < x.stop)
