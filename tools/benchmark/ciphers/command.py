"""The corpus's ciphers under every strategy and CPU target."""

from argparse import ArgumentParser, Namespace

from tools.benchmark import arguments
from tools.benchmark.ciphers import measure, tables
from tools.benchmark.ciphers.plot import plot_ciphers
from tools.benchmark.ciphers.results import goals
from tools.benchmark.harness import Harness
from tools.corpus import manifest


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_ciphers(parser)
    arguments.add_rounds(parser)
    arguments.add_jobs(parser)
    arguments.add_emulate(parser)


def run(options: Namespace, harness: Harness) -> bool:
    ciphers = measure.select(manifest.load(), options.ciphers)
    harness.require_avx512()
    with harness.page("Hardened ciphers") as page:
        results = measure.measure(harness, ciphers)
        page.add(tables.sections(results))
        met = page.judge(goals(results))
        plot_ciphers(results, page.machine, page.folder / "ciphers.svg")
        page.add(["![Time over the original's](ciphers.svg)"])
    return met
