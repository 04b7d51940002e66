"""The sentences with which every form of the report opens."""

from collections import Counter
from collections.abc import Iterator

from vectbin.report.groups import is_left
from vectbin.results.assumptions import WAIVED_SITE
from vectbin.results.model import RANKS, Category, Pruning, Report
from vectbin.support.grouping import grouped
from vectbin.support.text import count

_MOST_FILES = 4
CATEGORIES: dict[Category, str] = {
    "table cipher": "Ciphers with lookups",
    "cipher-like": "Other cipher-like code",
    "lookups": "Other lookups",
    "other": "The rest",
}


def is_forecast(report: Report) -> bool:
    """Whether it says what `harden` would do, rather than what was done."""
    return report.command == "scan" and report.rescan is None


def subject(report: Report) -> str:
    given = {part.input for part in report.parts}
    return count(len(given), "file") if len(given) > 1 else report.input


def written(report: Report) -> str:
    return ", ".join(dict.fromkeys(part.output or "" for part in report.parts))


def statuses(report: Report) -> tuple[str, str]:
    return ("can harden", "would remain") if is_forecast(report) else ("hardened", "remaining")


def verdict(report: Report) -> str:
    waived = sum(assumption.rule == WAIVED_SITE for assumption in report.assumptions)
    missed = f"; {len(report.not_exercised)} not exercised" * bool(report.not_exercised)
    return _outcome(report, waived) + missed + f"; {waived} waived by the policy" * bool(waived)


def _outcome(report: Report, waived: int) -> str:
    total, left = len(report.sites), sum(is_left(report, site) for site in report.sites)
    if report.rescan:
        return f"{count(report.rescan.confirmed, 'hardened site')} confirmed, {left} remaining"
    if not report.functions_analysed and not total:
        return "nothing was analysed"
    if not total and not waived:
        return "no secret-dependent site found in the code analysed"
    if is_forecast(report):
        return f"{count(total, 'site')} found: {total - left} can be hardened, {left} would remain"
    return f"{count(total - left, 'site')} hardened, {left} remaining"


def details(report: Report) -> list[str]:
    lines: list[str] = []
    if report.files:
        lines += _files(report)
    elif (old := report.input_file) and (new := report.output_file):
        code, file = _growth(old.code_size, new.code_size), _growth(old.size, new.size)
        lines.append("It is a plain copy." if old == new else f"The code grew {code}, the file {file}.")
    if rescan := report.rescan:
        lines += [f"It was hardened from the file with SHA-256 {rescan.original_sha256[:16]}..."] * (not report.files)
        lines += [f"Its record does not admit to {rescan.unexpected} of the remaining sites."] * bool(rescan.unexpected)
    functions, entries = count(report.functions_analysed, "function"), count(len(report.entry_points), "entry point")
    exports = count(len(report.exports_not_analysed), "export")
    lines.append(f"Analysed {functions} from {entries}; {exports} not analysed.")
    return [*lines, *_exports(report), *_ranks(report), *map(_pruning, report.pruning)]


def key_leaks(report: Report) -> str:
    return f"Key material {'would still leak' if is_forecast(report) else 'still leaks'} from:"


def export_statuses(report: Report) -> dict[str, str]:
    if is_forecast(report):
        return {"clean": "clean", "hardened": "can be hardened", "leaking": "would still leak"}
    return {status: status for status in ("clean", "hardened", "leaking")}


def _exports(report: Report) -> Iterator[str]:
    if len(report.exports) > 1:
        statuses = Counter[str](export.status for export in report.exports)
        line = ", ".join(f"{statuses[status]} {words}" for status, words in export_statuses(report).items())
        lost = sum(export.concern == "not followed" for export in report.exports)
        yield f"Exports: {line}{f' ({lost} through code that was not followed)' * bool(lost)}."


def _ranks(report: Report) -> Iterator[str]:
    if ranks := Counter(site.rank for site in report.sites if site.rank):
        yield f"Of what remains: {', '.join(f'{ranks[rank]} {rank}' for rank in RANKS)}."


def needed_extension(report: Report) -> str | None:
    return "AVX-512" if report.needs_avx512 else "AVX2" if report.needs_avx2 else None


def _files(report: Report) -> Iterator[str]:
    """Those with the most sites left come first."""
    sites = grouped(report.sites, lambda site: site.file)
    left = {name: sum(is_left(report, site) for site in found) for name, found in sites.items()}
    listed = sorted((part for part in report.files if part.name in sites), key=lambda part: -left[part.name])
    for part in listed[:_MOST_FILES]:
        done, remain = len(sites[part.name]) - left[part.name], left[part.name]
        counts = [f"{done} {statuses(report)[0]}"] * (not report.rescan) + [f"{remain} {statuses(report)[1]}"]
        yield f"  {part.name}: {', '.join(counts)}"
    if listed[_MOST_FILES:]:
        yield f"  and {count(len(listed) - _MOST_FILES, 'more file')} with sites"
    for is_reached, state in ((True, "no site"), (False, "no entry point leads there")):
        names = [x.name for x in report.files if x.name not in sites and bool(x.functions_analysed) == is_reached]
        if names and not report.rescan:
            yield f"  {', '.join(names) if len(names) < 3 else count(len(names), 'file')}: {state}"


def _pruning(pruning: Pruning) -> str:
    ruled_out = f"taint ruled out {pruning.by_taint}, ranges {pruning.by_ranges}, the solver {pruning.by_solver}"
    undecided = f" ({pruning.over_budget} undecided)" * bool(pruning.over_budget)
    return f"{pruning.kind}: of {pruning.considered}, {ruled_out}; {pruning.left} left{undecided}."


def _growth(old: int, new: int) -> str:
    return f"from {_size(old)} to {_size(new)} ({(new - old) / max(old, 1):+.0%})"


def _size(size: int) -> str:
    if size >= 1 << 20:
        return f"{size / (1 << 20):.1f} MiB"
    return f"{size / 1024:.0f} KiB" if size >= 10 * 1024 else f"{size} B"
