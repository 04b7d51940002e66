"""`--keep`: each file's output and reports, which replace an earlier run's only once this run is over."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from vectbin.regression.model import FileResult
from vectbin.report import document
from vectbin.report.delivery import Delivery
from vectbin.support.output_files import Parcel, output_mode, report_mode, write_all

_MOST_AT_ONCE = 200
"""Files of the manifest that are kept in one step. Each holds three descriptors open until its end."""


class Keeper:
    def __init__(self, folder: Path, originals: Mapping[str, Sequence[Path]], delivery: Delivery) -> None:
        """`originals` are the files to keep something of, by the name of their entry."""
        self._folders = {name: folder / name / "hardened" for name in originals}
        self._places = {
            name: (
                [delivery.claim(f"output of {name}", self._folders[name] / file.name) for file in files],
                delivery.claim("report", folder / name / "report.json"),
                delivery.claim("report", folder / name / "verify.json"),
            )
            for name, files in originals.items()
        }
        self._parcels: list[list[Parcel]] = []
        self._stale: list[Path] = []

    def add(self, result: FileResult) -> FileResult:
        """The result as it reads once its outputs have left the scratch folder."""

        def kept(made: str | None) -> str:
            return str(self._folders[result.name] / Path(made or "").name)

        assert result.report and result.report.output
        report, verification = result.report, result.verification
        made = [Path(name) for name in dict.fromkeys(part.output or "" for part in report.parts)]
        files = tuple(replace(part, output=kept(part.output)) for part in report.files)
        report = replace(report, output=kept(report.output), files=files)
        if verification:
            pairs = tuple(replace(pair, hardened=kept(pair.hardened)) for pair in verification.files)
            verification = replace(verification, hardened=kept(verification.hardened), files=pairs)
        outputs, report_path, verify_path = self._places[result.name]
        parcels = [Parcel(to, file.read_bytes(), output_mode(file)) for to, file in zip(outputs, made, strict=True)]
        parcels.append(Parcel(report_path, document.to_json(report).encode(), report_mode()))
        if verification:
            parcels.append(Parcel(verify_path, document.evidence_to_json(verification).encode(), report_mode()))
        else:
            self._stale.append(verify_path)
        self._parcels.append(parcels)
        return replace(result, report=report, verification=verification)

    def write_with(self, others: list[Parcel]) -> None:
        groups = [*self._parcels, others]
        for start in range(0, len(groups), _MOST_AT_ONCE):
            write_all(chain(*groups[start : start + _MOST_AT_ONCE]))
        for path in self._stale:
            path.unlink(missing_ok=True)
