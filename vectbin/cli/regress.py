"""`vectbin regress`."""

import argparse

import vectbin
from vectbin.cli.parsing import Commands, add_command, call, statuses
from vectbin.cli.terminal import show

_EPILOG = """\
This command RUNS THE CODE of the files listed, and the manifest's commands. The smallest manifest:

  version = 1

  [[file]]
  path = "vendor/libfoo.so.1"
  functions = ["foo_encrypt"]

The baseline of corpus.toml is corpus.baseline.json. The first run with --update makes it.
"""
_STATUSES = statuses(
    "every file passed, and nothing is new or worse than in the baseline",
    "a file failed, could not be tested, or changed",
    "usage, manifest or baseline",
)


def register(commands: Commands) -> None:
    purpose = "harden and verify the files of a manifest, and compare with a baseline"
    add = add_command(commands, "regress", purpose, f"{_EPILOG}\n{_STATUSES}", _run).add_argument
    add("manifest", metavar="MANIFEST", help="a TOML file that lists files, policies and checks")
    add("--update", action="store_true", help="accept the changes into the baseline; a failure is never accepted")
    add("--junit", metavar="FILE.xml", help="write the results as JUnit XML")
    add("--only", action="append", default=[], metavar="NAME", help="try only this file; repeatable")
    add("--jobs", type=int, metavar="N", help="files to try at once; default: one a core")
    add("--keep", metavar="DIR", help="leave each hardened file and its reports under DIR/NAME")


def _run(arguments: argparse.Namespace) -> int:
    from vectbin.regression.summary import summarize

    report = call(vectbin.regress, arguments)
    show(summarize(report))
    return report.exit_status
