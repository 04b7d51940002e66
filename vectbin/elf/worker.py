"""Runs a script in a process of its own, for native libraries that can exit or crash."""

import os
import subprocess
import sys
from pathlib import Path

from vectbin.errors import InternalError


def run_worker(script: Path, request: bytes) -> subprocess.CompletedProcess[bytes]:
    # The worker imports from where we do, but never from the working directory, which may hold a vendor's files.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        return subprocess.run([sys.executable, "-P", script], input=request, capture_output=True, env=environment)
    except OSError as error:
        raise InternalError(f"cannot start {script.name}: {error.strerror}") from None
