"""What one run of a command is to look at, and what is kept for each program that it starts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from vectbin.elf.image import Image
from vectbin.learning.observations import Observations
from vectbin.learning.translate import Plan, TaintTranslator
from vectbin.options import Channels
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.ptrace import Registers, Tracee
from vectbin.verification.tracer.trace import LogReader

NEVER_AGAIN = 1 << 62
"""How many times to let a place pass that has been seen enough."""


@dataclass(frozen=True)
class Call:
    """A thread that has stopped before an instruction, which is mostly a function's first."""

    thread: Tracee
    registers: Registers
    state: int
    """The address of the thread's, which starts with the shadows of the general registers."""
    places: AddressMap


def thinned(calls: int, every: int) -> int:
    """How many to let pass after so many calls, if `every` one of the first is looked at and then ever fewer."""
    return max(calls - every, 0) ** 3 // 64


class Probe(Protocol):
    def __call__(self, at: int, call: Call, /) -> tuple[int, Callable[[], None] | None]:
        """Returns how many times to let that place pass, and what to do once the function has returned."""


@dataclass(frozen=True)
class Watch:
    image: Image
    named: Collection[int]
    """The functions with whose first call it begins."""
    plan: Plan
    probes: Sequence[tuple[Collection[int], Probe]]
    """Each with the places that it looks at."""
    variables: Sequence[tuple[int, int]] = ()
    """The address and size of each secret global."""
    patient_until: float = 0
    """Until this reading of the monotonic clock, it follows even a thread that only repeats itself."""
    needed_steps: int = 0
    """And for so many steps, within which an earlier run saw all that this one looks for."""
    seen: Observations = field(default_factory=Observations)


class Started:
    """A program. Its forks have the same code at the same addresses."""

    def __init__(self, watch: Watch) -> None:
        self.watch, self.places = watch, AddressMap(watch.image, [])
        self.imports: dict[int, str] = {}
        """By their addresses in the process."""
        self.reader = LogReader(Channels())
        self.reader.translator = self.translator = TaintTranslator(self.locate, watch.plan)

    def locate(self, address: int) -> int | None:
        return next(iter(self.places.in_file([address])), None)
