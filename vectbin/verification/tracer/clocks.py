"""Give each run of a command the same times and process IDs, which programs mix into their seeds."""

import errno
import struct
import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from vectbin.verification.tracer.interception import Interceptor, SystemCall
from vectbin.verification.tracer.ptrace import Tracee

_SECOND, _MILLISECOND, _MICROSECOND = 10**9, 10**6, 10**3
_TICK = 100 * _MICROSECOND
"""Each reading takes so long, so that a loop that watches the clock ends."""
_REAL, _MONOTONIC = time.CLOCK_REALTIME, time.CLOCK_MONOTONIC
_CLOCKS = (_REAL, _MONOTONIC, 4, 5, 6, 7, 11)
"""Then the raw one, the two coarse ones, boot time and TAI. The clocks of CPU time stay real."""
_CLOCK_GETTIME, _GETTIMEOFDAY, _TIME, _FUTEX, _CLOCK_NANOSLEEP = 228, 96, 201, 202, 230
_FUTEX_COMMAND, _FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_IS_REAL = 0x7F, 0, 9, 0x100
_RDTSC, _RDTSCP = b"\x0f\x31", b"\x0f\x01\xf9"
_PAIR = struct.Struct("<qq")

_GETPID, _GETPPID = 39, 110
_TAKE_A_PROCESS = (62, 109, 121, 124, 129, 203, 204, 234, 297, 302, 434)
"""kill, setpgid, getpgid, getsid, the queued signals, the affinities, tgkill, prlimit and pidfd_open."""
_FIRST_ID = 1 << 22
"""No real process has one so high."""


class _Wait(NamedTuple):
    """How a system call is told the longest that it may block."""

    position: int
    unit: int
    """Of a timespec's or a timeval's second field. Milliseconds are passed by value."""
    expired: int = 0
    """Its result if the time ran out."""
    clock: int | None = None
    """If the limit is a time on that clock, and not a duration."""


_WAITS = {
    35: _Wait(0, 1),  # nanosleep
    7: _Wait(2, _MILLISECOND),  # poll
    271: _Wait(2, 1),  # ppoll
    23: _Wait(4, _MICROSECOND),  # select
    270: _Wait(4, 1),  # pselect6
    232: _Wait(3, _MILLISECOND),  # epoll_wait
    281: _Wait(3, _MILLISECOND),  # epoll_pwait
    441: _Wait(3, 1),  # epoll_pwait2
}


def readings() -> dict[int, int]:
    """What each clock says now."""
    return {clock: time.clock_gettime_ns(clock) for clock in _CLOCKS}


class FixedClock(Interceptor):
    """A process's time passes only as it reads the clock, or sleeps until a time-out. Sleeps take their real time."""

    def __init__(self, start: Mapping[int, int]) -> None:
        self._start = start
        self._passed = Counter[int]()
        """Nanoseconds, by process."""
        self._has_started = False

    def on_exec(self, thread: Tracee) -> None:
        """The host has read the counter through the vDSO, which tries again whenever the kernel has ticked."""
        if not self._has_started:
            self._has_started, self._passed[thread.pid] = True, 0

    def on_fork(self, parent: int, child: int) -> None:
        self._passed[child] = self._passed[parent]

    def on_call(self, call: SystemCall) -> None:
        first, second, *_ = call.arguments
        if call.number == _CLOCK_GETTIME and first in self._start:
            call.then(lambda result: None if result else self._tell(call, first, second, 1))
        elif call.number == _GETTIMEOFDAY and first:
            call.then(lambda result: None if result else self._tell(call, _REAL, first, _MICROSECOND))
        elif call.number == _TIME:
            call.then(lambda result: None if result < 0 else self._seconds(call))
        elif wait := _wait_of(call):
            self._wait(call, wait)

    def on_fault(self, thread: Tracee, process: int) -> bool:
        """The host has made the time-stamp counter fault."""
        registers = thread.registers()
        code = next(filter(thread.read(registers.rip, len(_RDTSCP)).startswith, (_RDTSC, _RDTSCP)), None)
        if code:
            registers.rdx, registers.rax = divmod(self._read(process, _MONOTONIC), 1 << 32)
            registers.rcx, registers.rip = 0 if code == _RDTSCP else registers.rcx, registers.rip + len(code)
            thread.set_registers(registers)
        return bool(code)

    def _read(self, process: int, clock: int) -> int:
        self._passed[process] += _TICK
        return self._start[clock] + self._passed[process]

    def _tell(self, call: SystemCall, clock: int, address: int, unit: int) -> None:
        seconds, rest = divmod(self._read(call.process, clock), _SECOND)
        call.thread.write(address, _PAIR.pack(seconds, rest // unit))

    def _seconds(self, call: SystemCall) -> int:
        seconds = self._read(call.process, _REAL) // _SECOND
        if call.arguments[0]:
            call.thread.write(call.arguments[0], struct.pack("<q", seconds))
        return seconds

    def _wait(self, call: SystemCall, wait: _Wait) -> None:
        given, passed = call.arguments[wait.position], self._passed[call.process]
        if wait.unit == _MILLISECOND:
            duration = (given & 0xFFFFFFFF) * _MILLISECOND
        elif given and len(limit := call.thread.read(given, _PAIR.size)) == _PAIR.size:
            seconds, rest = _PAIR.unpack(limit)
            duration = seconds * _SECOND + rest * wait.unit
        else:
            return
        if wait.clock is not None:
            duration = max(duration - self._start[wait.clock] - passed, 0)
            deadline = min(time.clock_gettime_ns(wait.clock) + duration, 1 << 62)
            call.borrow(given, _PAIR.pack(*divmod(deadline, _SECOND)))

        def pass_time(result: int) -> None:
            if result == wait.expired:
                self._passed[call.process] = max(self._passed[call.process], passed + duration)

        call.then(pass_time)


def _wait_of(call: SystemCall) -> _Wait | None:
    first, second, *_ = call.arguments
    if call.number == _CLOCK_NANOSLEEP and first in _CLOCKS:
        return _Wait(2, 1, 0, first if second & 1 else None)
    if call.number == _FUTEX and second & _FUTEX_COMMAND == _FUTEX_WAIT:
        return _Wait(3, 1, -errno.ETIMEDOUT)
    if call.number == _FUTEX and second & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET:
        return _Wait(3, 1, -errno.ETIMEDOUT, _REAL if second & _FUTEX_IS_REAL else _MONOTONIC)
    return _WAITS.get(call.number)


class FixedProcessIds(Interceptor):
    """A process that asks is told its position in the run, and can use that number to signal itself."""

    def __init__(self) -> None:
        self._real: list[int] = []

    def on_fork(self, parent: int, child: int) -> None:
        self._real.append(child)

    def on_exec(self, thread: Tracee) -> None:
        self._real = self._real or [thread.pid]

    def on_call(self, call: SystemCall) -> None:
        if call.number in (_GETPID, _GETPPID):
            call.then(lambda real: _FIRST_ID + self._real.index(real) if real in self._real else None)
        elif call.number in _TAKE_A_PROCESS and 0 <= (position := call.arguments[0] - _FIRST_ID) < len(self._real):
            call.replace(0, self._real[position])
