"""Trace one file under several secrets, and name the instructions at which the traces differ."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from iced_x86 import Decoder

from vectbin.elf.image import Image
from vectbin.ir.instruction import text_of
from vectbin.results.evidence import Check, SeenLeak
from vectbin.verification.checks.endings import Finished, Unrepeatable, side_name
from vectbin.verification.checks.rejoin import compare_past_branches
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.trace import Recording, Trace


class TraceBudget(NamedTuple):
    """How many secrets to trace: as many as fit in the steps, within these limits."""

    fewest: int
    most: int
    steps: int


@dataclass
class LeakSearch:
    """What the traces of one file have shown so far."""

    image: Image
    is_hardened: bool
    secrets: int = 0
    """The fewest in any comparison."""
    steps: int = 0
    leaks: dict[tuple[str | None, int, str], SeenLeak] = field(default_factory=dict)
    """By module, address and channel."""
    reached: set[int] = field(default_factory=set)

    def compare(self, record: Callable[[int, Recording], None], budget: TraceBudget, varies: bool = True) -> None:
        """`record` makes a run under the secret with a number. One run is enough unless that `varies`. Raises Stop."""

        def run(secret: int, first: Recording | None = None) -> Recording:
            record(secret, recording := Recording(first))
            for trace in recording.traces:
                trace.finish()
            return recording

        first = run(0)
        count = max(min(budget.most, budget.steps // max(first.steps, 1)), budget.fewest)
        self.secrets, self.steps = min(self.secrets or count, count), self.steps + first.steps
        later = [trace for secret in range(1, count if varies else 0) for trace in run(secret, first).traces]
        if any(trace.leaks for trace in later) and any(trace.leaks for trace in run(0, first).traces):
            name = side_name(self.is_hardened)
            raise Unrepeatable(problem=f"{name}'s trace differs between two runs on the same inputs")
        self._note_leaks(later)
        compared = [(trace, trace.addresses) for trace in (*first.traces, *later)]
        if self.is_hardened and any(channel == "branch" for trace in later for _, channel in trace.leaks):
            compared = compare_past_branches(run, count)
            self._note_leaks(trace for trace, _ in compared)
        for trace, addresses in compared:
            self.reached |= AddressMap(self.image, trace.mappings).in_file(addresses)

    def _note_leaks(self, traces: Iterable[Trace]) -> None:
        for trace in traces:
            places = AddressMap(self.image, trace.mappings)
            for address, channel in trace.leaks:
                module, offset = places.find(address) or ("", address)
                if (module, offset, channel) not in self.leaks:
                    ip = offset - self.image.file_at(offset).base * (module is None)
                    instruction = Decoder(64, trace.reader.translator.instructions[address], ip=ip).decode()
                    name = "code made at run time" if module == "" else module
                    function, origin = (places.function(offset), offset) if module is None else (None, None)
                    leak = SeenLeak(channel, name, offset, function, text_of(instruction), origin)
                    self.leaks[module, offset, channel] = leak


def finished(check: Check, original: LeakSearch, hardened: LeakSearch) -> Finished:
    check = replace(check, steps=hardened.steps, leaks=tuple(hardened.leaks.values()), secrets_traced=hardened.secrets)
    check = replace(check, original_steps=original.steps, original_leaks=tuple(original.leaks.values()))
    return Finished(check, original.reached, hardened.reached)
