"""Run independent tasks on every core.

A fork sees all that was computed so far without its being copied, and its memory is given back when it ends. Every
task starts from the same state, so the results do not depend on the number of cores.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from vectbin.errors import InputError, InternalError
from vectbin.support.workers.forks import Killed, Running, can_fork

Item = TypeVar("Item")
Result = TypeVar("Result")

JOBS = "VECTBIN_JOBS"
_MOST_JOBS = 16
"""By default. More would take memory and gain little, since one process gathers the results."""
_MOST_BATCHES = 100
"""The time of a fork grows with the process, so their number must not grow with it too."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0


def jobs() -> int:
    """How many workers may run at once. With none, the work is done in this process."""
    if asked := os.environ.get(JOBS):
        if not (asked.isascii() and asked.isdigit() and len(asked) < 5):
            raise InputError(f"{JOBS} must be a number of processes, not {asked!r}")
        wanted = int(asked)
    else:
        wanted = min(cores(), _MOST_JOBS)
    return wanted if can_fork() else 0


def batches(items: Sequence[Item], cost: Callable[[Item], int], size: int) -> list[list[Item]]:
    """Runs of neighbours that cost about `size` together, the dearest first so that the workers finish together."""
    size = max(size, sum(map(cost, items)) // _MOST_BATCHES)
    runs: list[list[Item]] = []
    totals: list[int] = []
    for item in items:
        price = cost(item)
        if not runs or totals[-1] + price > size:
            runs.append([])
            totals.append(0)
        runs[-1].append(item)
        totals[-1] += price
    return [runs[number] for number in sorted(range(len(runs)), key=lambda number: -totals[number])]


def run_all(
    task: Callable[[Item], Result], items: Sequence[Item], finished: Callable[[Item], None] = lambda _: None
) -> list[Result]:
    """The result for each item, in order. A task must leave nothing behind that changes another's result."""
    parent = os.getpid()

    def without_workers(item: Item) -> Result:
        if os.getpid() != parent:
            os.environ[JOBS] = "0"  # the cores are all taken
        return task(item)

    return side_by_side(without_workers, items, jobs() if len(items) > 1 else 0, f"set {JOBS}=1", finished)


def side_by_side(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    limit: int,
    advice: str,
    finished: Callable[[Item], None] = lambda _: None,
) -> list[Result]:
    """Like `run_all`, with at most `limit` workers, which may have their own. `advice` says how to ask for fewer."""
    results: dict[int, Result] = {}
    waiting, running = list(range(len(items)))[::-1], Running()
    try:
        while waiting or running.workers:
            while (
                waiting
                and len(running.workers) < limit
                and running.start(waiting[-1], partial(task, items[waiting[-1]]))
            ):
                waiting.pop()
            # If the system refuses even one more process, this one does the work.
            done = running.collect() if running.workers else [(waiting[-1], task(items[waiting.pop()]))]
            for number, result in done:
                results[number] = result
                finished(items[number])
    except Killed as error:
        raise InternalError(f"{error}; if memory ran out, {advice}") from None
    finally:
        running.stop()
    return [results[number] for number in range(len(items))]
