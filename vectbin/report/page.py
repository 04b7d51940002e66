"""The report of `scan` or `harden` as one HTML page."""

import json
from collections.abc import Iterator
from pathlib import Path

from vectbin.report import ciphers, evidence, evidence_page, headlines
from vectbin.report.groups import by_rule, rank
from vectbin.report.listings import Listings
from vectbin.report.markup import facts, folded, lines, page, text
from vectbin.report.page_data import page_data
from vectbin.results.model import File, Part, Report
from vectbin.support.text import count

_MOST_OPEN_LINES = 40


def to_html(report: Report, listings: Listings) -> str:
    body = [
        *_summary(report),
        *(evidence_page.checks(report.verification) if report.verification else ()),
        *_policy(report),
        *_exports(report),
        *(_SITES if report.sites else ()),
        *_assumptions(report),
        *_scope(report),
        *_provenance(report),
    ]
    data = json.dumps(page_data(report, listings), separators=(",", ":"))
    return page(f"vectbin {report.command}: {Path(headlines.subject(report)).name}", body, data)


_SITES = (
    "<noscript><p>The lists of functions and sites need JavaScript.</p></noscript>",
    '<h2>Root causes</h2><div id="roots"></div>',
    '<div class="pair"><section><h2>Functions</h2><div id="functions"></div></section>',
    '<section id="why"><h2>Reasons</h2><div id="causes"></div></section></div>',
    '<h2 id="sites-heading">Sites</h2><div id="filters"></div>',
    '<div class="pair"><div id="sites"></div><aside id="site" aria-live="polite"></aside></div>',
)


def _summary(report: Report) -> Iterator[str]:
    # Only work that was done is green.
    is_done = report.hardened or (report.rescan and report.rescan.confirmed)
    grade = "remaining" if report.remaining else "hardened" if is_done and not report.exit_status else ""
    if report.verification:
        yield evidence_page.verdict(evidence.sign_off(report), report.exit_status, report.verification)
    yield f'<p class="verdict {grade}">{text(headlines.verdict(report))}</p>'
    if report.output is not None:
        targets = f" for {', '.join(report.targets)}" * bool(report.targets)
        needs = f" It needs {needed}." if (needed := headlines.needed_extension(report)) else ""
        yield f"<p>Wrote {text(headlines.written(report) + targets)}.{needs}</p>"
    yield from (f"<p>{text(line)}</p>" for line in headlines.details(report))
    yield from evidence_page.outcome(report.verification) if report.verification else ()
    yield from (f'<p class="warning">Warning: {text(warning)}</p>' for warning in report.warnings)
    yield '<p>The result holds only for the entry points analysed, and rests on <a href="#assumptions">'
    yield f'{count(len(report.assumptions), "assumption")}</a>. <a href="#files">Hashes and options</a>.</p>'


def _policy(report: Report) -> Iterator[str]:
    given = report.policy.lines
    yield '<h2 id="policy">Policy</h2>'
    if given:
        yield folded("The result rests on each of these lines.", lines(given), len(given) <= _MOST_OPEN_LINES)
    else:
        yield "<p>None was given, so every entry point's secrets were inferred.</p>"
    if "\nlearned = " in report.policy.text:
        yield '<p>It also rests on what a command showed, which is in <a href="#files">the policy in force</a>.</p>'


def _exports(report: Report) -> Iterator[str]:
    if not report.exports:
        return
    yield "<h2>Exports</h2>"
    if families := ciphers.families(report):
        rows = "\n".join(text(", ".join(family)) for family in families)
        yield f'<p class="remaining">{headlines.key_leaks(report)}</p><pre id="ciphers">{rows}</pre>'
    for status, words in reversed(headlines.export_statuses(report).items()):
        exports = sorted((x for x in report.exports if x.status == status), key=lambda export: rank(export.concern))
        if exports:
            yield folded(f"{len(exports)} {words}", lines(x.name + f": {x.concern}" * bool(x.concern) for x in exports))


def _assumptions(report: Report) -> Iterator[str]:
    yield '<h2 id="assumptions">Assumed, not proven</h2>'
    for rule, uses in by_rule(report.assumptions).items():
        yield folded(
            f"{rule} ({len(uses)})", lines(use.function + f": {use.detail}" * bool(use.detail) for use in uses)
        )
    if not report.assumptions:
        yield "<p>Nothing.</p>"


def _scope(report: Report) -> Iterator[str]:
    yield "<h2>Scope</h2>"
    yield folded(count(len(report.entry_points), "entry point"), lines(report.entry_points))
    if exports := report.exports_not_analysed:
        yield folded(f"{count(len(exports), 'export')} about which this report says nothing", lines(exports))
    if missed := report.not_exercised:
        places = (f"{x.function} {x.address:#x}: {x.instruction}" + f" ({x.reason})" * bool(x.reason) for x in missed)
        yield folded(f"{count(len(missed), 'place')} not exercised by the command, and left unchanged", lines(places))
    if escapes := report.escapes:
        yield folded(
            f"{count(len(escapes), 'secret')} left in a caller's memory", lines(left.secret for left in escapes)
        )


def _provenance(report: Report) -> Iterator[str]:
    options, channels, policy = report.options, report.options.channels, report.policy
    flags = [f"--strategy {options.strategy}", f"--target {','.join(options.targets)}"]
    flags += ["--no-batch"] * (not options.batch) + [f"--doit --doit-revision {channels.doit}"] * bool(channels.doit)
    flags += [f"--adaptive {options.adaptive}"] * (options.adaptive != "never")
    flags += ["--silent-stores"] * channels.silent_stores + ["--comp-simp"] * channels.comp_simp
    rows = [("vectbin", report.tool_version), ("Options", " ".join(flags))]
    rows += [("--function", function) for function in policy.functions]
    rows += [("--secret", secret) for secret in policy.secrets]
    if not report.files or report.input_file != report.files[0].input_file:  # one file, or a package
        rows += _pair(report)
    rows += [("Original's SHA-256", report.rescan.original_sha256)] if report.rescan else []
    rows += [("Policy file", policy.file), ("Policy file's SHA-256", policy.sha256 or "")] if policy.file else []
    rows += [("SHA-256 of the policy in force", policy.text_sha256)]
    yield f'<h2 id="files">Hashes and options</h2>{facts(rows)}'
    yield from (folded(part.name, facts(_pair(part)), True) for part in report.files if part.functions_analysed)
    if others := [facts([("File", x.name), *_pair(x)]) for x in report.files if not x.functions_analysed]:
        yield folded(f"{count(len(others), 'file')} to which no entry point leads", "".join(others))
    yield folded("The policy in force", lines(policy.text.split("\n")))


def _pair(files: Report | Part) -> list[tuple[str, str]]:
    return [*_file("Input", files.input, files.input_file), *_file("Output", files.output, files.output_file)]


def _file(role: str, path: str | None, file: File | None) -> list[tuple[str, str]]:
    if path is None or file is None:
        return []
    rows = [(role, path), (f"{role}'s SHA-256", file.sha256)]
    return [*rows, (f"{role}'s build ID", file.build_id)] if file.build_id else rows
