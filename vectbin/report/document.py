"""The report as JSON. Each key is spelled out, so that renaming a field cannot change the format."""

import json

from vectbin.report.groups import by_function
from vectbin.results.model import Extent, File, Pruning, Report, Rescan, Site, SourceLine, Step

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
            "entry_points": len(report.entry_points),
            "exports_not_analysed": len(report.exports_not_analysed),
            "assumptions": len(report.assumptions),
            "escapes": len(report.escapes),
        },
        "pruning": [_pruning(pruning) for pruning in report.pruning],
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
        "sites": [_site(site) for site in report.sites],
        "assumptions": [
            {"rule": assumption.rule, "function": assumption.function, "detail": assumption.detail}
            for assumption in report.assumptions
        ],
        "escapes": [{"function": escape.function, "secret": escape.secret} for escape in report.escapes],
    }
    return json.dumps(document, indent=2) + "\n"


def provenance(report: Report) -> dict[str, object]:
    """What a reviewer needs to tie the report to its files, and to repeat the run."""
    options, channels, policy = report.options, report.options.channels, report.policy
    return {
        "tool_version": report.tool_version,
        "rescan": _rescan(report.rescan) if report.rescan else None,
        "input_file": _file(report.input_file),
        "output_file": _file(report.output_file),
        "policy": {
            "functions": policy.functions,
            "secrets": policy.secrets,
            "owned": policy.owned,
            "file": policy.file,
            "sha256": policy.sha256,
            "text": policy.text,
            "text_sha256": policy.text_sha256,
        },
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


def _pruning(pruning: Pruning) -> dict[str, object]:
    return {
        "kind": pruning.kind,
        "considered": pruning.considered,
        "by_taint": pruning.by_taint,
        "by_ranges": pruning.by_ranges,
        "by_solver": pruning.by_solver,
        "left": pruning.left,
        "over_budget": pruning.over_budget,
    }


def _rescan(rescan: Rescan) -> dict[str, object]:
    return {
        "original_sha256": rescan.original_sha256,
        "hardened_by": rescan.hardened_by,
        "confirmed": rescan.confirmed,
        "unexpected": rescan.unexpected,
    }


def _file(file: File | None) -> dict[str, object] | None:
    if file is None:
        return None
    return {"sha256": file.sha256, "build_id": file.build_id, "size": file.size, "code_size": file.code_size}


def _site(site: Site) -> dict[str, object]:
    return {
        "kind": site.kind,
        "function": site.function,
        "address": hex(site.address),
        "instruction": site.instruction,
        "status": site.status,
        "secret": site.secret,
        "path": [_step(step) for step in site.path],
        "extent": _extent(site.extent) if site.extent else None,
        "method": site.method,
        "strategy": site.strategy,
        "layout": site.layout,
        "bound": site.bound,
        "reason": site.reason,
        "remedy": site.remedy,
        "policy_lines": site.policy_lines,
        "source": _source(site.source),
    }


def _step(step: Step) -> dict[str, object]:
    place = {"function": step.function, "address": hex(step.address), "instruction": step.instruction}
    return {**place, "source": _source(step.source)}


def _source(source: SourceLine | None) -> dict[str, object] | None:
    return {"file": source.file, "line": source.line} if source else None


def _extent(extent: Extent) -> dict[str, object]:
    return {
        "base": extent.base,
        "size": extent.size,
        "stride": extent.stride,
        "element": extent.element,
        "evidence": extent.evidence,
    }
