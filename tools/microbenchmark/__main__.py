"""Repeats Figures 15 and 16 of the VeCT paper on binaries. Exits with 1 if a site remains or is too large."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from tools.benchmark import bench, command
from tools.benchmark.measure import check
from tools.corpus.workspace import Workspace
from tools.microbenchmark import build, page
from tools.microbenchmark.plot import plot_figure
from tools.microbenchmark.points import SERIES, of_figures

_KEYS = ("00", "01")
"""The driver makes random indices from the first, and colliding ones from the second."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.make_parser("microbenchmark", __doc__)
    parser.add_argument("--figure", type=int, choices=SERIES, help="only this one")
    parser.add_argument("--check", action="store_true", help="only check every output and print the code sizes")
    return command.in_workspace("microbenchmark", partial(_run, parser.parse_args(arguments)))


def _run(options: argparse.Namespace, workspace: Workspace) -> int:
    machine = bench.choose(options.emulate)
    if not options.check:
        command.prepare(options.output)
    figures = [options.figure] if options.figure else list(SERIES)
    points = of_figures(figures)
    original, driver = build.compile_library(workspace, points), build.compile_driver(workspace, points)
    variants = build.build_variants(workspace, points, options.jobs)
    files = {name: built.file for name, built in variants.items()}

    command.note("checking outputs")
    check(machine, driver, original, files, [f"answer:{x.name}_check:{key}:" for x in points for key in _KEYS])
    sizes = {name: built.bytes_a_site for name, built in variants.items() if name in bench.VARIANTS}
    substituted = {(point, name) for name, built in variants.items() for point in built.substituted}
    agreed = f"All {len(files)} variants give the original's results at all {len(points)} points."
    lines = [agreed, "", *page.size_section(sizes, points, substituted)]

    if options.check:
        print(*lines, sep="\n")
    else:
        times = {}
        for point in points:
            command.note(f"timing {point.name}")
            finished = {name: built.file for name, built in variants.items() if point not in built.unfinished}
            subjects = {name: (driver, x, point.name) for name, x in {bench.ORIGINAL: original, **finished}.items()}
            times[point] = machine.time(subjects, options.rounds)
        sections = (
            line for figure in figures for line in page.figure_section(figure, times, substituted, machine.real)
        )
        text = "\n".join([f"# VeCT's microbenchmarks on {machine.name}", "", *sections, *lines, ""])
        print(text, end="")
        (options.output / "microbenchmark.md").write_text(text, encoding="utf-8")
        for figure in figures:
            plot_figure(
                figure, page.as_asked(times, substituted), machine.name, options.output / f"figure-{figure}.svg"
            )
        command.note(f"wrote microbenchmark.md and its figures to {options.output}")
    complaints = page.oversized(sizes) + [
        f"sites remain in {point.name} under '{name}': {reason}"
        for name, built in variants.items()
        for point, reason in built.unfinished.items()
    ]
    for complaint in complaints:
        command.note(f"microbenchmark: {complaint}")
    return int(bool(complaints))


if __name__ == "__main__":
    sys.exit(main())
