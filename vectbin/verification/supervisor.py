"""Run a command and all that it starts, and record the calls that they make of one file's entry points."""

import errno
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from vectbin.elf.image import Image
from vectbin.verification import agent, ptrace
from vectbin.verification.failure import Failure, timed_out, too_long
from vectbin.verification.library import HOST
from vectbin.verification.places import Places
from vectbin.verification.ptrace import Tracee
from vectbin.verification.recorder import LARGEST_TRACE, Recorder
from vectbin.verification.trace import Trace
from vectbin.verification.translate import TooLarge

_CLOSE, _EXECS = 3, (59, 322)
_ON_ENTRY = (1 << 64) - errno.ENOSYS
"""rax, until a system call has run."""
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS)
_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

NewTrace = Callable[[str], Trace]
"""Given the program that a process runs."""


@dataclass
class _Process:
    leader: Tracee
    breakpoints: dict[int, int] = field(default_factory=dict)
    """The byte under each."""
    recorder: Recorder | None = None
    recorded: Tracee | None = None
    """The thread that is in the recorder, which has room for one."""
    waiting: list[Tracee] = field(default_factory=list)


class Supervisor:
    """For one run. Without `new_trace` it only watches for crashes."""

    def __init__(self, image: Image, entries: Collection[int], new_trace: NewTrace | None = None) -> None:
        self._image, self._entries, self._new_trace = image, entries, new_trace
        self._threads: dict[int, tuple[Tracee, _Process]] = {}
        self._early: set[int] = set()
        """New threads that have stopped before their parent announced them."""
        self._faults: dict[int, str] = {}
        self._ended = False
        self.started: float | None = None
        """When the command's program was loaded."""
        self.seconds = 0.0
        self.left_threads = False
        """Whether recorded code started a thread or a process, which ran unrecorded."""

    def run(
        self, words: Sequence[str], environment: Mapping[str, str], streams: Sequence[IO[bytes]], seconds: float
    ) -> int:
        """The exit status. Raises Failure."""
        # A thread of its own can wait for any of its children, and take none of the caller's.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._supervise, words, environment, streams)
            try:
                return running.result(seconds)
            except TimeoutError:
                raise timed_out(seconds) from None
            finally:
                self._kill_all()

    def _kill_all(self) -> None:
        self._ended = True
        for number in [*self._threads, *self._early]:
            with suppress(ProcessLookupError):
                os.kill(number, signal.SIGKILL)

    def _supervise(self, words: Sequence[str], environment: Mapping[str, str], streams: Sequence[IO[bytes]]) -> int:
        stdin, stdout, stderr = streams
        child = subprocess.Popen(
            [*HOST, "run", *words], stdin=stdin, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
        )
        first = Tracee(child.pid)
        self._threads[child.pid] = first, _Process(first)
        child.returncode = 0  # it is reaped here, not by Popen
        try:
            if os.WIFSTOPPED(status := first.wait()) and not self._ended:
                first.follow(ptrace.FORK, ptrace.VFORK, ptrace.CLONE, ptrace.EXEC, ptrace.EXIT)
                first.resume()
                status = self._until_exit(child.pid)
                self.seconds = time.perf_counter() - (self.started or 0)
            return os.waitstatus_to_exitcode(status)
        except TooLarge:
            raise too_long(LARGEST_TRACE) from None
        finally:
            self._kill_all()
            self._reap()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                number, status = os.waitpid(-1, ptrace.ALL_CHILDREN | ptrace.THIS_THREAD_ONLY)
                if os.WIFSTOPPED(status):
                    with suppress(ProcessLookupError):
                        os.kill(number, signal.SIGKILL)
                        Tracee(number).resume()
        for thread, _ in self._threads.values():
            thread.forget_memory()
        self._threads.clear()
        self._early.clear()

    def _until_exit(self, main: int) -> int:
        while True:
            number, status = os.waitpid(-1, ptrace.ALL_CHILDREN | ptrace.THIS_THREAD_ONLY)
            if not os.WIFSTOPPED(status):
                self._early.discard(number)
                if number in self._threads:
                    self._threads.pop(number)[0].forget_memory()
                if os.WIFSIGNALED(status) and (number == main or os.WTERMSIG(status) in _CRASHES):
                    raise Failure(f"crashed with {_name(os.WTERMSIG(status))}{self._faults.get(number, '')}")
                if number == main:
                    return status
            elif number not in self._threads:
                self._early.add(number)
            else:
                with suppress(ProcessLookupError):
                    self._on_stop(*self._threads[number], status)

    def _on_stop(self, thread: Tracee, process: _Process, status: int) -> None:
        event, stop, deliver = status >> 16, os.WSTOPSIG(status), 0
        if event == ptrace.EXEC:
            self.started = self.started or time.perf_counter()
            thread.forget_memory()
            self._threads[thread.pid] = thread, _Process(thread)
        elif event == ptrace.EXIT:
            if process.recorder and thread is (process.recorded or process.leader):
                self._drain(process, thread)
        elif event:
            self._adopt(thread, process, event)
        elif stop == ptrace.SYSTEM_CALL_STOP:
            self._on_system_call(thread, process)
        elif stop == signal.SIGTRAP and self._is_ours(rip := thread.registers().rip, process):
            self._on_trap(thread, process, rip)
            return
        elif stop not in _STOPS:
            deliver = stop
            if stop in _CRASHES:
                rip = thread.registers().rip
                rip = process.recorder.trace.reader.translator.origin(rip) if process.recorder else rip
                self._faults[thread.pid] = f" at {Places(self._image, thread.mappings()).describe(rip)}"
        self._resume(thread, deliver)

    def _resume(self, thread: Tracee, deliver: int = 0) -> None:
        thread.resume(ptrace.TO_SYSTEM_CALL if self._new_trace else ptrace.CONTINUE, deliver)

    def _adopt(self, parent: Tracee, process: _Process, event: int) -> None:
        child = Tracee(parent.new_process())
        self._threads[child.pid] = child, process if event == ptrace.CLONE else _Process(child, process.breakpoints)
        if child.pid not in self._early and not os.WIFSTOPPED(child.wait()):
            del self._threads[child.pid]
            return
        self._early.discard(child.pid)
        if process.recorder and process.recorded is parent:
            self.left_threads = True
            registers = child.registers()
            registers.rip = process.recorder.trace.reader.translator.origin(registers.rip)
            child.set_registers(registers)
        self._resume(child)

    def _on_system_call(self, thread: Tracee, process: _Process) -> None:
        registers = thread.registers()
        if registers.rax == _ON_ENTRY:
            if registers.orig_rax in _EXECS and process.recorder:
                self._drain(process, thread)
        elif not process.breakpoints and registers.orig_rax in (_CLOSE, *_EXECS):
            # The loader closes a library once it has mapped all of it.
            mappings = thread.mappings()
            places = Places(self._image, mappings)
            addresses = [places.bias + entry for entry in self._entries]
            if places.is_loaded and any(m.executable and m.start <= addresses[0] < m.end for m in mappings):
                agent.install(thread)
                process.breakpoints = {address: thread.read(address, 1)[0] for address in addresses}
                for address in addresses:
                    thread.write(address, b"\xcc")

    def _is_ours(self, rip: int, process: _Process) -> bool:
        return rip - 1 in process.breakpoints or rip in map(agent.label, ("missing", "full", "finished"))

    def _on_trap(self, thread: Tracee, process: _Process, rip: int) -> None:
        if rip - 1 in process.breakpoints:
            if process.recorded is thread:
                raise Failure("called an entry point from a signal handler, which cannot be recorded")
            process.waiting.append(thread)
        elif process.recorder and process.recorder.serve(rip):
            self._resume(thread)
        elif process.recorder:
            registers = thread.registers()
            registers.rip, process.recorded = process.recorder.next_address(), None
            thread.set_registers(registers)
            self._resume(thread)
        if process.waiting and not process.recorded:
            self._record(process.waiting.pop(0), process)

    def _record(self, thread: Tracee, process: _Process) -> None:
        assert self._new_trace
        if process.recorder is None:
            process.recorder = Recorder(thread, self._new_trace(os.readlink(f"/proc/{thread.pid}/exe")))  # noqa: PTH115
            process.recorder.hidden = process.breakpoints
        registers = thread.registers()
        registers.rip -= 1
        process.recorded = process.recorder.tracee = thread
        process.recorder.start(registers)
        self._resume(thread)

    def _drain(self, process: _Process, thread: Tracee) -> None:
        assert process.recorder
        process.recorder.tracee = thread
        process.recorder.drain()


def _name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
