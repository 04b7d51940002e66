"""The Debian packages that the emulator needs on the host, and a way to call their programs."""

import shutil
import subprocess
from pathlib import Path

from .errors import EmulatorError

_PACKAGES = ("bochsbios", "vgabios", "isolinux", "syslinux-common", "xorriso", "g++", "make", "xz-utils")


def missing_packages() -> list[str]:
    """Return the Debian packages that have to be installed before the emulator can start."""
    if not shutil.which("dpkg-query"):
        return list(_PACKAGES)
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *_PACKAGES]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    return [package for package in _PACKAGES if f"{package} installed" not in lines]


def call(*command: str | Path, cwd: Path | None = None) -> str:
    """Run a set-up command and return its output."""
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
    if result.returncode:
        raise EmulatorError(f"{' '.join(map(str, command))} failed:\n{result.stderr.strip()[-2000:]}")
    return result.stdout
