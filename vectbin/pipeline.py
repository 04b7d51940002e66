"""File -> program -> findings -> rewritten functions -> file -> second scan -> report."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from vectbin.account import account
from vectbin.analysis.findings import Analysis, analyse, entry_points
from vectbin.analysis.summarize import Summarizer
from vectbin.elf.image import Image
from vectbin.emit.link import link
from vectbin.errors import InputError
from vectbin.options import Options
from vectbin.plan import Plan, make_plan
from vectbin.policy.model import Policy
from vectbin.program import keys
from vectbin.program.recover import Program
from vectbin.recheck import doubts_about
from vectbin.report.model import Report

Progress = Callable[[str, int, int], None]

_RECURSION_LIMIT = 10_000
"""The analysis follows calls by recursion, to a depth that it limits itself."""
_ALLOCATIONS_PER_COLLECTION = 200_000
"""It also makes millions of small tuples, which the collector would otherwise keep revisiting."""


def scan_image(image: Image, policy: Policy, options: Options, progress: Progress) -> Report:
    with _tuned_interpreter():
        return account("scan", *_prepare(image, policy, options, progress))


def harden_image(image: Image, policy: Policy, options: Options, progress: Progress) -> tuple[bytes, Report]:
    with _tuned_interpreter():
        program, analysis, plan = _prepare(image, policy, options, progress)
        if not plan.copies:
            # With nothing to change, a CPU check would only keep the file from running.
            return image.data, account("harden", program, analysis, plan)
        progress("writing", 0, 1)
        names = {copy.function: _copy_name(program, copy.function) for copy in plan.copies}
        output = link(image, plan.copies, plan.trampolines, plan.pool, names)
        doubts = doubts_about(image, policy, analysis, plan, output, partial(progress, "second scan"))
        report = account("harden", program, analysis, doubts.applied_to(plan), doubts.later)
        return output.data, replace(report, needs_avx512=output.needs_avx512)


def _copy_name(program: Program, function: int) -> str:
    return program.name(keys.address_of(function)) + (".unchanged" if keys.instance_of(function) else ".hardened")


def _prepare(image: Image, policy: Policy, options: Options, progress: Progress) -> tuple[Program, Analysis, Plan]:
    program = Program(image)
    entries = entry_points(program, policy)
    if not entries:
        raise InputError(f"{image.path}: no exported or address-taken function was found; name one with --function")
    for entry in () if policy.whole_file else entries:
        if not program.is_instruction(entry):
            raise InputError(f"{entry:#x} is not the start of an instruction")
    analysis = analyse(Summarizer(program), policy, entries, partial(progress, "analysing"))
    loads = {finding.address for finding in analysis.findings if finding.channel == "load"}
    for address, _ in policy.tables:
        if address not in loads:
            raise InputError(f"the policy gives a table for {address:#x}, but no load there has a secret address")
    ends = {finding.address for finding in analysis.findings if finding.channel in ("branch", "call")}
    for address, _ in policy.loops:
        if address not in ends:
            raise InputError(
                f"the policy gives a bound for {address:#x}, but no secret branch or recursive call is there"
            )
    return program, analysis, make_plan(program, policy, options, analysis, partial(progress, "rewriting"))


@contextmanager
def _tuned_interpreter() -> Iterator[None]:
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *thresholds[1:])
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)
