"""The results as Markdown."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import get_args

from tools.survey.subjects import Subject
from tools.survey.trial import Mode, Result, Verdict

Results = Mapping[Mode, Mapping[str, Result]]


def render(subjects: Sequence[Subject], results: Results) -> str:
    return f"{_totals(subjects, results)}\n{_each(subjects, results)}"


def _totals(subjects: Sequence[Subject], results: Results) -> str:
    verdicts = get_args(Verdict)
    rows = []
    for mode in get_args(Mode):
        found = [results[mode][subject.name] for subject in subjects if subject.name in results[mode]]
        counts = Counter(result.verdict for result in found)
        written = [result for result in found if result.new_size]
        if written:
            sums = [f"{sum(r.done for r in written):,}", f"{sum(r.left for r in written):,}"]
            medians = [
                f"{median(r.seconds for r in written):.1f}",
                f"{median(r.new_size / r.size for r in written):.2f}",
            ]
            rows.append([mode, len(found), *(counts[verdict] for verdict in verdicts), *sums, *medians])
    return _table(["Mode", "Files", *map(str.capitalize, verdicts), "Done", "Left", "Median s", "Median growth"], rows)


def _each(subjects: Sequence[Subject], results: Results) -> str:
    rows = []
    for subject in subjects:
        copy, harden = results["copy"].get(subject.name), results["harden"].get(subject.name)
        if known := copy or harden:
            rows.append([f"`{subject.name}`", subject.language, known.size >> 10, *_cells(copy), *_cells(harden)])
    modes = ["Copy", "Copied", "Left", "s", "Growth", "Harden", "Hardened", "Remaining", "s", "Growth"]
    return _table(["File", "Language", "KiB", *modes], rows)


def _cells(result: Result | None) -> list[object]:
    if result is None:
        return ["not run", "", "", "", ""]
    if not result.new_size:
        return [result.verdict, "", "", f"{result.seconds:.0f}", ""]
    return [result.verdict, result.done, result.left, f"{result.seconds:.0f}", f"{result.new_size / result.size:.1f}"]


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *rest = (f"| {' | '.join(map(str, row))} |\n" for row in (head, *rows))
    return "".join([first, "|---" * len(head) + "|\n", *rest])
