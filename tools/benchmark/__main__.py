"""Times the corpus's ciphers against every strategy and CPU target. Exits with 1 if a speed target is missed."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from tools.benchmark import bench, command, measure
from tools.benchmark.page import markdown
from tools.benchmark.plot import plot_ciphers
from tools.benchmark.results import goals
from tools.corpus import manifest
from tools.corpus.workspace import Workspace


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.make_parser("benchmark", __doc__)
    parser.add_argument("ciphers", nargs="*", metavar="LIBRARY[:CIPHER]", help="from the manifest; default: all")
    return command.in_workspace("benchmark", partial(_run, parser.parse_args(arguments)))


def _run(options: argparse.Namespace, workspace: Workspace) -> int:
    ciphers = measure.select(manifest.load(), options.ciphers)
    machine = bench.choose(options.emulate)
    command.prepare(options.output)
    results = measure.measure(machine, workspace, ciphers, options.rounds, options.jobs)
    text = markdown(results, judged=machine.real)
    print(text, end="")
    (options.output / "ciphers.md").write_text(f"{text}\n![Time over the original's](ciphers.svg)\n", encoding="utf-8")
    plot_ciphers(results, options.output / "ciphers.svg")
    command.note(f"wrote ciphers.md and ciphers.svg to {options.output}")
    return int(machine.real and not all(goal.met for goal in goals(results)))


if __name__ == "__main__":
    sys.exit(main())
