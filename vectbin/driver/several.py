"""The report of a run on several files, from those of the runs for each."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from vectbin.elf.image import Image
from vectbin.ir.instruction import MAX_LENGTH, Operation
from vectbin.report.rewording import reworded
from vectbin.results.model import CONCERNS, Export, Part, Report, Rescan, Site
from vectbin.support.grouping import grouped

_ADDRESS = re.compile(r'(?P<lead>global:|"|)(?<![\w.$!])(?P<address>0x[0-9a-f]+)\b')
"""With a lead, it is part of a policy line."""


def merged(reports: Sequence[Report], images: Sequence[Image]) -> Report:
    """Each report is that of its image's own file."""
    if not images[0].label:
        return reports[0]
    parts = [_placed(report, image) for report, image in zip(reports, images, strict=True)]
    whole = {part.name: _joined([getattr(report, part.name) for report in parts]) for part in fields(Report)}
    labels = [image.label for image in images]
    listed = [
        Part(label, x.input, x.output, x.input_file, x.output_file, x.functions_analysed)
        for label, x in zip(labels, parts, strict=True)
    ]
    by_name = grouped(whole["exports"], lambda export: export.name)
    texts = dict.fromkeys(report.policy.text for report in parts if report.policy.text)
    warnings = (f"{label}: {warning}" for label, x in zip(labels, parts, strict=True) for warning in x.warnings)
    return replace(
        Report(**whole),
        files=tuple(listed),
        sites=_sites(labels, parts),
        exports=tuple(min(alike, key=_gravity) for _, alike in sorted(by_name.items())),
        warnings=tuple(warnings),
        policy=replace(parts[0].policy, text="\n".join(texts), lines=_joined([x.policy.lines for x in parts])),
        pruning=tuple(
            replace(alike[0], **{key: sum(vars(x)[key] for x in alike) for key in vars(alike[0]) if key != "kind"})
            for alike in zip(*(report.pruning for report in parts if report.pruning), strict=True)
        ),
        rescan=_rescan([report.rescan for report in parts if report.rescan]),
    )


def _sites(labels: Sequence[str], reports: Sequence[Report]) -> tuple[Site, ...]:
    """A run also lists where it lost a secret in another file. That counts unless the file's own run has the site."""
    pairs = [(label, site) for label, report in zip(labels, reports, strict=True) for site in report.sites]
    own = [site for label, site in pairs if site.file == label]
    known = {(site.file, site.address) for site in own}
    lost = {(site.file, site.address): site for _, site in pairs if (site.file, site.address) not in known}
    return (*own, *lost.values())


def _gravity(export: Export) -> tuple[int, int]:
    """Each run judges an export by the sites of its own file, and the worst counts."""
    return ("leaking", "hardened", "clean").index(export.status), CONCERNS.index(export.concern or CONCERNS[-1])


def _rescan(rescans: Sequence[Rescan]) -> Rescan | None:
    confirmed, unexpected = sum(x.confirmed for x in rescans), sum(x.unexpected for x in rescans)
    return replace(rescans[0], confirmed=confirmed, unexpected=unexpected) if rescans else None


def _joined(values: Sequence[Any]) -> Any:
    match values[0]:
        case bool():
            return any(values)
        case int():
            return sum(values)
        case tuple():
            return tuple(dict.fromkeys(item for value in values for item in value))
    return values[0]


def qualified(text: str, image: Image) -> str:
    """With a file's label at each address that lies in another file, or that is part of a policy line."""

    def spelled(found: re.Match[str]) -> str:
        address = int(found["address"], 16)
        is_needed = found["lead"] or (not image.is_own(address) and image.segment_at(address))
        return found["lead"] + image.spelled(address) if is_needed else found[0]

    return _ADDRESS.sub(spelled, text) if image.label else text


def _placed(report: Report, image: Image) -> Report:
    """With each address as its own file has it."""

    def located(record: Any) -> Any:
        if not (hasattr(record, "file") and hasattr(record, "address")):
            return record
        file, at = image.file_at(record.address), record.address
        if file.base and hasattr(record, "instruction"):
            record = replace(record, instruction=Operation(at - file.base, file.read(at, MAX_LENGTH)).text)
        return replace(record, file=file.label, address=at - file.base)

    return reworded(report, lambda _, text: qualified(text, image), ("function", "name", "warnings"), located)
