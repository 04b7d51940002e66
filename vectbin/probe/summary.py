"""A probe's result as text."""

from collections.abc import Iterator

from vectbin.probe.model import OBSERVERS, TARGET_NAMES, ProbeReport
from vectbin.support.text import printable

SUBSTITUTE = "AVX2's instructions were measured instead. Their results say nothing about AVX-512."
UNITS = "Ticks are those of the time-stamp counter, for a trial: 32 accesses, or one access and its flushes."


def summarize(report: ProbeReport) -> str:
    lines = list(_section(report))
    if report.substitute:
        lines += ["", SUBSTITUTE, "", *_section(report.substitute)]
    if (report.substitute or report).experiments:
        lines += ["", UNITS]
    return "\n".join(lines) + "\n"


def _section(report: ProbeReport) -> Iterator[str]:
    yield f"{TARGET_NAMES[report.target]} on {printable(report.cpu)}"
    for rule in report.rules:
        yield f"Rule {rule.number}: {rule.verdict} ({rule.statement})"
        experiments = [experiment for experiment in report.experiments if experiment.rule == rule.number]
        if not experiments:
            yield f"  {rule.reason}"
        for x in experiments:
            yield f"  {x.instruction:<17} {OBSERVERS[x.observer]:<21} {x.verdict}: {x.reason}"
