"""File -> program -> findings -> rewritten functions -> file -> second scan -> report."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from vectbin.analysis.interproc.scans import summarizer_for
from vectbin.analysis.taint.assertions import apply_assertions
from vectbin.analysis.taint.findings import Analysis, Finding, analyse, entry_points
from vectbin.cfg.recover import Program
from vectbin.cfg.runtimes import check_whole_file
from vectbin.driver.audit import audit
from vectbin.driver.build_report import account
from vectbin.driver.multiversion import combined, make_plans, variants
from vectbin.driver.plan import Plan
from vectbin.driver.postlink import close_channels
from vectbin.driver.seal import Hardened, seal
from vectbin.driver.validate import validate
from vectbin.elf.image import Image
from vectbin.emit.link import link_variants
from vectbin.errors import InputError
from vectbin.ir import clone_ids
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.record.model import Record
from vectbin.results.model import Report
from vectbin.support.arguments import Progress
from vectbin.support.cpu import Target

_RECURSION_LIMIT = 10_000
"""The analysis follows calls by recursion, to a depth that it limits itself."""
_ALLOCATIONS_PER_COLLECTION = 200_000
"""It also makes millions of small tuples, which the collector would otherwise keep revisiting."""


def scan_image(image: Image, policy: Policy, options: Options, progress: Progress) -> Report:
    with tuned_interpreter():
        program, analysis, plans = _prepare(image, policy, options, progress)
        plans, sites = close_channels(policy, options.channels, analysis, plans, progress)
        return sites.merged_into(account("scan", program, analysis, combined(plans)))


def rescan_image(image: Image, record: Record, policy: Policy | None, options: Options, progress: Progress) -> Report:
    with tuned_interpreter():
        return audit(image, record, policy, options, progress)


def harden_image(image: Image, policy: Policy, options: Options, progress: Progress) -> Hardened:
    with tuned_interpreter():
        program, analysis, plans = _prepare(image, policy, options, progress)
        plans, sites = close_channels(policy, options.channels, analysis, plans, progress)
        copies = [copy for plan in plans.values() for copy in plan.copies]
        if not copies:
            # With nothing to change, a CPU check would only keep the file from running.
            return Hardened(image.data, sites.merged_into(account("harden", program, analysis, combined(plans))))
        progress("writing", 0, 1)
        names = {copy.function: _copy_name(program, copy.function) for copy in copies}
        outputs = link_variants(image, variants(plans, program), plans[options.targets[0]].trampolines, names)
        later: dict[tuple[int, str], Finding] = {}
        scanning = partial(progress, "second scan")
        for output in outputs:
            doubts = validate(image, policy, analysis, plans[output.target], output, scanning, options.channels)
            sites.doubt(doubts.instructions)
            plans[output.target] = doubts.applied_to(plans[output.target])
            later |= {(finding.address, finding.channel): finding for finding in doubts.later}
        report, best = account("harden", program, analysis, combined(plans), list(later.values())), outputs[0]
        report = replace(sites.merged_into(report), needs_avx512=best.needs_avx512, needs_avx2=best.needs_avx2)
        return seal(image, policy, options, analysis, outputs, report)


def _copy_name(program: Program, function: int) -> str:
    return program.name(clone_ids.address_of(function)) + (
        ".unchanged" if clone_ids.instance_of(function) else ".hardened"
    )


def _prepare(
    image: Image, policy: Policy, options: Options, progress: Progress
) -> tuple[Program, Analysis, dict[Target, Plan]]:
    if policy.whole_file:
        check_whole_file(image)
    program = Program(image)
    entries = entry_points(program, policy)
    if not entries:
        raise InputError(f"{image.path}: no exported or address-taken function was found; name one with --function")
    for entry in sorted(policy.named):
        if not program.is_instruction(entry):
            raise InputError(f"{policy.blame_function(entry)}{entry:#x} is not the start of an instruction")
    analysis = analyse(summarizer_for(program, policy), policy, entries, partial(progress, "analysing"))
    apply_assertions(analysis, policy)
    return program, analysis, make_plans(program, policy, options, analysis, partial(progress, "rewriting"))


@contextmanager
def tuned_interpreter() -> Iterator[None]:
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *thresholds[1:])
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)
