"""Runs a program on this CPU, with the signature of the emulator's `run`."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from vectbin.support.arguments import StrPath

DEFAULT_TIMEOUT_S = 300.0


class Runner(Protocol):
    """`env` replaces the environment. `files` names what the program opens, beyond the libraries it links."""

    def __call__(
        self,
        argv: Sequence[StrPath],
        env: Mapping[str, str] | None = None,
        files: Iterable[StrPath] = (),
        timeout: float | None = DEFAULT_TIMEOUT_S,
    ) -> subprocess.CompletedProcess[str]: ...


def run_native(
    argv: Sequence[StrPath],
    env: Mapping[str, str] | None = None,
    files: Iterable[StrPath] = (),
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> subprocess.CompletedProcess[str]:
    # Only the emulator needs the list, but a wrong one should fail on every machine.
    for file in files:
        os.stat(file)  # noqa: PTH116
    words = [os.fspath(word) for word in argv]
    return subprocess.run(
        words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=timeout
    )
