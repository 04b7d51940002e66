"""Compile a program, harden it, and judge the result."""

import re
import shlex
import shutil
import signal
import subprocess
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import vectbin
from tools.corpus.driver import Run
from tools.corpus.model import CORPUS
from tools.native import run_native
from vectbin.support.cpu import TargetName, supports

from .programs import Program

BUILDS = tuple((compiler, f"-O{level}") for compiler in ("gcc", "clang") for level in "0123s")
_TARGETS: tuple[TargetName, ...] = ("avx512", "avx2")
_CPP = {"gcc": "g++", "clang": "clang++"}
_STRICT = ("-Werror=return-type", "-Werror=implicit-function-declaration")
_SANITIZED = ("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
_DRIVER = Path(__file__).with_name("driver")
ACROSS_PAGES = "only while the caller's array lies across two pages"


class GeneratorError(Exception):
    """The tool itself cannot go on."""


class _BuildError(GeneratorError):
    pass


class _OutOfTime(BaseException):
    """Not an `Exception`, so that nothing in vectbin catches it."""


class Verdict(Enum):
    HARDENED = "fully hardened"
    REMAINING = "right, with sites remaining"
    WRONG = "wrong output"
    LEAKING = "leaking under status 0"
    RESIDUE = "new residue"
    FAILED = "vectbin failed"
    TIMED_OUT = "out of time"
    NOT_RUN = "not run for lack of its target"
    INVALID = "the original failed"

    @property
    def is_fault(self) -> bool:
        return self not in (Verdict.HARDENED, Verdict.REMAINING, Verdict.NOT_RUN)


_REPLIES = {"wrong": Verdict.WRONG, "leak": Verdict.LEAKING, "residue": Verdict.RESIDUE, "invalid": Verdict.INVALID}


@dataclass(frozen=True)
class Trial:
    seed: int
    program: Program
    original: Path
    hardened: Path
    verdict: Verdict
    """Until it is judged, what vectbin claims."""
    details: tuple[str, ...] = ()
    """Why sites remain, or what went wrong. Numbers are taken out, so that equal causes read the same."""
    sites: int = 0
    needs: TargetName | None = None
    """The target without which the output does not run."""
    traced_in_part: bool = False
    target: TargetName | None = None
    """If it is not the seed's own."""

    def __str__(self) -> str:
        build = f"{' '.join(build_of(self.seed))}, {self.target or target_of(self.seed)}"
        return f"seed {self.seed} ({build}): " + "; ".join((self.verdict.value, *self.details))


def build_of(seed: int) -> tuple[str, str]:
    return BUILDS[seed % len(BUILDS)]


def target_of(seed: int) -> TargetName:
    """Neighbours differ, and so do a build's successive seeds."""
    return _TARGETS[(seed + seed // len(BUILDS)) % len(_TARGETS)]


def prepare(seed: int, program: Program, folder: Path, target: TargetName | None = None) -> Trial:
    """Leave the source, the policy, both libraries and the report in `folder`."""
    trial = Trial(seed, program, _compile(seed, program, folder), folder / "hardened.so", Verdict.FAILED, target=target)
    policy, targets = None, [target or target_of(seed)]
    if program.policy:
        policy = folder / "policy.toml"
        policy.write_text(program.policy)
    try:
        report = vectbin.harden(
            trial.original, trial.hardened, policy=policy, targets=targets, report=folder / "report.json"
        )
    except Exception as error:  # each is a finding, and the run goes on
        (folder / "traceback.txt").write_text(traceback.format_exc())
        return replace(trial, details=(_general(f"{type(error).__name__}: {error}"),))
    reasons = tuple(sorted({_general(f"{site.kind}: {site.reason}") for site in report.remaining}))
    claim = Verdict.REMAINING if report.exit_status else Verdict.HARDENED
    needs: TargetName | None = "avx512" if report.needs_avx512 else "avx2" if report.needs_avx2 else None
    return replace(trial, verdict=claim, details=reasons, sites=len(report.sites), needs=needs)


def prepare_sanitized(seed: int, program: Program, folder: Path) -> Trial:
    """A build that traps on undefined behaviour, to be run against itself."""
    library = _compile(seed, program, folder, _SANITIZED)
    return Trial(seed, program, library, library, Verdict.REMAINING)


class Judge:
    def __init__(self, folder: Path, emulate: Run | None) -> None:
        """`emulate` runs what this CPU cannot."""
        self._driver, self._emulate = folder / "driver", emulate
        tracer = CORPUS / "tracer"
        sources = [*sorted(_DRIVER.glob("*.c*")), *(tracer / f"{name}.c" for name in ("trace", "observe", "registers"))]
        flags = ["-O2", "-fexceptions", "-pthread", "-rdynamic", "-Wl,-z,now", f"-I{tracer}"]
        _build(["gcc", *flags, "-o", self._driver, *sources, "-lZydis", "-lstdc++"])

    def judge(self, trial: Trial) -> Trial:
        if trial.verdict is Verdict.FAILED:
            return trial
        run = run_native if trial.needs is None or supports(trial.needs) else self._emulate
        if run is None:
            return replace(trial, verdict=Verdict.NOT_RUN)
        files = [trial.original, trial.hardened]
        words = [*trial.program.circumstances, *["trace"] * (trial.verdict is Verdict.HARDENED)]
        trial.hardened.with_name("driver.txt").write_text(f"driver original.so hardened.so {shlex.join(words)}\n")
        result = run([self._driver, *files, *words], env={}, files=files, timeout=None)
        if result.returncode == 2:
            raise GeneratorError(f"the driver failed on seed {trial.seed}: {result.stderr}")
        if result.returncode or not result.stdout:
            ending = f"the process ended with status {result.returncode} {result.stderr}".strip()
            return replace(trial, verdict=Verdict.WRONG, details=(ending,))
        word, _, detail = result.stdout.strip().partition(" ")
        if word == "same":
            return replace(trial, traced_in_part=bool(detail))
        details: tuple[str, ...] = (detail,)
        if word == "leak" and "across pages" in trial.program.features:
            within = replace(trial.program, features=trial.program.features - {"across pages"})
            if not self.judge(replace(trial, program=within)).verdict.is_fault:
                details += (ACROSS_PAGES,)
        return replace(trial, verdict=_REPLIES[word], details=details)


def attempt(
    seed: int,
    program: Program,
    folder: Path,
    judge: Judge,
    seconds: float,
    sanitize: bool = False,
    target: TargetName | None = None,
) -> Trial:
    """A whole trial, within a time limit. It must run in the main thread."""
    files = folder / "original.so", folder / "hardened.so"
    try:
        with _time_limit(seconds):
            trial = prepare_sanitized(seed, program, folder) if sanitize else prepare(seed, program, folder, target)
            return judge.judge(trial)
    except _BuildError as error:
        return Trial(seed, program, *files, Verdict.INVALID, (str(error),), target=target)
    except _OutOfTime:
        return Trial(seed, program, *files, Verdict.TIMED_OUT, (f"after {seconds:g} s",), target=target)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # it repeats, since a finalizer would swallow the exception
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _general(text: str) -> str:
    return re.sub(r"\b0x[0-9a-f]+\b", "ADDRESS", text)


def _compile(seed: int, program: Program, folder: Path, flags: Sequence[str] = ()) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    compiler, level = build_of(seed)
    compiler, name = (_CPP[compiler], "program.cc") if program.is_cpp else (compiler, "program.c")
    file, library = folder / name, folder / "original.so"
    file.write_text(program.source)
    shutil.copy(_DRIVER / "interface.h", folder)
    _build([compiler, level, *_STRICT, *flags, "-shared", "-fPIC", "-s", "-o", library, file])
    return library


def _build(command: Sequence[str | Path]) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise GeneratorError(f"{command[0]} is not installed") from None
    if result.returncode:
        raise _BuildError(f"this did not build: {' '.join(map(str, command))}\n{result.stderr}")
