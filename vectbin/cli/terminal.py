"""Standard output and standard error, either of which may be closed or full."""

import io
import os
import sys
from contextlib import closing, suppress
from typing import TextIO

from vectbin.cli.progress import ProgressLine
from vectbin.errors import InputError
from vectbin.support.text import clip

_ERROR_COLUMNS = 1000


def progress_line() -> closing[ProgressLine]:
    return closing(ProgressLine(sys.stderr or io.StringIO()))


def show(text: str, is_output: bool = False) -> None:
    """The work is done by now, so a summary that is lost does not change the exit status. An output does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        message = f"cannot write to standard output: {error.strerror}"
        if is_output:
            raise InputError(message) from None
        complain(message)


def complain(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print(f"vectbin: {clip(message, _ERROR_COLUMNS)}", file=sys.stderr, flush=True)


def release(stream: TextIO | None) -> None:
    """Drop what cannot be written; Python would retry at exit, print an error and change the status."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
