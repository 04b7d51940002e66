"""The last step of hardening: put the record in the output."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from vectbin.analysis.taint.assertions import essential
from vectbin.analysis.taint.findings import Analysis
from vectbin.elf.image import Image
from vectbin.elf.record import embed
from vectbin.emit.link import Output
from vectbin.emit.marks import Mark
from vectbin.ir import clone_ids
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.record.model import Record, RecordedVariant, Stretch
from vectbin.record.write import encode
from vectbin.results.model import Report
from vectbin.support.version import tool_version


class Hardened(NamedTuple):
    data: bytes
    report: Report
    record: Record | None = None
    outputs: Sequence[Output] = ()
    """One for each target. A plain copy has none, and no record."""


def seal(
    image: Image, policy: Policy, options: Options, analysis: Analysis, outputs: Sequence[Output], report: Report
) -> Hardened:
    record = Record(
        tool_version=tool_version(),
        input_sha256=image.sha256,
        policy=essential(policy, analysis),
        options=options,
        entry_points=analysis.entries,
        decided=analysis.decided,
        sites=tuple(site for site in (*report.sites, *report.not_exercised) if image.is_own(site.address)),
        functions=tuple(function for function in report.functions if image.is_own(function.address)),
        assumptions=report.assumptions,
        variants=tuple(
            RecordedVariant(output.target, output.entries, tuple(_stretches(output.marks))) for output in outputs
        ),
        unexercised=tuple((site.address, site.kind) for site in report.not_exercised),
        dead_checks=analysis.dead_checks,
        entry_targets=analysis.summarizer.entry_targets,
        shortcuts=analysis.summarizer.shortcuts(),
        together={label: file.sha256 for label, file in image.members.items() if len(image.files) > 1},
    )
    data = embed(outputs[0].data, encode(record))
    return Hardened(data, replace(report, targets=record.targets), record, outputs)


def _stretches(marks: Iterable[tuple[int, int, int, Mark]]) -> Iterator[Stretch]:
    """Neighbours that differ only in how they unwind become one."""
    last = None
    for start, end, function, mark in marks:
        stretch = Stretch(
            start, end, clone_ids.address_of(function), clone_ids.address_of(mark.origin), mark.role, mark.tags
        )
        if last and last.end == start and last[2:] == stretch[2:]:
            stretch = stretch._replace(start=last.start)
        elif last:
            yield last
        last = stretch
    if last:
        yield last
