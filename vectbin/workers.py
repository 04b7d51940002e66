"""Run independent tasks on every core, each in a fork of this process.

A fork sees all that was computed so far without its being copied, and its memory is given back when it ends. Every
task starts from the same state, so the results do not depend on the number of cores.
"""

import gc
import os
import pickle
import selectors
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from vectbin.errors import InputError, InternalError, VectbinError
from vectbin.isolation import can_fork

Item = TypeVar("Item")
Result = TypeVar("Result")

JOBS = "VECTBIN_JOBS"
_MOST_JOBS = 16
"""By default. More would take memory and gain little, since one process gathers the results."""
_MOST_BATCHES = 100
"""The time of a fork grows with the process, so their number must not grow with it too."""
_READ_BYTES = 1 << 20
_STOPS = {signal.SIGINT, signal.SIGTERM}


def jobs() -> int:
    """How many workers may run at once. With none, the work is done in this process."""
    if asked := os.environ.get(JOBS):
        if not (asked.isascii() and asked.isdigit() and len(asked) < 5):
            raise InputError(f"{JOBS} must be a number of processes, not {asked!r}")
        wanted = int(asked)
    else:
        wanted = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0, _MOST_JOBS)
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
    results: dict[int, Result] = {}
    waiting, running = list(range(len(items)))[::-1], _Running()
    limit = jobs() if len(items) > 1 else 0
    try:
        while waiting or running.workers:
            while waiting and len(running.workers) < limit and running.start(waiting[-1], task, items[waiting[-1]]):
                waiting.pop()
            # If the system refuses even one more process, this one does the work.
            done = running.collect() if running.workers else [(waiting[-1], task(items[waiting.pop()]))]
            for number, result in done:
                results[number] = result
                finished(items[number])
    finally:
        running.stop()
    return [results[number] for number in range(len(items))]


@dataclass
class _Worker:
    number: int
    pid: int
    received: bytearray = field(default_factory=bytearray)


class _Running:
    def __init__(self) -> None:
        self.workers: dict[int, _Worker] = {}
        """By the pipe that brings its result."""

    def start(self, number: int, task: Callable[[Item], Any], item: Item) -> bool:
        # A signal must wait until the worker is on record here, and has dropped this process's handlers there.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        pipe: tuple[int, ...] = ()
        try:
            pipe = reading, writing = os.pipe()
            pid = os.fork()
            if pid == 0:
                _work(task, item, writing, (reading, *self.workers))
            self.workers[reading], pipe = _Worker(number, pid), (writing,)
        except OSError:
            return False
        finally:
            for end in pipe:
                os.close(end)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return True

    def collect(self) -> Iterator[tuple[int, Any]]:
        """Wait for something to read, and give the results that are then complete."""
        with selectors.PollSelector() as selector:
            for pipe in self.workers:
                selector.register(pipe, selectors.EVENT_READ)
            ready = [key.fd for key, _ in selector.select()]
        for pipe in ready:
            worker = self.workers[pipe]
            if data := os.read(pipe, _READ_BYTES):
                worker.received += data
            else:
                yield worker.number, _unpack(worker.received, self._reap(pipe))

    def stop(self) -> None:
        for pipe, worker in list(self.workers.items()):
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)
            self._reap(pipe)

    def _reap(self, pipe: int) -> int:
        worker = self.workers.pop(pipe)
        os.close(pipe)
        with suppress(ChildProcessError):  # a host program may reap children itself
            return os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])
        return 0


def _work(task: Callable[[Item], Any], item: Item, pipe: int, others: Iterable[int]) -> NoReturn:
    """Never returns, so that none of the host program's code runs twice."""
    status = 1
    try:
        gc.freeze()  # a collection would otherwise write to every page that is shared
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        os.environ[JOBS] = "0"
        for other in others:
            os.close(other)
        try:
            data = pickle.dumps((task(item), None, ""), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            known = isinstance(error, VectbinError | MemoryError)
            passed = error if known else InternalError(f"{type(error).__name__}: {error}")
            data = pickle.dumps((None, passed, traceback.format_exc()))
        with open(pipe, "wb") as stream:
            stream.write(data)
        status = 0
    finally:
        os._exit(status)


def _unpack(data: bytearray, status: int) -> Any:
    if status < 0:
        hint = f"; if memory ran out, set {JOBS}=1" if status == -signal.SIGKILL else ""
        raise InternalError(f"a worker process was ended by a signal ({signal.strsignal(-status)}){hint}")
    try:
        result, error, trace = pickle.loads(data)
    except (EOFError, pickle.UnpicklingError):
        raise InternalError(f"a worker process ended with status {status} before it gave its result") from None
    if error:
        error.add_note(trace)
        raise error
    return result
