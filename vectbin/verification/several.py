"""Verify the files of one run side by side: each original beside the other originals, and so each output."""

from collections.abc import Sequence
from dataclasses import replace

from vectbin.elf.image import Image
from vectbin.results.evidence import Check, Compared, SeenLeak, Unreached, VerifyReport
from vectbin.support.grouping import grouped
from vectbin.verification.sides import Sides


def merged(reports: Sequence[VerifyReport], images: Sequence[Image], sides: Sides) -> VerifyReport:
    """Each report has the addresses of its image, and the sites of all the files in that."""
    if not images[0].label:
        return reports[0]
    pairs = list(zip(reports, images, strict=True))
    groups = grouped(pairs, lambda pair: tuple(pair[1].members)).values()
    unreached: list[Unreached] = []
    for group in groups:
        first, *others = ([_site(site, image) for site in report.unreached] for report, image in group)
        unreached += filter(set(first).intersection(*others).__contains__, first)
    counts = [group[0][0].sites for group in groups]
    return replace(
        reports[0],
        checks=tuple(_check(check, image) for report, image in pairs for check in report.checks),
        targets_not_run=tuple(dict.fromkeys(target for report in reports for target in report.targets_not_run)),
        sites=sum(filter(None, counts)) if any(counts) else None,
        unreached=tuple(unreached),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        expects_leak=any(report.expects_leak for report in reports),
        files=tuple(
            Compared(old.label, old.name, new.name, old.image.sha256, new.image.sha256)
            for old, new in zip(*sides, strict=True)
        ),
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
