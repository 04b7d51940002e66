"""Run a script in a fresh interpreter, where a fork is unsafe or would share too much."""

import os
import subprocess
import sys
from pathlib import Path

from vectbin.errors import InternalError


def run_script(script: Path, request: bytes) -> subprocess.CompletedProcess[bytes]:
    # The worker imports from where we do, but never from the working directory, which may hold a vendor's files.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        return subprocess.run([sys.executable, "-P", script], input=request, capture_output=True, env=environment)
    except OSError as error:
        raise InternalError(f"cannot start {script.name}: {error.strerror}") from None
