"""Run a command and all that it starts, and record the calls that they make of one file's entry points."""

import os
import signal
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO

from vectbin.elf.image import Image
from vectbin.support import deadline
from vectbin.support.grouping import grouped
from vectbin.verification.tracer import agent, ptrace
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.failure import Failure, TimedOut, signal_name
from vectbin.verification.tracer.interception import Dumpable, Interceptor, SystemCall
from vectbin.verification.tracer.ptrace import Tracee
from vectbin.verification.tracer.recorder import Recorders
from vectbin.verification.tracer.trace import Trace
from vectbin.verification.tracer.turns import Turns

_CLOSE, _EXECS = 3, (59, 322)
_TICK = 0.5
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS)
_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

NewTrace = Callable[[str], Trace]
"""Given the program that a process runs."""


class Supervisor:
    """For one run. Without `new_trace` it records nothing, and notes only the first time that each entry is reached."""

    def __init__(
        self,
        image: Image,
        entries: Collection[int],
        new_trace: NewTrace | None = None,
        interceptors: Sequence[Interceptor] = (),
        timeless: bool = False,
    ) -> None:
        """In a `timeless` run, threads take turns even if nothing is recorded, and the time-stamp counter faults."""
        self._image, self._entries, self._new_trace, self._timeless = image, entries, new_trace, timeless
        self._interceptors: list[Interceptor] = []
        if entries or interceptors:
            self.intercept(*interceptors)
        self._calls: dict[int, SystemCall] = {}
        """The one that each thread is in."""
        self._processes: dict[int, int] = {}
        """By thread."""
        self._threads: dict[int, tuple[Tracee, Recorders]] = {}
        self._turns = Turns()
        self._early: set[int] = set()
        """New threads that have stopped before their parent announced them."""
        self._faults: dict[int, str] = {}
        self._entry_at: dict[int, int] = {}
        self._ended = False
        self.started: float | None = None
        """When the command's program was loaded."""
        self.seconds = 0.0
        self.called: set[int] = set()
        """The entries that were reached from outside the recorder."""

    def intercept(self, *interceptors: Interceptor) -> None:
        """Before the run, which then stops at each system call."""
        self._interceptors = [*(self._interceptors or [Dumpable()]), *interceptors]

    def run(
        self, words: Sequence[str], environment: Mapping[str, str], streams: Sequence[IO[bytes]], seconds: float
    ) -> int:
        """The exit status. Raises Failure."""
        # A thread of its own can wait for any of its children, and take none of the caller's.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._supervise, words, environment, streams)
            try:
                end = time.monotonic() + seconds
                while not wait([running], min(end - time.monotonic(), _TICK)).done and time.monotonic() < end:
                    deadline.has_passed()  # which shows progress
                return running.result(0)
            except TimeoutError:
                raise TimedOut(f"did not finish within {seconds:g} s") from None
            finally:
                self._kill_all()

    def _kill_all(self) -> None:
        self._ended = True
        for number in [*self._threads, *self._early]:
            with suppress(ProcessLookupError):
                os.kill(number, signal.SIGKILL)

    def _supervise(self, words: Sequence[str], environment: Mapping[str, str], streams: Sequence[IO[bytes]]) -> int:
        first = Tracee.spawn(["run-timeless" if self._timeless else "run", *words], environment, streams)
        self._new_program(first)
        try:
            if os.WIFSTOPPED(status := first.wait()) and not self._ended:
                first.follow(ptrace.FORK, ptrace.VFORK, ptrace.CLONE, ptrace.EXEC, ptrace.EXIT)
                first.resume()
                status = self._until_exit(first.pid)
                self.seconds = time.perf_counter() - (self.started or 0)
            return os.waitstatus_to_exitcode(status)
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
            number, status = self._turns.wait(-1)
            if not os.WIFSTOPPED(status):
                self._early.discard(number)
                self._calls.pop(number, None)
                if number in self._threads:
                    thread, recorders = self._threads.pop(number)
                    thread.forget_memory()
                    recorders.release(number)
                if os.WIFSIGNALED(status) and (number == main or os.WTERMSIG(status) in _CRASHES):
                    raise Failure(f"crashed with {signal_name(os.WTERMSIG(status))}{self._faults.get(number, '')}")
                if number == main:
                    return status
            elif number not in self._threads:
                self._early.add(number)
            else:
                with suppress(ProcessLookupError):
                    self._on_stop(*self._threads[number], status)

    def _new_recorders(self) -> Recorders:
        def new_trace(recorded: Tracee) -> Trace:
            assert self._new_trace
            return self._new_trace(recorded.program())

        return Recorders(new_trace)

    def _new_program(self, thread: Tracee) -> None:
        thread.forget_memory()
        self._threads[thread.pid] = thread, self._new_recorders()
        self._processes[thread.pid] = thread.pid
        self._calls.pop(thread.pid, None)
        self._turns.add(thread)

    def _on_stop(self, thread: Tracee, recorders: Recorders, status: int) -> None:
        event, stop, deliver = status >> 16, os.WSTOPSIG(status), 0
        recorder = recorders.by_thread.get(thread.pid)
        if event == ptrace.EXEC:
            self.started = self.started or time.perf_counter()
            recorders.release(thread.pid)
            self._new_program(thread)
            for interceptor in self._interceptors:
                interceptor.on_exec(thread)
        elif event == ptrace.EXIT:
            if recorder:
                recorder.drain()
        elif event:
            self._adopt(thread, recorders, event)
        elif stop == ptrace.SYSTEM_CALL_STOP:
            if self._on_system_call(thread, recorders):
                return self._end_turn(thread)
        elif stop == signal.SIGTRAP and recorder and (request := recorder.request(thread.registers().rip)):
            recorder.serve(request)
            if request == "full":
                return self._end_turn(thread)
        elif stop == signal.SIGTRAP and thread.registers().rip - 1 in recorders.hidden:
            self._on_entry(thread, recorders)
        elif stop not in _STOPS and not (stop == signal.SIGSEGV and self._stands_in(thread)):
            deliver = stop
            if stop in _CRASHES:
                rip = recorder.origin(thread.registers().rip) if recorder else thread.registers().rip
                self._faults[thread.pid] = f" at {AddressMap(self._image, thread.mappings()).describe(rip)}"
        return self._resume(thread, deliver)

    def _stands_in(self, thread: Tracee) -> bool:
        return any(interceptor.on_fault(thread, self._processes[thread.pid]) for interceptor in self._interceptors)

    def _resume(self, thread: Tracee, deliver: int = 0) -> None:
        thread.resume(ptrace.TO_SYSTEM_CALL if self._interceptors else ptrace.CONTINUE, deliver)

    def _end_turn(self, thread: Tracee) -> None:
        if self._new_trace or self._timeless:
            self._turns.end(thread)
        else:
            self._resume(thread)

    def _adopt(self, parent: Tracee, recorders: Recorders, event: int) -> None:
        child, own = Tracee(parent.new_process()), recorders.forked() if event == ptrace.FORK else recorders
        self._threads[child.pid] = child, own
        if child.pid not in self._early and not os.WIFSTOPPED(child.wait()):
            del self._threads[child.pid]
            return
        self._early.discard(child.pid)
        self._turns.add(child, parent if event == ptrace.CLONE else None)
        self._processes[child.pid] = self._processes[parent.pid] if event == ptrace.CLONE else child.pid
        for interceptor in () if event == ptrace.CLONE else self._interceptors:
            interceptor.on_fork(self._processes[parent.pid], child.pid)
        if (recorder := recorders.by_thread.get(parent.pid)) and recorder.is_running:
            own.follow(child, recorder, is_thread=event == ptrace.CLONE)
        self._end_turn(child)

    def _on_system_call(self, thread: Tracee, recorders: Recorders) -> bool:
        """Whether it has been made."""
        registers, recorder = thread.registers(), recorders.by_thread.get(thread.pid)
        if call := self._calls.pop(thread.pid, None):
            call.finish(registers)
        elif registers.rax == ptrace.ON_ENTRY:
            if registers.orig_rax in _EXECS and recorder:
                recorder.drain()
            call = SystemCall(thread, registers, self._processes[thread.pid], bool(recorder and recorder.is_running))
            self._calls[thread.pid] = call
            for interceptor in self._interceptors:
                interceptor.on_call(call)
            return False
        if registers.orig_rax in (_CLOSE, *_EXECS):
            self._on_loading(thread, recorders)  # the loader closes a library once it has mapped all of it
        return True

    def _on_loading(self, thread: Tracee, recorders: Recorders) -> None:
        """Set the breakpoints in each file that has been loaded since the last time."""
        if len(recorders.hidden) >= len(self._entries):
            return
        mappings = thread.mappings()
        places = AddressMap(self._image, mappings)
        for entries in grouped(self._entries, self._image.file_at).values():
            found = {at: entry for entry in entries if (at := places.in_process(entry)) is not None}
            if found and found.keys().isdisjoint(recorders.hidden) and ptrace.is_code(mappings, next(iter(found))):
                if not recorders.hidden:
                    agent.install(thread)
                recorders.hidden |= {address: thread.read(address, 1)[0] for address in found}
                self._entry_at |= found
                for address in found:
                    thread.write(address, b"\xcc")

    def _on_entry(self, thread: Tracee, recorders: Recorders) -> None:
        registers = thread.registers()
        registers.rip -= 1
        self.called.add(self._entry_at[registers.rip])
        if not self._new_trace:
            thread.write(registers.rip, bytes([recorders.hidden[registers.rip]]))
            thread.set_registers(registers)
        elif recorders.of(thread).is_running:
            raise Failure("called an entry point from a signal handler, which cannot be recorded")
        else:
            recorders.of(thread).start(registers)
