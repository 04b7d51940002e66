"""The host's end of the disk that it shares with agent.c.

Sector 0 holds the request, sector 1 the host's pulse, and sector 2 the reply. Data follows,
each part starting on a sector. Either side writes its data first and its header last.
"""

import os
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import EmulatorError

CYLINDERS, HEADS, SECTORS_PER_TRACK = 4096, 16, 63

_SECTOR = 512
_REQUEST_AT, _PULSE_AT, _REPLY_AT, _DATA_AT = (n * _SECTOR for n in range(4))
_HEADER = struct.Struct("<6I")
_BOOT_JOB = 1
_MAX_ARCHIVE_BYTES = 400 << 20


@dataclass(frozen=True)
class Command:
    """The arguments of the guest's execve, and where it happens."""

    cwd: str
    program: str
    argv: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Reply:
    """How a job ended, and which paths the guest holds afterwards."""

    returncode: int
    exec_errno: int
    stdout: bytes
    stderr: bytes
    paths: frozenset[str]


class Channel:
    """One job at a time: submit it, poll until it has finished, then read the reply."""

    def __init__(self, disk: Path) -> None:
        self.disk = disk

    def reset(self) -> None:
        """Make an empty, sparse disk on which the boot is the pending job."""
        with self.disk.open("wb") as file:
            file.write(_HEADER.pack(_BOOT_JOB, 0, 0, 0, 0, 0))
            file.truncate(CYLINDERS * HEADS * SECTORS_PER_TRACK * _SECTOR)

    def submit(self, command: Command, script: bytes, archive: bytes) -> None:
        """Ask the guest to store `archive`, run the shell `script`, and then run `command`."""
        words = [command.cwd, command.program, *command.argv, *map("=".join, command.env.items())]
        if any("\0" in word for word in words):
            raise ValueError("embedded null byte")
        if len(archive) > _MAX_ARCHIVE_BYTES:
            raise EmulatorError(f"the files to copy exceed {_MAX_ARCHIVE_BYTES >> 20} MiB")
        parts = [b"".join(os.fsencode(word) + b"\0" for word in words), script, archive]
        self._write(_DATA_AT, b"".join(part + bytes(-len(part) % _SECTOR) for part in parts))
        job = self._header(_REQUEST_AT)[0] + 1
        self._write(_REQUEST_AT, _HEADER.pack(job, len(command.argv), len(command.env), *map(len, parts)))

    def pulse(self, *, cancel: bool) -> None:
        """Show the guest that someone still waits, and whether it should kill the program."""
        cancelled_job = self._header(_REQUEST_AT)[0] if cancel else 0
        self._write(_PULSE_AT, struct.pack("<2I", time.monotonic_ns() % 2**32, cancelled_job))

    def finished(self) -> bool:
        """Tell whether the latest job has been answered."""
        return self._header(_REPLY_AT)[0] == self._header(_REQUEST_AT)[0]

    def reply(self) -> Reply:
        """Read the answer to a finished job."""
        _, status, exec_errno, *sizes = self._header(_REPLY_AT)
        parts, at = [], _DATA_AT
        for size in sizes:
            parts.append(self._read(at, size))
            at += size + -size % _SECTOR
        stdout, stderr, listing = parts
        paths = frozenset(os.fsdecode(listing).split("\0"))
        return Reply(os.waitstatus_to_exitcode(status), exec_errno, stdout, stderr, paths)

    def _header(self, at: int) -> tuple[int, ...]:
        return _HEADER.unpack(self._read(at, _HEADER.size))

    def _read(self, at: int, size: int) -> bytes:
        with self.disk.open("rb") as file:
            file.seek(at)
            return file.read(size)

    def _write(self, at: int, data: bytes) -> None:
        with self.disk.open("r+b") as file:
            file.seek(at)
            file.write(data)
