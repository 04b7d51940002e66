"""Check a file through the user's command."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from vectbin.elf.image import Image
from vectbin.options import Channels
from vectbin.results.evidence import Check
from vectbin.support.text import quote
from vectbin.verification.checks.endings import Finished, Stop, Unrepeatable, failed, side_name
from vectbin.verification.checks.leaks import LeakSearch, TraceBudget, finished
from vectbin.verification.checks.timing import time_runs
from vectbin.verification.inputs.buffers import secret_bytes, secret_name
from vectbin.verification.tracer.clocks import FixedClock, FixedProcessIds, readings
from vectbin.verification.tracer.failure import Failure
from vectbin.verification.tracer.interception import Interceptor
from vectbin.verification.tracer.randomness import FixedRandomness
from vectbin.verification.tracer.staging import Result, Stage, check_found
from vectbin.verification.tracer.supervisor import NewTrace, Supervisor
from vectbin.verification.tracer.trace import LogReader, Recording

SECRET_BYTES = 32
_PLAIN = re.compile(r"[^\s'\"\\]+")
"""A word that needs no quotes in a command."""
_SECRETS = 8
_BUDGET = TraceBudget(fewest=3, most=_SECRETS, steps=200_000_000)


@dataclass
class Side:
    """One of the two files."""

    image: Image
    is_hardened: bool
    entries: Sequence[int]
    """In the same order for both files."""
    channels: Channels
    called: set[int] = field(default_factory=set)
    search: LeakSearch | None = None
    results: dict[int, Result] = field(default_factory=dict)
    """By secret. The original's traces and results serve for every target."""
    _readers: dict[str, LogReader] = field(default_factory=dict)

    def reader(self, program: str) -> LogReader:
        if program not in self._readers:
            self._readers[program] = LogReader(self.channels)
        return self._readers[program]


@dataclass
class Command:
    words: Sequence[str]
    stage: Stage
    size: int
    """The secret's."""
    seconds: float
    has_secret_randomness: bool = False
    """Whether the random bytes that the file draws change with the secret."""
    clocks: dict[int, int] | None = None
    """Where the clocks start, once the command has been seen to need them fixed."""
    _unrepeatable: str | None = None
    """How it was seen to."""

    def __post_init__(self) -> None:
        check_found(self.words)

    def check(self, old: Side, new: Side, target: str | None, timed: bool) -> Finished:
        check = Check(" ".join(word if _PLAIN.fullmatch(word) else quote(word) for word in self.words), target)
        before, after = LeakSearch(old.image, False), LeakSearch(new.image, True)
        try:
            outputs = {self._same_result(old, new, secret) for secret in range(_SECRETS)}
            check = replace(check, results_compared=_SECRETS)
            before = old.search = old.search or self._trace(old)
            after = self._trace(new)
            for was, now in zip(old.entries, new.entries, strict=True):
                if was in old.called and now not in new.called:
                    problem = f"the call of {was:#x} does not arrive at {now:#x} in the hardened file, so is not traced"
                    raise Stop(problem=problem)
            if len(outputs) == 1 and not before.leaks:
                problem = "the secret changes neither the original's results nor its trace, so nothing was tested"
                raise Stop(problem=f"{problem}; read it from standard input, {{secret}} or {{secret_hex}}")
            if timed:
                check = replace(check, timing=time_runs(partial(self._seconds, old), partial(self._seconds, new)))
        except Stop as stop:
            if isinstance(stop, Unrepeatable) and not self.clocks:
                self.clocks, old.search, old.results, self._unrepeatable = readings(), None, {}, stop.problem
                return self.check(old, new, target, timed)
            if self._unrepeatable and stop.problem and "did not finish" in stop.problem:
                stop.problem = f"{self._unrepeatable}; with its clocks fixed, {stop.problem}"
            check = stop.applied_to(check)
        return finished(check, before, after)

    def _seconds(self, side: Side, secret: int) -> float:
        self._supervised(supervisor := Supervisor(side.image, ()), side, secret, timed=True)
        return supervisor.seconds

    def _run(self, side: Side, secret: int, new_trace: NewTrace | None = None) -> Result:
        seed = secret * self.has_secret_randomness
        # The host's own random bytes decide where its objects lie, so they stay the same between traces.
        interceptors: list[Interceptor] = [FixedRandomness(0 if new_trace else seed, seed)]
        interceptors += [FixedClock(self.clocks), FixedProcessIds()] if self.clocks else []
        supervisor = Supervisor(
            side.image, side.entries if new_trace else (), new_trace, interceptors, bool(self.clocks)
        )
        return self._supervised(supervisor, side, secret)

    def _supervised(self, supervisor: Supervisor, side: Side, secret: int, timed: bool = False) -> Result:
        public = random.Random(0).randbytes(self.size)
        data = secret_bytes(secret, random.Random(f"secret {secret}"), public)
        try:
            result = self.stage.run(side.image, self.words, data, supervisor, self.seconds, timed)
        except Failure as failure:
            raise failed(side.is_hardened, failure, f"{failure}, with {secret_name(secret)}") from None
        side.called |= supervisor.called
        if not supervisor.started:
            raise Stop(problem=f"the command could not be started: {result.complaint}")
        return result

    def _same_result(self, old: Side, new: Side, secret: int) -> Result:
        expected = old.results[secret] = old.results.get(secret) or self._run(old, secret)
        found = self._run(new, secret)
        if found == expected:
            return expected
        if self._run(old, secret) != expected:
            raise Unrepeatable(problem="the original's results differ between two runs on the same secret")
        what = "standard output differs" if found.stdout != expected.stdout else "{output} file differs"
        if found.status != expected.status:
            what = f"exit status differs ({found.status}, not {expected.status})"
        raise Stop(difference=f"the {what}, with {secret_name(secret)}")

    def _trace(self, side: Side) -> LeakSearch:
        """Each thread that calls an entry point, or that such a call starts."""
        name, search = side_name(side.is_hardened), LeakSearch(side.image, side.is_hardened)

        def record(secret: int, recording: Recording) -> None:
            run = self._run(side, secret, lambda program: recording.new_trace(side.reader(program)))
            if not recording.has_the_same_threads:
                raise Unrepeatable(
                    problem=f"the threads and processes that call {name} differ from one run to the next"
                )
            if not search.steps and not recording.steps:
                raise Stop(problem=f"the command called no entry point of {name}; {_why_not(side.image, run)}")

        search.compare(record, _BUDGET)
        return search


def _why_not(image: Image, run: Result) -> str:
    if run.status:
        return f"it ended with status {run.status}{f': {run.complaint}' if run.complaint else ''}"
    return "run it as {file}" if image.is_program else "it must load the file, and call one of them"
