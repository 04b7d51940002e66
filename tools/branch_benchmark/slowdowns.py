"""The slowdown of each case of the corpus program `branches`. There is no target for these."""

from collections.abc import Iterator
from pathlib import Path

from tools import cpu
from tools.corpus import manifest
from tools.corpus.driver import ask, digest_command, time_command
from tools.corpus.harden import harden_target
from tools.corpus.model import Target
from tools.corpus.workspace import Workspace
from tools.native import run_native

_ROUNDS = 3


def table(folder: Path) -> Iterator[str]:
    yield "\n| Build | Case | Original (ns) | Hardened (ns) | Slowdown |\n|---|---|--:|--:|--:|"
    workspace = Workspace(folder)
    for target in manifest.load().values():
        if target.name.startswith("branches-"):
            yield from rows(workspace, target)


def rows(workspace: Workspace, target: Target) -> list[str]:
    report = harden_target(workspace, target)
    if report.remaining:
        return [f"| {target.name} | not timed: a site remains, as {report.remaining[0].reason} | | | |"]
    if report.needs_avx512 and not cpu.has_avx512():
        return [f"| {target.name} | not timed: the output needs AVX-512, which this CPU lacks | | | |"]
    driver, files = workspace.driver(target), (workspace.original(target), workspace.hardened_path(target))
    expected, found = (ask(run_native, driver, file, map(digest_command, target.cases)) for file in files)
    if expected != found:
        return [f"| {target.name} | not timed: the results differ | | | |"]
    lines = []
    for case in target.cases:
        command = time_command(case.name)
        rounds = [[float(ask(run_native, driver, file, [command])[command]) for file in files] for _ in range(_ROUNDS)]
        before, after = map(min, zip(*rounds, strict=True))
        lines.append(f"| {target.name} | {case.name} | {before:.1f} | {after:.1f} | {after / before:.2f} |")
    return lines
