"""`--keep`: each file's output and reports, which replace an earlier run's only once this run is over."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from vectbin.regression.model import FileResult
from vectbin.report import document
from vectbin.report.delivery import Delivery
from vectbin.support.output_files import Parcel, output_mode, report_mode, write_all
from vectbin.verification.api import to_json

_MOST_AT_ONCE = 200
"""Files of the manifest that are kept in one step. Each holds three descriptors open until its end."""


class Keeper:
    def __init__(self, folder: Path, originals: Mapping[str, Path], delivery: Delivery) -> None:
        """`originals` are the files to keep something of, by name."""
        self._outputs = {name: folder / name / "hardened" / original.name for name, original in originals.items()}
        self._places = {
            name: (
                delivery.claim(f"output of {name}", output),
                delivery.claim("report", folder / name / "report.json"),
                delivery.claim("report", folder / name / "verify.json"),
            )
            for name, output in self._outputs.items()
        }
        self._parcels: list[list[Parcel]] = []
        self._stale: list[Path] = []

    def add(self, result: FileResult) -> FileResult:
        """The result as it reads once its output has left the scratch folder."""
        assert result.report and result.report.output
        made, kept = Path(result.report.output), str(self._outputs[result.name])
        report = replace(result.report, output=kept)
        verification = result.verification and replace(result.verification, hardened=kept)
        output_path, report_path, verify_path = self._places[result.name]
        parcels = [
            Parcel(output_path, made.read_bytes(), output_mode(made)),
            Parcel(report_path, document.to_json(report).encode(), report_mode()),
        ]
        if verification:
            parcels.append(Parcel(verify_path, to_json(verification).encode(), report_mode()))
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
