"""The report as SARIF 2.1.0: one run, with a result for each site."""

import hashlib
import json
import os
from collections import Counter
from functools import lru_cache
from pathlib import PurePosixPath
from urllib.parse import quote

from vectbin.report import headlines
from vectbin.report.document import provenance
from vectbin.report.groups import by_function, by_rule, rank
from vectbin.report.kinds import KINDS
from vectbin.results.model import Category, File, Report, Site, Step
from vectbin.support.text import printable

Object = dict[str, object]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_TAGS = ("security", "external/cwe/cwe-208")
_MAX_FLOWS = 5000
"""Paths are most of a log."""
_RANKS: dict[Category, float] = {"table cipher": 90.0, "cipher-like": 70.0, "lookups": 50.0, "other": 20.0}


def to_sarif(report: Report) -> str:
    artifacts = [_artifact(part.input, part.input_file, "analysisTarget") for part in report.parts]
    artifacts += [_artifact(part.output, part.output_file, "resultFile") for part in report.parts if part.output]
    if report.policy.file is not None:
        policy = _artifact(report.policy.file, None, "userSpecifiedConfiguration")
        artifacts.append(policy | {"hashes": {"sha-256": report.policy.sha256}} if report.policy.sha256 else policy)
    invocation = {
        "executionSuccessful": True,
        "exitCode": report.exit_status,
        "toolExecutionNotifications": [{"level": "warning", "message": _message(text)} for text in report.warnings],
    }
    assumptions = [
        {"rule": rule, "uses": [{"function": use.function, "detail": use.detail} for use in uses]}
        for rule, uses in by_rule(report.assumptions).items()
    ]
    run = {
        "tool": {"driver": {"name": "vectbin", "version": report.tool_version, "rules": _rules()}},
        "invocations": [invocation],
        "artifacts": artifacts,
        "results": _results(report),
        "properties": {
            "command": report.command,
            "summary": [headlines.verdict(report), *headlines.details(report)],
            **provenance(report),
            "targets": report.targets,
            "entry_points": report.entry_points,
            "exports_not_analysed": report.exports_not_analysed,
            "assumptions": assumptions,
        },
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, separators=(",", ":")) + "\n"


def _rules() -> list[Object]:
    return [
        {
            "id": kind,
            "shortDescription": {"text": title},
            "fullDescription": {"text": f"{title}. {consequence}"},
            "help": {"text": f"{consequence} Each result says why it remains, and what would settle it."},
            "defaultConfiguration": {"level": "error"},
            "properties": {"tags": _TAGS},
        }
        for kind, (title, consequence) in KINDS.items()
    ]


def _artifact(path: str, file: File | None, role: str) -> Object:
    identity = {"length": file.size, "hashes": {"sha-256": file.sha256}} if file else {}
    return {"location": {"uri": _uri(path)}, "roles": [role], **identity}


def _results(report: Report) -> list[Object]:
    """Viewers show only the first few thousand, so those that remain come first, and of these the gravest."""
    placed = []
    for group in by_function(report):
        seen = Counter[str]()
        for site in group.sites:
            seen[site.kind] += 1
            placed.append((site, seen[site.kind], group.category))
    placed.sort(key=lambda entry: (entry[0].status != "remaining", rank(entry[0].concern)))
    results = []
    for number, (site, place, category) in enumerate(placed):
        # Addresses change with each build; a site's place among its function's often does not.
        mark = hashlib.sha256(json.dumps([site.function, site.kind, place]).encode()).hexdigest()
        result = _result(report, site, number < _MAX_FLOWS) | {"partialFingerprints": {"placeInFunction/v1": mark[:32]}}
        results.append(result | {"rank": _RANKS[category]} if site.status == "remaining" else result)
    return results


def _result(report: Report, site: Site, with_flow: bool) -> Object:
    remains = site.status == "remaining"
    sentences = [f"{KINDS[site.kind][0]}: '{site.instruction}' at {site.address:#x} in {site.function}."]
    sentences += [f"Secret: {site.secret}."]
    if site.method and not site.reason:
        sentences += [f"{'It can be hardened' if remains else 'Hardened'}: {site.method}."]
    sentences += [f"It remains: {site.reason}."] if site.reason else []
    sentences += [f"Remedy: {site.remedy}"] if site.remedy else []
    result: Object = {
        "ruleId": site.kind,
        "ruleIndex": list(KINDS).index(site.kind),
        "kind": "fail" if remains else "pass",
        "level": "error" if remains else "none",
        "message": _message(" ".join(sentences)),
        "locations": [_location(report, site)],
        "properties": {"status": site.status, "secret": site.secret, "policy_lines": site.policy_lines},
    }
    if site.source:
        result["relatedLocations"] = [{"physicalLocation": _in_binary(report, site)}]
    if site.path and with_flow:
        steps = [{"location": _location(report, step) | {"message": _message(step.instruction)}} for step in site.path]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    return result


def _location(report: Report, place: Site | Step) -> Object:
    physical = _in_binary(report, place)
    if place.source:
        physical = {"artifactLocation": {"uri": _uri(place.source.file)}, "region": {"startLine": place.source.line}}
    return {"physicalLocation": physical, "logicalLocations": [{"name": printable(place.function), "kind": "function"}]}


def _in_binary(report: Report, place: Site | Step) -> Object:
    index = next((number for number, part in enumerate(report.files) if part.name == place.file), 0)
    return {
        "artifactLocation": {"uri": _uri(report.parts[index].input), "index": index},
        "address": {"absoluteAddress": place.address, "kind": "instruction"},
    }


@lru_cache(maxsize=1024)
def _uri(path: str) -> str:
    return "file://" * PurePosixPath(path).is_absolute() + quote(os.fsencode(path))


def _message(text: str) -> Object:
    """Even in plain text, SARIF takes braces for placeholders and `[text](target)` for a link."""
    return {"text": printable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}
