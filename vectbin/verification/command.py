"""Check a file through the user's command."""

import random
import shlex
import shutil
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.options import Channels
from vectbin.verification import places, timing
from vectbin.verification.failure import Failure, TooLong
from vectbin.verification.inputs import secret_bytes, secret_name
from vectbin.verification.model import Check, Timing
from vectbin.verification.stage import Stage, fill
from vectbin.verification.supervisor import NewTrace, Supervisor
from vectbin.verification.trace import Reader, Trace
from vectbin.verification.translate import Translator

SECRET_BYTES = 32
_SECRETS, _FEWEST_SECRETS = 8, 3
_STEP_BUDGET = 200_000_000
_TIMED_RUNS = 12
"""In each pass."""


class Result(NamedTuple):
    status: int
    stdout: bytes
    output: bytes | None


_PARTS = ("exit status", "standard output", "{output} file")


@dataclass
class Side:
    """One of the two files."""

    name: str
    image: Image
    entries: Collection[int]
    channels: Channels
    readers: dict[str, Reader] = field(default_factory=dict)


class Command:
    def __init__(self, words: Sequence[str], stage: Stage, size: int, seconds: float) -> None:
        self._words, self._stage, self._size, self._seconds = words, stage, size, seconds
        self.text = shlex.join(words)
        self.messages = ""
        """The last line of standard error, in the last run."""
        self.seconds = 0.0
        self.left_threads = False
        if "{file}" not in words[0] and shutil.which(words[0]) is None:
            raise InputError(f"the command's program '{words[0]}' was not found, or is not executable")

    def run(self, side: Side, secret: int, new_trace: NewTrace | None = None) -> Result:
        """Raises Failure."""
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
        supervisor = Supervisor(side.image, side.entries, new_trace)
        with ExitStack() as stack:
            modes = {"secret": "rb", "stdout": "wb", "stderr": "wb"}
            streams = [stack.enter_context(files[name].open(mode)) for name, mode in modes.items()]
            status = supervisor.run(words, self._stage.environment, streams, self._seconds)
        self.messages = files["stderr"].read_bytes()[-1000:].decode(errors="replace").strip().rpartition("\n")[2]
        self.left_threads |= supervisor.left_threads
        self.seconds = supervisor.seconds
        if not supervisor.started:
            raise Failure(f"could not be started: {self.messages}")
        return Result(
            status, files["stdout"].read_bytes(), files["output"].read_bytes() if files["output"].is_file() else None
        )

    def trace(self, side: Side, secret: int, first: Sequence[Trace] | None = None) -> list[Trace]:
        """One for each process that calls an entry point."""
        traces: list[Trace] = []

        def new_trace(program: str) -> Trace:
            if program not in side.readers:
                side.readers[program] = Reader(Translator(side.channels))
            reader, position = side.readers[program], len(traces)
            match = first[position] if first and position < len(first) and first[position].reader is reader else None
            traces.append(Trace(reader, match))
            return traces[-1]

        self.run(side, secret, new_trace)
        if first is not None and [trace.reader for trace in traces] != [trace.reader for trace in first]:
            raise Failure("was called by other processes than under the first secret")
        for trace in traces:
            trace.finish()
        return traces


def check_command(command: Command, old: Side, new: Side, target: str | None, timed: bool) -> tuple[Check, set[int]]:
    """The check, and the hardened file's instructions that ran."""
    check, reached = Check(command.text, target), set[int]()
    side, secret = old, 0
    try:
        outputs = set()
        for secret in range(_SECRETS):
            expected, found = command.run(side := old, secret), command.run(side := new, secret)
            if found != expected:
                if command.run(side := old, secret) != expected:
                    return replace(check, problem="the original's results differ between two runs"), reached
                part = next(part for part, one, other in zip(_PARTS, expected, found, strict=True) if one != other)
                detail = f" ({found.status}, not {expected.status})" if found.status != expected.status else ""
                return replace(check, difference=f"the {part} differs{detail}, with {secret_name(secret)}"), reached
            outputs.add(expected)
            check = replace(check, results_compared=secret + 1)

        for side in (old, new):
            first = command.trace(side, secret := 0)
            steps = sum(trace.steps for trace in first)
            if not steps:
                return replace(check, problem=_never_called(side, expected.status, command.messages)), reached
            count = max(min(_SECRETS, _STEP_BUDGET // steps), _FEWEST_SECRETS)
            traces = list(first)
            for secret in range(1, count):
                traces += command.trace(side, secret, first)
            leaks = tuple(places.leaks(side.image, traces))
            if leaks and places.leaks(side.image, command.trace(side, secret := 0, first)):
                return replace(check, problem=f"{side.name}'s trace differs between two runs on one secret"), reached
            if side is old:
                check = replace(check, original_steps=steps, original_leaks=leaks)
            else:
                check = replace(check, steps=steps, leaks=leaks, secrets_traced=count)
                reached = {a for t in traces for a in places.Places(side.image, t.mappings).in_file(t.addresses)}
        if len(outputs) == 1 and not check.original_leaks:
            problem = "the secret changes neither the original's results nor its trace, so nothing was tested"
            hint = "have the command read it from standard input, {secret} or {secret_hex}"
            return replace(check, problem=f"{problem}; {hint}"), reached
        return replace(check, timing=_time(command, old, new) if timed else None), reached
    except Failure as failure:
        message = f"{side.name} {failure}, with {secret_name(secret)}"
        is_difference = side is new and not isinstance(failure, TooLong)
        return replace(check, difference=message) if is_difference else replace(check, problem=message), reached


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
