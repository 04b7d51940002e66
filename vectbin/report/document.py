"""The report as JSON. Each key is spelled out, so that renaming a field cannot change the format."""

import json

from vectbin.report.model import Extent, Report, Site

_VERSION = 1


def to_json(report: Report) -> str:
    document = {
        "version": _VERSION,
        "command": report.command,
        "input": report.input,
        "output": report.output,
        "exit_status": report.exit_status,
        "needs_avx512": report.needs_avx512,
        "counts": {
            "sites": len(report.sites),
            "hardened": len(report.hardened),
            "remaining": len(report.remaining),
            "entry_points": len(report.entry_points),
            "exports_not_analysed": len(report.exports_not_analysed),
            "assumptions": len(report.assumptions),
            "escapes": len(report.escapes),
        },
        "entry_points": report.entry_points,
        "functions_analysed": report.functions_analysed,
        "exports_not_analysed": report.exports_not_analysed,
        "sites": [_site(site) for site in report.sites],
        "assumptions": [
            {"rule": assumption.rule, "function": assumption.function, "detail": assumption.detail}
            for assumption in report.assumptions
        ],
        "escapes": [{"function": escape.function, "secret": escape.secret} for escape in report.escapes],
    }
    return json.dumps(document, indent=2) + "\n"


def _site(site: Site) -> dict[str, object]:
    return {
        "kind": site.kind,
        "function": site.function,
        "address": hex(site.address),
        "instruction": site.instruction,
        "status": site.status,
        "secret": site.secret,
        "path": [
            {"function": step.function, "address": hex(step.address), "instruction": step.instruction}
            for step in site.path
        ],
        "extent": _extent(site.extent) if site.extent else None,
        "method": site.method,
        "strategy": site.strategy,
        "layout": site.layout,
        "bound": site.bound,
        "reason": site.reason,
        "remedy": site.remedy,
    }


def _extent(extent: Extent) -> dict[str, object]:
    return {
        "base": extent.base,
        "size": extent.size,
        "stride": extent.stride,
        "element": extent.element,
        "evidence": extent.evidence,
    }
