"""A run, for a terminal."""

from collections import Counter
from collections.abc import Iterator

from vectbin.regression.model import BAD, FileResult, RegressReport
from vectbin.support.text import clip, count

_COLUMNS = 200
_MOST_DETAILS = 8


def summarize(report: RegressReport) -> str:
    lines = [line for file in report.files for line in _file(file)]
    outcomes = Counter(item.outcome for file in report.files for item in file.items)
    lines.append("")
    if outcomes["skipped"]:
        lines.append(f"Not run on this CPU: {count(outcomes['skipped'], 'variant')}.")
    if report.updated:
        lines.append(f"Wrote {report.baseline}")
    if outcomes["changed"]:
        lines.append(f"Review each change. --update accepts those of files with no failure into {report.baseline}")
    files, bad = count(len(report.files), "file"), sum(not file.passed for file in report.files)
    unrun = sum(file.unrun for file in report.files)
    lines.append((f"FAIL: {bad} of {files}" if bad else f"PASS: {files}") + f"; {unrun} never run" * bool(unrun) + ".")
    return "".join(f"{clip(line, _COLUMNS)}\n" for line in lines)


def _file(file: FileResult) -> Iterator[str]:
    outcomes = {item.outcome for item in file.items}
    worst = next((outcome for outcome in (*reversed(BAD), "accepted") if outcome in outcomes), "passed")
    report, verification = file.report, file.verification
    facts = [f"{len(report.hardened)} hardened, {len(report.remaining)} remaining"] if report else []
    facts += [f"{len(verification.unreached)} never reached"] if verification and verification.unreached else []
    yield f"{file.name}: {worst}" + f" ({', '.join(facts)})" * bool(facts)
    for item in file.items:
        if item.outcome != "passed" or item.is_news:
            yield f"  {item.outcome:8}  {item.name}: {item.message}"
            yield from (f"              {line}" for line in item.details[:_MOST_DETAILS])
            if item.details[_MOST_DETAILS:]:
                yield f"              and {len(item.details) - _MOST_DETAILS} more, which --junit lists"
