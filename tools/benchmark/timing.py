"""Takes the times that are to be compared, in one run."""

import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key")


@dataclass(frozen=True)
class Timing:
    rounds: tuple[float, ...]

    @property
    def best(self) -> float:
        """Noise only adds time, so this is the one that counts."""
        return min(self.rounds)

    @property
    def spread(self) -> float:
        """How far the median round lies above the best, as a share of it."""
        return statistics.median(self.rounds) / self.best - 1


def interleave(timers: Mapping[Key, Callable[[], float]], rounds: int) -> dict[Key, Timing]:
    """The timers take turns, each round starting with another, so that all meet the same drift and load."""
    keys = list(timers)
    times: dict[Key, list[float]] = {key: [] for key in keys}
    with _one_core():
        for turn in range(rounds):
            for key in keys[turn % len(keys) :] + keys[: turn % len(keys)]:
                times[key].append(timers[key]())
    return {key: Timing(tuple(values)) for key, values in times.items()}


@contextmanager
def _one_core() -> Iterator[None]:
    """Cores can differ in speed."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(before)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
