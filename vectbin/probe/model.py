"""What a probe found."""

from dataclasses import dataclass
from typing import Literal, get_args

ProbeTarget = Literal["avx512", "avx2"]
TARGETS: tuple[ProbeTarget, ...] = get_args(ProbeTarget)
TARGET_NAMES: dict[ProbeTarget, str] = {"avx512": "AVX-512", "avx2": "AVX2"}

Observer = Literal["execution", "flush", "conflict"]
OBSERVERS: dict[Observer, str] = {
    "execution": "execution time",
    "flush": "flush time",
    "conflict": "word-level conflicts",
}

RULES = {
    1: "a packed load may have a secret mask",
    2: "a packed store may have a secret mask that is never empty",
    3: "a gather or scatter with a full mask may have secret indices within fixed lines",
}

RuleVerdict = Literal["holds", "violated", "inconclusive"]
Grade = Literal["same", "faint", "unclear", "differs"]
"""`faint` is significant but under the floor. `unclear` is over the floor, but too weak or fickle to count."""


@dataclass(frozen=True)
class TTest:
    """The trials of one operand against those of another."""

    first: str
    second: str
    ticks: float
    """How much longer a trial of `second` takes."""
    t: float
    resolution: float
    """The least difference in ticks that would count."""
    grade: Grade


@dataclass(frozen=True)
class Experiment:
    """One instruction under one observer."""

    rule: int
    instruction: str
    observer: Observer
    verdict: RuleVerdict
    reason: str
    operands: tuple[str, ...]
    allowed: tuple[str, ...]
    """Those that the rule covers. The others are measured for contrast, and not judged."""
    comparisons: tuple[TTest, ...]
    control: TTest
    """A scalar access that is known to leak to this observer."""
    null: TTest
    """One operand against itself."""
    trials: int
    """For the operand that had fewest."""

    @property
    def judged(self) -> tuple[TTest, ...]:
        return tuple(pair for pair in self.comparisons if {pair.first, pair.second} <= set(self.allowed))


@dataclass(frozen=True)
class RuleResult:
    number: int
    statement: str
    verdict: RuleVerdict
    reason: str


@dataclass(frozen=True)
class ProbeReport:
    cpu: str
    target: ProbeTarget
    rules: tuple[RuleResult, ...]
    experiments: tuple[Experiment, ...]
    """Empty if the CPU cannot run the target."""
    substitute: "ProbeReport | None" = None
    """AVX2's results on a CPU that lacks AVX-512. They have no bearing on `rules`."""

    @property
    def exit_status(self) -> int:
        return 0 if all(rule.verdict == "holds" for rule in self.rules) else 1
