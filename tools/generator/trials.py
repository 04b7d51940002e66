"""Compile a program, harden it, and judge the result."""

import re
import subprocess
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import vectbin
from tools import cpu
from tools.corpus.driver import Run
from tools.corpus.model import CORPUS
from tools.native import run_native

from .programs import SECRETS

BUILDS = tuple((compiler, f"-O{level}") for compiler in ("gcc", "clang") for level in "0123s")
_STRICT = ("-Werror=return-type", "-Werror=implicit-function-declaration")
_SANITIZED = ("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
_NATIVE_ROUNDS, _EMULATED_ROUNDS = 2, 1


class GeneratorError(Exception):
    """The tool itself cannot go on."""


class Verdict(Enum):
    HARDENED = "fully hardened"
    REMAINING = "right, with sites remaining"
    WRONG = "wrong output"
    LEAKING = "leaking under status 0"
    FAILED = "vectbin failed"
    NOT_RUN = "not run for lack of AVX-512"
    INVALID = "the original failed"

    @property
    def is_fault(self) -> bool:
        return self not in (Verdict.HARDENED, Verdict.REMAINING, Verdict.NOT_RUN)


@dataclass(frozen=True)
class Trial:
    seed: int
    original: Path
    hardened: Path
    verdict: Verdict
    """Until it is judged, what vectbin claims."""
    details: tuple[str, ...] = ()
    """Why sites remain, or what went wrong. Numbers are taken out, so that equal causes read the same."""
    sites: int = 0
    needs_avx512: bool = False

    def __str__(self) -> str:
        return f"seed {self.seed} ({' '.join(build_of(self.seed))}): " + "; ".join((self.verdict.value, *self.details))


def build_of(seed: int) -> tuple[str, str]:
    return BUILDS[seed % len(BUILDS)]


def prepare(seed: int, source: str, folder: Path) -> Trial:
    """Leave the source, both libraries and the report in `folder`."""
    original, hardened = _compile(seed, source, folder), folder / "hardened.so"
    try:
        report = vectbin.harden(original, hardened, secrets=SECRETS, report=folder / "report.json")
    except Exception as error:  # each is a finding, and the run goes on
        (folder / "traceback.txt").write_text(traceback.format_exc())
        return Trial(seed, original, hardened, Verdict.FAILED, (_general(f"{type(error).__name__}: {error}"),))
    reasons = tuple(sorted({_general(f"{site.kind}: {site.reason}") for site in report.remaining}))
    claim = Verdict.REMAINING if reasons else Verdict.HARDENED
    return Trial(seed, original, hardened, claim, reasons, len(report.sites), report.needs_avx512)


def prepare_sanitized(seed: int, source: str, folder: Path) -> Trial:
    """A build that traps on undefined behaviour, to be run against itself."""
    library = _compile(seed, source, folder, _SANITIZED)
    return Trial(seed, library, library, Verdict.REMAINING)


class Judge:
    def __init__(self, folder: Path, emulate: Run | None) -> None:
        """`emulate` runs what this CPU cannot."""
        self._driver, self._emulate = folder / "driver", emulate
        tracer = CORPUS / "tracer"
        sources = [Path(__file__).with_name("driver.c"), *sorted(tracer.glob("*.c"))]
        _build(["gcc", "-O2", f"-I{tracer}", "-o", self._driver, *sources, "-lZydis"])

    def judge(self, trials: Sequence[Trial]) -> list[Trial]:
        """One launch for all that run here, and one for the rest."""
        runnable = [trial for trial in trials if trial.verdict is not Verdict.FAILED]
        emulated = [trial for trial in runnable if trial.needs_avx512 and not cpu.has_avx512()]
        judged = self._launch(run_native, _NATIVE_ROUNDS, [trial for trial in runnable if trial not in emulated])
        if self._emulate:
            judged |= self._launch(self._emulate, _EMULATED_ROUNDS, emulated)
        else:
            judged |= {trial: replace(trial, verdict=Verdict.NOT_RUN) for trial in emulated}
        return [judged.get(trial, trial) for trial in trials]

    def _launch(self, run: Run, rounds: int, trials: Sequence[Trial]) -> dict[Trial, Trial]:
        if not trials:
            return {}
        pairs = [(t.original, t.hardened, "trace" if t.verdict is Verdict.HARDENED else "outputs") for t in trials]
        argv = [self._driver, str(rounds), *(word for pair in pairs for word in pair)]
        result = run(argv, env={}, files=[file for pair in pairs for file in pair[:2]], timeout=None)
        replies = result.stdout.splitlines()
        if result.returncode or len(replies) != len(trials):
            raise GeneratorError(f"the driver ended with status {result.returncode}: {result.stderr}")
        return {trial: _judged(trial, reply) for trial, reply in zip(trials, replies, strict=True)}


def _judged(trial: Trial, reply: str) -> Trial:
    word, _, detail = reply.partition(" ")
    verdicts = {"wrong": Verdict.WRONG, "leak": Verdict.LEAKING, "invalid": Verdict.INVALID}
    return trial if word == "same" else replace(trial, verdict=verdicts[word], details=(detail,))


def _general(text: str) -> str:
    return re.sub(r"\b0x[0-9a-f]+\b", "ADDRESS", text)


def _compile(seed: int, source: str, folder: Path, flags: Sequence[str] = ()) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    file, library = folder / "program.c", folder / "original.so"
    file.write_text(source)
    _build([*build_of(seed), *_STRICT, *flags, "-shared", "-fPIC", "-s", "-o", library, file])
    return library


def _build(command: Sequence[str | Path]) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise GeneratorError(f"{command[0]} is not installed") from None
    if result.returncode:
        raise GeneratorError(f"this did not build: {' '.join(map(str, command))}\n{result.stderr}")
