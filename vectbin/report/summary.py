"""The report as one screen of text."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from vectbin.report.layout import COLUMNS, ROWS, Section, fit, wrap
from vectbin.report.model import Assumption, Escape, Report, Site
from vectbin.report.text import clip, count, printable, quote, width

_NAME_COLUMNS = 40


def summarize(report: Report, *, options: Sequence[str] = (), saved_as: str | None = None) -> str:
    """`options` are the policy options of the run, and `saved_as` is where its JSON went."""
    head = _head(report)
    tail = ["", "Next:", *_next_steps(report, options, saved_as)]
    body = fit([_functions(report), _assumptions(report), _escapes(report)], ROWS - len(head) - len(tail))
    return "\n".join([*head, *body, *tail]) + "\n"


def _is_covered(site: Site) -> bool:
    """Hardened; or, in a scan, one that `harden` would fix."""
    return site.status == "hardened" or (site.method is not None and site.reason is None)


def _uncovered(report: Report, sites: Sequence[Site]) -> list[Site]:
    if report.command == "harden":
        return [site for site in sites if site.status == "remaining"]
    return [site for site in sites if not _is_covered(site)]


def _head(report: Report) -> list[str]:
    total, left = len(report.sites), len(_uncovered(report, report.sites))
    if not report.functions_analysed and not total:
        verdict = "nothing was analysed"
    elif not total:
        verdict = "no secret-dependent site found in the code analysed"
    elif report.command == "scan":
        verdict = f"{count(total, 'site')} found: {total - left} can be hardened, {left} would remain"
    else:
        verdict = f"{count(total - left, 'site')} hardened, {left} remaining"
    lines = [f"{clip(report.input, COLUMNS - len(verdict) - 2)}: {verdict}"]
    if report.output is not None:
        lines.append(f"Wrote {clip(report.output, COLUMNS - len('Wrote '))}")
    functions, entries = count(report.functions_analysed, "function"), count(len(report.entry_points), "entry point")
    exports = count(len(report.exports_not_analysed), "export")
    return [*lines, f"Analysed {functions} from {entries}; {exports} not analysed."]


def _functions(report: Report) -> Section:
    sites: dict[str, list[Site]] = defaultdict(list)
    for site in report.sites:
        sites[site.function].append(site)
    left = {name: _uncovered(report, found) for name, found in sites.items()}
    names = sorted(sites, key=lambda name: (-len(left[name]), -len(sites[name]), name))
    labels = [clip(name, _NAME_COLUMNS) for name in names]
    # Only the first rows can be shown, so only they set the width.
    columns = max(width(label) for label in ["Function", *labels[:ROWS]]) + 2

    def row(label: str, done: object, remaining: object) -> str:
        return f"{label}{' ' * (columns - width(label))}  {done:>10}  {remaining:>12}"

    items = []
    for name, label in zip(names, labels, strict=True):
        line = row(f"  {label}", len(sites[name]) - len(left[name]), len(left[name]))
        items.append([line, _reason(left[name])] if left[name] else [line])
    titles = ("can harden", "would remain") if report.command == "scan" else ("hardened", "remaining")
    return Section(row("Function", *titles), items, "function", share=2)


def _reason(sites: Sequence[Site]) -> str:
    """The commonest reason why these sites remain."""
    (reason, number), *_ = Counter(site.reason or f"{site.kind} not hardened" for site in sites).most_common(1)
    lead = f"      {number} x "
    others = f" (and {len(sites) - number} for other reasons)" if number < len(sites) else ""
    return lead + clip(reason, COLUMNS - len(lead) - len(others)) + others


def _assumptions(report: Report) -> Section:
    uses: dict[str, list[Assumption]] = defaultdict(list)
    for assumption in report.assumptions:
        uses[assumption.rule].append(assumption)
    items = []
    for rule in sorted(uses, key=lambda rule: (-len(uses[rule]), rule)):
        first = uses[rule][0]
        example = f"{first.function}: {first.detail}" if first.detail else first.function
        items.append([*wrap(f"  {len(uses[rule])} x ", rule), clip(f"      e.g. {example}", COLUMNS)])
    return Section("Assumed, not proven:", items, "rule")


def _escapes(report: Report) -> Section:
    heading = "Secrets left in the caller's memory (declare the same bytes for each function that reads them):"
    return Section(heading, [[_escape(escape)] for escape in report.escapes], "secret")


def _escape(escape: Escape) -> str:
    line = f"  --secret {quote(escape.secret)}"
    if width(line) > COLUMNS:
        # A shortened option would look fit to paste, and name nothing.
        return f"  in {clip(escape.function, _NAME_COLUMNS)} (the option is too long to show; see the JSON report)"
    note = f"  # left by {printable(escape.function)}"
    return (
        line + note if not escape.secret.startswith(f"{escape.function}:") and width(line + note) <= COLUMNS else line
    )


def _next_steps(report: Report, options: Sequence[str], saved_as: str | None) -> list[str]:
    left = _uncovered(report, report.sites)
    steps = []
    if report.command == "scan" and len(left) < len(report.sites):
        steps.append(_harden_command(report, options))
    if remedies := Counter(site.remedy for site in left if site.remedy):
        remedy, number = remedies.most_common(1)[0]
        steps += wrap(f"  For {count(number, 'site')}: ", remedy)
    if left:
        steps.append("  Treat each remaining site as a leak until you have ruled it out.")
    if report.command == "harden" and report.hardened:
        where = ", on a CPU with AVX-512" * report.needs_avx512
        steps.append(f"  Run your tests with the new file in place of the original{where}.")
    if not report.sites:
        steps.append("  Check that the entry points and secrets are the ones you meant (--function, --secret).")
    elif report.exports_not_analysed:
        steps.append("  If an export that was not analysed handles secrets, add it with --function or --secret.")
    if saved_as is None:
        steps.append("  Add --report FILE.json for every site, remedy and assumption.")
    else:
        steps.append(clip(f"  Every site, remedy and assumption is in {saved_as}", COLUMNS))
    return steps


def _harden_command(report: Report, options: Sequence[str]) -> str:
    file = f"./{report.input}" if report.input.startswith("-") else report.input
    line = "  " + " ".join(quote(word) for word in ("vectbin", "harden", file, *options))
    return line if width(line) <= COLUMNS else "  Run the same command with 'harden' in place of 'scan'."
