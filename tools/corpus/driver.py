"""Talks to a driver program. corpus/drivers/main.c is the other end."""

import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .model import Case, CorpusError, Vector

Run = Callable[..., subprocess.CompletedProcess[str]]
"""Takes `argv`, `env=` and `files=`, like `tools.emulator.run`."""


@dataclass(frozen=True)
class Verdict:
    leaks: frozenset[str]
    """Every kind of leak seen; empty if the trace was clean."""
    first: str | None
    module: str | None
    offset: int | None
    steps: int
    avx512: bool

    @classmethod
    def parse(cls, reply: str) -> "Verdict":
        outcome, *words = reply.split()
        fields = dict(word.split("=", 1) for word in words)
        steps, avx512 = int(fields["steps"]), fields["avx512"] == "1"
        if outcome == "clean":
            return cls(frozenset(), None, None, None, steps, avx512)
        module, _, offset = fields["at"].rpartition("+")
        return cls(frozenset(fields["all"].split(",")), fields["first"], module, int(offset, 16), steps, avx512)


def digest_command(case: Case) -> str:
    return f"digest:{case.name}"


def answer_command(case: Case, vector: Vector) -> str:
    return f"answer:{case.name}:{vector.key.hex()}:{vector.input.hex()}"


def trace_command(case: Case, secrets: int) -> str:
    return f"{'trace-key' if case.trace_key_setup else 'trace'}:{case.name}:{secrets}"


def time_command(subject: str) -> str:
    return f"time:{subject}"


def ask(
    run: Run, driver: Path, library: Path | None, commands: Iterable[str], env: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Run all the commands in one launch against `library`, and return the reply to each."""
    # The loader would fall back on the installed library without a word.
    if library and not library.exists():
        raise CorpusError(f"{library} is missing")
    search = {"LD_LIBRARY_PATH": str(library.parent)} if library else {}
    result = run([driver, *commands], env={**(env or {}), **search}, files=[library] if library else [])
    if result.returncode:
        failures = [line for line in result.stdout.splitlines() if " failed: " in line]
        summary = f"{driver.name} ended with status {result.returncode} on {library}"
        raise CorpusError("\n".join([summary, *failures, result.stderr]))
    return dict(line.split(" ", 1) for line in result.stdout.splitlines())
