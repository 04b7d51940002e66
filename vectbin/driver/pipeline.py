"""File -> program -> findings -> rewritten functions -> file -> second scan -> report."""

from collections.abc import Container, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import inf
from typing import Literal

from vectbin.analysis.interproc.scans import summarizer_for
from vectbin.analysis.interproc.summary import Obstacle
from vectbin.analysis.taint.assertions import apply_assertions
from vectbin.analysis.taint.entry_points import check_named, entry_points
from vectbin.analysis.taint.findings import Analysis, Finding, analyse
from vectbin.cache.results import Cache
from vectbin.cfg.recover import Program
from vectbin.cfg.runtimes import check_whole_file
from vectbin.codegen.rewritten import Rewritten
from vectbin.driver import reuse
from vectbin.driver.audit import audit
from vectbin.driver.build_report import build_report
from vectbin.driver.export_status import with_exports
from vectbin.driver.plan import Plan
from vectbin.driver.planner import make_plans
from vectbin.driver.postlink import close_channels
from vectbin.driver.seal import Hardened, seal
from vectbin.driver.trials import with_tried_advice
from vectbin.driver.validate import validate
from vectbin.elf.image import Image
from vectbin.emit.entry_checks import FALLBACK
from vectbin.emit.link import Output, Variant, link_variants
from vectbin.errors import InputError
from vectbin.ir import clone_ids, registers
from vectbin.options import Options
from vectbin.passes import manager
from vectbin.policy.model import Policy
from vectbin.postlink.sites import ChannelSites
from vectbin.record.model import Record
from vectbin.results.model import Report
from vectbin.support import deadline
from vectbin.support.arguments import Progress
from vectbin.support.cpu import TargetName
from vectbin.support.statistics import Statistics
from vectbin.support.tuning import tuned

_ANALYSIS_SHARE, _REWRITING_SHARE = 0.5, 0.7
"""Of the time that is left. What is written is always linked and scanned again, however long that takes."""


@tuned
def scan_image(image: Image, policy: Policy | None, options: Options, cache: Cache, progress: Progress) -> Report:
    if policy is None:
        return _unreached("scan", image)
    analysis, plans, sites = _plan(image, policy, options, cache, Statistics(), progress)
    report = sites.merged_into(build_report("scan", analysis, plans))
    return with_tried_advice(with_exports(report, analysis), analysis, plans, policy, options)


@tuned
def rescan_image(image: Image, record: Record, policy: Policy | None, options: Options, progress: Progress) -> Report:
    with Statistics().stage("second-scan") as counts, deadline.share(inf):
        counts["variants"] += len(record.variants)
        return audit(image, record, policy, options, progress)


@tuned
def harden_image(image: Image, policy: Policy | None, options: Options, cache: Cache, progress: Progress) -> Hardened:
    if policy is None:
        return Hardened(image.data, _unreached("harden", image))
    statistics = Statistics()
    analysis, plans, sites = _plan(image, policy, options, cache, statistics, progress)
    if not any(plan.copies for plan in plans.values()):
        # With nothing to change, a CPU check would only keep the file from running.
        report = sites.merged_into(build_report("harden", analysis, plans))
        return Hardened(image.data, with_tried_advice(with_exports(report, analysis), analysis, plans, policy, options))

    with statistics.stage("link") as counts:
        progress("writing", 0, 1)
        outputs = _link(analysis.summarizer.program, plans)
        counts["added bytes"] += len(outputs[0].data) - len(image.data)

    with statistics.stage("second-scan") as counts, deadline.share(inf):
        results = validate(image, policy, analysis, plans, outputs, partial(progress, "second scan"), options.channels)
        for output, result in zip(outputs, results, strict=True):
            sites.doubt(result.instructions)
            plans[output.target] = result.applied_to(plans[output.target])
            counts.update({"variants": 1, "functions withdrawn": len(result.withdrawn)})
        later = {(finding.address, finding.channel): finding for result in results for finding in result.later}
        counts["new sites"] += len(later)

    with statistics.stage("report"):
        report = sites.merged_into(build_report("harden", analysis, plans, list(later.values())))
        report = replace(report, needs_avx512=outputs[0].needs == "avx512", needs_avx2=outputs[0].needs == "avx2")
        done = seal(image, policy, options, analysis, outputs, with_exports(report, analysis))
        return done._replace(report=with_tried_advice(done.report, analysis, plans, policy, options))


def _unreached(command: Literal["scan", "harden"], image: Image) -> Report:
    exports = {x.address: image.spelled(x.address, x.name) for x in image.own.symbols if x.is_function and x.exported}
    return Report(command, str(image.path), None, (), 0, tuple(sorted(exports.values())), (), (), ())


def _plan(
    image: Image, policy: Policy, options: Options, cache: Cache, statistics: Statistics, progress: Progress
) -> tuple[Analysis, dict[TargetName, Plan], ChannelSites]:
    """All that `scan` and `harden` share. The last part is the sites of the instruction-level channels."""
    with statistics.stage("analyse") as counts, deadline.share(_ANALYSIS_SHARE):
        analysis = _analyse(image, policy, cache, progress)
        counts.update(functions=len(analysis.functions), findings=len(analysis.findings))
    with statistics.stage("rewrite", (reuse.STATISTICS, *manager.NAMES)), deadline.share(_REWRITING_SHARE):
        plans = make_plans(analysis, policy, options, statistics, partial(progress, "rewriting"))
    with statistics.stage("close-channels") if options.channels else nullcontext(), deadline.share(inf):
        return analysis, *close_channels(policy, options.channels, analysis, plans, progress)


def _analyse(image: Image, policy: Policy, cache: Cache, progress: Progress) -> Analysis:
    if policy.whole_file:
        check_whole_file(image.own)
    program = Program(image)
    entries = entry_points(program, policy)
    if not entries:
        raise InputError(f"{image.path}: no exported or address-taken function was found; name one with --function")
    check_named(program, policy)
    summarizer = summarizer_for(program, policy)
    summarizer.cache = reuse.for_files(cache, image)
    analysis = analyse(summarizer, policy, entries, partial(progress, "analysing"))
    apply_assertions(analysis, policy.with_sites_in(image.is_own))
    waived = {waiver.address for waiver in policy.waived}
    findings = (x for x in analysis.findings if image.is_own(x.address) or not image.file_at(x.address).hardened)
    analysis.findings = [x for x in findings if image.is_own(x.address) or _is_dead_end(x, waived)]
    analysis.left_out = [finding for finding in analysis.left_out if image.is_own(finding.address)]
    summarizer.cache = reuse.for_summaries(analysis)
    return analysis


def _is_dead_end(finding: Finding, waived: Container[int]) -> bool:
    """Whether the analysis lost a secret there, which may then have come back to the own file unseen."""
    is_import = finding.obstacle in (Obstacle.IMPORT, Obstacle.C_LIBRARY)
    return finding.channel in ("call", "unanalysed") and not is_import and finding.address not in waived


def _link(program: Program, plans: Mapping[TargetName, Plan]) -> list[Output]:
    trampolines = next(iter(plans.values())).trampolines
    selected = trampolines if len(plans) > 1 else ()
    without_flags = {
        at for at in selected if not Rewritten.of(program, program.function(at)).live[at] & registers.FLAGS
    }
    clones = {copy.function for plan in plans.values() for copy in plan.copies}
    names = {
        clone: program.name(clone_ids.address_of(clone)) + _suffix(clone_ids.instance_of(clone)) for clone in clones
    }
    variants = [Variant(target, plan.copies, without_flags) for target, plan in plans.items()]
    return link_variants(program.image.own, variants, trampolines, names)


def _suffix(number: int) -> str:
    return {0: ".hardened", FALLBACK: ".unchanged"}.get(number, f".predicated{number}")
