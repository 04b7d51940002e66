"""Let one thread of a process run at a time, in a fixed order, so that two runs give the same traces."""

import io
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from vectbin.verification.tracer import ptrace
from vectbin.verification.tracer.ptrace import Tracee

_CHILDREN = ptrace.ALL_CHILDREN | ptrace.THIS_THREAD_ONLY
_LONGEST_TURN = 20
"""In clock ticks of CPU time. It ends the turn of a thread that spins outside the recorder."""
_QUICK_CALLS = {4, 5, 6, 8, 9, 10, 11, 14, 17, 39, 89, 96, 98, 186, 201, 228, 262}
"""The stats, lseek, the mappings, sigprocmask, pread, readlink, the IDs and the clocks."""
_MOST_QUICK_CALLS = 200
_FIRST_PAUSE, _LONGEST_PAUSE = 0.00005, 0.002


@dataclass(eq=False)
class _Siblings:
    threads: list[Tracee] = field(default_factory=list)
    """The next to have a turn first."""
    ticks: int = 0
    """When the last turn began."""
    quick_calls: int = 0

    def goes_on(self, thread: Tracee) -> bool:
        """A virtual machine makes thousands of calls that never block, and each change of turn takes long."""
        is_quick = thread.registers().orig_rax in _QUICK_CALLS and self.quick_calls < _MOST_QUICK_CALLS
        self.quick_calls = self.quick_calls + 1 if is_quick else 0
        return is_quick


class Turns:
    """A turn ends where the tracer says. The next begins once each thread that could run has come to such an end."""

    def __init__(self) -> None:
        self._siblings: dict[int, _Siblings] = {}
        self._waiting: set[int] = set()

    def add(self, thread: Tracee, sibling: Tracee | None = None) -> None:
        self.remove(thread.pid)
        self._siblings[thread.pid] = self._siblings[sibling.pid] if sibling else _Siblings()
        self._siblings[thread.pid].threads.append(thread)

    def remove(self, number: int) -> None:
        if siblings := self._siblings.pop(number, None):
            siblings.threads = [thread for thread in siblings.threads if thread.pid != number]

    def end(self, thread: Tracee) -> None:
        """The thread is stopped, and will be resumed up to its next system call."""
        siblings = self._siblings[thread.pid]
        if siblings.threads[1:] and not siblings.goes_on(thread):
            self._waiting.add(thread.pid)
        else:
            thread.resume(ptrace.TO_SYSTEM_CALL)

    def wait(self, children: int) -> tuple[int, int]:
        """As `os.waitpid`."""
        pause = _FIRST_PAUSE
        while True:
            due = list(filter(self._is_due, {self._siblings[number] for number in self._waiting}))
            number, status = os.waitpid(children, _CHILDREN | (os.WNOHANG if self._waiting else 0))
            if number:
                self._waiting.discard(number)
                if not os.WIFSTOPPED(status):
                    self.remove(number)
                return number, status
            for siblings in due:
                self._begin(siblings)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _is_due(self, siblings: _Siblings) -> bool:
        # Twice, since a thread may wake one that was just seen asleep, and then fall asleep itself.
        others = [thread for thread in siblings.threads if thread.pid not in self._waiting] * 2
        return all(_state(thread)[0] in "SZX" for thread in others) or _ticks(siblings) > siblings.ticks + _LONGEST_TURN

    def _begin(self, siblings: _Siblings) -> None:
        thread = next(thread for thread in siblings.threads if thread.pid in self._waiting)
        siblings.threads.remove(thread)
        siblings.threads.append(thread)
        siblings.ticks = _ticks(siblings)
        self._waiting.remove(thread.pid)
        with suppress(ProcessLookupError):
            thread.resume(ptrace.TO_SYSTEM_CALL)


def _ticks(siblings: _Siblings) -> int:
    return sum(_state(thread)[1] for thread in siblings.threads)


def _state(thread: Tracee) -> tuple[str, int]:
    """Its letter in proc(5), and its ticks in user mode."""
    try:
        with io.FileIO(f"/proc/{thread.pid}/task/{thread.pid}/stat") as file:
            fields = file.read(1024).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return "X", 0
    return fields[0].decode(), int(fields[11])
