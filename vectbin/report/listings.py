"""The code around a site in the input, and the code that stands for it in the output."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from iced_x86 import Decoder

from vectbin.elf.headers import Headers
from vectbin.program.operation import MAX_LENGTH, Operation
from vectbin.record.model import Variant

_AROUND = 4
_MAX_DISTANCE = 1 << 16
"""From a function's start to a site whose predecessors are shown."""
_MAX_LINES = 100


class Listing(NamedTuple):
    lines: list[tuple[int, str]]
    """The address and text of each instruction."""
    omitted: int = 0
    """The bytes that follow."""


class Listings:
    def __init__(self, original: bytes, hardened: bytes | None = None, variants: Sequence[Variant] = ()) -> None:
        self._original = Headers(original)
        self._hardened = Headers(hardened) if hardened else self._original
        self._variants = variants
        self._starts: dict[int, list[int]] = {}
        """The instructions of each function, as far as its sites have needed."""

    def before(self, function: int | None, address: int) -> Listing:
        """Only decoding from the function's start tells where the earlier instructions begin."""
        is_near = function is not None and 0 < address - function < _MAX_DISTANCE
        starts = self._instruction_starts(function or 0, address) if is_near else []
        position = bisect_left(starts, address)
        earlier = starts[max(position - _AROUND, 0) : position] if starts[position : position + 1] == [address] else []
        operations = _decode(self._original, min([*earlier, address]), address + (_AROUND + 1) * MAX_LENGTH)
        return Listing([(op.address, op.text) for op in islice(operations, len(earlier) + 1 + _AROUND)])

    def after(self, address: int) -> dict[str, Listing]:
        """By target."""
        listings: dict[str, Listing] = {}
        for variant in self._variants:
            stretches = variant.code_for(address)
            decoded = (op for stretch in stretches for op in _decode(self._hardened, stretch.start, stretch.end))
            shown = list(islice(decoded, _MAX_LINES))
            omitted = sum(stretch.end - stretch.start for stretch in stretches) - sum(len(op.raw) for op in shown)
            listings[variant.target] = Listing([(op.address, op.text) for op in shown], omitted)
        return listings

    def _instruction_starts(self, function: int, last: int) -> list[int]:
        starts = self._starts.setdefault(function, [function])
        if starts[-1] < last:
            code = self._original.read(starts[-1], last - starts[-1] + MAX_LENGTH)
            following = (instruction.next_ip for instruction in Decoder(64, code, ip=starts[-1]))
            starts += takewhile(lambda start: start <= last, following)
        return starts


def _decode(file: Headers, start: int, end: int) -> Iterator[Operation]:
    while start < end and (code := file.read(start, MAX_LENGTH)):
        operation = Operation(start, code)
        yield operation
        start = max(operation.end, start + 1)
