"""Tie a report to its files, and to their source lines."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from vectbin.elf.headers import PF_X, Headers
from vectbin.elf.notes import read_build_id
from vectbin.results.model import File, Report, Site, SourceLine


def describe(data: bytes) -> File:
    headers = Headers(data)
    build_id = read_build_id(headers)
    code = sum(load.file_size for load in headers.loads if load.flags & PF_X)
    return File(hashlib.sha256(data).hexdigest(), build_id.hex() if build_id else None, len(data), code)


def addresses(report: Report) -> set[int]:
    return {address for site in report.sites for address in (site.address, *(step.address for step in site.path))}


def with_source_lines(report: Report, lines: Mapping[int, SourceLine]) -> Report:
    def located(site: Site) -> Site:
        path = tuple(replace(step, source=lines.get(step.address)) for step in site.path)
        return replace(site, path=path, source=lines.get(site.address))

    return replace(report, sites=tuple(map(located, report.sites))) if lines else report
