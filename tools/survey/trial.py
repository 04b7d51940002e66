"""One subject in one mode: rewrite it, run it, and say what happened."""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tools.capped import run_capped
from tools.survey import work
from tools.survey.subjects import Subject, fetch
from vectbin.support.cpu import TargetName

Mode = Literal["copy", "harden"]
Verdict = Literal["worked", "unchanged", "refused", "time-out", "failed", "broken"]
"""`unchanged`: the output is the input. `failed`: vectbin's own failure. `broken`: the output behaves otherwise."""


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    seconds: float
    size: int
    new_size: int = 0
    done: int = 0
    """Sites hardened, or functions copied."""
    left: int = 0
    detail: str = ""
    reasons: dict[str, int] = field(default_factory=dict)
    """Why functions were not copied."""


def attempt(subject: Subject, mode: Mode, folder: Path, seconds: float, target: TargetName) -> Result:
    original = fetch(subject, folder / "root")
    expected = work.expected(subject, original, folder)
    output = folder / mode / subject.name
    output.parent.mkdir(exist_ok=True)
    output.unlink(missing_ok=True)
    result = _rewrite(mode, original, output, seconds, target)
    if result.verdict != "worked":
        return result
    if output.read_bytes() == original.read_bytes():
        return replace(result, verdict="unchanged")
    found = work.perform(subject, output, folder)
    if found == expected:
        return result
    parts = [name for name, value in vars(found).items() if value != getattr(expected, name)]
    return replace(result, verdict="broken", detail=f"{', '.join(parts)} differ: {found.stderr[-200:]!r}")


def _rewrite(mode: Mode, original: Path, output: Path, seconds: float, target: TargetName) -> Result:
    report, size = output.with_name(f"{output.name}.json"), original.stat().st_size
    if mode == "copy":
        run = run_capped([sys.executable, "-m", "tools.survey.copying", original, output], seconds)
    else:
        harden = [sys.executable, "-m", "vectbin", "harden", "--target", target]
        run = run_capped([*harden, original, "-o", output, "--report", report], seconds)
    spent = round(run.seconds, 1)
    if run.status is None:
        return Result("time-out", spent, size)
    if not output.exists():
        message = run.stderr.strip().rpartition("\n")[2].replace(f"{original}: ", "").removeprefix("vectbin: error: ")
        return Result("refused" if run.status == 2 else "failed", spent, size, detail=message)
    result = Result("worked", spent, size, output.stat().st_size)
    if mode == "copy":
        counts = json.loads(run.stdout)
        return replace(result, done=counts["copied"], left=sum(counts["left"].values()), reasons=counts["left"])
    statuses = [site["status"] for site in json.loads(report.read_text(encoding="utf-8"))["sites"]]
    return replace(result, done=statuses.count("hardened"), left=statuses.count("remaining"))
