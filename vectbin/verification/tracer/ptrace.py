"""A stopped child process, whose memory and registers can be read and changed."""

import ctypes
import errno
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from vectbin.errors import InputError, InternalError

CONTINUE, TO_SYSTEM_CALL = 7, 24
_GET_REGISTERS, _SET_REGISTERS, _GET_FLOATS = 12, 13, 14
_SET_OPTIONS, _GET_MESSAGE, _GET_SIGNAL = 0x4200, 0x4201, 0x4202
FORK, VFORK, CLONE, EXEC, EXIT = 1, 2, 3, 4, 6
"""Events, in bits 16 and up of a status."""
_MARK_SYSTEM_CALLS, _KILL_ON_EXIT = 1, 1 << 20
SYSTEM_CALL_STOP = signal.SIGTRAP | 0x80
ALL_CHILDREN, THIS_THREAD_ONLY = 0x40000000, 0x20000000
NO_SYSTEM_CALL = (1 << 64) - 1
ON_ENTRY = (1 << 64) - errno.ENOSYS
"""rax, until a system call has run."""
ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
"""Of a system call."""
_LONGEST_STRING, _TKILL, _ARGUMENTS_FIELD = 4096, 200, 45

_REGISTERS = """r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss
    fs_base gs_base ds es fs gs"""

_HOST = (sys.executable, "-I", "-S", str(Path(__file__).with_name("host.py")))

_libc = ctypes.CDLL(None, use_errno=True)
_ptrace = _libc.ptrace
_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_ptrace.restype = ctypes.c_long


class Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in _REGISTERS.split()]


class Ended(ProcessLookupError):
    """The process has ended, and has been reaped."""

    def __init__(self, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        super().__init__(signal.strsignal(-code) if code < 0 else f"status {code}")


class MapsEntry(NamedTuple):
    start: int
    end: int
    executable: bool
    path: str
    shared: bool = False
    writable: bool = False
    inode: int = 0

    @property
    def is_file(self) -> bool:
        return self.path.startswith("/")


def is_code(mappings: Sequence[MapsEntry], address: int) -> bool:
    return any(mapping.executable and mapping.start <= address < mapping.end for mapping in mappings)


@contextmanager
def _allowed() -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise InputError(
            "the process cannot be traced, since it is not dumpable: it changed its user, or runs a program that you "
            "cannot read; give vectbin CAP_SYS_PTRACE, as root has"
        ) from None


class Tracee:
    """Each method raises ProcessLookupError if the process has died."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._memory: int | None = None

    @classmethod
    def spawn(
        cls, words: Sequence[str], environment: Mapping[str, str], streams: Sequence[IO[bytes] | int]
    ) -> "Tracee":
        """Start host.py with these arguments. It stops once it can be traced, and the caller must reap it."""
        stdin, stdout, stderr = streams
        child = subprocess.Popen(
            [*_HOST, *words], stdin=stdin, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
        )
        child.returncode = 0  # so that Popen never waits for it
        return cls(child.pid)

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[threading.Event]:
        """Kill the process if the block takes longer. The event then tells."""

        def expire() -> None:
            expired.set()
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

        expired, timer = threading.Event(), threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield expired
        finally:
            timer.cancel()
            timer.join()

    def follow(self, *events: int) -> None:
        self._request(_SET_OPTIONS, _MARK_SYSTEM_CALLS | _KILL_ON_EXIT | sum(1 << event for event in events))

    def resume(self, how: int = CONTINUE, deliver: int = 0) -> None:
        self._request(how, deliver)

    def interrupt(self) -> None:
        """Have a thread stop with SIGSTOP, unless it has stopped at a system call, which might then fail with EINTR."""
        with suppress(ProcessLookupError):
            if (registers := self.registers()).rax == ON_ENTRY and registers.orig_rax != NO_SYSTEM_CALL:
                return
        _libc.syscall(_TKILL, self.pid, signal.SIGSTOP)

    def wait(self) -> int:
        return os.waitpid(self.pid, ALL_CHILDREN)[1]

    def wait_for_stop(self) -> int:
        """The signal, with any event above it. Raises Ended."""
        if not os.WIFSTOPPED(status := self.wait()):
            raise Ended(status)
        return status >> 8

    def kill(self) -> None:
        self.forget_memory()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            while os.WIFSTOPPED(self.wait()):
                self.resume()

    def registers(self) -> Registers:
        registers = Registers()
        self._request(_GET_REGISTERS, ctypes.addressof(registers))
        return registers

    def set_registers(self, registers: Registers) -> None:
        self._request(_SET_REGISTERS, ctypes.addressof(registers))

    def floats(self) -> bytes:
        return self._fetch(_GET_FLOATS, 512)

    def new_process(self) -> int:
        """The one that an event announces."""
        return int.from_bytes(self._fetch(_GET_MESSAGE, 8), "little")

    def fault_address(self) -> int:
        return int(struct.unpack_from("<Q", self._fetch(_GET_SIGNAL, 128), 16)[0])

    def cpu_seconds(self) -> float:
        # Linux's clock for another process, as clock_getcpuclockid names it.
        return max(time.clock_gettime(~self.pid << 3 | 2), 1e-6)

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes where the mapping ends."""
        try:
            return os.pread(self._open(), size, address)
        except (OSError, OverflowError):
            return b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def string(self, address: int) -> bytes:
        return self.read(address, _LONGEST_STRING).partition(b"\0")[0]

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        """Even where the process itself may not."""
        try:
            written = os.pwrite(self._open(), data, address)
        except OSError:
            written = -1
        if written != len(data):
            self.registers()
            raise InternalError(f"cannot write to the traced process at {address:#x}")

    def forget_memory(self) -> None:
        """After an exec, or for good."""
        if self._memory is not None:
            os.close(self._memory)
            self._memory = None

    def mappings(self) -> list[MapsEntry]:
        found = []
        with _allowed(), open(f"/proc/{self.pid}/maps", errors="surrogateescape") as lines:  # noqa: PTH123
            for line in lines:
                span, rights, _, _, inode, *path = line.rstrip("\n").split(None, 5)
                start, end = (int(number, 16) for number in span.split("-"))
                found.append(
                    MapsEntry(start, end, "x" in rights, "".join(path), "s" in rights, "w" in rights, int(inode))
                )
        return found

    def first_word(self) -> int:
        """The address of its arguments' text, which that of the environment follows."""
        return int(Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[_ARGUMENTS_FIELD])

    def program(self) -> str:
        with _allowed():
            return os.readlink(f"/proc/{self.pid}/exe")  # noqa: PTH115

    def system_call(self, at: int, number: int, *arguments: int) -> int:
        """Have the process make this call, and leave its registers as they were. `at` holds `syscall; int3`."""
        before, during = self.registers(), self.registers()
        during.rip, during.rax, during.orig_rax = at, number, NO_SYSTEM_CALL
        for name, value in zip(ARGUMENTS, (*arguments, *[0] * 6), strict=False):
            setattr(during, name, value)
        self.set_registers(during)
        self.resume()
        while self.wait_for_stop() != signal.SIGTRAP:
            self.resume()
        result = ctypes.c_int64(self.registers().rax).value
        self.set_registers(before)
        if -4096 < result < 0:
            raise InternalError(f"system call {number} failed in the traced process: {os.strerror(-result)}")
        return result

    def _open(self) -> int:
        if self._memory is None:
            with _allowed():
                self._memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR | os.O_CLOEXEC)
        return self._memory

    def _fetch(self, request: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self._request(request, ctypes.addressof(buffer))
        return buffer.raw

    def _request(self, request: int, data: int) -> None:
        if _ptrace(request, self.pid, None, data) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
