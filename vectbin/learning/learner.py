"""Run a command once under the tracer, and hand each of its stops to the process that it belongs to."""

import signal

from vectbin.learning.copies import Copies
from vectbin.learning.streams import Streams
from vectbin.learning.tracing import Process
from vectbin.learning.watch import Watch
from vectbin.verification.tracer import ptrace
from vectbin.verification.tracer.ptrace import Tracee
from vectbin.verification.tracer.recorder import Recorders
from vectbin.verification.tracer.supervisor import Supervisor


class Learner(Supervisor):
    """For one run, whose results go to `watch.seen`."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._copies, self._streams = watch, Copies(), Streams(self._process_of)
        super().__init__(watch.image, watch.named, interceptors=[self._streams])

    def _new_recorders(self) -> Recorders:
        return Process(self._watch, self._copies, self._interrupt_others)

    def _process_of(self, thread: Tracee) -> Process:
        process = self._threads[thread.pid][1]
        assert isinstance(process, Process)
        return process

    def _interrupt_others(self, thread: Tracee) -> None:
        """One in a system call will stop by itself."""
        for number, (other, _) in self._threads.items():
            if other != thread and number not in self._calls and self._processes[number] == self._processes[thread.pid]:
                other.interrupt()

    def _on_stop(self, thread: Tracee, recorders: Recorders, status: int) -> None:
        process = self._process_of(thread)
        if status >> 8 == signal.SIGSTOP:
            process.take_up(thread)
        elif status >> 16 == ptrace.FORK and process.has_begun:
            process.check_memory(thread)
        super()._on_stop(thread, recorders, status)

    def _on_system_call(self, thread: Tracee, recorders: Recorders) -> bool:
        if is_made := super()._on_system_call(thread, recorders):
            self._process_of(thread).take_up(thread)
        return is_made

    def _on_loading(self, thread: Tracee, recorders: Recorders) -> None:
        process = self._process_of(thread)
        for mapping in process.breakpoints.after_loading(thread):
            process.forget(thread, process.started.translator, range(mapping.start, mapping.end))
        self._streams.on_start(thread)

    def _on_entry(self, thread: Tracee, recorders: Recorders) -> None:
        process, registers = self._process_of(thread), thread.registers()
        registers.rip -= 1
        process.at_breakpoint(thread, registers.rip)
        recorder = process.for_call(thread)
        if (function := process.started.locate(registers.rip)) is not None:
            self._watch.seen.note_call(function, process.is_blind)
        recorder.start(registers)
