"""Run a command once under the tracer, and hand each of its stops to the process that it belongs to."""

import signal

from vectbin.learning.copies import Copies
from vectbin.learning.sharing import Host, Sharing
from vectbin.learning.streams import Streams
from vectbin.learning.tracing import Process
from vectbin.learning.watch import Watch
from vectbin.verification.tracer.ptrace import Tracee
from vectbin.verification.tracer.recorder import Recorders
from vectbin.verification.tracer.supervisor import Supervisor


class Learner(Supervisor):
    """For one run, whose results go to `watch.seen`."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._copies, self._sharing = watch, Copies(), Sharing(self._hosts)
        self._streams = Streams(self._process_of, self._sharing)
        super().__init__(watch.image, watch.named, interceptors=[self._streams])

    def _new_recorders(self) -> Recorders:
        return Process(self._watch, self._copies, self._on_secret)

    def _process_of(self, thread: Tracee) -> Process:
        process = self._threads[thread.pid][1]
        assert isinstance(process, Process)
        return process

    def _hosts(self, stopped: Tracee) -> dict[Host, Tracee]:
        return {self._process_of(x): x for x in (*(thread for thread, _ in self._threads.values()), stopped)}

    def _on_secret(self, thread: Tracee) -> None:
        """It has entered this thread's process. Another that is in a system call will stop by itself."""
        self._sharing.check(thread)
        for number, (other, _) in self._threads.items():
            if other != thread and number not in self._calls and self._processes[number] == self._processes[thread.pid]:
                other.interrupt()

    def _on_stop(self, thread: Tracee, recorders: Recorders, status: int) -> None:
        if status >> 8 == signal.SIGSTOP:
            self._process_of(thread).take_up(thread)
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
