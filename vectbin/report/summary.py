"""The report as one screen of text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from vectbin.report import ciphers, evidence, headlines
from vectbin.report.groups import (
    CATEGORIES,
    FunctionGroup,
    by_function,
    by_obstacle,
    by_root_cause,
    by_rule,
    is_left,
    reason_of,
)
from vectbin.report.layout import COLUMNS, ROWS, Section, fit, wrap, wrap_whole
from vectbin.results.assumptions import PUBLIC_COMMAND_LINE
from vectbin.results.model import Report, Site
from vectbin.support.text import clip, count, printable, quote, width

_NAME_COLUMNS = 40
_LONGEST_NAME = 80
_CIPHER_ROWS = 8
"""Past so many, one export stands for each family of names."""
_WARNINGS = 2
_REMEDY_ROWS = 5
"""A remedy is never shortened, since its policy line would still look fit to paste."""
_SHARES = {"table cipher": 4, "cipher-like": 1, "lookups": 1, "other": 1}
_FEW_FUNCTIONS = 6
"""Up to so many, the list of functions shows their causes, and needs no headings."""
_MANY_BRANCHES = 100


def summarize(report: Report, *, options: Sequence[str] = (), saved_as: str | None = None) -> str:
    """`options` are the policy options of the run, and `saved_as` is where its full report went."""
    head = [*_head(report), *_ciphers(report)]
    tail = ["", "Next:", *_next_steps(report, options, saved_as)]
    groups = by_function(report)
    if len(groups) <= _FEW_FUNCTIONS:
        sections = [_few_functions(report, groups), _assumptions(report, examples=True)]
    else:
        is_done = not any(group.left for group in groups) or not any(site.cause for site in report.sites)
        sections = [*_categories(report, groups)] if is_done else [_root_causes(report)]
        sections += [_obstacles(report), _assumptions(report, examples=False)]
    body = fit([*sections, _confirmed(report), _not_exercised(report), _escapes(report)], ROWS - len(head) - len(tail))
    if report.verification:
        tail += ["", f"Verified on {report.verification.cpu}:", *evidence.summary_lines(report.verification)]
        tail.append(evidence.sign_off(report))
    return "\n".join([*head, *body, *tail]) + "\n"


def _head(report: Report) -> list[str]:
    verdict = headlines.verdict(report)
    lines = [f"{clip(headlines.subject(report), COLUMNS - len(verdict) - 2)}: {verdict}"]
    if report.output is not None:
        targets = f" for {', '.join(report.targets)}" * bool(report.targets)
        lines.append(f"Wrote {clip(headlines.written(report), COLUMNS - len('Wrote ') - len(targets))}{targets}")
    lines += [clip(line, COLUMNS) for line in headlines.details(report)]
    lines += [line for warning in report.warnings[:_WARNINGS] for line in wrap("Warning: ", warning)]
    if len(report.warnings) > _WARNINGS:
        lines.append(f"The full report has {count(len(report.warnings) - _WARNINGS, 'more warning')}.")
    return lines


def _ciphers(report: Report) -> list[str]:
    """Every family is named, even if that takes more than a screen."""
    families = [[clip(name, _LONGEST_NAME) for name in family] for family in ciphers.families(report)]
    rows = _listed([name for family in families for name in family])
    if len(rows) > _CIPHER_ROWS:
        rows = _listed([first + f" (+{len(others)})" * bool(others) for first, *others in families])
    return ["", headlines.key_leaks(report), *rows] * bool(rows)


def _listed(items: Sequence[str]) -> list[str]:
    rows: list[str] = []
    for item in items:
        if rows and width(f"{rows[-1]}, {item},") <= COLUMNS:
            rows[-1] += f", {item}"
        else:
            rows = [*rows[:-1], *(f"{row}," for row in rows[-1:]), f"  {item}"]
    return rows


def _root_causes(report: Report) -> Section:
    roots = [root for root in by_root_cause(report) if root.left]
    items = []
    for root in roots:
        lead = f"  {len(root.left):>5}  {root.concern or 'not traced':<12}  "
        elsewhere = [name for name in root.functions if not root.name.startswith(f"{name}:") and name != root.name]
        where = f", in {elsewhere[0]}{f' and {len(elsewhere) - 1} more' * bool(elsewhere[1:])}" if elsewhere else ""
        items.append([lead + clip(root.name + where, COLUMNS - len(lead))])
    remains = "would remain" if headlines.is_forecast(report) else "remains"
    return Section(f"What {remains}, by the input that makes it secret:", items, "cause", share=5)


def _row(report: Report, label: str, columns: int, done: object, left: object) -> str:
    """A scan of an output lists only what remains."""
    return f"{label}{' ' * (columns - width(label))}  {'' if report.rescan else done:>10}  {left:>12}"


def _function(report: Report, group: FunctionGroup, columns: int) -> str:
    label = f"  {_label(group)}"
    return _row(report, label, columns, len(group.sites) - len(group.left), len(group.left))


def _label(group: FunctionGroup) -> str:
    """A bare address says nothing, so it comes with the nearest named function from which its secret arrives."""
    if group.name.startswith("0x"):
        site = (group.left or group.sites)[0]
        names = [*(step.function for step in reversed(site.path)), *site.secret.split(":arg")[:-1]]
        if caller := next((name for name in names if not name.startswith("0x")), None):
            return clip(f"{group.name} from {caller}", _NAME_COLUMNS)
    return clip(group.name, _NAME_COLUMNS)


def _few_functions(report: Report, groups: Sequence[FunctionGroup]) -> Section:
    columns = max(map(width, ["Function", *map(_label, groups)])) + 2
    groups = sorted(groups, key=lambda group: not group.left)
    items = [[_function(report, group, columns), *([_reason(group.left)] if group.left else [])] for group in groups]
    return Section(_row(report, "Function", columns, *headlines.statuses(report)), items, "function", share=2)


def _categories(report: Report, groups: Sequence[FunctionGroup]) -> Iterator[Section]:
    """One table, in which each category's totals head its functions."""
    columns = _NAME_COLUMNS + 2
    above = ["", _row(report, "", columns, *headlines.statuses(report))]
    for category in CATEGORIES:
        if members := [group for group in groups if group.category == category]:
            sites, left = sum(len(group.sites) for group in members), sum(len(group.left) for group in members)
            label = f"{headlines.CATEGORIES[category]} ({count(len(members), 'function')})"
            items = [[_function(report, group, columns)] for group in members]
            yield Section(_row(report, label, columns, sites - left, left), items, "function", _SHARES[category], above)
            above = []


def _reason(sites: Sequence[Site]) -> str:
    """The commonest reason why these sites remain."""
    cause, alike = next(iter(by_obstacle(sites).items()))
    reasons = set(map(reason_of, alike))
    lead = f"      {len(alike)} x "
    others = f" (and {len(sites) - len(alike)} more)" if len(alike) < len(sites) else ""
    room, reason = COLUMNS - len(lead) - len(others), reasons.pop()
    return lead + clip(cause if reasons or width(reason) > room else reason, room) + others


def _obstacles(report: Report) -> Section:
    causes = by_obstacle(site for site in report.sites if is_left(report, site))
    items = [[clip(f"  {len(sites)} x {cause}", COLUMNS)] for cause, sites in causes.items()]
    return Section(f"Why sites {'would ' * headlines.is_forecast(report)}remain:", items, "reason", share=2)


def _assumptions(report: Report, examples: bool) -> Section:
    items = []
    for rule, uses in by_rule(report.assumptions).items():
        example = f"{uses[0].function}: {uses[0].detail}" if uses[0].detail else uses[0].function
        items.append([*wrap(f"  {len(uses)} x ", rule), *[clip(f"      e.g. {example}", COLUMNS)] * examples])
    return Section("Assumed, not proven:", items, "rule")


def _confirmed(report: Report) -> Section:
    sites = (site for site in report.sites if site.rank == "confirmed")
    items = [
        [clip(f"  {x.address:#x} {x.instruction}, in {x.function}", COLUMNS), *wrap("      ", x.observed or "")]
        for x in sites
    ]
    return Section("Confirmed by running the command with two secrets:", items, "site")


def _not_exercised(report: Report) -> Section:
    counts = Counter(site.function for site in report.not_exercised)
    items = [[clip(f"  {count(number, 'place')} in {name}", COLUMNS)] for name, number in counts.most_common()]
    return Section("Not exercised by the command, and left as it is:", items, "function")


def _is_whole_file(report: Report) -> bool:
    policy = report.policy
    return not (report.exports_not_analysed or policy.functions or policy.secrets or policy.file)


def _escapes(report: Report) -> Section:
    # With every export analysed and nothing declared, each reader already takes those bytes for secret.
    escapes = () if _is_whole_file(report) else report.escapes
    return Section(
        "Secrets left in the caller's memory:", [[clip(f"  {x.secret}", COLUMNS)] for x in escapes], "secret"
    )


def _next_steps(report: Report, options: Sequence[str], saved_as: str | None) -> list[str]:
    left = [site for site in report.sites if is_left(report, site)]
    steps, inputs = [], list(dict.fromkeys(part.input for part in report.parts))
    if headlines.is_forecast(report) and len(left) < len(report.sites):
        harden = _command("harden", inputs, options)
        steps.append(harden or "  Run the same command with 'harden' in place of 'scan'.")
    steps += _remedies(left)
    if left:
        steps.append("  Treat each remaining site as a leak until you have ruled it out.")
    if _may_be_big_numbers(report, left):
        steps.append("  If this is arithmetic on big numbers, see what --adaptive auto can hide, and at what price.")
    if any(site.rank in ("reached", "confirmed") for site in left):
        steps.append("  What a cipher puts out is secret too. Where it need not be, a policy can declassify it.")
    if left and "main" in report.entry_points and _is_whole_file(report) and not report.rescan:
        steps.append(
            '  All input and arguments were taken for secret. To narrow that, a policy can say inputs = ["stdin"].'
        )
    elif left and _is_whole_file(report) and not report.rescan:
        steps.append("  Not all data is secret. To narrow the list, name the functions that matter with --function.")
    if report.output is not None and report.hardened:
        if not left and report.targets and not report.verification:
            # The output records its policy, but not the part that describes calls for verify.
            policy = _policy_options(report) if report.policy.file else []
            outputs = [str(Path(report.output).parent)] if inputs[1:] else [report.output]
            verify = _command("verify", [*inputs, *outputs], policy)
            steps.append(verify or "  Run 'vectbin verify' on the original and the new file.")
        where = f", on a CPU with {needed}" if (needed := headlines.needed_extension(report)) else ""
        steps.append(f"  Run your tests with the new file in place of the original{where}.")
    if not report.sites and not report.rescan and any(x.rule == PUBLIC_COMMAND_LINE for x in report.assumptions):
        steps.append("  Only what the program reads was secret. For its arguments too, use --function main.")
    elif not report.sites and not report.rescan:
        steps.append("  Check that the entry points and secrets are the ones you meant (--function, --secret).")
    elif report.not_exercised:
        steps.append("  For each other cipher, mode or key size that you use, add a --command that runs it.")
    elif report.exports_not_analysed:
        steps.append("  If an export that was not analysed handles secrets, add it with --function or --secret.")
    if saved_as is None:
        steps.append("  Add --report FILE.html (or .json, .sarif) for every site, remedy and assumption.")
    else:
        steps.append(clip(f"  Every site, remedy and assumption is in {saved_as}", COLUMNS))
    return steps


def _may_be_big_numbers(report: Report, left: Sequence[Site]) -> bool:
    is_adaptive = any("schedule" in (site.reason or "") for site in left)
    return sum(site.kind == "branch" for site in left) >= _MANY_BRANCHES and not (is_adaptive or _is_whole_file(report))


def _remedies(left: Sequence[Site]) -> Iterator[str]:
    """One wrong guess at what is secret can be behind many sites, each of which has another remedy of its own."""
    remedies = Counter(site.remedy for site in left if site.remedy)
    number = max(remedies.values(), default=0)
    public = Counter(line for site in left for line in site.policy_lines if line.startswith("public"))
    line, settled = next(iter(public.most_common(1)), ("", 0))
    if settled > number and width(line) < COLUMNS - 4:
        yield f"  If this is not secret, one policy line settles {count(settled, 'site')}:"
        yield f"    {printable(line)}"
        remedies = Counter({remedy: sites for remedy, sites in remedies.items() if line not in remedy})
    for remedy, number in remedies.most_common(1):
        lead = f"  For {count(number, 'site')}: "
        yield from wrap_whole(lead, remedy, _REMEDY_ROWS) or [
            f"{lead}the remedy is too long to show; see the full report"
        ]


def _policy_options(report: Report) -> list[str]:
    policy = report.policy
    named = [*(f"--function={name}" for name in policy.functions), *(f"--secret={place}" for place in policy.secrets)]
    return [f"--policy={policy.file}", *named, *(f"--owned={place}" for place in policy.owned)]


def _command(name: str, files: Sequence[str], options: Sequence[str]) -> str | None:
    """None if it is too long to show."""
    paths = (f"./{file}" if file.startswith("-") else file for file in files)
    line = "  " + " ".join(quote(word) for word in ("vectbin", name, *paths, *options))
    return line if width(line) <= COLUMNS else None
