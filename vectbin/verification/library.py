"""A library loaded in a child process, whose functions can be called."""

import os
import random
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from vectbin.elf.image import Image
from vectbin.verification import agent, ptrace, system_calls
from vectbin.verification.failure import Failure, timed_out, too_long
from vectbin.verification.places import Places
from vectbin.verification.ptrace import Tracee
from vectbin.verification.recorder import LARGEST_TRACE, Recorder, update
from vectbin.verification.trace import Reader, Trace
from vectbin.verification.translate import TooLarge
from vectbin.verification.watchdog import Watchdog

HOST = (sys.executable, "-I", "-S", str(Path(__file__).with_name("host.py")))
KEPT_REGISTERS = ("rbx", "rbp", "r12", "r13", "r14", "r15")

_STACK_TOP, _STACK_SIZE = 0x2080_0000_0000, 1 << 23
_STACK_FILL = random.Random(0).randbytes(1 << 16)
"""What an earlier call left on the stack would decide which stores are silent."""
_ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
FLOATS = b"".join(struct.pack("<fHHd", 1.5 + number, 0x1234, 0x4000 + number, 0.75) for number in range(16))
_CLONE, _SAME_PARENT = 56, 0x8000
_UNMAP = 11
_CANARY = 0x28
_SECONDS_TO_LOAD = 30


class Process:
    def __init__(self, tracee: Tracee, places: Places, watchdog: Watchdog) -> None:
        self.tracee = tracee
        self.places = places
        self._watchdog = watchdog
        self._pages: set[tuple[int, int]] = set()
        self._translations = 0

    @contextmanager
    def fork(self, reader: Reader | None = None) -> Iterator["Process"]:
        """A copy to throw away, which has all of the reader's translations."""
        if reader:
            self._translations = update(self.tracee, reader.translator, self._translations)
        child = Process(
            Tracee(agent.system_call(self.tracee, _CLONE, _SAME_PARENT | signal.SIGCHLD)), self.places, self._watchdog
        )
        try:
            child.tracee.wait()
            child.tracee.set_registers(self.tracee.registers())
            child._pages, child._translations = set(self._pages), self._translations
            yield child
        finally:
            child.tracee.kill()

    def map(self, pages: set[tuple[int, int]]) -> None:
        """Have exactly these buffers' pages."""
        for start, size in self._pages - pages:
            agent.system_call(self.tracee, _UNMAP, start, size)
        for start, size in pages - self._pages:
            agent.reserve(self.tracee, start, size)
        self._pages = pages

    def call(
        self, function: int, arguments: Sequence[int], trace: Trace | None = None, largest: int = LARGEST_TRACE
    ) -> ptrace.Registers:
        """The registers after the call. Raises Failure, and the process is then of no more use."""
        tracee, registers = self.tracee, self.tracee.registers()
        for number, register in enumerate((*KEPT_REGISTERS, "r10", "r11")):
            setattr(registers, register, 0x5A5A_0123_4567_8900 + number)
        for register, value in zip(_ARGUMENT_REGISTERS, (*arguments, *[0] * 6), strict=False):
            setattr(registers, register, value)
        frame = struct.pack(f"<{1 + len(arguments[6:])}Q", agent.label("return_here"), *arguments[6:])
        registers.rip, registers.rsp = function, _STACK_TOP - 0x1008
        # al tells a variadic function how many vector registers to save.
        registers.rax, registers.orig_rax, registers.eflags = 8, ptrace.NO_SYSTEM_CALL, 0x202
        tracee.write(registers.rsp - len(_STACK_FILL), _STACK_FILL + frame)
        floats = tracee.floats()
        tracee.set_floats(floats[: ptrace.XMM0] + FLOATS + floats[ptrace.XMM0 + len(FLOATS) :])
        tracee.set_registers(registers)
        recorder = Recorder(tracee, trace, self._translations, largest) if trace else None
        if recorder:
            recorder.start(registers)
        try:
            with self._watchdog.limit(lambda: os.kill(tracee.pid, signal.SIGKILL)):
                return self._run(recorder)
        except TooLarge:
            raise too_long(largest) from None
        except (ProcessLookupError, struct.error):
            if self._watchdog.fired:
                raise timed_out(self._watchdog.seconds) from None
            raise Failure("was killed") from None

    def _run(self, recorder: Recorder | None) -> ptrace.Registers:
        tracee, entering = self.tracee, True
        while True:
            tracee.resume(ptrace.TO_SYSTEM_CALL)
            if not os.WIFSTOPPED(status := tracee.wait()):
                raise ProcessLookupError
            registers, stop = tracee.registers(), os.WSTOPSIG(status)
            if stop == ptrace.SYSTEM_CALL_STOP:
                refusal = system_calls.screen(tracee, registers) if entering else None
                entering = not entering
                if refusal is None:
                    continue
            elif stop == signal.SIGTRAP and recorder and recorder.serve(registers.rip):
                continue
            else:
                refusal = None
            if recorder:
                recorder.drain()
                recorder.trace.finish()
            if stop == signal.SIGTRAP and registers.rip == agent.label("finished" if recorder else "returned"):
                return registers
            if recorder and registers.rip == agent.label("returned"):
                raise Failure("ran an instruction that the recorder does not know")
            at = recorder.trace.reader.translator.origin(registers.rip) if recorder else registers.rip
            if refusal:
                raise Failure(refusal, at)
            touched = tracee.fault_address() if stop in (signal.SIGSEGV, signal.SIGBUS) else None
            raise Failure(f"crashed with {signal.Signals(stop).name} at {self.places.describe(at)}", at, touched)


@contextmanager
def load(image: Image, environment: Mapping[str, str], watchdog: Watchdog) -> Iterator[Process]:
    """Raises Failure if the library cannot be loaded."""
    with tempfile.TemporaryFile() as messages:
        words = [*HOST, "load", os.path.realpath(image.path)]
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(
            words, stdin=quiet, stdout=quiet, stderr=messages, env=environment, start_new_session=True
        )
        tracee = Tracee(child.pid)
        try:
            with watchdog.limit(lambda: os.kill(child.pid, signal.SIGKILL), _SECONDS_TO_LOAD):
                status = tracee.wait()
            if not os.WIFSTOPPED(status):
                child.returncode = os.waitstatus_to_exitcode(status)
                messages.seek(0)
                said = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
                ending = signal.strsignal(-child.returncode) if child.returncode < 0 else f"status {child.returncode}"
                raise Failure(f"could not be loaded: {'it took too long' if watchdog.fired else said or ending}")
            tracee.follow(ptrace.FORK, ptrace.CLONE)
            # A function with no result can leave the stack protector's value in rax.
            tracee.write(tracee.registers().fs_base + _CANARY, _STACK_FILL[:8])
            agent.install(tracee)
            agent.reserve(tracee, _STACK_TOP - _STACK_SIZE, _STACK_SIZE)
            yield Process(tracee, Places(image, tracee.mappings()), watchdog)
        finally:
            if child.returncode is None:
                tracee.kill()
                child.returncode = -signal.SIGKILL
