"""How a check ends: with all that it ran, and perhaps early."""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from vectbin.results.evidence import Check
from vectbin.verification.tracer.failure import Failure, TooLong


class Finished(NamedTuple):
    """A check, and the instructions of each file that it ran."""

    check: Check
    original: Set[int] = frozenset()
    hardened: Set[int] = frozenset()


@dataclass
class Stop(Exception):
    """Ends a check early. The fields are those of a Check."""

    difference: str | None = None
    problem: str | None = None
    remedy: str | None = None

    def applied_to(self, check: Check) -> Check:
        return replace(check, difference=self.difference, problem=self.problem, remedy=self.remedy)


class Unrepeatable(Stop):
    """Two runs on the same inputs differed."""


def side_name(is_hardened: bool) -> str:
    return "the hardened file" if is_hardened else "the original"


def failed(is_hardened: bool, failure: Failure, what: str, remedy: str | None = None) -> Stop:
    """A difference if the hardened file is at fault, and otherwise a problem. `what` tells of the failure."""
    message = f"{side_name(is_hardened)} {what}"
    if not is_hardened or isinstance(failure, TooLong):
        return Stop(problem=message, remedy=remedy)
    if "SIGILL" in message:
        message += "; it stops so when an input goes past a declared extent or bound"
        return Stop(difference=message, remedy=remedy)
    return Stop(difference=message)
