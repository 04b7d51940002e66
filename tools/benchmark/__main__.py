"""Measures hardened code, and vectbin itself. Each subcommand prints a page of Markdown and writes it to a folder."""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark import costs
from tools.benchmark.arrays import command as arrays
from tools.benchmark.branches import command as branches
from tools.benchmark.ciphers import applications, avx2
from tools.benchmark.ciphers import command as ciphers
from tools.benchmark.harness import Harness, choose_machine, note
from tools.benchmark.microbenchmark import command as microbenchmark
from tools.benchmark.numbers import command as numbers
from tools.benchmark.scale import copies, files, learning, openssl, targets
from tools.benchmark.sodium import command as sodium
from tools.corpus.model import CorpusError
from tools.corpus.workspace import Workspace
from tools.emulator import EmulatorError
from vectbin.errors import VectbinError

SUBCOMMANDS = {
    "ciphers": ciphers,
    "avx2": avx2,
    "applications": applications,
    "microbenchmark": microbenchmark,
    "arrays": arrays,
    "branches": branches,
    "sodium": sodium,
    "numbers": numbers,
    "files": files,
    "copies": copies,
    "targets": targets,
    "openssl": openssl,
    "learning": learning,
    "costs": costs,
}
_PROGRAM = "python -m tools.benchmark"
_STATUSES = """The exit status is 0 if every target is met, 1 if one is missed or cannot be measured, and 2 if the run
had to stop, as after bad usage or a failed build."""


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    try:
        with tempfile.TemporaryDirectory() as folder:
            harness = Harness(
                Workspace(Path(folder)),
                choose_machine(options.emulate),
                rounds=options.rounds,
                jobs=options.jobs,
                page_file=options.output / f"{options.subcommand}.md",
                command=f"{_PROGRAM} {shlex.join(arguments)}",
            )
            return 0 if SUBCOMMANDS[options.subcommand].run(options, harness) else 1
    except (CorpusError, VectbinError, EmulatorError, OSError) as error:
        note(f"benchmark: {error}")
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_PROGRAM, description=__doc__, epilog=_STATUSES)
    parser.set_defaults(rounds=1, jobs=1, emulate=False)  # for the subcommands that have no use for them
    subparsers = parser.add_subparsers(dest="subcommand", metavar="SUBCOMMAND", required=True)
    for name, module in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__, epilog=_STATUSES)
        module.add_arguments(subparser)
        subparser.add_argument(
            "--output", type=Path, default=Path("build/benchmarks"), help="folder for the page (default: %(default)s)"
        )
    return parser


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
