"""A library loaded in a child process, whose functions can be called."""

import marshal
import os
import random
import signal
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from vectbin.elf.image import Image
from vectbin.options import Channels
from vectbin.verification.tracer import abi, agent, loader, musl, ptrace, system_calls
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.failure import Failure, TimedOut, signal_name
from vectbin.verification.tracer.loader import LoaderInfo
from vectbin.verification.tracer.ptrace import Tracee
from vectbin.verification.tracer.recorder import LARGEST_TRACE, Recorders, update
from vectbin.verification.tracer.staging import Stage
from vectbin.verification.tracer.trace import LogReader, Recording
from vectbin.verification.tracer.turns import Turns

_STACK_TOP, _STACK_SIZE = 0x2080_0000_0000, 1 << 23
_STACK_FILL = random.Random(0).randbytes(1 << 16)
"""What an earlier call left on the stack would decide which stores are silent."""
_ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_FLOATS = b"".join(struct.pack("<fHHd", 1.5 + number, 0x1234, 0x4000 + number, 0.75) for number in range(16))
_CLONE, _SAME_PARENT = 56, 0x8000
_UNMAP = 11
_CANARY = 0x28
_SECONDS_TO_LOAD = 30


@dataclass
class Process:
    tracee: Tracee
    places: AddressMap
    addresses: LoaderInfo
    reader: LogReader
    seconds: float
    """The most that a call may take."""
    written: bytearray = field(default_factory=bytearray)
    """To standard output and standard error."""
    threads_started: int = 0
    _threads: dict[int, Tracee] = field(default_factory=dict)
    """Those that the current call has started."""
    _has_returned: bool = False
    _pages: set[tuple[int, int]] = field(default_factory=set)
    _translations: int = 0

    @contextmanager
    def fork(self) -> Iterator["Process"]:
        """A copy to throw away, which has all of the reader's translations."""
        self._translations = update(self.tracee, self.reader.translator, self._translations)
        tracee = Tracee(agent.system_call(self.tracee, _CLONE, _SAME_PARENT | signal.SIGCHLD))
        child = replace(self, tracee=tracee, written=bytearray(), threads_started=0, _threads={})
        try:
            child.tracee.wait()
            child.tracee.set_registers(self.tracee.registers())
            yield child
        finally:
            # A process cannot be reaped before its threads.
            for thread in (*child._threads.values(), child.tracee):
                thread.kill()

    def replace_allocator(self) -> None:
        """With that of stubs/verify/heap.s."""
        agent.reserve(self.tracee, agent.HEAP, 1 << agent.HEAP_BITS)
        for number, (name, address) in enumerate(self.addresses.allocator.items()):
            at = self.addresses.spare + 16 * number if self.addresses.spare else address
            self.tracee.write(address, struct.pack("<Bi", 0xE9, at - address - 5))
            self.tracee.write(at, struct.pack("<HIQ", 0x25FF, 0, agent.label(f"heap_{name}")))  # jmp [rip]

    def allocated(self) -> int:
        """The bytes that it has given out."""
        return min(self.tracee.word(agent.HEAP_USED), 1 << agent.HEAP_BITS)

    def results(self) -> abi.Bits:
        """Of the last call that was not traced."""
        return abi.unpack(self.tracee.read(agent.RESULTS, abi.SIZE))

    def map(self, pages: set[tuple[int, int]]) -> None:
        """Have exactly these buffers' pages."""
        for start, size in self._pages - pages:
            agent.system_call(self.tracee, _UNMAP, start, size)
        for start, size in pages - self._pages:
            agent.reserve(self.tracee, start, size)
        self._pages = pages

    def call(
        self, function: int, arguments: Sequence[int], recording: Recording | None = None, largest: int = LARGEST_TRACE
    ) -> None:
        """Raises Failure, and the process is then of no more use."""
        tracee, state = self.tracee, self.tracee.registers()
        for number, register in enumerate((*abi.KEPT, "r10", "r11")):
            setattr(state, register, 0x5A5A_0123_4567_8900 + number)
        for register, value in zip(_ARGUMENT_REGISTERS, (*arguments, *[0] * 6), strict=False):
            setattr(state, register, value)
        frame = struct.pack(f"<{1 + len(arguments[6:])}Q", agent.label("return_here"), *arguments[6:])
        state.rip, state.rsp = function, _STACK_TOP - 0x1008
        # al tells a variadic function how many vector registers to save.
        state.rax, state.orig_rax, state.eflags = 8, ptrace.NO_SYSTEM_CALL, 0x202
        tracee.write(state.rsp - len(_STACK_FILL), _STACK_FILL + frame)
        tracee.set_registers(state)
        recorders = None
        if recording:
            recorders = Recorders(lambda _: recording.new_trace(self.reader), self._translations, largest)
            recorders.of(tracee).start(state)
        with tracee.time_limit(self.seconds) as expired:
            try:
                self._run(recorders)
            except (ProcessLookupError, struct.error):
                if not expired.is_set():
                    raise Failure("was killed") from None
                what = "left a thread running, which only a command can check: it " * self._has_returned
                raise TimedOut(f"{what}did not finish within {self.seconds:g} s") from None

    def _run(self, recorders: Recorders | None) -> None:
        """Until the call has returned, and its threads have ended."""
        turns, group, self._has_returned = Turns(), os.getpgid(self.tracee.pid), False
        turns.add(self.tracee)
        turns.end(self.tracee)
        while self._threads or not self._has_returned:
            number, status = turns.wait(-group)
            thread = self.tracee if number == self.tracee.pid else self._threads.get(number)
            if thread is None:
                # A new thread has stopped before its parent announced it.
                self._threads[number] = Tracee(number)
            elif os.WIFSTOPPED(status):
                self._on_stop(thread, status, turns, recorders)
            elif thread is self.tracee:
                raise ProcessLookupError
            else:
                self._threads.pop(number).forget_memory()
                if os.WIFSIGNALED(status):
                    raise ProcessLookupError

    def _on_stop(self, thread: Tracee, status: int, turns: Turns, recorders: Recorders | None) -> None:
        state, stop = thread.registers(), os.WSTOPSIG(status)
        recorder = recorders.of(thread) if recorders else None
        request = recorder.request(state.rip) if recorder and stop == signal.SIGTRAP else None
        is_entering, refusal = stop == ptrace.SYSTEM_CALL_STOP and state.rax == ptrace.ON_ENTRY, None
        if status >> 16 == ptrace.CLONE:
            return self._adopt(thread, turns, recorders)
        if is_entering and state.orig_rax == system_calls.EXIT_THREAD and thread is not self.tracee:
            if recorders:
                recorders.of(thread).drain()
                recorders.release(thread.pid)
            return thread.resume(ptrace.TO_SYSTEM_CALL)
        if is_entering and not (refusal := system_calls.screen(thread, state)):
            self.written += system_calls.written(thread, state)
            return thread.resume(ptrace.TO_SYSTEM_CALL)
        if stop == ptrace.SYSTEM_CALL_STOP and not is_entering:
            return turns.end(thread)
        if recorder and request in ("missing", "full"):
            recorder.serve(request)
            return turns.end(thread) if request == "full" else thread.resume(ptrace.TO_SYSTEM_CALL)
        if recorder:
            recorder.drain()
        if request or (not recorder and state.rip == agent.label("returned")):
            self._has_returned = True
            return turns.remove(thread.pid)
        if state.rip == agent.label("returned"):
            raise Failure("ran an instruction that the recorder does not know")
        at = recorder.origin(state.rip) if recorder else state.rip
        if refusal:
            raise Failure(refusal, at)
        touched = thread.fault_address() if stop in (signal.SIGSEGV, signal.SIGBUS) else None
        raise Failure(f"crashed with {signal_name(stop)} at {self.places.describe(at)}", at, touched)

    def _adopt(self, parent: Tracee, turns: Turns, recorders: Recorders | None) -> None:
        if (number := parent.new_process()) not in self._threads:
            self._threads[number] = Tracee(number)
            self._threads[number].wait()
        self.threads_started += 1
        if recorders:
            recorders.follow(self._threads[number], recorders.of(parent), is_thread=True)
        turns.add(self._threads[number], parent)
        turns.end(self._threads[number])
        parent.resume(ptrace.TO_SYSTEM_CALL)


def load(original: Image, image: Image, channels: Channels, seconds: float, cleanup: ExitStack) -> Process:
    """`image` in a process that `cleanup` ends, as a stand-in for `original`. Raises Failure."""
    tracee, addresses = _start(original, image, max(seconds, _SECONDS_TO_LOAD), cleanup)
    tracee.follow(ptrace.FORK, ptrace.CLONE)
    # A function with no result can leave the stack protector's value in rax.
    tracee.write(tracee.registers().fs_base + _CANARY, _STACK_FILL[:8])
    agent.install(tracee)
    agent.reserve(tracee, _STACK_TOP - _STACK_SIZE, _STACK_SIZE)
    tracee.write(agent.ERRNO_AT, struct.pack("<Q", addresses.errno))
    tracee.write(agent.FLOATS, _first_floats(tracee.floats()))
    process = Process(tracee, AddressMap(image, tracee.mappings()), addresses, LogReader(channels), seconds)
    # Each call leaves the state for the next.
    process.call(agent.label("nothing"), ())
    return process


def _start(original: Image, image: Image, seconds: float, cleanup: ExitStack) -> tuple[Tracee, LoaderInfo]:
    lookups, has_musl, quiet = loader.lookups(original.own), musl.is_needed_by(original), subprocess.DEVNULL
    with tempfile.TemporaryFile() as messages, tempfile.TemporaryDirectory(prefix="vectbin-") as folder:
        questions = Path(folder, "questions")
        questions.write_bytes(marshal.dumps((lookups, agent.ALLOCATOR)))
        words = ["load", os.path.realpath(image.path), str(questions)]
        words = ["start", *musl.command(Path(folder))] if has_musl else words
        tracee = Tracee.spawn(words, _environment(original, image, cleanup), (quiet, quiet, messages))
        alive = cleanup.enter_context(ExitStack())
        alive.callback(tracee.kill)
        with tracee.time_limit(seconds) as expired:
            try:
                tracee.wait_for_stop()
                if has_musl:
                    exports = (name for name, version in lookups if not version)
                    return tracee, musl.Host(tracee).load(image, exports, agent.ALLOCATOR)
                return tracee, LoaderInfo(*marshal.loads(questions.read_bytes()))
            except ptrace.Ended as ended:
                alive.pop_all()  # its number may soon be another's
                tracee.forget_memory()
                messages.seek(0)
                said = messages.read().decode(errors="replace").strip().rpartition("\n")[2] or str(ended)
            except ProcessLookupError:
                said = "it was killed"
        raise loader.load_failure("it took too long" if expired.is_set() else said)


def _environment(original: Image, image: Image, cleanup: ExitStack) -> dict[str, str]:
    if len(image.files) == 1:
        return loader.environment_for(original)
    stage = Stage(original, Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vectbin-"))))
    stage.put(image)
    return stage.environment


def _first_floats(loaded: bytes) -> bytes:
    """The modes that the constructors left, with no exception flag and an empty x87 stack."""
    control, mxcsr = struct.unpack_from("<H22xI", loaded)
    return (struct.pack("<H22xI", control, mxcsr & ~0x3F).ljust(agent.XMM0, b"\0") + _FLOATS).ljust(len(loaded), b"\0")
