"""The time and memory of the bare command, against the size of the code."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.corpus.model import CorpusError
from vectbin.elf.read import parse

HEADING = (
    "| File | Code, KB | Wall, s | CPU, s | CPU, ms a KB | Peak memory, MB | Hardened | Remaining |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|"
)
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

    def __str__(self) -> str:
        size = self.code_bytes / 1000
        times = f"{self.wall_seconds:.0f} | {self.cpu_seconds:.0f} | {1000 * self.cpu_seconds / size:.0f}"
        return (
            f"| {self.name} | {size:.0f} | {times} | {self.peak_bytes / 1e6:.0f} | {self.hardened} | {self.remaining} |"
        )


def measure(file: Path, output: Path, options: Sequence[str] = ()) -> Cost:
    report = output.with_name(output.name + ".json")
    harden = [sys.executable, "-m", "vectbin", "harden", *options]
    command = [*harden, "-o", str(output), "--report", str(report), "--", str(file)]
    start, before, peak = time.monotonic(), os.times(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    wall, after = time.monotonic() - start, os.times()
    if process.returncode not in (0, 1):
        raise CorpusError(f"vectbin ended with status {process.returncode} on {file}")
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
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


def replicate(archive: Path, copies: int, folder: Path) -> Path:
    """A stripped library that holds all of a static one, several times over under other names."""

    def run(*command: str | Path) -> str:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise CorpusError(f"{command[0]} failed on {archive}:\n{result.stderr}")
        return result.stdout

    whole, names = folder / "whole.o", folder / "names"
    run("ld", "-r", "--whole-archive", archive.absolute(), "-o", whole)
    defined = run("nm", "--extern-only", "--defined-only", "--format=just-symbols", whole).split()
    parts = [folder / f"copy{number}.o" for number in range(copies)]
    for number, part in enumerate(parts):
        names.write_text("".join(f"{name} {name}_{number}\n" for name in defined))
        run("objcopy", f"--redefine-syms={names}", whole, part)
    library = folder / f"{archive.stem}-x{copies}.so"
    run("gcc", "-shared", "-s", "-Wl,-Bsymbolic", *parts, "-o", library)
    return library
