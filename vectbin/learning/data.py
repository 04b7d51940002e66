"""Which of a function's inputs are data, and so are secret once they are in doubt. The others are bookkeeping."""

from collections.abc import Iterator

from vectbin.analysis.domain.labels import Source, either, union
from vectbin.analysis.domain.place_names import by_value
from vectbin.analysis.interproc.summary import Summary, is_bookkeeping
from vectbin.analysis.taint.arity import doubtful
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.writers import Writers
from vectbin.learning.shadow import WORD
from vectbin.policy.model import Argument


def takes_data(summary: Summary, load: int, writers: Writers) -> bool:
    """Whether a load reads more than a pointer, a length or a mode."""
    sources = (source for _, source in summary.labels.among(either(summary.carried.get(load, 0))))
    read = (source for source in sources if source.kind in ("field", "span", "reach"))
    return any(not is_bookkeeping(summary, x) or _is_element(summary, x, writers) for x in read)


def _is_element(summary: Summary, source: Source, writers: Writers) -> bool:
    """Whether it looks like a mode, and no function sets it as a field."""
    if not summary.labels.existing(source) & claims_of(summary).modes:
        return False
    writes = writers.of(summary.function.address, source.root, source.start, source.stop)
    return not any(write.is_fixed and write.stop - write.start <= WORD for write in writes)


def data_arguments(summary: Summary) -> Iterator[Argument]:
    """Those passed by value that it computes with or keeps. One that it only passes on is mostly a pointer."""
    claims, uses = claims_of(summary), summary.uses
    kept = union(value.labels for _, start, stop, value in summary.stores() if stop - start < WORD)
    data = claims.values & ~(claims.public | doubtful(summary)) & (uses.computed | uses.index | kept)
    indices = (by_value(source) for _, source in summary.labels.among(data))
    return (Argument(summary.function.address, index) for index in indices if index is not None and index >= 0)
