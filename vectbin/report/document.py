"""The report as JSON. `report.schema.json` fixes the keys, and a test holds each report to exactly those."""

import json
from dataclasses import asdict
from typing import Any

from vectbin.report.groups import by_function, by_root_cause
from vectbin.results.evidence import VerifyReport
from vectbin.results.model import Report, Site, Step

_VERSION = 1


def to_json(report: Report) -> str:
    document = {
        "version": _VERSION,
        "command": report.command,
        "input": report.input,
        "output": report.output,
        **provenance(report),
        "exit_status": report.exit_status,
        "needs_avx512": report.needs_avx512,
        "needs_avx2": report.needs_avx2,
        "targets": report.targets,
        "warnings": report.warnings,
        "counts": {
            "sites": len(report.sites),
            "hardened": len(report.hardened),
            "remaining": len(report.remaining),
            "not_exercised": len(report.not_exercised),
            "entry_points": len(report.entry_points),
            "exports_not_analysed": len(report.exports_not_analysed),
            "assumptions": len(report.assumptions),
            "escapes": len(report.escapes),
        },
        "verification": report.verification and evidence(report.verification),
        "pruning": [_fields(pruning) for pruning in report.pruning],
        "entry_points": report.entry_points,
        "functions_analysed": report.functions_analysed,
        "exports_not_analysed": report.exports_not_analysed,
        "functions": [
            {
                "name": group.name,
                "address": None if group.address is None else hex(group.address),
                "category": group.category,
                "sites": len(group.sites),
                "remaining": sum(site.status == "remaining" for site in group.sites),
            }
            for group in by_function(report)
        ],
        "exports": [_fields(export) for export in report.exports],
        "causes": [
            {
                "cause": root.name,
                "concern": root.concern,
                "sites": len(root.sites),
                "remaining": len(root.left),
                "functions": root.functions,
            }
            for root in by_root_cause(report)
        ],
        "sites": [_site(site) for site in report.sites],
        "not_exercised": [_site(site) for site in report.not_exercised],
        "assumptions": [_fields(assumption) for assumption in report.assumptions],
        "escapes": [_fields(escape) for escape in report.escapes],
    }
    return json.dumps(document, indent=2) + "\n"


def evidence_to_json(report: VerifyReport) -> str:
    return json.dumps(evidence(report), indent=2) + "\n"


def evidence(report: VerifyReport) -> dict[str, object]:
    def spelt(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            key: hex(value) if key in ("address", "origin") and value is not None else value for key, value in items
        }

    document = asdict(report, dict_factory=spelt)
    for check, entry in zip(report.checks, document["checks"], strict=True):
        entry["verdict"] = check.verdict
    head = {"version": _VERSION, "command": "verify", "exit_status": report.exit_status}
    return head | document | {"untested": report.untested, "slowdowns": list(map(vars, report.slowdowns))}


def provenance(report: Report) -> dict[str, object]:
    """What a reviewer needs to tie the report to its files, and to repeat the run."""
    options, channels, policy = report.options, report.options.channels, report.policy
    return {
        "tool_version": report.tool_version,
        "rescan": _fields(report.rescan),
        "input_file": _fields(report.input_file),
        "output_file": _fields(report.output_file),
        "files": list(map(asdict, report.files)),
        "policy": vars(policy) | {"text_sha256": policy.text_sha256},
        "options": {
            "strategy": options.strategy,
            "batch": options.batch,
            "targets": options.targets,
            "doit": channels.doit is not None,
            "doit_revision": channels.doit,
            "silent_stores": channels.silent_stores,
            "comp_simp": channels.comp_simp,
        },
    }


def _fields(value: object | None) -> dict[str, object] | None:
    """Those of a flat dataclass. `asdict` is several times slower, and a whole library has 100,000 assumptions."""
    return None if value is None else vars(value)


def _site(site: Site) -> dict[str, object]:
    return _place(site) | {"path": [_place(step) for step in site.path], "extent": _fields(site.extent)}


def _place(place: Site | Step) -> dict[str, object]:
    return vars(place) | {"address": hex(place.address), "source": _fields(place.source)}
