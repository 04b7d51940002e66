"""What running the two files showed."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from vectbin.support.grouping import grouped

LeakChannel = Literal[
    "branch", "load", "store", "division", "lines", "mask", "empty mask", "operand", "silent store", "trivial operand"
]
CheckVerdict = Literal["holds", "differs", "leaks", "inconclusive"]


@dataclass(frozen=True)
class SeenLeak:
    """An instruction at which the observer can tell two secrets apart."""

    channel: LeakChannel
    module: str | None
    """The name of the file that it is in, unless that is the only file under test."""
    address: int
    """In that file, as objdump shows it."""
    function: str | None
    instruction: str
    origin: int | None = None
    """The instruction of the original that it is or stands for, if that is known."""


@dataclass(frozen=True)
class Timing:
    slowdown: float
    """The hardened file's median time over the original's."""
    t: float
    """Welch's t between a fixed secret and random ones, in the hardened file."""
    original_t: float
    leaks: bool
    trials: int


@dataclass(frozen=True)
class Check:
    """One entry point, or the command, on one target."""

    subject: str
    target: str | None
    """None if the file has no added code."""
    inputs: tuple[str, ...] = ()
    """Each choice of public inputs, in words."""
    results_compared: int = 0
    secrets_traced: int = 0
    steps: int = 0
    """Instructions run under one secret."""
    original_steps: int = 0
    difference: str | None = None
    """How the hardened file's results differ, or how it alone crashed or ran out of time."""
    leaks: tuple[SeenLeak, ...] = ()
    original_leaks: tuple[SeenLeak, ...] = ()
    waived_leaks: tuple[SeenLeak, ...] = ()
    """Those at sites that the policy waives."""
    problem: str | None = None
    """Why the check could not be completed."""
    remedy: str | None = None
    """Lines for the policy that may settle the problem."""
    timing: Timing | None = None
    misses_sites: bool = False
    """Whether the entry point leads to secret-dependent sites, and no generated input reached one."""

    @property
    def verdict(self) -> CheckVerdict:
        if self.difference:
            return "differs"
        if self.leaks or (self.timing and self.timing.leaks):
            return "leaks"
        return "inconclusive" if self.problem else "holds"


@dataclass(frozen=True)
class Unreached:
    """A hardened site whose code no check ran, or ran under too few secrets to compare."""

    target: str
    kind: str
    function: str
    address: int
    """In the original."""
    file: str | None = None
    """Its name, if there are several."""


@dataclass(frozen=True)
class Compared:
    """One of several ELF files. The paths are those that were given, and so may be a package's."""

    name: str
    original: str
    hardened: str
    original_sha256: str
    hardened_sha256: str


@dataclass(frozen=True)
class Slowdown:
    """The hardened file's cost over the original's, on one target."""

    target: str | None
    instructions: float
    """Of those that ran within the entry points."""
    time: float | None
    """The geometric mean over the checks, if they were timed."""


@dataclass(frozen=True)
class VerifyReport:
    original: str
    hardened: str
    original_sha256: str
    hardened_sha256: str
    cpu: str
    checks: tuple[Check, ...]
    targets_not_run: tuple[str, ...] = ()
    """Those in the file that this CPU lacks."""
    sites: int | None = None
    """How many hardened sites there are in the targets that were run. None if the file does not list them."""
    unreached: tuple[Unreached, ...] = ()
    notes: tuple[str, ...] = ()
    expects_leak: bool = False
    """Whether the analysis or the file's record knows of a site at which the original should be seen to leak."""
    files: tuple[Compared, ...] = ()
    """Empty unless there are several. The names and digests above are then those of one of them."""

    @property
    def slowdowns(self) -> tuple[Slowdown, ...]:
        found = []
        for target, checks in grouped(
            (x for x in self.checks if x.steps and x.original_steps), lambda x: x.target
        ).items():
            ratio = sum(check.steps for check in checks) / sum(check.original_steps for check in checks)
            times = [check.timing.slowdown for check in checks if check.timing]
            found.append(Slowdown(target, ratio, geometric_mean(times) if times else None))
        return tuple(found)

    @property
    def untested(self) -> str | None:
        """Why checks that all hold would show nothing."""
        if not self.checks:
            return "this CPU runs none of the file's targets" if self.targets_not_run else "there is no entry point"
        if not any(check.secrets_traced for check in self.checks):
            return "no input is secret"
        if self.sites == len(self.unreached) > 0 or all(c.misses_sites for c in self.checks if c.secrets_traced):
            return "no secret-dependent site was reached"
        if self.expects_leak and not any(check.original_leaks for check in self.checks):
            return "the original has sites, and these inputs make none of them leak"
        return None

    @property
    def exit_status(self) -> int:
        return 1 if self.untested or any(check.verdict != "holds" for check in self.checks) else 0
