"""The arguments of a call, and the memory that they lead to."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vectbin.elf.headers import PAGE, align
from vectbin.verification.tracer.abi import Returns
from vectbin.verification.tracer.agent import MOST_ARGUMENTS

ArgPath = tuple[int, ...]
"""A buffer: the offset of each pointer on the way to it. The arguments are the buffer (), with 8 bytes each."""

ARENA = 0x2100_0000_0000
_SPACING = 1 << 32
DEFAULT_SIZE = 1 << 14
DEFAULT_NUMBER = 16
LARGEST_SIZE = 1 << 26


class ArgSpan(NamedTuple):
    buffer: ArgPath
    start: int
    stop: int

    @classmethod
    def argument(cls, index: int) -> "ArgSpan":
        return cls((), 8 * index, 8 * index + 8)

    @property
    def pointee(self) -> ArgPath:
        return (*self.buffer, self.start)

    def __str__(self) -> str:
        return f"{name(self.buffer)}[{self.start}:{self.stop}]" if self.buffer else f"arg{self.start // 8}"


def name(buffer: ArgPath) -> str:
    return f"arg{buffer[0] // 8}" + "".join(f"[{offset}]->" for offset in buffer[1:])


@dataclass(frozen=True)
class NewBuffer:
    """To a buffer of its own."""


@dataclass(frozen=True)
class InFile:
    """The address of a function or of data in the file under test."""

    address: int


@dataclass(frozen=True)
class OutArgument:
    """The address of an argument, for a set-up call to fill."""

    index: int


Public = int | bytes | NewBuffer | InFile | OutArgument


class Setup(NamedTuple):
    """A call that comes first. Its arguments, and its result if that is kept, are cells of the buffer ()."""

    name: str
    function: int | None
    """None for a copy, with the arguments of memcpy."""
    arguments: tuple[int, ...]
    result: int | None


@dataclass
class Inputs:
    """A call, the same for both files: what a policy gives of it, or all. Later fields win where they overlap."""

    secret: list[ArgSpan] = field(default_factory=list)
    public: list[ArgSpan] = field(default_factory=list)
    ranges: dict[ArgSpan, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest value of a secret number."""
    values: dict[ArgSpan, Public] = field(default_factory=dict)
    sizes: dict[ArgPath, int] = field(default_factory=dict)
    """Those that are not `DEFAULT_SIZE`."""
    setups: list[Setup] = field(default_factory=list)
    extents: dict[ArgPath, int] = field(default_factory=dict)
    """How far into a buffer the function is known to go."""
    returns: Returns | None = None

    @property
    def cells(self) -> int:
        """The words of the buffer (): the arguments, then those of the set-up calls."""
        return max([MOST_ARGUMENTS, *(span.stop // 8 for span in self.values if not span.buffer)])

    def with_value(self, span: ArgSpan, value: Public) -> "Inputs":
        return replace(self, values={**self.values, span: value})

    def buffers(self) -> dict[ArgPath, int]:
        """The size of each that can be reached."""
        found: dict[ArgPath, int] = {(): 8 * self.cells}
        for span in sorted(self.values, key=lambda span: len(span.buffer)):
            if isinstance(self.values[span], NewBuffer) and span.stop <= found.get(span.buffer, 0):
                found[span.pointee] = self.sizes.get(span.pointee, DEFAULT_SIZE)
        return found


class Arena:
    """Gives each buffer a place that ends at an unmapped page, and starts at one if its size allows."""

    def __init__(self) -> None:
        self._numbers: dict[ArgPath, int] = {}

    def address(self, buffer: ArgPath, size: int) -> int:
        return ARENA + _SPACING * (self._numbers.setdefault(buffer, len(self._numbers)) + 1) - size

    def places(self, inputs: Inputs) -> dict[ArgPath, int]:
        return {buffer: self.address(buffer, size) for buffer, size in inputs.buffers().items()}

    def pages(self, inputs: Inputs) -> Iterator[tuple[int, int]]:
        for buffer, size in inputs.buffers().items():
            yield self.address(buffer, size) & -PAGE, align(size)

    def explain(self, inputs: Inputs, address: int) -> str | None:
        """Where an address lies that missed a buffer."""
        for buffer, size in inputs.buffers().items():
            offset = address - self.address(buffer, size)
            if buffer and abs(offset) < _SPACING // 2:
                return f"offset {offset} of {name(buffer)}, which has {size} bytes"
        return None


def contents(
    inputs: Inputs, arena: Arena, addresses: Mapping[int, int], secret: int, fill: int
) -> dict[ArgPath, bytes]:
    """Each buffer under the secret and the public bytes with those numbers. `addresses` resolves each InFile."""
    sizes = inputs.buffers()
    # Public buffers are alike, so that one secret can equal them all.
    public = random.Random(f"public {fill}").randbytes(max(sizes.values()))
    generator = random.Random(f"secret {secret}")
    memory = {buffer: bytearray(public[:size]) for buffer, size in sizes.items()}
    memory[()] = bytearray(_number(DEFAULT_NUMBER) * (sizes[()] // 8))

    def put(span: ArgSpan, data: bytes) -> None:
        if span.buffer in memory:
            data = data[: max(min(span.stop, sizes[span.buffer]) - span.start, 0)]
            memory[span.buffer][span.start : span.start + len(data)] = data

    for span in inputs.secret:
        put(span, secret_bytes(secret, generator, public[span.start : min(span.stop, sizes.get(span.buffer, 0))]))
    for span in inputs.public:
        put(span, public[span.start : span.stop])
    for buffer in (buffer for buffer, size in sizes.items() if size == DEFAULT_SIZE):
        memory[buffer][-1] = 0  # it may be a string
    for span, (low, high) in inputs.ranges.items():
        put(span, _number({1: low, 2: high}.get(secret, generator.randint(low, high))))
    for span, value in sorted(inputs.values.items(), key=lambda item: item[0].start - item[0].stop):
        if isinstance(value, NewBuffer):
            value = arena.address(span.pointee, sizes.get(span.pointee, 0))
        elif isinstance(value, InFile):
            value = addresses[value.address]
        elif isinstance(value, OutArgument):
            value = arena.address((), sizes[()]) + 8 * value.index
        put(span, value if isinstance(value, bytes) else _number(value))
    return {buffer: bytes(data) for buffer, data in memory.items()}


def secret_bytes(number: int, generator: random.Random, public: bytes) -> bytes:
    """As many as `public` has. Random bytes alone would never take the rare side of a comparison."""
    size = len(public)
    special = {1: bytes(size), 2: b"\xff" * size, 3: public}
    if number in special:
        return special[number]
    data = generator.randbytes(size)
    if number % 8 == 5:
        return data.translate(bytes(byte & 1 for byte in range(256)))
    if number % 8 == 6:
        agreeing = generator.randrange(min(size, 16) + 1)
        return public[:agreeing] + data[agreeing:]
    if number % 8 == 7:
        return data.translate(bytes(32 + byte % 95 for byte in range(256)))
    return data


def secret_name(number: int) -> str:
    return {1: "an all-zero secret", 2: "an all-ones secret"}.get(number, f"secret number {number}")


def has_secret(inputs: Inputs) -> bool:
    return not inputs.buffers().keys().isdisjoint(span.buffer for span in (*inputs.secret, *inputs.ranges))


def describe(inputs: Inputs) -> str:
    """The public numbers, and the ranges of secret ones."""
    reached = inputs.buffers()
    prepared = {8 * cell for call in inputs.setups for cell in (*call.arguments, call.result) if cell is not None}
    shown = (span for span in sorted(inputs.values) if span.buffer in reached and prepared.isdisjoint(span.buffer[:1]))
    numbers = [
        f"{span}={inputs.values[span]!r}"
        for span in shown
        if isinstance(inputs.values[span], int) and (span.buffer or span.start < 8 * MOST_ARGUMENTS)
    ]
    ranges = (item for item in inputs.ranges.items() if item[0].pointee[0] < 8 * MOST_ARGUMENTS)
    return ", ".join([*numbers, *(f"secret {span} in {low}..{high}" for span, (low, high) in ranges)])


def _number(value: int) -> bytes:
    return (value % (1 << 64)).to_bytes(8, "little")
