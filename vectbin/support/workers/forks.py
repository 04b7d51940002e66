"""The one place where vectbin forks: start workers, gather their results, and leave none behind."""

import gc
import os
import pickle
import selectors
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from vectbin.errors import InternalError, VectbinError

_READ_BYTES = 1 << 20
_STOPS = {signal.SIGINT, signal.SIGTERM}


class Killed(InternalError):
    """A worker got SIGKILL, which is what the kernel sends when memory runs out."""


def can_fork() -> bool:
    """Another thread may hold a lock at the fork, which the child would wait for in vain."""
    return hasattr(os, "fork") and threading.active_count() == 1


@dataclass
class _Worker:
    number: int
    pid: int
    received: bytearray = field(default_factory=bytearray)


class Running:
    """The workers that have not been heard from yet."""

    def __init__(self) -> None:
        self.workers: dict[int, _Worker] = {}
        """By the pipe that brings its result."""

    def start(self, number: int, task: Callable[[], Any]) -> bool:
        """False if the system refuses another process."""
        # A signal must wait until the worker is on record here, and has dropped this process's handlers there.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        pipe: tuple[int, ...] = ()
        try:
            pipe = reading, writing = os.pipe()
            pid = os.fork()
            if pid == 0:
                _work(task, writing, (reading, *self.workers))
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


def _work(task: Callable[[], Any], pipe: int, others: Iterable[int]) -> NoReturn:
    """Never returns, so that none of the host program's code runs twice."""
    status = 1
    try:
        gc.freeze()  # a collection would otherwise write to every page that is shared
        signal.set_wakeup_fd(-1)
        # The parent ends its workers. Not SIG_IGN, which a command that the task starts would inherit.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        for other in others:
            os.close(other)
        try:
            data = pickle.dumps((task(), None, ""), pickle.HIGHEST_PROTOCOL)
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
        kind = Killed if status == -signal.SIGKILL else InternalError
        raise kind(f"a worker process was ended by a signal ({signal.strsignal(-status)})")
    try:
        result, error, trace = pickle.loads(data)
    except (EOFError, pickle.UnpicklingError):
        raise InternalError(f"a worker process ended with status {status} before it gave its result") from None
    if error:
        error.add_note(trace)
        raise error
    return result
