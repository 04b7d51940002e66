"""What every subcommand hardens, checks, times and reports with."""

import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

import vectbin
from tools import cpu, emulator
from tools.benchmark.page import Page
from tools.benchmark.timing import Key, Timing, interleave
from tools.corpus.driver import Run, ask, time_command
from tools.corpus.model import CorpusError
from tools.corpus.workspace import Workspace
from tools.native import run_native
from vectbin.results.model import Report

_SWEPT_LINES = 256
"""By lines.c."""


class OtherResults(CorpusError):
    """A file does not compute what the original does, so its time is of no interest."""


@dataclass(frozen=True)
class Machine:
    """Where hardened files run."""

    run: Run
    name: str
    real: bool
    """Whether its clock measures time."""


def choose_machine(emulate: bool) -> Machine:
    if not emulate:
        return Machine(run_native, cpu.name(), real=True)
    if missing := emulator.missing_packages():
        raise CorpusError(f"--emulate needs these Debian packages: {' '.join(missing)}")
    return Machine(emulator.run, "an emulator that counts instructions: these are NOT timings", real=False)


class Subject(NamedTuple):
    """One of a driver's subjects, and the library to run it on."""

    driver: Path
    library: Path | None
    name: str


@dataclass(frozen=True)
class Hardening:
    """A call of `vectbin.harden` to make."""

    label: str
    """It names the output's folder, so no two of a run have the same."""
    original: Path
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Hardened:
    file: Path
    report: Report
    seconds: float


@dataclass(frozen=True)
class Harness:
    workspace: Workspace
    machine: Machine
    rounds: int = 1
    jobs: int = 1
    page_file: Path = Path("page.md")
    command: str = ""
    """The command line, for the page."""

    @property
    def runs_avx512(self) -> bool:
        return not self.machine.real or cpu.has_avx512()

    def require_avx512(self, remedy: str = "--emulate checks hardened files, but times nothing") -> None:
        if not self.runs_avx512:
            raise CorpusError(f"{self.machine.name} lacks AVX-512; {remedy}")

    def install(self, label: str, library: Path) -> Path:
        """Link to a library under its SONAME. By another name, the loader would take the system's without a word."""
        with library.open("rb") as file:
            try:
                segments = ELFFile(file).iter_segments("PT_DYNAMIC")
                names = [tag.soname for segment in segments for tag in segment.iter_tags("DT_SONAME")]
            except ELFError as error:
                raise CorpusError(f"{library}: {error}") from None
        if not names or "/" in names[0]:
            raise CorpusError(f"{library} has no SONAME by which a driver could load it")
        return self.workspace.once(Path(label, names[0]), lambda link: link.symlink_to(library.absolute()))

    def harden(self, hardening: Hardening) -> Hardened:
        return _harden(self.workspace, hardening)

    def harden_all(self, hardenings: Mapping[Key, Hardening]) -> dict[Key, Hardened]:
        if self.jobs == 1:
            return {key: self.harden(hardening) for key, hardening in hardenings.items()}
        with ProcessPoolExecutor(self.jobs, get_context("spawn")) as pool:
            return dict(zip(hardenings, pool.map(partial(_harden, self.workspace), hardenings.values()), strict=True))

    def check(
        self,
        driver: Path,
        original: Path,
        files: Mapping[str, Path],
        commands: Sequence[str],
        env: Mapping[str, str] | None = None,
    ) -> dict[str, str]:
        """Return the original's replies to `commands`. Raises OtherResults unless each file gives the same."""
        expected = ask(run_native, driver, original, commands, env)
        for variant, file in files.items():
            for command, reply in ask(self.machine.run, driver, file, commands, env).items():
                if reply != expected[command]:
                    subject = command.split(":")[1]
                    raise OtherResults(f"{subject} in {original.name} gives other outputs under '{variant}'")
        return expected

    def time(self, subjects: Mapping[Key, Subject]) -> dict[Key, Timing]:
        """Nanoseconds a call."""

        def once(subject: Subject) -> float:
            (reply,) = ask(self.machine.run, subject.driver, subject.library, [time_command(subject.name)]).values()
            return float(reply)

        return interleave({key: partial(once, subject) for key, subject in subjects.items()}, self.rounds)

    def time_of_line(self, target: str = "avx512") -> float:
        """Nanoseconds to load one cached line with a target's vectors."""
        sweep = Subject(self.workspace.link_driver(Path(__file__).with_name("lines.c")), None, f"lines_{target}")
        return self.time({target: sweep})[target].best / _SWEPT_LINES

    @contextmanager
    def page(self, title: str, saved: bool = True) -> Iterator[Page]:
        """Its file is written only if the block ends well, so a failed run leaves the last page as it was."""
        folder = self.page_file.parent
        if saved:  # fail now, and not after the measurements
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        page = Page(folder, self.machine.name, judged=self.machine.real)
        page.add([f"# {title} on {page.machine}", "", f"Measured by `{self.command}`."])
        yield page
        if saved:
            self.page_file.write_text(page.text, encoding="utf-8")
            note(f"wrote {self.page_file}")


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _harden(workspace: Workspace, hardening: Hardening) -> Hardened:
    # No colon is left in the name, at which the loader would split the path.
    folder = workspace.folder / "hardened" / re.sub(r"\W+", "-", hardening.label)
    folder.mkdir(parents=True)
    file, start = folder / hardening.original.name, time.monotonic()
    report = vectbin.harden(hardening.original, file, **hardening.arguments)
    left = f"; {len(report.remaining)} sites remain: {report.remaining[0].reason}" if report.remaining else ""
    note(f"hardened {hardening.label}{left}")
    return Hardened(file, report, time.monotonic() - start)
