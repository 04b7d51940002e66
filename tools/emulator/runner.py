"""Runs programs in the guest, in the manner of `subprocess.run`."""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from vectbin.support.arguments import StrPath

from .channel import Command
from .guest import locked_guest
from .mirror import needed_paths

DEFAULT_TIMEOUT_S = 600.0


def start() -> None:
    """Boot the guest, unless it is running already."""
    with locked_guest() as guest:
        guest.start()


def stop() -> None:
    """End the guest, once the current run is over."""
    with locked_guest() as guest:
        guest.stop()


def run_bytes(
    argv: Sequence[StrPath],
    env: Mapping[str, str] | None = None,
    files: Iterable[StrPath] = (),
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> subprocess.CompletedProcess[bytes]:
    """Do what `run` does, but leave the output undecoded."""
    words = [os.fspath(word) for word in argv]
    environment = dict(os.environ if env is None else env)
    program = _find_program(words[0], environment)
    needed = needed_paths(Path(program), map(Path, files), environment)
    with locked_guest() as guest:
        reply = guest.execute(Command(str(Path.cwd()), program, words, environment), needed, timeout)
    if reply.exec_errno:
        raise OSError(reply.exec_errno, os.strerror(reply.exec_errno), words[0])
    return subprocess.CompletedProcess(words, reply.returncode, reply.stdout, reply.stderr)


def run(
    argv: Sequence[StrPath],
    env: Mapping[str, str] | None = None,
    files: Iterable[StrPath] = (),
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> subprocess.CompletedProcess[str]:
    """Act like `subprocess.run(argv, env=env, capture_output=True, text=True)` on a CPU with AVX-512.

    The program, its libraries and `files` appear in the guest at their host paths. `timeout`
    counts host seconds, and leaves out the boot and the wait for other callers.
    """
    result = run_bytes(argv, env, files, timeout)
    stdout, stderr = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
    return subprocess.CompletedProcess(result.args, result.returncode, stdout, stderr)


def _find_program(name: str, env: Mapping[str, str]) -> str:
    program = name if "/" in name else shutil.which(name, path=env.get("PATH", os.defpath))
    if not program:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    return program
