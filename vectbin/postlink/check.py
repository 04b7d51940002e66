"""The second scan's view of the channels. It shows each replacement to be safe, from the bytes of the output."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import cast

from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.elf.image import Image
from vectbin.emit.link import Output
from vectbin.ir.instruction import MAX_LENGTH, Flow, Operation
from vectbin.options import Channels
from vectbin.postlink import solver
from vectbin.postlink.exposure import REPLACEMENT_DEPTH, ChannelKind, Exposure, candidates, prune
from vectbin.postlink.linked import decode_span


def blinding(output: Output) -> dict[int, int]:
    """For `Program.skips`. It leaves no trace in memory, but its values would blur the analysis."""
    return {start: end for start, end, _, mark in output.marks if "blinding" in mark.tags}


def unsafe_findings(
    analysis: Analysis, exposures: Sequence[Exposure], output: Output, channels: Channels
) -> Iterator[Finding]:
    """With the kind as their channel. An instruction that the first scan pruned or emptied is taken at its tag."""
    windows = _Windows(analysis.summarizer.program.image, output)
    marks = ((exposure, output.mark_at(exposure.operation.address)) for exposure in exposures)
    doubtful = [exposure for exposure, at in marks if not at or at[1].tags.isdisjoint(("pruned", "emptied"))]
    prune(analysis, doubtful, windows.before)
    for exposure in doubtful:
        yield from (replace(exposure.finding(kind), channel=cast(Channel, kind)) for kind in exposure.open)
    # The analysis skipped the blinding, so all that it handles counts as secret.
    for start, end, function, mark in output.marks:
        for operation in windows.decoded(range(start, end)) if "blinding" in mark.tags else ():
            for kind in candidates(operation, channels):
                if not _is_safe(windows, operation, kind):
                    yield Finding(function, operation.address, cast(Channel, kind))


def _is_safe(windows: "_Windows", operation: Operation, kind: ChannelKind) -> bool:
    if kind == "doit":
        return operation.semantics.mask is not None  # the store that it blinds has the same mask
    before = windows.before(operation.address) or ()
    if kind == "silent-store":
        question = solver.about_store(windows.image, before, operation, REPLACEMENT_DEPTH)
    else:
        question = solver.about_operands(windows.image, before, operation, REPLACEMENT_DEPTH, (True, True))
    return question is not None and solver.answer(question) == "safe"


class _Windows:
    """The real instructions of each replacement."""

    def __init__(self, image: Image, output: Output) -> None:
        self.image = image
        self._spans: list[range] = []
        for start, end, _, mark in output.marks:
            if "replacement start" in mark.tags:
                self._spans.append(range(start, end))
            elif "replaced" in mark.tags and self._spans and self._spans[-1].stop == start:
                self._spans[-1] = range(self._spans[-1].start, end)
        self.decoded = lru_cache(maxsize=2)(self._decode)

    def before(self, address: int) -> list[Operation] | None:
        """The straight-line part of its replacement that leads to it, if it is in one."""
        position = bisect_right(self._spans, address, key=lambda span: span.start) - 1
        if position < 0 or address not in self._spans[position]:
            return None
        operations = self.decoded(self._spans[position])
        jumps = (op for op in operations if op.flow is not Flow.NEXT)
        start = max((at for op in jumps for at in (op.end, op.target or 0) if at <= address), default=0)
        return [operation for operation in operations if start <= operation.address < address]

    def _decode(self, span: range) -> list[Operation]:
        return list(decode_span(lambda at: Operation(at, self.image.read(at, MAX_LENGTH)), span))
