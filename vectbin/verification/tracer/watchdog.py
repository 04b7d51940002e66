"""A time limit for a wait that has none of its own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TICK = 0.05


class Watchdog:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.fired = False
        self._armed: tuple[float, Callable[[], None]] | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def limit(self, kill: Callable[[], None], least: float = 0) -> Iterator[None]:
        """Call `kill` from another thread if the block takes too long. `fired` then tells."""
        self.fired = False
        self._armed = (time.monotonic() + max(self.seconds, least), kill)
        try:
            yield
        finally:
            with self._lock:
                self._armed = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_TICK):
            with self._lock:
                if self._armed and time.monotonic() > self._armed[0]:
                    self.fired = True
                    self._armed[1]()
