"""The one place where vectbin forks: start workers, gather their results, and leave none behind."""

import gc
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from typing import Any

from vectbin.errors import InternalError, VectbinError

_STOPS = {signal.SIGINT, signal.SIGTERM}


class Killed(InternalError):
    """A worker got SIGKILL, which is what the kernel sends when memory runs out."""


def can_fork() -> bool:
    return (
        threading.active_count() == 1  # another thread may hold a lock, which the child would wait for in vain
        and not multiprocessing.current_process().daemon  # as in a host's `Pool`, where children are forbidden
        and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL  # or the host may reap a worker before we do
    )


class Running:
    """The workers that have not been heard from yet."""

    def __init__(self) -> None:
        self.workers: dict[Connection, tuple[int, ForkProcess]] = {}
        """Each with its task's number, by the pipe that brings its result."""

    def start(self, number: int, task: Callable[[], Any]) -> bool:
        """False if the system refuses another process."""
        # A signal must wait until the worker is on record here, and has dropped this process's handlers there.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        try:
            reading, writing = multiprocessing.Pipe(duplex=False)
            with writing:
                # Not a daemon, so that it may have workers of its own.
                process = ForkProcess(target=_work, args=(task, writing, (reading, *self.workers)))
                _start(process)
            self.workers[reading] = number, process
        except OSError:
            return False
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return True

    def collect(self) -> Iterator[tuple[int, Any]]:
        """Wait for a worker to finish, and give the results of all that have."""
        ready = wait(self.workers)
        for pipe in [pipe for pipe in self.workers if pipe in ready]:
            number, process = self.workers[pipe]
            try:
                result, error = pipe.recv()
            except (EOFError, OSError):
                process.join()
                raise _failure(process.exitcode or 0) from None
            self._reap(pipe)
            if error:
                raise error
            yield number, result

    def stop(self) -> None:
        for pipe, (_, process) in list(self.workers.items()):
            process.kill()
            self._reap(pipe)

    def _reap(self, pipe: Connection) -> None:
        self.workers[pipe][1].join()
        self.workers.pop(pipe)[1].close()
        pipe.close()


def _start(process: ForkProcess) -> None:
    """If the fork is refused, `start` leaves two pipes open. They have the lowest descriptors that were free."""
    lowest = [*os.pipe(), *os.pipe()]
    _close(lowest)
    try:
        process.start()
    except OSError:
        _close(lowest)
        raise


def _close(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        with suppress(OSError):
            os.close(descriptor)


def _work(task: Callable[[], Any], pipe: Connection, readers: Iterable[Connection]) -> None:
    gc.freeze()  # a collection would otherwise write to every page that is shared
    signal.set_wakeup_fd(-1)
    # The parent ends its workers. Not SIG_IGN, which a command that the task starts would inherit.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
    for reader in readers:  # so that a worker whose parent was killed ends when it has its result
        reader.close()
    try:
        pipe.send((task(), None))
    except Exception as error:
        is_known = isinstance(error, VectbinError | MemoryError)
        passed = error if is_known else InternalError(f"{type(error).__name__}: {error}")
        passed.add_note(traceback.format_exc())
        with suppress(BrokenPipeError):
            pipe.send((None, passed))


def _failure(status: int) -> InternalError:
    if status >= 0:
        return InternalError(f"a worker process ended with status {status} before it gave its result")
    kind = Killed if status == -signal.SIGKILL else InternalError
    return kind(f"a worker process was ended by a signal ({signal.strsignal(-status)})")
