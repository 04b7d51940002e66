"""Raise KeyboardInterrupt only where it arrives as one.

In an import, native modules and class bodies turn it into other errors, or swallow it. In a finalizer, Python prints it
and goes on. In both cases it is tried again a moment later.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_RETRY_SECONDS = 0.02


@contextmanager
def clean_interrupts(is_last: bool) -> Iterator[None]:
    """With `is_last` the process ends afterwards, and a later interrupt has nothing to stop."""
    hook, alarm, outside = sys.unraisablehook, signal.getsignal(signal.SIGALRM), _imports(sys._getframe())
    retried = False

    def retry() -> None:
        nonlocal retried
        retried = True
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)

    def interrupt(_: int, frame: FrameType | None) -> None:
        if _imports(frame) <= outside:
            raise KeyboardInterrupt
        retry()

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # not the main thread, which alone is interrupted
            signal.signal(signal.SIGINT, interrupt)
    if signal.getsignal(signal.SIGINT) is not interrupt:
        yield
        return
    sys.unraisablehook = lambda lost: retry() if lost.exc_type is KeyboardInterrupt else hook(lost)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN if is_last else signal.default_int_handler)
        sys.unraisablehook = hook
        if retried:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, alarm)
            raise KeyboardInterrupt


def _imports(frame: FrameType | None) -> int:
    """How many frames of the stack belong to the import system."""
    count = 0
    while frame:
        count, frame = count + frame.f_code.co_filename.startswith("<frozen importlib"), frame.f_back
    return count
