"""Follow a secret through the kernel: into a file, a pipe or a socket and out again, and into a new program's words.

All that the command writes to each is kept with its shadow. A read is looked up there, and gets the shadow of the bytes
that it matches. If that cannot be done, the run has lost sight of the secret in the process that reads. So it has if a
secret has been written, and a process outside the command may have answered.
"""

import mmap
import stat
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from math import inf
from pathlib import Path

from vectbin.learning import shadow
from vectbin.learning.sharing import Host, Sharing
from vectbin.verification.tracer.interception import Interceptor, SystemCall
from vectbin.verification.tracer.ptrace import Tracee

_WRITES, _READS = {1, 18, 44, 20, 296, 328, 278, 46, 242}, {0, 17, 45, 19, 295, 327, 47, 243}
_VECTORED, _MESSAGES = {20, 296, 328, 278, 19, 295, 327}, {46, 47}
"""Of those, the ones that take an array of `iovec`, and a `msghdr`."""
_TRANSFERS = {40: (1, 0), 275: (0, 2), 276: (0, 1), 326: (0, 2)}
"""Where sendfile, splice, tee and copy_file_range have their source and their destination."""
_EXECS = {59: 1, 322: 2}
"""Where they have the arguments. The environment follows."""
_OTHER_WRITES, _OTHER_READS = {69, 307}, {70, 299}
"""msgsnd and sendmmsg, and their counterparts. Their bytes are not followed."""
_SHMAT, _MMAP, _MAP_FLAGS, _MAPPED_FILE = 30, 9, 3, 4
_FILE_CLOCK = 5
"""CLOCK_REALTIME_COARSE, by which files are stamped."""
_TELLING_BYTES = 8
"""Fewer may be found anywhere by chance."""
_MOST_BYTES, _MOST_VECTORS, _STACK_BYTES = 1 << 24, 1024, 1 << 21
_SOCKETS = "sockets"
_WITHOUT_POINTERS = bytes(byte & ~shadow.POINTER for byte in range(256))


@dataclass
class _Stream:
    data: bytearray = field(default_factory=bytearray)
    shadows: bytearray = field(default_factory=bytearray)
    position: int = 0
    """Where the last read ended."""
    has_secret: bool = False
    is_whole: bool = True
    is_written: bool = False
    """By the command."""
    inode: int = 0
    changed: float = 0
    """When a process outside the command may last have written to it."""

    def shadows_of(self, data: bytes) -> bytes | None:
        is_telling, starts = len(data) >= _TELLING_BYTES, (self.position, 0) * self.is_whole
        found = (self.data.find(data, start, None if is_telling else start + len(data)) for start in starts)
        if (start := next((start for start in found if start >= 0), None)) is None:
            return None
        self.position = start + len(data)
        return bytes(self.shadows[start : self.position])


class Streams(Interceptor):
    """For one run."""

    def __init__(self, host_of: Callable[[Tracee], Host], sharing: Sharing) -> None:
        self._host_of, self._sharing = host_of, sharing
        self._first_secret = inf
        """When one was first written."""
        self._streams = defaultdict[object, _Stream](_Stream)
        self._passed: dict[int, dict[bytes, bytes] | None] = {}
        """For each process that is starting a program, its secret words with their shadows, if those are known."""

    def on_call(self, call: SystemCall) -> None:
        host, number = self._host_of(call.thread), call.number
        if number in _WRITES:
            self._write(call, host)
        elif number in _READS:
            call.then(partial(self._read, call, host))
        elif number in _TRANSFERS:
            source, destination = (self._stream(call, position) for position in _TRANSFERS[number])
            self._on_write(call.thread, destination, self._may_have_secret(source))
            destination.is_whole = False
        elif number in _OTHER_WRITES:
            self._on_write(call.thread, self._streams[_SOCKETS], host.has_begun)
            self._streams[_SOCKETS].is_whole = False
        elif number in _OTHER_READS and self._first_secret < inf:
            host.lose_sight(call.thread)
        elif number == _SHMAT or (number == _MMAP and self._may_share(call)):
            call.then(lambda _: self._sharing.check(call.thread))
        elif number in _EXECS and host.has_begun:
            self._passed[call.process] = None if host.is_blind else dict(_secret_words(call))
            call.then(partial(self._on_failed_exec, call.process))

    def on_start(self, thread: Tracee) -> None:
        """Once a new program has a shadow."""
        host, words = self._host_of(thread), self._passed.pop(thread.pid, {})
        if words is None:
            host.lose_sight(thread)
        elif words:
            stack = thread.read(top := thread.registers().rsp, _STACK_BYTES)
            for word, shadows in words.items():
                if (start := stack.find(word + b"\0")) >= 0:
                    _put(thread, [range(top + start, top + start + len(word))], shadows)
            host.begin(thread)

    def _on_failed_exec(self, process: int, _: int) -> None:
        self._passed.pop(process, None)

    def _may_share(self, call: SystemCall) -> bool:
        return bool(call.arguments[_MAP_FLAGS] & mmap.MAP_SHARED) or self._stream(call, _MAPPED_FILE).has_secret

    def _may_have_secret(self, stream: _Stream) -> bool:
        return stream.has_secret or (self._first_secret < inf and stream.changed >= self._first_secret)

    def _on_write(self, thread: Tracee, stream: _Stream, is_secret: bool) -> None:
        stream.is_written = True
        if is_secret:
            stream.has_secret, self._first_secret = True, min(self._first_secret, time.clock_gettime(_FILE_CLOCK))
            if stream.inode:
                self._sharing.on_secret_write(thread, stream.inode)

    def _write(self, call: SystemCall, host: Host) -> None:
        stream = self._stream(call, 0)
        self._on_write(call.thread, stream, host.is_blind)
        stream.is_whole &= not host.is_blind
        for part in _buffers(call) if stream.is_whole or not stream.has_secret else ():
            data = call.thread.read(part.start, min(len(part), _MOST_BYTES))
            shadows = _shadows(call.thread, part.start, len(data)) if host.has_begun else bytes(len(data))
            is_secret = shadows.count(0) < len(shadows) or (host.has_begun and len(part) > _MOST_BYTES)
            self._on_write(call.thread, stream, is_secret)
            stream.is_whole &= len(stream.data) + len(part) <= _MOST_BYTES
            stream.data += data * stream.is_whole
            stream.shadows += shadows * stream.is_whole

    def _read(self, call: SystemCall, host: Host, size: int) -> None:
        if size <= 0 or host.is_blind:
            return
        thread, stream, parts = call.thread, self._stream(call, 0), list(_first(_buffers(call), size))
        if not self._may_have_secret(stream):
            _put(thread, parts * host.has_begun, bytes(size))
            stream.position += size * (not stream.inode)
        elif (shadows := stream.shadows_of(b"".join(thread.read(x.start, len(x)) for x in parts))) is None:
            host.lose_sight(thread)
        else:
            _put(thread, parts, shadows)
            if any(shadows):
                host.begin(thread)

    def _stream(self, call: SystemCall, position: int) -> _Stream:
        """The two ends of a socket have nothing in common, so all count as one. A device gives nothing back."""
        try:
            found = Path(f"/proc/{call.thread.pid}/fd/{call.arguments[position] & 0xFFFFFFFF}").stat()
        except OSError:
            return _Stream()
        if stat.S_ISSOCK(found.st_mode):
            stream = self._streams[_SOCKETS]
            stream.changed = inf
        elif stat.S_ISFIFO(found.st_mode):
            stream = self._streams[found.st_dev, found.st_ino]
            stream.changed = 0 if stream.is_written else inf
        elif stat.S_ISREG(found.st_mode):
            stream = self._streams[found.st_dev, found.st_ino]
            # Those of /proc and /sys have no blocks, and are always new.
            stream.inode, stream.changed = (
                found.st_ino,
                found.st_mtime * (found.st_blocks > 0 and not stream.is_written),
            )
            if stream.inode in self._sharing.mapped:
                stream.has_secret, stream.is_whole = True, False
        else:
            stream = _Stream()
        return stream


def _buffers(call: SystemCall) -> list[range]:
    thread, (start, size) = call.thread, call.arguments[1:3]
    if call.number in _MESSAGES:
        start, size = thread.word(start + 16), thread.word(start + 24)
    elif call.number not in _VECTORED:
        return [range(start, start + size % (1 << 63))]
    vectors = thread.read(start, 16 * min(size, _MOST_VECTORS))
    pairs = struct.iter_unpack("<Qq", vectors[: len(vectors) & -16])
    return [range(start, start + size) for start, size in pairs]


def _first(buffers: Sequence[range], size: int) -> Iterator[range]:
    for buffer in buffers:
        yield buffer[:size]
        size -= len(buffer[:size])


def _shadows(thread: Tracee, start: int, size: int) -> bytes:
    """A pointer means nothing to the reader."""
    return thread.read(shadow.of_address(start), size).translate(_WITHOUT_POINTERS).ljust(size, b"\0")


def _put(thread: Tracee, parts: Sequence[range], shadows: bytes) -> None:
    for part in parts:
        if room := len(thread.read(at := shadow.of_address(part.start), len(part))):
            thread.write(at, shadows[:room])
        shadows = shadows[len(part) :]


def _secret_words(call: SystemCall) -> Iterator[tuple[bytes, bytes]]:
    thread, position = call.thread, _EXECS[call.number]
    for array in call.arguments[position : position + 2]:
        for start in takewhile(bool, map(thread.word, count(array, 8))):
            word = thread.string(start)
            if any(shadows := _shadows(thread, start, len(word))):
                yield word, shadows
