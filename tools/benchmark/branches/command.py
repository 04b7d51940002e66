"""Secret branches against the sum of their paths, against code written by hand, and in the corpus."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from tools.benchmark import arguments
from tools.benchmark.branches import measure
from tools.benchmark.branches.measure import Unmeasured
from tools.benchmark.harness import Harness
from tools.benchmark.page import Goal, number, table
from tools.corpus import manifest
from tools.corpus.model import Target

WORKLOADS = ("fibonacci", "ones", "quicksort", "queens")
DEPTHS = range(1, 11)
TARGET = 1.5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=WORKLOADS, help="default: all")
    parser.add_argument("--depths", nargs="+", type=int, choices=DEPTHS, default=DEPTHS, help="default: all")
    parser.add_argument("--compiler", default="gcc -O2", help="with its flags (default: %(default)s)")
    parser.add_argument("--no-corpus", action="store_true", help="leave out the corpus program's slowdowns")
    arguments.add_rounds(parser)


def run(options: Namespace, harness: Harness) -> bool:
    compiler = options.compiler.split()
    subjects = {"square and multiply": partial(measure.exponentiation, harness, compiler)}
    for workload, depth in product(options.workloads, options.depths):
        subjects[f"{workload}, depth {depth}"] = partial(measure.nested, harness, compiler, workload, depth)
    goals = []

    def rows() -> Iterator[Sequence[str]]:
        for name, times in subjects.items():
            try:
                yardstick, hardened = times()
            except Unmeasured as problem:
                goals.append(Goal(name, None, TARGET))
                yield [name, f"{goals[-1].verdict}, {problem}"]
            else:
                goals.append(Goal(name, hardened / yardstick, TARGET))
                yield [name, goals[-1].verdict, f"{yardstick:.0f}", f"{hardened:.0f}", number(goals[-1].value)]

    with harness.page("Secret branches") as page:
        page.add([f"Time of one call, built by {options.compiler}."])
        page.add(table(["Subject", f"At most {TARGET}", "Yardstick (ns)", "Hardened (ns)", "Ratio"], rows(), 2))
        if not options.no_corpus:
            builds = [target for target in manifest.load().values() if target.name.startswith("branches-")]
            slowdowns = (row for build in builds for row in corpus_rows(harness, build))
            page.add(["## The corpus program", "", "There is no target for these."])
            page.add(table(["Build", "Case", "Original (ns)", "Hardened (ns)", "Slowdown"], slowdowns, 2))
    return all(goal.met for goal in goals)


def corpus_rows(harness: Harness, target: Target) -> list[list[str]]:
    try:
        times = measure.corpus_cases(harness, target)
    except Unmeasured as problem:
        return [[target.name, str(problem)]]
    return [[target.name, case, f"{old:.1f}", f"{new:.1f}", number(new / old)] for case, (old, new) in times.items()]
