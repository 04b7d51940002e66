"""The user's time limit, and signs of life until then. Workers are forks, and so have the same limit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic

from vectbin.errors import InputError
from vectbin.support.arguments import Progress

_BEAT_SECONDS = 1.0


class OutOfTime(Exception):
    """The work in hand is given up, and what it was for remains."""


class _Heartbeat:
    """Passes progress on, and repeats the last of it during a long step."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._process, self._last, self.due = progress, os.getpid(), ("", 0, 0), inf

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._last, self.due = (stage, done, total), monotonic() + _BEAT_SECONDS
        self._progress(stage, done, total)

    def repeat(self) -> None:
        if os.getpid() == self._process:
            self(*self._last)
        else:
            self.due = inf


_END = ContextVar("end", default=inf)
_HEARTBEAT: ContextVar[_Heartbeat | None] = ContextVar("heartbeat", default=None)


@contextmanager
def time_limit(seconds: float | None, progress: Progress) -> Iterator[Progress]:
    """Yields what to report progress to. Raises InputError."""
    if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < inf):
        raise InputError(f"the time limit must be a number of seconds above 0, not {seconds!r}")
    heartbeat = _Heartbeat(progress)
    end, beat = _END.set(inf if seconds is None else monotonic() + seconds), _HEARTBEAT.set(heartbeat)
    try:
        yield heartbeat
    finally:
        _END.reset(end)
        _HEARTBEAT.reset(beat)


@contextmanager
def share(part: float) -> Iterator[None]:
    """Let a stage take only that part of the time that is left, or with infinity, any time."""
    now = monotonic()
    before = _END.set(inf if part == inf else now + part * (_END.get() - now))
    try:
        yield
    finally:
        _END.reset(before)


def has_passed() -> bool:
    """To be asked often."""
    now, heartbeat = monotonic(), _HEARTBEAT.get()
    if heartbeat and now > heartbeat.due:
        heartbeat.repeat()
    return now > _END.get()


def seconds_left(default: float) -> float:
    """The default is for a run without a limit."""
    return default if _END.get() == inf else _END.get() - monotonic()
