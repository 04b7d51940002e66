"""What one run of a command is to look at, and what is kept for each program that it starts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from vectbin.elf.image import Image
from vectbin.learning.observations import Observations
from vectbin.learning.translate import Hooks, TaintTranslator
from vectbin.options import Channels
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.ptrace import Registers, Tracee
from vectbin.verification.tracer.trace import LogReader


@dataclass(frozen=True)
class Call:
    """A thread that has stopped before an instruction, which is mostly a function's first."""

    thread: Tracee
    registers: Registers
    state: int
    """The address of the thread's, which starts with the shadows of the general registers."""
    places: AddressMap


class Probe(Protocol):
    def __call__(self, at: int, call: Call, /) -> tuple[int, Callable[[], None] | None]:
        """Returns how many times to let that place pass, and what to do once the function has returned."""


@dataclass(frozen=True)
class Watch:
    image: Image
    named: Collection[int]
    """The functions with whose first call it begins."""
    starts: Collection[int]
    """Those of all functions."""
    hooks: Mapping[int, Hooks]
    probe: Probe
    variables: Sequence[tuple[int, int]] = ()
    """The address and size of each secret global."""
    notes_reads: bool = False
    seen: Observations = field(default_factory=Observations)


class Started:
    """A program. Its forks have the same code at the same addresses."""

    def __init__(self, watch: Watch) -> None:
        self.watch, self.places = watch, AddressMap(watch.image, [])
        self.imports: dict[int, str] = {}
        """By their addresses in the process."""
        self.reader = LogReader(Channels())
        self.reader.translator = self.translator = TaintTranslator(self.locate, watch.hooks, watch.notes_reads)

    def locate(self, address: int) -> int | None:
        return next(iter(self.places.in_file([address])), None)
