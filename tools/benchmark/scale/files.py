"""The time and memory that vectbin takes for each whole file, against the size of its code."""

import contextlib
import json
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import tee
from pathlib import Path

from tools.benchmark.harness import Harness
from tools.benchmark.page import Page, table
from tools.capped import children_seconds
from tools.corpus.model import CorpusError
from tools.corpus.workspace import LIBRARY_FOLDER
from vectbin.elf.read import parse
from vectbin.support import workers

_LIBRARIES = ("libnettle.so.8", "libbearssl.so.0", "libmbedcrypto.so.7", "libtomcrypt.so.1", "libcrypto.so.3")
_HEADER = ("File", "Code, KB", "Wall, s", "CPU, s", "CPU, ms a KB", "Peak memory, MB", "Hardened", "Remaining")
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Cost:
    name: str
    code_bytes: int
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    """Of all its processes together, with the pages that they share counted once."""
    hardened: int
    remaining: int

    def cells(self) -> list[str]:
        size = self.code_bytes / 1000
        figures = (size, self.wall_seconds, self.cpu_seconds, 1000 * self.cpu_seconds / size, self.peak_bytes / 1e6)
        return [self.name, *(f"{figure:.0f}" for figure in figures), str(self.hardened), str(self.remaining)]


def add_arguments(parser: ArgumentParser) -> None:
    debian = [LIBRARY_FOLDER / name for name in _LIBRARIES]
    parser.add_argument("files", nargs="*", type=Path, default=debian, help="default: five of Debian's libraries")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the hardened files and their reports")
    parser.add_argument("--target", help="passed on to vectbin")
    parser.add_argument("--policy", type=Path, help="passed on to vectbin")


def run(options: Namespace, harness: Harness) -> bool:
    passed_on = [f"--{name}={value}" for name in ("target", "policy") if (value := getattr(options, name))]
    with harness.page("Whole files") as page:
        add_costs(page, options.files, options.keep or harness.workspace.folder, passed_on)
    return True


def add_costs(page: Page, files: Sequence[Path], folder: Path, options: Sequence[str] = ()) -> list[Cost]:
    """Harden each file into `folder`, and give it a row."""
    folder.mkdir(parents=True, exist_ok=True)
    shown, kept = tee(measure(file, folder / file.name, options) for file in files)
    page.add([f"With {workers.jobs()} workers."])
    page.add(table(_HEADER, (cost.cells() for cost in shown), 1))
    return list(kept)


def measure(file: Path, output: Path, options: Sequence[str]) -> Cost:
    """It runs the bare command and not `Harness.harden`, since start-up and the process's memory count."""
    report = output.with_name(output.name + ".json")
    harden = [sys.executable, "-m", "vectbin", "harden", *options]
    command = [*harden, "-o", str(output), "--report", str(report), "--", str(file)]
    start, before, peak = time.monotonic(), children_seconds(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    wall, cpu = time.monotonic() - start, children_seconds() - before
    if process.returncode not in (0, 1):
        raise CorpusError(f"vectbin ended with status {process.returncode} on {file}")
    counts = json.loads(report.read_bytes())["counts"]
    code = sum(end - start for start, end in parse(file, file.read_bytes()).code_ranges)
    return Cost(file.name, code, wall, cpu, peak, counts["hardened"], counts["remaining"])


def tree_memory(root: int) -> int:
    """The proportional set sizes of a process and its descendants."""
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((entry / "stat").read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(entry.name))
    total, pending = 0, [root]
    while pending:
        pid = pending.pop()
        pending += children.get(pid, ())
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total
