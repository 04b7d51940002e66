"""`probe_cpu`: check the request, measure, write the report."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from vectbin.errors import InputError
from vectbin.probe import measure, verdicts
from vectbin.probe.model import RULES, TARGET_NAMES, TARGETS, ProbeReport, ProbeTarget, RuleResult
from vectbin.probe.page import to_html
from vectbin.probe.plans import plans
from vectbin.support import cpu, output_files
from vectbin.support.arguments import Progress, StrPath, quiet

_JSON_VERSION = 1


def probe_cpu(
    *, target: ProbeTarget = "avx512", report: StrPath | None = None, progress: Progress | None = None
) -> ProbeReport:
    """Test VeCT's three rules on this CPU, within a minute.

    `target` and `report` are the command line's `--target` and `--report`. On a CPU that cannot run the target,
    every rule is inconclusive. Raises InputError or InternalError, and then writes nothing.
    """
    if target not in TARGETS:
        raise InputError(f"unknown target '{target}'; choose from {', '.join(TARGETS)}")
    destination = None if report is None else _claim(os.fspath(report))
    result = _probe(target, progress or quiet)
    if destination:
        path, render = destination
        output_files.write_atomically(path, render(result).encode(), output_files.report_mode())
    return result


def to_json(report: ProbeReport) -> str:
    document = {"version": _JSON_VERSION, "command": "probe", "exit_status": report.exit_status, **asdict(report)}
    return json.dumps(document, indent=2) + "\n"


def _claim(name: str) -> tuple[Path, Callable[[ProbeReport], str]]:
    path = output_files.claim("report", name, {})
    for suffix, render in ((".html", to_html), (".json", to_json)):
        if name.lower().endswith(suffix):
            return path, render
    raise InputError(f"the report {name} has no known format; its name must end in .html or .json")


def _probe(target: ProbeTarget, progress: Progress) -> ProbeReport:
    if cpu.supports(target):
        experiments = measure.measure(plans(target), partial(measure.run_pass, measure.kernels(target)), progress)
        return ProbeReport(cpu.name(), target, verdicts.rules(experiments), experiments)
    reason = f"this CPU or kernel lacks {TARGET_NAMES[target]}, so nothing was measured"
    rules = tuple(RuleResult(number, statement, "inconclusive", reason) for number, statement in RULES.items())
    result = ProbeReport(cpu.name(), target, rules, ())
    return replace(result, substitute=_probe("avx2", progress)) if cpu.supports("avx2") else result
