"""Verify the files of one run side by side: each original beside the other originals, and so each output."""

from collections.abc import Sequence
from dataclasses import replace

from vectbin.elf.image import Image
from vectbin.verification.model import Check, SeenLeak, Unreached, VerifyReport


def merged(reports: Sequence[VerifyReport], images: Sequence[Image]) -> VerifyReport:
    """Each report has the addresses of its image."""
    if len(images[0].files) == 1:
        return reports[0]
    pairs = list(zip(reports, images, strict=True))
    unreached = [[_site(site, image) for site in report.unreached] for report, image in pairs]
    never = set(unreached[0]).intersection(*unreached)
    return replace(
        reports[0],
        checks=tuple(_check(check, image) for report, image in pairs for check in report.checks),
        unreached=tuple(site for site in unreached[0] if site in never),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        expects_leak=any(report.expects_leak for report in reports),
    )


def _site(site: Unreached, image: Image) -> Unreached:
    file = image.file_at(site.address)
    return replace(site, address=site.address - file.base, file=file.label)


def _check(check: Check, image: Image) -> Check:
    def placed(leak: SeenLeak) -> SeenLeak:
        if leak.module:
            return leak
        file = image.file_at(leak.address)
        origin = None if leak.origin is None else leak.origin - file.base
        return replace(leak, module=file.label, address=leak.address - file.base, origin=origin)

    return replace(
        check,
        leaks=tuple(map(placed, check.leaks)),
        original_leaks=tuple(map(placed, check.original_leaks)),
        waived_leaks=tuple(map(placed, check.waived_leaks)),
    )
