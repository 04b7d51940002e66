"""Run a script in a fresh interpreter, where a fork is unsafe or would share too much."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vectbin.errors import InternalError


@contextmanager
def running_script(script: Path, stderr: int = subprocess.PIPE) -> Iterator[subprocess.Popen[bytes]]:
    """With pipes to and from it. It is ended on leaving."""
    # The worker imports from where we do, but never from the working directory, which may hold a vendor's files.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command, pipe = [sys.executable, "-P", str(script)], subprocess.PIPE
    try:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, env=environment)
    except OSError as error:
        raise InternalError(f"cannot start {script.name}: {error.strerror}") from None
    try:
        yield process
    finally:
        process.kill()
        with suppress(BrokenPipeError), process:  # closes the pipes, and waits
            pass


def run_script(script: Path, request: bytes) -> subprocess.CompletedProcess[bytes]:
    with running_script(script) as process:
        output, errors = process.communicate(request)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)
