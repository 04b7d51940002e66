"""The report as SARIF 2.1.0: one run, with a result for each remaining site.

GitHub's code scanning shows every result as an alert, whatever its kind, so a hardened site has none. It keeps 5,000
results, refuses a log of over 10 MB once compressed, and wants a line in each location.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from urllib.parse import quote

from vectbin.report import evidence, headlines
from vectbin.report.document import provenance
from vectbin.report.groups import by_function, by_root_cause, by_rule, is_left
from vectbin.report.kinds import KINDS
from vectbin.results.model import Category, File, Report, Site, Step
from vectbin.support.grouping import grouped
from vectbin.support.text import count, printable

Object = dict[str, object]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_TAGS = ("security", "external/cwe/cwe-208")
_MOST_SITES, _MOST_RESULTS = 4000, 4999
"""Further sites share a result for each cause. One more is kept for a verification that failed."""
_MOST_STEPS, _MOST_USES = 40, 100
_SEVERITY = "5.9"
_RULES = dict[str, tuple[str, str]](
    KINDS.items(), verify=("The output did not pass verification", "It may leak, or compute something else.")
)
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
        {
            "rule": rule,
            "count": len(uses),
            "uses": [{"function": x.function, "detail": x.detail} for x in uses[:_MOST_USES]],
        }
        for rule, uses in by_rule(report.assumptions).items()
    ]
    run = {
        "tool": {"driver": {"name": "vectbin", "version": report.tool_version, "rules": _rules()}},
        "invocations": [invocation],
        "artifacts": artifacts,
        "results": [*_failed_verification(report), *_results(report)],
        "properties": {
            "command": report.command,
            "summary": [headlines.verdict(report), *headlines.details(report)],
            **provenance(report),
            "hardened": len(report.hardened),
            "remaining": len(report.remaining),
            "verification": report.verification and evidence.sign_off(report),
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
            "properties": {"tags": _TAGS, "security-severity": _SEVERITY},
        }
        for kind, (title, consequence) in _RULES.items()
    ]


def _artifact(path: str, file: File | None, role: str) -> Object:
    identity = {"length": file.size, "hashes": {"sha-256": file.sha256}} if file else {}
    return {"location": {"uri": _uri(path)}, "roles": [role], **identity}


def _failed_verification(report: Report) -> Iterator[Object]:
    if report.verification and (report.verification.exit_status or not report.hardened):
        file = {"artifactLocation": {"uri": _uri(report.input), "index": 0}, "region": _region(1)}
        yield _alert("verify", evidence.sign_off(report), {"physicalLocation": file}, ["verify"])


def _results(report: Report) -> Iterator[Object]:
    """By root cause, the gravest first. In a scan, the sites that `harden` would leave come before all others."""
    places: dict[int, tuple[int, Category]] = {}
    for group in by_function(report):
        seen = Counter[str]()
        for site in group.sites:
            seen[site.kind] += 1
            places[id(site)] = seen[site.kind], group.category
    sites = [site for root in by_root_cause(report) for site in root.sites if site.status == "remaining"]
    sites.sort(key=lambda site: not is_left(report, site))
    alone = len(sites) if len(sites) <= _MOST_RESULTS else _MOST_SITES
    for site in sites[:alone]:
        place, category = places[id(site)]
        # Addresses change with each build; a site's place among its function's often does not.
        yield _result(report, site, [site.function, site.kind, place]) | {"rank": _RANKS[category]}
    causes = list(grouped(sites[alone:], lambda site: site.cause or site.secret).items())
    room = _MOST_RESULTS - alone - 1
    for cause, alike in causes[:room]:
        yield _shared_result(report, alike, cause)
    if others := [site for _, alike in causes[room:] for site in alike]:
        yield _shared_result(report, others, "other inputs")


def _result(report: Report, site: Site, identity: Sequence[object]) -> Object:
    sentences = [f"{KINDS[site.kind][0]}: '{site.instruction}' at {site.address:#x} in {site.function}."]
    sentences += [f"Secret: {site.secret}."]
    sentences += [f"Root cause: {site.cause} ({site.concern})."] if site.cause else []
    sentences += [f"It can be hardened: {site.method}."] if site.method and not site.reason else []
    sentences += [f"It remains: {site.reason}."] if site.reason else []
    sentences += [f"Remedy: {site.remedy}"] if site.remedy else []
    result = _alert(site.kind, " ".join(sentences), _location(report, site), identity)
    facts = {"status": site.status, "secret": site.secret, "cause": site.cause, "policy_lines": site.policy_lines}
    if site.source:
        result["relatedLocations"] = [{"physicalLocation": _in_binary(report, site)}]
    if path := (*site.path[: _MOST_STEPS // 2], *site.path[_MOST_STEPS // 2 :][-_MOST_STEPS // 2 :]):
        steps = [{"location": _location(report, step) | {"message": _message(step.instruction)}} for step in path]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    return result | {"properties": facts}


def _shared_result(report: Report, sites: Sequence[Site], cause: str) -> Object:
    text = f"{count(len(sites), 'more site')} with a secret from {cause}, as in {sites[0].function}."
    alert = _alert(sites[0].kind, f"{text} The JSON and HTML reports list each.", _location(report, sites[0]), [cause])
    return alert | {"occurrenceCount": len(sites)}


def _alert(rule: str, text: str, location: Object, identity: Sequence[object]) -> Object:
    mark = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    return {
        "ruleId": rule,
        "ruleIndex": list(_RULES).index(rule),
        "kind": "fail",
        "level": "error",
        "message": _message(text),
        "locations": [location],
        # GitHub reads only the second.
        "partialFingerprints": {"placeInFunction/v1": mark[:32], "primaryLocationLineHash": f"{mark[:16]}:1"},
    }


def _location(report: Report, place: Site | Step) -> Object:
    physical = _in_binary(report, place)
    if place.source:
        physical = {"artifactLocation": {"uri": _uri(place.source.file)}, "region": _region(place.source.line)}
    return {"physicalLocation": physical, "logicalLocations": [{"name": printable(place.function), "kind": "function"}]}


def _in_binary(report: Report, place: Site | Step) -> Object:
    index = next((number for number, part in enumerate(report.files) if part.name == place.file), 0)
    return {
        "artifactLocation": {"uri": _uri(report.parts[index].input), "index": index},
        "region": _region(1),
        "address": {"absoluteAddress": place.address, "kind": "instruction"},
    }


def _region(line: int) -> Object:
    return {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2}


@lru_cache(maxsize=1024)
def _uri(path: str) -> str:
    return "file://" * PurePosixPath(path).is_absolute() + quote(os.fsencode(path))


def _message(text: str) -> Object:
    """Even in plain text, SARIF takes braces for placeholders and `[text](target)` for a link."""
    return {"text": printable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}
