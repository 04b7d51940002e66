"""Give each run of a command the same random bytes."""

import os
import random
import stat
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from vectbin.verification.tracer.interception import Interceptor, SystemCall, auxiliary_vector
from vectbin.verification.tracer.ptrace import Tracee

_GET_RANDOM, _READS, _VECTOR_READS = 318, (0, 17), (19, 295, 327)
_DEVICES = (os.makedev(1, 8), os.makedev(1, 9))
"""/dev/random and /dev/urandom."""
_AT_IGNORE, _AT_RANDOM, _AT_VDSO = 1, 25, 33
_RANDOM_AT_START = 16


class FixedRandomness(Interceptor):
    """Each process has a stream of its own, so the order in which they run does not matter."""

    def __init__(self, seed: int = 0, recorded_seed: int = 0) -> None:
        """`recorded_seed` is for the bytes that are drawn within a recorded call."""
        self._seeds = {False: seed, True: recorded_seed}
        self._names: dict[int, str] = {}
        self._children = Counter[int]()
        self._draws = Counter[int]()

    def on_fork(self, parent: int, child: int) -> None:
        self._children[parent] += 1
        self._names[child] = f"{self._names.get(parent, '')}/{self._children[parent]}"
        self._children[child] = self._draws[child] = 0

    def on_exec(self, thread: Tracee) -> None:
        entries = auxiliary_vector(thread)
        if _AT_RANDOM in entries:
            thread.write(thread.word(entries[_AT_RANDOM] + 8), self._stream(thread.pid).randbytes(_RANDOM_AT_START))
        if _AT_VDSO in entries:
            # The vDSO gives random bytes and the time with no system call.
            thread.write(entries[_AT_VDSO], struct.pack("<Q", _AT_IGNORE))

    def on_call(self, call: SystemCall) -> None:
        first, second, third, *_ = call.arguments
        if call.number == _GET_RANDOM:
            call.then(lambda size: self._fill(call, [(first, size)], size))
        elif call.number in _READS and _is_random_device(call.thread, first):
            call.then(lambda size: self._fill(call, [(second, size)], size))
        elif call.number in _VECTOR_READS and _is_random_device(call.thread, first):
            call.then(lambda size: self._fill(call, _pieces(call.thread, second, third), size))

    def _stream(self, process: int, is_recorded: bool = False) -> random.Random:
        self._draws[process] += 1
        return random.Random(f"{self._seeds[is_recorded]} {self._names.get(process, '')} {self._draws[process]}")

    def _fill(self, call: SystemCall, pieces: Iterable[tuple[int, int]], size: int) -> None:
        """The kernel has filled `size` bytes of the pieces."""
        data = self._stream(call.process, call.is_recorded).randbytes(size) if size > 0 else b""
        for address, length in pieces if data else ():
            call.thread.write(address, data[:length])
            data = data[length:]


def _pieces(thread: Tracee, vectors: int, number: int) -> Iterator[tuple[int, int]]:
    return ((thread.word(at), thread.word(at + 8)) for at in range(vectors, vectors + 16 * number, 16))


def _is_random_device(thread: Tracee, descriptor: int) -> bool:
    with suppress(OSError):
        found = Path(f"/proc/{thread.pid}/fd/{descriptor & 0xFFFFFFFF}").stat()
        return stat.S_ISCHR(found.st_mode) and found.st_rdev in _DEVICES
    return False
