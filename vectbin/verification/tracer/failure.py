"""A run that gave no result, and a check that cannot go on."""

from dataclasses import dataclass, replace

from vectbin.verification.model import Check


class Failure(Exception):
    """The message completes a sentence that starts with the file: "crashed with SIGSEGV at 0x1a2b"."""

    def __init__(self, message: str, at: int | None = None, touched: int | None = None) -> None:
        super().__init__(message)
        self.at = at
        """The instruction's address in the process."""
        self.touched = touched
        """The address that it could not use."""
        self.timed_out = False


class TooLong(Failure):
    """The recorder's limit, not the file's fault."""


@dataclass
class Stop(Exception):
    """Ends a check early. The fields are those of a Check."""

    difference: str | None = None
    problem: str | None = None
    remedy: str | None = None

    def applied_to(self, check: Check) -> Check:
        return replace(check, difference=self.difference, problem=self.problem, remedy=self.remedy)


def too_long(largest: int) -> TooLong:
    return TooLong(f"ran on past the limit of {largest >> 20} MiB for a trace")


def timed_out(seconds: float, in_a_thread: bool = False) -> Failure:
    what = "left a thread running, which only a command can check: it " * in_a_thread
    failure = Failure(f"{what}did not finish within {seconds:g} s")
    failure.timed_out = True
    return failure
