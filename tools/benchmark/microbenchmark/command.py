"""Figures 15 and 16 of the VeCT paper, on binaries. No site may remain or be too large."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from tools.benchmark import arguments
from tools.benchmark.harness import Harness, Subject, note
from tools.benchmark.microbenchmark import build, tables
from tools.benchmark.microbenchmark.plot import plot_figure
from tools.benchmark.microbenchmark.points import SERIES, Point, of_figures
from tools.benchmark.timing import Timing
from tools.benchmark.variants import ORIGINAL, VARIANTS

_KEYS = ("00", "01")
"""The driver makes random indices from the first, and colliding ones from the second."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--figure", type=int, choices=SERIES, help="only this one")
    parser.add_argument("--check", action="store_true", help="only check every output and print the code sizes")
    arguments.add_rounds(parser)
    arguments.add_jobs(parser)
    arguments.add_emulate(parser)


def run(options: Namespace, harness: Harness) -> bool:
    harness.require_avx512()
    with harness.page("VeCT's microbenchmarks", saved=not options.check) as page:
        figures = [options.figure] if options.figure else list(SERIES)
        points, workspace = of_figures(figures), harness.workspace
        original, driver = build.compile_library(workspace, points), build.compile_driver(workspace, points)
        variants = build.build_variants(harness, points)
        substituted = {(point, name) for name, built in variants.items() for point in built.substituted}

        note("checking outputs")
        files = {name: built.file for name, built in variants.items()}
        harness.check(driver, original, files, [f"answer:{x.name}_check:{key}:" for x in points for key in _KEYS])

        if not options.check:
            times = {point: _time(harness, driver, original, variants, point) for point in points}
            for figure in figures:
                page.add(tables.figure_section(figure, times, substituted, page.judged))
                plot = page.folder / f"figure-{figure}.svg"
                plot_figure(figure, tables.as_asked(times, substituted), page.machine, plot)
        page.add([f"All {len(files)} variants give the original's results at all {len(points)} points."])
        sizes = {name: variants[name].bytes_a_site for name in VARIANTS}
        page.add(tables.size_section(sizes, points, substituted))

    complaints = tables.oversized(sizes) + [
        f"sites remain in {point.name} under '{name}': {reason}"
        for name, built in variants.items()
        for point, reason in built.unfinished.items()
    ]
    for complaint in complaints:
        note(f"microbenchmark: {complaint}")
    return not complaints


def _time(
    harness: Harness, driver: Path, original: Path, variants: Mapping[str, build.Built], point: Point
) -> dict[str, Timing]:
    note(f"timing {point.name}")
    files = {ORIGINAL: original} | {name: x.file for name, x in variants.items() if point not in x.unfinished}
    return harness.time({name: Subject(driver, file, point.name) for name, file in files.items()})
