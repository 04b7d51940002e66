"""Check a file through the user's command."""

import random
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.options import Channels
from vectbin.verification.checks import timing
from vectbin.verification.checks.rejoin import compare_past_branches
from vectbin.verification.inputs.buffers import secret_bytes, secret_name
from vectbin.verification.model import Check, Finished, SeenLeak, Timing
from vectbin.verification.tracer import address_map
from vectbin.verification.tracer.failure import Failure, Stop, TooLong
from vectbin.verification.tracer.staging import Stage, fill
from vectbin.verification.tracer.supervisor import NewTrace, Supervisor
from vectbin.verification.tracer.trace import LogReader, Trace
from vectbin.verification.tracer.translate import Translator

SECRET_BYTES = 32
_SECRETS, _FEWEST_SECRETS = 8, 3
_STEP_BUDGET = 200_000_000
_TIMED_RUNS = 12
"""In each pass."""


class CommandResult(NamedTuple):
    status: int
    stdout: bytes
    output: bytes | None


_PARTS = ("exit status", "standard output", "{output} file")


@dataclass
class Side:
    """One of the two files."""

    is_hardened: bool
    image: Image
    entries: Sequence[int]
    """In the same order for both files."""
    channels: Channels
    readers: dict[str, LogReader] = field(default_factory=dict)
    called: set[int] = field(default_factory=set)

    @property
    def name(self) -> str:
        return "the hardened file" if self.is_hardened else "the original"

    def failed(self, failure: Failure, secret: int) -> Stop:
        message = f"{self.name} {failure}, with {secret_name(secret)}"
        return (
            Stop(difference=message) if self.is_hardened and not isinstance(failure, TooLong) else Stop(problem=message)
        )


class Command:
    def __init__(self, words: Sequence[str], stage: Stage, size: int, seconds: float) -> None:
        self._words, self._stage, self._size, self._seconds = words, stage, size, seconds
        self.text = " ".join(words)
        self.status, self.seconds, self.messages = 0, 0.0, ""
        """Of the last run. The messages are the last line of its standard error."""
        if "{file}" not in words[0] and shutil.which(words[0]) is None:
            raise InputError(f"the command's program '{words[0]}' was not found, or is not executable")

    def run(self, side: Side, secret: int, new_trace: NewTrace | None = None) -> CommandResult:
        """Raises Stop."""
        self._stage.put(side.image)
        public = random.Random(0).randbytes(self._size)
        data = secret_bytes(secret, random.Random(f"secret {secret}"), public)
        files = {name: self._stage.folder / name for name in ("secret", "stdout", "stderr", "output")}
        files["secret"].write_bytes(data)
        files["output"].unlink(missing_ok=True)
        words = fill(
            self._words,
            {"file": self._stage.file, "secret_hex": data.hex(), "secret": files["secret"], "output": files["output"]},
        )
        supervisor = Supervisor(side.image, side.entries if new_trace else (), new_trace)
        with ExitStack() as stack:
            modes = {"secret": "rb", "stdout": "wb", "stderr": "wb"}
            streams = [stack.enter_context(files[name].open(mode)) for name, mode in modes.items()]
            try:
                self.status = supervisor.run(words, self._stage.environment, streams, self._seconds)
            except Failure as failure:
                raise side.failed(failure, secret) from None
        self.messages = files["stderr"].read_bytes()[-1000:].decode(errors="replace").strip().rpartition("\n")[2]
        side.called |= supervisor.called
        self.seconds = supervisor.seconds
        if not supervisor.started:
            raise Stop(problem=f"the command could not be started: {self.messages}")
        output = files["output"].read_bytes() if files["output"].is_file() else None
        return CommandResult(self.status, files["stdout"].read_bytes(), output)

    def trace(self, side: Side, secret: int, first: Sequence[Trace] | None = None) -> list[Trace]:
        """One for each thread that calls an entry point, or that such a call starts."""
        traces: list[Trace] = []

        def new_trace(program: str) -> Trace:
            if program not in side.readers:
                side.readers[program] = LogReader(Translator(side.channels))
            reader, position = side.readers[program], len(traces)
            match = first[position] if first and position < len(first) and first[position].reader is reader else None
            traces.append(Trace(reader, match))
            return traces[-1]

        self.run(side, secret, new_trace)
        if first is not None and [trace.reader for trace in traces] != [trace.reader for trace in first]:
            raise Stop(problem=f"the threads and processes that call {side.name} differ from one run to the next")
        for trace in traces:
            trace.finish()
        return traces


def check_command(command: Command, old: Side, new: Side, target: str | None, timed: bool) -> Finished:
    check, before, after = Check(command.text, target), _Traced(), _Traced()
    try:
        outputs = {_same_result(command, old, new, secret) for secret in range(_SECRETS)}
        check = replace(check, results_compared=_SECRETS)
        before, after = _trace(command, old), _trace(command, new)
        for was, now in zip(old.entries, new.entries, strict=True):
            if was in old.called and now not in new.called:
                raise Stop(
                    problem=f"the call of {was:#x} does not arrive at {now:#x} in the hardened file, so is not traced"
                )
        if len(outputs) == 1 and not before.leaks:
            problem = "the secret changes neither the original's results nor its trace, so nothing was tested"
            raise Stop(problem=f"{problem}; read it from standard input, {{secret}} or {{secret_hex}}")
        check = replace(check, timing=_time(command, old, new) if timed else None)
    except Stop as stop:
        check = stop.applied_to(check)
    check = replace(check, steps=after.steps, leaks=after.leaks, secrets_traced=after.secrets)
    check = replace(check, original_steps=before.steps, original_leaks=before.leaks)
    return Finished(check, before.reached, after.reached)


def _same_result(command: Command, old: Side, new: Side, secret: int) -> CommandResult:
    expected, found = command.run(old, secret), command.run(new, secret)
    if found == expected:
        return expected
    if command.run(old, secret) != expected:
        raise Stop(problem="the original's results differ between two runs on the same secret")
    part = next(part for part, one, other in zip(_PARTS, expected, found, strict=True) if one != other)
    detail = f" ({found.status}, not {expected.status})" if found.status != expected.status else ""
    raise Stop(difference=f"the {part} differs{detail}, with {secret_name(secret)}")


class _Traced(NamedTuple):
    steps: int = 0
    secrets: int = 0
    leaks: tuple[SeenLeak, ...] = ()
    reached: frozenset[int] = frozenset()


def _trace(command: Command, side: Side) -> _Traced:
    first = command.trace(side, 0)
    if not (steps := sum(trace.steps for trace in first)):
        raise Stop(problem=_never_called(side, command.status, command.messages))
    count = max(min(_SECRETS, _STEP_BUDGET // steps), _FEWEST_SECRETS)
    traces = [*first, *(trace for secret in range(1, count) for trace in command.trace(side, secret, first))]
    if any(trace.leaks for trace in traces) and any(trace.leaks for trace in command.trace(side, 0, first)):
        raise Stop(problem=f"{side.name}'s trace differs between two runs on the same secret")
    compared = [(trace, trace.addresses) for trace in traces]
    if side.is_hardened and any(trace.has_parted for trace in traces):
        compared = compare_past_branches(partial(command.trace, side), count)
    leaks = address_map.leaks(side.image, [*traces, *(trace for trace, _ in compared)])
    reached = (address_map.AddressMap(side.image, trace.mappings).in_file(addresses) for trace, addresses in compared)
    return _Traced(steps, count, tuple(leaks), frozenset[int]().union(*reached))


def _never_called(side: Side, status: int, messages: str) -> str:
    ending = f"; it ended with status {status}{f': {messages}' if messages else ''}" if status else ""
    way = "run it as {file}" if side.image.is_program else "it must load the file through LD_LIBRARY_PATH or {file}"
    return f"the command called no entry point of {side.name}{ending or f'; {way}'}"


def _time(command: Command, old: Side, new: Side) -> Timing:
    generator = random.Random(0)

    def run_pass(side: Side) -> timing.Pass:
        order, times = timing.classes(_TIMED_RUNS, generator), []
        for kind in order:
            command.run(side, timing.secret_of(kind, generator))
            times.append(int(command.seconds * 1e9))
        return timing.split(order, times)

    passes = [(run_pass(old), run_pass(new)) for _ in range(timing.PASSES)]
    return timing.judge([pair[0] for pair in passes], [pair[1] for pair in passes])
