"""Times hardened secret branches against the sum of their paths, against code written by hand, and in the corpus."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import vectbin
from tools import cpu
from tools.branch_benchmark import slowdowns
from tools.corpus.model import CorpusError
from vectbin.errors import VectbinError

WORKLOADS = ("fibonacci", "ones", "quicksort", "queens")
DEPTHS = range(1, 11)
TARGET = 1.5
_HERE = Path(__file__).parent
_EXPONENTS = (0, 0x9E3779B9, 0xFFFFFFFF)

Call = tuple[Path, str, int]


class Unmeasured(Exception):
    """A time would mean nothing. The message says why."""


@dataclass(frozen=True)
class Row:
    name: str
    yardstick_ns: float = 0
    hardened_ns: float = 0
    problem: str | None = None

    @property
    def meets_target(self) -> bool:
        return not self.problem and self.hardened_ns <= TARGET * self.yardstick_ns

    def __str__(self) -> str:
        if self.problem:
            return f"| {self.name} | | | | missed: {self.problem} |"
        times = f"{self.yardstick_ns:.0f} | {self.hardened_ns:.0f} | {self.hardened_ns / self.yardstick_ns:.2f}"
        return f"| {self.name} | {times} | {'met' if self.meets_target else 'missed'} |"


class Bench:
    def __init__(self, folder: Path, compiler: Sequence[str]) -> None:
        self._folder, self._compiler, self._driver = folder, compiler, folder / "driver"
        subprocess.run(["gcc", "-O2", "-o", self._driver, _HERE / "driver.c"], check=True)

    def nested(self, workload: str, depth: int) -> Row:
        """The yardstick is the sum of the original's times over its paths."""
        name, secrets = f"{workload}, depth {depth}", [1 << level for level in range(depth + 1)]
        try:
            original, hardened = self._build(["nested"], f"-DWORKLOAD={workload}", f"-DDEPTH={depth}")
            before, after = self.compare(*([(file, "nested", s) for s in secrets] for file in (original, hardened)))
        except Unmeasured as problem:
            return Row(name, problem=str(problem))
        return Row(name, sum(before), sum(after) / len(after))

    def exponentiation(self) -> Row:
        """The yardstick always multiplies, and is hardened too, so that both have the same division."""
        name, functions = "square and multiply", ("always_multiply", "square_and_multiply")
        try:
            hardened = self._build(functions)[1]
            by_hand, by_tool = self.compare(*([(hardened, function, s) for s in _EXPONENTS] for function in functions))
        except Unmeasured as problem:
            return Row(name, problem=str(problem))
        return Row(name, sum(by_hand) / len(by_hand), sum(by_tool) / len(by_tool))

    def _build(self, functions: Sequence[str], *flags: str) -> tuple[Path, Path]:
        original, hardened = self._folder / "original.so", self._folder / "hardened.so"
        command = [*self._compiler, *flags, "-shared", "-fPIC", "-s"]
        subprocess.run([*command, "-o", original, _HERE / "subjects.c"], check=True)
        try:
            report = vectbin.harden(original, hardened, secrets=[f"{function}:arg0" for function in functions])
        except VectbinError as error:
            raise Unmeasured(error) from None
        if report.remaining:
            raise Unmeasured(f"a site remains, as {report.remaining[0].reason}")
        if report.needs_avx512 and not cpu.has_avx512():
            raise Unmeasured("the output needs AVX-512, which this CPU lacks")
        return original, hardened

    def compare(self, expected: Sequence[Call], found: Sequence[Call]) -> tuple[list[float], list[float]]:
        words = [str(word) for call in (*expected, *found) for word in call]
        run = subprocess.run([self._driver, *words], capture_output=True, text=True)
        if run.returncode:
            raise Unmeasured(f"the driver ended with status {run.returncode}")
        results, times = zip(*(line.split() for line in run.stdout.splitlines()), strict=True)
        if results[: len(expected)] != results[len(expected) :]:
            raise Unmeasured("the results differ")
        return list(map(float, times[: len(expected)])), list(map(float, times[len(expected) :]))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.branch_benchmark", description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=WORKLOADS, help="default: all")
    parser.add_argument("--depths", nargs="+", type=int, choices=DEPTHS, default=DEPTHS, help="default: all")
    parser.add_argument("--compiler", default="gcc -O2", help="with its flags (default: %(default)s)")
    parser.add_argument("--no-corpus", action="store_true", help="leave out the corpus program's slowdowns")
    options = parser.parse_args(arguments)
    # Cores can differ in speed, so all calls get the same one.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"Time of one call, built by {options.compiler}, on {cpu.name()}.\n")
    print(f"| Subject | Yardstick (ns) | Hardened (ns) | Ratio | At most {TARGET} |\n|---|--:|--:|--:|---|")
    try:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), options.compiler.split())
            rows = [bench.exponentiation()]
            print(rows[-1], flush=True)
            for workload, depth in product(options.workloads, options.depths):
                rows.append(bench.nested(workload, depth))
                print(rows[-1], flush=True)
            for line in () if options.no_corpus else slowdowns.table(Path(folder)):
                print(line, flush=True)
    except (OSError, subprocess.CalledProcessError, CorpusError, VectbinError) as error:
        print(f"branch_benchmark: {error}", file=sys.stderr)
        return 2
    return int(not all(row.meets_target for row in rows))


if __name__ == "__main__":
    sys.exit(main())
