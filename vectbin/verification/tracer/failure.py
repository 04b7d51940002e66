"""A run that gave no result."""

import signal


class Failure(Exception):
    """The message completes a sentence that starts with the file: "crashed with SIGSEGV at 0x1a2b"."""

    def __init__(self, message: str, at: int | None = None, touched: int | None = None) -> None:
        super().__init__(message)
        self.at = at
        """The instruction's address in the process."""
        self.touched = touched
        """The address that it could not use."""


class TooLong(Failure):
    """The recorder's limit, not the file's fault."""


class TimedOut(Failure):
    """The user's limit."""


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
