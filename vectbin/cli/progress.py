"""Show that a long run is alive, and keep a short one silent."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from vectbin.support.text import clip

# Seconds before the first line, and between lines.
_ON_TERMINAL = (2.0, 0.1)
_IN_LOG = (15.0, 15.0)
_ERASE_LINE = "\r\x1b[K"


class ProgressLine:
    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream = stream
        self._clock = clock
        self._rewrites = stream.isatty() and os.environ.get("TERM") != "dumb"
        delay, self._interval = _ON_TERMINAL if self._rewrites else _IN_LOG
        self._started = clock()
        self._due = self._started + delay
        self._visible = False

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = self._clock()
        if now < self._due:
            return
        self._due = now + self._interval
        amount = f" {done}/{total}" if total > 0 else ""
        line = clip(f"vectbin: {stage}{amount} ({now - self._started:.0f} s)", self._columns() - 1)
        self._visible = self._rewrites
        self._write(_ERASE_LINE + line if self._rewrites else line + "\n")

    def close(self) -> None:
        if self._visible:
            self._visible = False
            self._write(_ERASE_LINE)

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except OSError:
            return 100

    def _write(self, text: str) -> None:
        # Losing the audience is no reason to lose the work.
        with suppress(OSError):
            self._stream.write(text)
            self._stream.flush()
