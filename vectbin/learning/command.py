"""Start the user's command on one set of files or another, and say plainly what went wrong with it."""

import os
import random
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.verification.checks.command import SECRET_BYTES
from vectbin.verification.tracer.failure import Failure, TimedOut
from vectbin.verification.tracer.staging import Stage
from vectbin.verification.tracer.supervisor import Supervisor

_SECRET = random.Random(0).randbytes(SECRET_BYTES)
"""For a command that takes one, as it does under `verify`."""
_LAST_BYTES, _LAST_LINES = 400, 3
_REFUSALS = ("does not allow ptrace", "turn off address randomization")
_HOW_TO_ALLOW = (
    "in a container, add --cap-add=SYS_PTRACE --security-opt seccomp=unconfined; "
    "elsewhere, /proc/sys/kernel/yama/ptrace_scope must be 0 or 1, and vectbin must not run under a debugger"
)


@dataclass(frozen=True)
class Result:
    """Two are equal if what the command computed is."""

    status: int
    stdout: bytes
    output: bytes | None
    last_words: str = field(compare=False)


class Failed(InputError):
    """The command ran, and did not end well."""


class Command(NamedTuple):
    words: Sequence[str]
    stage: Stage
    seconds: Callable[[], float]
    """How long a run that starts now may take."""

    def __str__(self) -> str:
        return shlex.join(self.words)

    def check_found(self) -> None:
        if "{file}" not in self.words[0] and shutil.which(self.words[0]) is None:
            raise InputError(f"the command's program '{self.words[0]}' was not found, or is not executable")

    def run(self, image: Image, supervisor: Supervisor) -> Result:
        """Raises Failed, also for a status other than 0, and InputError if it could not be started."""
        problem, status = "", 0
        try:
            status = self.stage.run(image, self.words, _SECRET, supervisor, self.seconds())
        except Failure as failure:
            problem = f"{failure}{' (--time-limit sets that)' * isinstance(failure, TimedOut)}"
        stdout, stderr, output = self.stage.written()
        last_words = _ending(stderr) or _ending(stdout)
        if not supervisor.started and any(refusal in last_words for refusal in _REFUSALS):
            raise InputError(f"the command cannot be traced, since {last_words}; {_HOW_TO_ALLOW}")
        if not supervisor.started and not problem:
            raise InputError(f"the command '{self}' could not be started: {last_words.rpartition(' | ')[2]}")
        if problem or status:
            raise Failed(self.blamed(problem or f"failed with status {status}", last_words))
        return Result(status, stdout, output, last_words)

    def blamed(self, problem: str, last_words: str) -> str:
        return f"the command '{self}' {problem}" + f"; its output ends: {last_words}" * bool(last_words)


def _ending(data: bytes) -> str:
    lines = os.fsdecode(data[-_LAST_BYTES:]).strip().splitlines()
    return " | ".join(line.strip() for line in lines[-_LAST_LINES:])
