"""Start the user's command on one set of files or another, and say plainly what went wrong with it."""

import random
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.verification.checks.command import SECRET_BYTES
from vectbin.verification.tracer.failure import Failure, TimedOut
from vectbin.verification.tracer.staging import Result, Stage
from vectbin.verification.tracer.supervisor import Supervisor

_SECRET = random.Random(0).randbytes(SECRET_BYTES)
"""For a command that takes one, as it does under `verify`."""
_REFUSALS = ("does not allow ptrace", "turn off address randomization")
_HOW_TO_ALLOW = (
    "in a container, add --cap-add=SYS_PTRACE --security-opt seccomp=unconfined; "
    "elsewhere, /proc/sys/kernel/yama/ptrace_scope must be 0 or 1, and vectbin must not run under a debugger"
)


class Failed(InputError):
    """The command ran, and did not end well."""


class Command(NamedTuple):
    words: Sequence[str]
    stage: Stage
    seconds: Callable[[], float]
    """How long a run that starts now may take."""

    def __str__(self) -> str:
        return shlex.join(self.words)

    def run(self, image: Image, supervisor: Supervisor) -> Result:
        """Raises Failed, also for a status other than 0, and InputError if it could not be started."""
        problem = ""
        try:
            result = self.stage.run(image, self.words, _SECRET, supervisor, self.seconds())
        except Failure as failure:
            result, problem = (
                self.stage.result(),
                f"{failure}{' (--time-limit sets that)' * isinstance(failure, TimedOut)}",
            )
        if not supervisor.started and any(refusal in result.last_words for refusal in _REFUSALS):
            raise InputError(f"the command cannot be traced, since {result.last_words}; {_HOW_TO_ALLOW}")
        if not supervisor.started and not problem:
            raise InputError(f"the command '{self}' could not be started: {result.complaint}")
        if problem or result.status:
            raise Failed(self.blamed(problem or f"failed with status {result.status}", result.last_words))
        return result

    def blamed(self, problem: str, last_words: str) -> str:
        return f"the command '{self}' {problem}" + f"; its output ends: {last_words}" * bool(last_words)
