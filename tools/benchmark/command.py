"""What the command lines of both benchmarks share."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from tools.corpus.model import CorpusError
from tools.corpus.workspace import Workspace
from tools.emulator import EmulatorError
from vectbin.errors import VectbinError

_MAX_JOBS = 8

Job = TypeVar("Job")
Result = TypeVar("Result")


def make_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m tools.{module}", description=description)
    add = parser.add_argument
    add("--rounds", type=positive, default=7, help="turns that each file gets (default: %(default)s)")
    add("--output", type=Path, default=Path("build/benchmarks"), help="folder for the results (default: %(default)s)")
    add("--emulate", action="store_true", help="run in Bochs, which checks outputs but only counts instructions")
    jobs = min(len(os.sched_getaffinity(0)), _MAX_JOBS)
    add("--jobs", type=positive, default=jobs, help="files to harden at one time (default: %(default)s)")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def in_workspace(name: str, work: Callable[[Workspace], int]) -> int:
    """The status of `work`, or 2 and a message."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            return work(Workspace(Path(folder)))
    except (CorpusError, VectbinError, EmulatorError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2


def prepare(output: Path) -> None:
    """Fail now, and not after the measurements."""
    output.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=output).close()


def each(work: Callable[[Job], Result], jobs: Sequence[Job], processes: int) -> list[Result]:
    if processes == 1:
        return list(map(work, jobs))
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return list(pool.map(work, jobs))


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int) -> list[str]:
    """Markdown. The columns after the first `words` hold numbers."""
    rule = "|" + "---|" * words + "--:|" * (len(header) - words)
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return [first, rule, *rest]
