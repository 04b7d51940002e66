"""The code around a site in the input, and the code that stands for it in the output, as Capstone reads that."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from iced_x86 import Decoder

from vectbin.elf.headers import Headers
from vectbin.emit.disassembly import disassemble
from vectbin.ir.instruction import MAX_LENGTH, Operation
from vectbin.record.model import RecordedVariant, Stretch

_AROUND = 4
_MAX_DISTANCE = 1 << 16
"""From a function's start to a site whose predecessors are shown."""
_MAX_LINES = 40
_MAX_COPY, _MAX_COPIES = 128 << 10, 1 << 20
"""The bytes of a function that is shown whole, and of all of them."""


@dataclass(frozen=True, eq=False)
class Excerpt:
    lines: list[tuple[int, str]]
    """The address and text of each instruction."""
    omitted: int = 0
    """The bytes that follow."""


class After(NamedTuple):
    target: str
    listing: Excerpt
    ranges: list[tuple[int, int]]
    """Those that stand for the site."""


class Listings:
    def __init__(
        self, original: bytes, hardened: bytes | None = None, variants: Sequence[RecordedVariant] = ()
    ) -> None:
        self._original = Headers(original)
        self._hardened = Headers(hardened) if hardened else self._original
        self._variants = variants
        self._by_file: Mapping[str, Listings] = {}
        """In a run on several files, those of each."""
        self._copies: dict[tuple[str, int], Excerpt | None] = {}
        self._budget = _MAX_COPIES
        self._starts: dict[int, list[int]] = {}
        """The instructions of each function, as far as its sites have needed."""

    @staticmethod
    def joined(by_file: Mapping[str, "Listings"]) -> "Listings":
        first = next(iter(by_file.values()))
        first._by_file = by_file
        return first

    def of(self, file: str | None) -> "Listings":
        """Those for the file of a site."""
        return self._by_file.get(file or "", self)

    def before(self, function: int | None, address: int) -> Excerpt:
        """Only decoding from the function's start tells where the earlier instructions begin."""
        is_near = function is not None and 0 < address - function < _MAX_DISTANCE
        starts = self._instruction_starts(function or 0, address) if is_near else []
        position = bisect_left(starts, address)
        earlier = starts[max(position - _AROUND, 0) : position] if starts[position : position + 1] == [address] else []
        lines: list[tuple[int, str]] = []
        at = min([*earlier, address])
        while len(lines) <= len(earlier) + _AROUND and (code := self._original.read(at, MAX_LENGTH)):
            operation = Operation(at, code)
            lines.append((at, operation.text))
            at = max(operation.end, at + 1)
        return Excerpt(lines)

    def after(self, function: int | None, address: int) -> Iterator[After]:
        """Sites share sweeps, so each is shown within its whole function for as long as the budget lasts."""
        for variant in self._variants:
            own = variant.code_for(address)
            ranges = [(stretch.start, stretch.end) for stretch in own]
            key = (variant.target, own[0].function if own else function or 0)
            if key not in self._copies:
                whole = variant.copy_of(key[1])
                size = sum(stretch.end - stretch.start for stretch in whole)
                fits = 0 < size <= min(_MAX_COPY, self._budget)
                self._budget -= size * fits
                self._copies[key] = self._listing(whole, None) if fits else None
            yield After(variant.target, self._copies[key] or self._listing(own, _MAX_LINES), ranges)

    def _listing(self, stretches: Sequence[Stretch], limit: int | None) -> Excerpt:
        decoded = (
            one for x in stretches for one in disassemble(self._hardened.read(x.start, x.end - x.start), x.start)
        )
        shown = list(islice(decoded, limit))
        omitted = sum(stretch.end - stretch.start for stretch in stretches) - sum(size for _, size, _ in shown)
        return Excerpt([(at, text) for at, _, text in shown], omitted)

    def _instruction_starts(self, function: int, last: int) -> list[int]:
        starts = self._starts.setdefault(function, [function])
        if starts[-1] < last:
            code = self._original.read(starts[-1], last - starts[-1] + MAX_LENGTH)
            following = (instruction.next_ip for instruction in Decoder(64, code, ip=starts[-1]))
            starts += takewhile(lambda start: start <= last, following)
        return starts
