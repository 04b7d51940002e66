"""The second scan's view of the channels. It shows each replacement to be safe, from the bytes of the output."""

from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import cast

from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.jump_tables import JumpTables
from vectbin.cfg.recover import Program
from vectbin.elf.image import Image
from vectbin.emit.link import Output
from vectbin.ir.instruction import MAX_LENGTH, Flow, Operation
from vectbin.options import Channels
from vectbin.postlink import solver
from vectbin.postlink.exposure import REPLACEMENT_DEPTH, ChannelKind, Exposure, candidates, prune
from vectbin.postlink.linked import decode_span

_NOP = b"\x90"


class Unblinded(Program):
    """The file without its blinding. That leaves no trace in memory, but its values would blur the analysis."""

    def __init__(self, image: Image, output: Output, dead_ends: Container[int], proposals: JumpTables | None) -> None:
        self._skips = {start: end for start, end, _, mark in output.marks if "blinding" in mark.tags}
        super().__init__(image, dead_ends, proposals)

    def operation(self, address: int) -> Operation:
        if address in self._skips and address not in self._operations:
            self._operations[address] = Operation(address, _NOP)
            self._operations[address].end = self._skips[address]
        return super().operation(address)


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
        for operation in windows.decoded(start, end) if "blinding" in mark.tags else ():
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
        self._spans: list[tuple[int, int]] = []
        for start, end, _, mark in output.marks:
            if "replacement start" in mark.tags:
                self._spans.append((start, end))
            elif "replaced" in mark.tags and self._spans and self._spans[-1][1] == start:
                self._spans[-1] = self._spans[-1][0], end
        self._span, self._operations = (0, 0), list[Operation]()

    def decoded(self, start: int, end: int) -> list[Operation]:
        self._enter(start)
        return [operation for operation in self._operations if start <= operation.address < end]

    def before(self, address: int) -> list[Operation] | None:
        if not self._enter(address):
            return None
        jumps = (op for op in self._operations if op.flow is not Flow.NEXT)
        start = max((at for op in jumps for at in (op.end, op.target or 0) if at <= address), default=0)
        return [operation for operation in self._operations if start <= operation.address < address]

    def _decode(self, address: int) -> Operation:
        return Operation(address, self.image.read(address, MAX_LENGTH))

    def _enter(self, address: int) -> bool:
        position = bisect_right(self._spans, address, key=lambda span: span[0]) - 1
        if position < 0 or address >= self._spans[position][1]:
            return False
        if self._span != self._spans[position]:
            self._span = self._spans[position]
            self._operations = list(decode_span(self._decode, range(*self._span)))
        return True
