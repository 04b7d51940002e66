"""The report as one HTML page that needs no other file.

Text from the input reaches the page escaped, or as JSON that the script shows through `textContent`. The content
security policy admits only the page's own script and style, so a slip in either could still load and run nothing.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from vectbin.report import ciphers, headlines
from vectbin.report.groups import by_rule, rank
from vectbin.report.listings import Listings
from vectbin.report.page_data import page_data
from vectbin.results.model import File, Report
from vectbin.support.text import count, printable


def to_html(report: Report, listings: Listings) -> str:
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; base-uri 'none'"
    data = json.dumps(page_data(report, listings), separators=(",", ":")).replace("<", "\\u003c")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vectbin {report.command}: {_text(headlines.subject(report))}</title>"
        f"<style>{style}</style></head><body>",
        *_summary(report),
        *_exports(report),
        *(_SITES if report.sites else ()),
        *_assumptions(report),
        *_scope(report),
        *_provenance(report),
        f'<script type="application/json" id="data">{data}</script><script>{script}</script></body></html>\n',
    ]
    return "\n".join(parts)


_SITES = (
    "<noscript><p>The lists of functions and sites need JavaScript.</p></noscript>",
    '<h2>Root causes</h2><div id="roots"></div>',
    '<div class="pair"><section><h2>Functions</h2><div id="functions"></div></section>',
    '<section id="why"><h2>Reasons</h2><div id="causes"></div></section></div>',
    '<h2 id="sites-heading">Sites</h2><div id="filters"></div>',
    '<div class="pair"><div id="sites"></div><aside id="site" aria-live="polite"></aside></div>',
)


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _text(text: object) -> str:
    return escape(printable(str(text)))


def _list(summary: str, items: Iterable[str]) -> str:
    """One block of text: a whole library has 100,000 assumptions, and an element for each is slow to load."""
    rows = "\n".join(map(_text, items))
    return f"<details><summary>{_text(summary)}</summary><pre>{rows}</pre></details>"


def _summary(report: Report) -> Iterator[str]:
    yield f"<h1>vectbin {report.command}: {_text(headlines.subject(report))}</h1>"
    grade = "remaining" if report.exit_status else "hardened"
    yield f'<p class="verdict {grade}">{_text(headlines.verdict(report))}</p>'
    if report.output is not None:
        targets = f" for {', '.join(report.targets)}" * bool(report.targets)
        needs = f" It needs {needed}." if (needed := headlines.needed_extension(report)) else ""
        yield f"<p>Wrote {_text(headlines.written(report) + targets)}.{needs}</p>"
    yield from (f"<p>{_text(line)}</p>" for line in headlines.details(report))
    yield from (f'<p class="warning">Warning: {_text(warning)}</p>' for warning in report.warnings)
    yield '<p>The result holds only for those entry points, and rests on <a href="#assumptions">'
    yield f'{count(len(report.assumptions), "assumption")}</a>. <a href="#files">Hashes and options</a>.</p>'


def _exports(report: Report) -> Iterator[str]:
    if not report.exports:
        return
    yield "<h2>Exports</h2>"
    if families := ciphers.families(report):
        rows = "\n".join(_text(", ".join(family)) for family in families)
        yield f'<p class="remaining">{headlines.key_leaks(report)}</p><pre id="ciphers">{rows}</pre>'
    for status, words in reversed(headlines.export_statuses(report).items()):
        exports = sorted((x for x in report.exports if x.status == status), key=lambda export: rank(export.concern))
        if exports:
            yield _list(f"{len(exports)} {words}", (x.name + f": {x.concern}" * bool(x.concern) for x in exports))


def _assumptions(report: Report) -> Iterator[str]:
    yield '<h2 id="assumptions">Assumed, not proven</h2>'
    for rule, uses in by_rule(report.assumptions).items():
        yield _list(f"{rule} ({len(uses)})", (use.function + f": {use.detail}" * bool(use.detail) for use in uses))
    if not report.assumptions:
        yield "<p>Nothing.</p>"


def _scope(report: Report) -> Iterator[str]:
    yield "<h2>Scope</h2>"
    yield _list(count(len(report.entry_points), "entry point"), report.entry_points)
    if exports := report.exports_not_analysed:
        yield _list(f"{count(len(exports), 'export')} about which this report says nothing", exports)
    if escapes := report.escapes:
        yield _list(f"{count(len(escapes), 'secret')} left in a caller's memory", (left.secret for left in escapes))


def _provenance(report: Report) -> Iterator[str]:
    options, channels, policy = report.options, report.options.channels, report.policy
    flags = [f"--strategy {options.strategy}", f"--target {','.join(options.targets)}"]
    flags += ["--no-batch"] * (not options.batch) + [f"--doit --doit-revision {channels.doit}"] * bool(channels.doit)
    flags += ["--silent-stores"] * channels.silent_stores + ["--comp-simp"] * channels.comp_simp
    rows = [("vectbin", report.tool_version), ("Options", " ".join(flags))]
    rows += [("--function", function) for function in policy.functions]
    rows += [("--secret", secret) for secret in policy.secrets]
    if report.files and report.input_file != report.files[0].input_file:  # a package
        rows += [*_file("Input", report.input, report.input_file), *_file("Output", report.output, report.output_file)]
    for part in report.parts:
        rows += [("File", part.name)] * bool(part.name)
        rows += [*_file("Input", part.input, part.input_file), *_file("Output", part.output, part.output_file)]
    rows += [("Original's SHA-256", report.rescan.original_sha256)] if report.rescan else []
    rows += [("Policy file", policy.file), ("Policy file's SHA-256", policy.sha256 or "")] if policy.file else []
    rows += [("SHA-256 of the policy in force", policy.text_sha256)]
    yield '<h2 id="files">Hashes and options</h2><dl>'
    yield from (f"<dt>{_text(name)}</dt><dd><code>{_text(value)}</code></dd>" for name, value in rows)
    lines = "\n".join(map(_text, policy.text.split("\n")))
    yield f"</dl><details><summary>The policy in force</summary><pre>{lines}</pre></details>"


def _file(role: str, path: str | None, file: File | None) -> list[tuple[str, str]]:
    if path is None or file is None:
        return []
    return [(role, path), (f"{role}'s SHA-256", file.sha256), (f"{role}'s build ID", file.build_id or "none")]
