"""Runs a command under caps on CPU time and memory, so that a busy machine gives the same verdict as an idle one."""

import contextlib
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_POLL_SECONDS = 0.25
_WALL_FACTOR = 30
"""A command that waits for ever uses no CPU, so wall time has a cap too."""


@dataclass(frozen=True)
class Finished:
    status: int | None
    """None if it ran out of time."""
    stdout: str
    stderr: str
    seconds: float
    """CPU time, with that of its children."""


def run_capped(command: Sequence[str | Path], seconds: float, memory: int | None = None) -> Finished:
    """`memory` caps the address space of each process, in bytes."""

    def limit() -> None:
        if memory:
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))

    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        before, deadline, used = children_seconds(), time.monotonic() + seconds * _WALL_FACTOR, 0.0
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0, preexec_fn=limit
        )
        status = None
        try:
            while status is None and used < seconds and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(_POLL_SECONDS)
                used = _group_seconds(process.pid)
        finally:
            if status is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        out.seek(0)
        err.seek(0)
        stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
        return Finished(status, stdout, stderr, max(used, children_seconds() - before))


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _group_seconds(group: int) -> float:
    ticks = 0
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(entry.name)) == group:
                ticks += sum(map(int, (entry / "stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
