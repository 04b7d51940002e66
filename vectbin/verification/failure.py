"""A run that gave no result."""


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


def too_long(largest: int) -> TooLong:
    return TooLong(f"ran on past the limit of {largest >> 20} MiB for a trace")


def timed_out(seconds: float) -> Failure:
    failure = Failure(f"did not finish within {seconds:g} s")
    failure.timed_out = True
    return failure
