"""Where files run and are timed, and the ways to harden them."""

import os
import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tools import cpu, emulator
from tools.corpus.driver import Run, ask, time_command
from tools.corpus.model import CorpusError
from tools.native import run_native
from vectbin.options import Options

ORIGINAL = "original"
VARIANTS = {
    "auto": Options(),
    "packed": Options("packed"),
    "gather": Options("gather"),
    "packed, no batch": Options("packed", batch=False),
    "gather, no batch": Options("gather", batch=False),
}
"""The strategies of the avx512 target."""
OLDER = {"avx2": Options(targets=("avx2",)), "sse2": Options(targets=("sse2",))}

Subject = tuple[Path, Path | None, str]
"""A driver, the library under it, and the name of what to run."""


@dataclass(frozen=True)
class Timing:
    """Nanoseconds a call, for each round."""

    rounds: tuple[float, ...]

    @property
    def best(self) -> float:
        return min(self.rounds)

    @property
    def spread(self) -> float:
        """How far the median round lies above the best, as a share of it."""
        return statistics.median(self.rounds) / self.best - 1


@dataclass(frozen=True)
class Bench:
    run: Run
    name: str
    """For the title of every table and plot."""
    real: bool

    def time(self, subjects: Mapping[str, Subject], rounds: int) -> dict[str, Timing]:
        """The subjects take turns, each round starting with another, so that all meet the same drift and load."""
        names = list(subjects)
        times: dict[str, list[float]] = {name: [] for name in names}
        with _one_core():
            for turn in range(rounds):
                for name in names[turn % len(names) :] + names[: turn % len(names)]:
                    driver, library, subject = subjects[name]
                    (reply,) = ask(self.run, driver, library, [time_command(subject)]).values()
                    times[name].append(float(reply))
        return {name: Timing(tuple(values)) for name, values in times.items()}


def choose(emulate: bool) -> Bench:
    if emulate:
        if missing := emulator.missing_packages():
            raise CorpusError(f"--emulate needs these Debian packages: {' '.join(missing)}")
        return Bench(emulator.run, "an emulator that counts instructions: these are NOT timings", real=False)
    if not cpu.has_avx512():
        raise CorpusError(
            f"{cpu.name()} lacks AVX-512, so hardened files cannot run here; --emulate checks them, but times nothing"
        )
    return Bench(run_native, cpu.name(), real=True)


def added_bytes(hardened: Path) -> int:
    """The copies of functions, with their constants."""
    with hardened.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".vectbin.text")
        return 0 if section is None else int(section["sh_size"])


@contextmanager
def _one_core() -> Iterator[None]:
    """Cores can differ in speed."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(before)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
