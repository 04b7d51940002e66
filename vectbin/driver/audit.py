"""`scan` on an output: check its record's claims by repeating the second scan, from the file alone.

The record says what is secret and which code was added. It does not get to say that a site is hardened: the code is
analysed afresh, and whatever leaks is reported, whether or not the record admits to it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

from vectbin.analysis.interproc.scans import recalled
from vectbin.analysis.taint.entry_points import entry_points
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.recover import Program
from vectbin.driver.build_report import build_report
from vectbin.driver.plan import Plan
from vectbin.driver.ranks import ranked
from vectbin.driver.validate import Violation, scan_again
from vectbin.elf.image import Image
from vectbin.emit.link import Output
from vectbin.emit.marks import Mark
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.postlink.exposure import ChannelKind
from vectbin.record.joined import joined_record
from vectbin.record.model import Record, RecordedVariant
from vectbin.results.model import Assumption, Report, Rescan, Site
from vectbin.support.arguments import Progress

_TRUSTED = "The file's record is right about what is secret, and about which guards and masked accesses are meant."
_REMEDY = "harden the original again, with the secrets and options of this scan"
_ACCESSES = ("load", "store")


def audit(image: Image, record: Record, policy: Policy | None, options: Options, progress: Progress) -> Report:
    """`policy`, if there is one, takes the place of the record's."""
    policy = policy and policy.in_scope_of(record.policy)
    entries, record = record.entry_points, replace(record, variants=(joined_record(image) or record).variants)
    if policy is not None and not policy.whole_file:
        entries = entry_points(Program(image), policy)
    elif policy is not None:
        entries = _widened(image, record, policy)
    first = recalled(Program(image), record.shortcuts if (policy or record.policy).whole_file else None)
    first.entry_targets = dict(record.entry_targets)
    claims = _Claims(record)
    reports, reached, broken = [], set[int](), set[int]()
    for variant in record.variants:
        output, stage = _output(image, variant), partial(progress, f"scanning {variant.target}")
        analysis, violations = scan_again(
            image, policy or record.policy, entries, record.decided, output, stage, (first, ()), options.channels
        )
        violations = [
            violation for violation in violations if not claims.admits(violation, analysis.summarizer.program)
        ]
        findings = [claims.explained(violation, variant.target) for violation in violations]
        reports.append(build_report("scan", replace(analysis, findings=[]), {variant.target: Plan()}, findings))
        reached.update(_origins(analysis, output))
        broken.update(violation.leak[0] for violation in violations)

    reached.update(address for address, _ in record.unexercised)
    recorded = [site for site in record.sites if policy is None or site.address in reached]
    # A policy line would name an address of the output, which no policy can.
    unexpected = (replace(site, remedy=_REMEDY, policy_lines=()) for report in reports for site in report.sites)
    found = {(site.address, site.kind): site for site in unexpected}
    sites = [*found.values(), *(site for site in recorded if site.status == "remaining")]
    confirmed = sum(site.status == "hardened" and site.address not in broken for site in recorded)
    assumptions = {Assumption(_TRUSTED, image.path.name), *record.assumptions}
    assumptions.update(assumption for report in reports for assumption in report.assumptions if policy)
    functions = {one.name: one for report in reports for one in report.functions} | {
        one.name: one for one in record.functions
    }
    named = {site.function for site in sites}
    report = replace(
        reports[0],
        sites=tuple(sorted(sites, key=_order)),
        assumptions=tuple(sorted(assumptions, key=lambda guess: (guess.rule, guess.function, guess.detail))),
        functions=tuple(sorted((functions[name] for name in named & functions.keys()), key=lambda one: one.address)),
        targets=record.targets,
        rescan=Rescan(record.input_sha256, record.tool_version, confirmed, len(found)),
    )
    return ranked(report, policy or record.policy, set(record.unexercised) - found.keys())


def _widened(image: Image, record: Record, policy: Policy) -> tuple[int, ...]:
    """The entry points of a whole-file policy, which the run that hardened the file need not have had."""
    found = set(policy.named)
    if not record.policy.whole_file:
        added = {image.segment_at(stretch.start) for stretch in record.variants[0].stretches}
        found |= {entry for entry in entry_points(Program(image), policy) if image.segment_at(entry) not in added}
    return tuple(sorted(found.union(record.entry_points)))


class _Claims:
    def __init__(self, record: Record) -> None:
        self._hardened = {site.address for site in record.sites if site.status == "hardened"}
        self._remaining = {(site.address, site.kind) for site in record.sites if site.status == "remaining"}
        self._remaining |= {(address, "branch") for address in record.dead_checks}
        waived = {(waiver.address, kind) for waiver in record.policy.waived for kind in get_args(ChannelKind)}
        self._remaining |= waived - {(site.address, site.kind) for site in record.sites}
        functions = {site.function for site in record.sites}
        self._given_up = functions - {site.function for site in record.sites if site.status == "hardened"}

    def admits(self, violation: Violation, program: Program) -> bool:
        """Whether a site that the record lists as remaining accounts for it."""
        address, channel = violation.leak
        # An instruction that loads and stores, or does either under a mask, is one site.
        kinds = _ACCESSES if channel in (*_ACCESSES, "mask") else (channel,)
        if any((address, kind) in self._remaining for kind in kinds):
            return True
        is_given_up = address not in self._hardened and program.name(violation.function) in self._given_up
        return violation.is_added and is_given_up

    def explained(self, violation: Violation, target: str) -> Finding:
        finding, origin = violation.finding, violation.leak[0]
        if finding.channel in ("call", "unanalysed") and finding.note:
            note = finding.note
        elif violation.mark and violation.mark.role != "original":
            note = f"the {target} code that was added for {origin:#x} leaks"
        elif origin in self._hardened:
            note = f"the record calls the site at {origin:#x} hardened, but its instruction can still run"
        else:
            note = "the record does not list it"
        return replace(finding, function=violation.function, note=note)


def _output(image: Image, variant: RecordedVariant) -> Output:
    marks = [
        (start, end, function, Mark("", origin, role, origin, tags=tags))
        for start, end, function, origin, role, tags in variant.stretches
    ]
    return Output(image.data, dict(variant.entries), marks, variant.target)


def _origins(analysis: Analysis, output: Output) -> Iterator[int]:
    """The instructions of the original that the scan reached, themselves or by the code that stands for them."""
    for function in {summary.function for summary in analysis.secrets.labels}:
        for operation in function.operations():
            copied = output.mark_at(operation.address)
            yield copied[1].origin if copied else operation.address


def _order(site: Site) -> tuple[int, str, str]:
    return site.address, site.function, site.kind
