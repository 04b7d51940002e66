"""What became of each file of a manifest."""

from dataclasses import dataclass
from typing import Literal

from vectbin.results.evidence import VerifyReport
from vectbin.results.model import Report

ItemOutcome = Literal["passed", "skipped", "accepted", "changed", "failed", "error"]
"""`changed` differs from the baseline, and `accepted` did until this run updated it. Nothing accepts the last two."""

BAD: tuple[ItemOutcome, ...] = ("changed", "failed", "error")


@dataclass(frozen=True)
class TestItem:
    """One test of one file."""

    name: str
    outcome: ItemOutcome
    message: str = ""
    details: tuple[str, ...] = ()
    is_news: bool = False
    """Whether it differs from the baseline at all, if only for the better or within the tolerance."""


@dataclass(frozen=True)
class FileResult:
    name: str
    items: tuple[TestItem, ...]
    seconds: float
    report: Report | None = None
    """None if it was not hardened."""
    verification: VerifyReport | None = None
    unrun: bool = False
    """Whether it was hardened, but this CPU lacks all of its targets."""

    @property
    def passed(self) -> bool:
        return not any(item.outcome in BAD for item in self.items)


@dataclass(frozen=True)
class RegressReport:
    manifest: str
    baseline: str
    files: tuple[FileResult, ...]
    updated: bool = False
    """Whether the baseline was written."""

    @property
    def exit_status(self) -> int:
        return 0 if all(file.passed for file in self.files) else 1
