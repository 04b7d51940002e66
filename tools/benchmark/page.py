"""A benchmark's results in Markdown, and the targets that they are held to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Goal:
    measure: str
    value: float | None
    """None if it could not be measured, which is a miss."""
    bound: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value is not None and (self.value >= self.bound if self.at_least else self.value <= self.bound)

    @property
    def verdict(self) -> str:
        return "met" if self.met else "MISSED"


@dataclass
class Page:
    folder: Path
    """Where its plots go."""
    machine: str
    judged: bool
    """False under the emulator, whose figures are not times."""
    text: str = ""

    def add(self, lines: Iterable[str]) -> None:
        """Add a block, after an empty line. Each line is printed as it comes, so a long run shows its rows early."""
        if self.text:
            self._add_line("")
        for line in lines:
            self._add_line(line)

    def judge(self, goals: Sequence[Goal]) -> bool:
        """Add the table of targets, and return whether none was missed."""
        rows = (
            [
                goal.measure,
                f"at {'least' if goal.at_least else 'most'} {goal.bound:g}",
                goal.verdict if self.judged else "not judged",
                number(goal.value),
            ]
            for goal in goals
        )
        self.add(["## Targets", "", *table(["Measure", "Target", "Result", "Value"], rows, 3)])
        return not self.judged or all(goal.met for goal in goals)

    def _add_line(self, line: str) -> None:
        print(line, flush=True)
        self.text += f"{line}\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int) -> Iterator[str]:
    """The columns after the first `words` hold numbers. A short row is filled up with empty cells."""

    def line(cells: Sequence[str]) -> str:
        escaped = [cell.replace("|", r"\|").replace("\n", " ") for cell in cells]
        return f"| {' | '.join(escaped + [''] * (len(header) - len(cells)))} |"

    yield line(header)
    yield "|" + "---|" * words + "--:|" * (len(header) - words)
    yield from map(line, rows)


def number(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.2f}"
