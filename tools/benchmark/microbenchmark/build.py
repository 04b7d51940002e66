"""Builds the microbenchmark's library as it is, as each baseline, and hardened in each way."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tools.benchmark.harness import Hardened, Hardening, Harness
from tools.benchmark.microbenchmark.points import Point, source
from tools.benchmark.variants import VARIANTS
from tools.corpus.model import Compiled, CorpusError, Target
from tools.corpus.workspace import Workspace

BASELINES = {"Constantine+ packed": "packed", "Constantine+ gather": "gather"}
_HERE = Path(__file__).parent
_SONAME = "libmicro.so"


@dataclass(frozen=True)
class Built:
    file: Path
    bytes_a_site: dict[Point, int] = field(default_factory=dict)
    """For a hardened file: the size of each function's copy, over its sites."""
    unfinished: dict[Point, str] = field(default_factory=dict)
    """Why sites remain in a function. It is neither timed nor sized, since either figure would flatter it."""
    substituted: frozenset[Point] = frozenset()
    """Where vectbin could not use the strategy asked for, and took another."""


def compile_library(workspace: Workspace, points: Sequence[Point], baseline: str | None = None) -> Path:
    text = workspace.once(Path("source/micro.c"), lambda path: path.write_text(source(points)))
    flags = ("-march=x86-64-v4", f"-D{baseline.upper()}") if baseline else ()
    origin = Compiled((text,), ("gcc", "-O2", f"-I{_HERE}", *flags))
    return workspace.original(Target(baseline or "plain", _SONAME, origin, _HERE / "driver.c", ()))


def compile_driver(workspace: Workspace, points: Sequence[Point]) -> Path:
    listing = "".join(f"POINT({point.name}, {point.bytes})\n" for point in points)
    workspace.once(Path("source/points.h"), lambda path: path.write_text(listing))
    text = workspace.once(Path("source/driver.c"), partial(shutil.copy, _HERE / "driver.c"))
    return workspace.link_driver(text, [compile_library(workspace, points)])


def build_variants(harness: Harness, points: Sequence[Point]) -> dict[str, Built]:
    baselines = {name: Built(compile_library(harness.workspace, points, kind)) for name, kind in BASELINES.items()}
    original = compile_library(harness.workspace, points)
    common = {
        "secrets": [secret for point in points for secret in point.secrets],
        "owned": [place for point in points for place in point.owned],
        "targets": ["avx512"],
    }
    hardened = harness.harden_all({name: Hardening(name, original, common | own) for name, own in VARIANTS.items()})
    return baselines | {name: _inspect(hardened[name], points, name) for name in VARIANTS}


def _inspect(hardened: Hardened, points: Sequence[Point], variant: str) -> Built:
    output, report, strategy = hardened.file, hardened.report, VARIANTS[variant]["strategy"]
    reasons = {site.function: site.reason or "" for site in report.remaining}
    unfinished = {point: reasons.pop(point.name) for point in points if point.name in reasons}
    for function, reason in reasons.items():
        raise CorpusError(f"a site remains in {function} under '{variant}': {reason}")
    points = [point for point in points if point not in unfinished]
    with output.open("rb") as file:
        sizes = {x.name: x["st_size"] for x in ELFFile(file).get_section_by_name(".symtab").iter_symbols()}
    for point in points:
        if (sites := sum(site.function == point.name for site in report.hardened)) != point.accesses:
            raise CorpusError(f"{point.name} has {sites} sites; the compiler merged or repeated its accesses")
    others = {site.function for site in report.hardened if strategy not in ("auto", site.strategy)}
    substituted = frozenset(point for point in points if point.name in others)
    return Built(
        output, {point: sizes[f"{point.name}.hardened"] // point.accesses for point in points}, unfinished, substituted
    )
