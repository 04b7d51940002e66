"""Run a manifest's own commands."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.regression.manifest import CheckCommand, FileSpec
from vectbin.regression.model import TestItem
from vectbin.support.text import clip
from vectbin.verification.tracer.failure import Failure
from vectbin.verification.tracer.staging import Stage
from vectbin.verification.tracer.supervisor import Supervisor

_LAST_LINES = 10


class Ended(NamedTuple):
    stdout: bytes
    problem: str | None
    details: tuple[str, ...] = ()
    """The end of its standard error."""


def run_command(
    words: Sequence[str],
    folder: Path,
    seconds: float | None,
    environment: Mapping[str, str] | None = None,
    stdin: str = "",
    status: int = 0,
) -> Ended:
    with _holding(stdin) as given, _holding() as out, _holding() as errors:
        try:
            child = subprocess.Popen(
                words, stdin=given, stdout=out, stderr=errors, cwd=folder, env=environment, start_new_session=True
            )
        except OSError as error:
            return Ended(b"", f"could not be started: {words[0]}: {error.strerror}")
        try:
            found = child.wait(seconds)
            ending = f"was killed: {signal.strsignal(-found)}" if found < 0 else f"ended with status {found}"
            problem = None if found == status else ending + f", not {status}" * (found >= 0)
        except subprocess.TimeoutExpired:
            problem = f"did not finish within {seconds:g} s"
        finally:
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        out.seek(0)
        errors.seek(0)
        return Ended(out.read(), problem, tuple(errors.read().decode(errors="replace").splitlines()[-_LAST_LINES:]))


@dataclass(frozen=True)
class Checker:
    """Runs the checks of one file."""

    entry: FileSpec
    original: Image
    stage: Stage
    values: Mapping[str, object]
    """For the placeholders."""

    def compare(self, name: str, check: CheckCommand, hardened: Image) -> TestItem:
        expected = None if check.stdout is None else check.stdout.encode()
        before = self._run(check, self.original)
        if before.problem:
            return TestItem(name, "error", f"with the original, it {before.problem}", before.details)
        if expected is not None and expected.rstrip(b"\r\n") != before.stdout.rstrip(b"\r\n"):
            details = _shown(expected, before.stdout)
            return TestItem(name, "error", "the original does not give the expected output", details)
        after = self._run(check, hardened)
        if after.problem:
            return TestItem(name, "failed", f"with the hardened file, it {after.problem}", after.details)
        if after.stdout != before.stdout:
            if self._run(check, self.original).stdout != before.stdout:
                return TestItem(name, "error", "its output differs between two runs with the original")
            return TestItem(name, "failed", "wrong output", _shown(before.stdout, after.stdout))
        return TestItem(name, "passed")

    def reaches(self, code: Collection[int], check: CheckCommand, image: Image) -> bool:
        """Whether the check, run once more, comes to any of those instructions of the file."""
        supervisor, words = Supervisor(image, code), self.stage.command(image, check.words, self.values)
        with _holding(check.stdin) as given, _holding() as out, chdir(self.entry.folder):
            # The check's own item has judged how it ends.
            with suppress(Failure):
                supervisor.run(words, self.stage.environment, (given, out, out), self.entry.timeout)
            if not supervisor.started:
                out.seek(0)
                raise InputError(f"'must_run' cannot watch the check: {out.read().decode(errors='replace').strip()}")
        return bool(supervisor.called)

    def _run(self, check: CheckCommand, image: Image) -> Ended:
        entry, stage = self.entry, self.stage
        words, is_named = stage.command(image, check.words, self.values), "{file}" in " ".join(check.words)
        if image.is_program and not is_named:
            return Ended(b"", "does not name {file}, so it would not run the file under test")
        with tempfile.TemporaryDirectory(dir=stage.folder) as logs:
            # The loader would fall back on an installed library without a word.
            watching = {} if is_named else {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": f"{logs}/loader"}
            environment = stage.environment | watching
            ended = run_command(words, entry.folder, entry.timeout, environment, check.stdin, check.status)
            loaded = b"calling init: " + os.fsencode(stage.libraries) + b"/"
            if ended.problem or is_named or any(loaded in log.read_bytes() for log in Path(logs).iterdir()):
                return ended
        return Ended(b"", "did not load the library, by LD_LIBRARY_PATH or as {file}")


def _holding(text: str = "") -> IO[bytes]:
    """A file rather than a pipe, which a process left in the background would hold open."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(text.encode())
    file.seek(0)
    return file


def _shown(expected: bytes, found: bytes) -> tuple[str, ...]:
    """The first line that differs."""
    pairs = zip([*expected.splitlines(), b"(the end)"], [*found.splitlines(), b"(the end)"], strict=False)
    lines = next((pair for pair in pairs if pair[0] != pair[1]), (expected[-40:], found[-40:]))
    labelled = zip(("expected", "found   "), lines, strict=True)
    return tuple(f"{label} {clip(line.decode(errors='surrogateescape'), 200)}" for label, line in labelled)
