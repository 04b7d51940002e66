"""`vectbin probe`."""

import argparse

import vectbin
from vectbin.cli.parsing import Commands, add_command, call, statuses
from vectbin.cli.terminal import show
from vectbin.probe.model import TARGETS

_STATUSES = statuses(
    "all three rules hold", "a rule is violated or inconclusive, as all are on a CPU that lacks the target", "usage"
)


def register(commands: Commands) -> None:
    purpose = "test whether masked and gathered accesses are constant-time on this CPU, within a minute"
    add = add_command(commands, "probe", purpose, _STATUSES, _run).add_argument
    add("--target", choices=TARGETS, default="avx512", help="the instructions to time; default avx512")
    add("--report", metavar="FILE", help="write heatmaps to FILE.html, or every figure to FILE.json")


def _run(arguments: argparse.Namespace) -> int:
    from vectbin.probe.summary import summarize

    report = call(vectbin.probe_cpu, arguments)
    show(summarize(report))
    return report.exit_status
