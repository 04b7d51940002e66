"""The files that a run writes: claimed before the work, and written together after it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vectbin.errors import InputError
from vectbin.support import output_files
from vectbin.support.arguments import StrPath
from vectbin.support.output_files import Parcel

if TYPE_CHECKING:
    from vectbin.report.listings import Listings
    from vectbin.results.evidence import VerifyReport
    from vectbin.results.model import Report


_FORMATS = (".json", ".sarif", ".html")


class Delivery:
    def __init__(self, files: Sequence[str], others: Mapping[str, StrPath | None]) -> None:
        """`others` are the further files that the run reads, by role."""
        self._taken = output_files.by_role("input", files)
        self._taken |= {role: Path(name) for role, name in others.items() if name is not None}
        self._reports: dict[Path, str] = {}

    def claim(self, role: str, name: StrPath) -> Path:
        path = output_files.claim(role, name, self._taken)
        self._taken[f"{role} {os.fspath(name)}" if role == "report" or role in self._taken else role] = path
        return path

    def claim_reports(self, names: StrPath | Iterable[StrPath] | None, formats: Sequence[str] = _FORMATS) -> None:
        for given in [names] if isinstance(names, str | os.PathLike) else names or ():
            name = os.fspath(given)
            path = self.claim("report", name)
            # The name chooses the format, so no other name may come to mean one of them.
            if not name.lower().endswith(tuple(formats)):
                known = f"{', '.join(formats[:-1])} or {formats[-1]}"
                raise InputError(f"the report {name} has no known format; its name must end in {known}")
            self._reports[path] = name.lower().rpartition(".")[2]

    def evidence(self, report: VerifyReport) -> Iterator[Parcel]:
        from vectbin.report import document, evidence_page

        for path, form in self._reports.items():
            text = evidence_page.to_html(report) if form == "html" else document.evidence_to_json(report)
            yield Parcel(path, text.encode(), output_files.report_mode())

    def reports(self, report: Report, listings: Listings) -> Iterator[Parcel]:
        from vectbin.report import document, page, sarif

        for path, form in self._reports.items():
            if form == "html":
                text = page.to_html(report, listings)
            else:
                text = sarif.to_sarif(report) if form == "sarif" else document.to_json(report)
            yield Parcel(path, text.encode(), output_files.report_mode())
