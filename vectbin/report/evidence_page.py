"""A verification as HTML: a page of its own, or a part of `harden`'s."""

from collections.abc import Iterator
from pathlib import Path

from vectbin.report import evidence
from vectbin.report.markup import facts, folded, lines, page, text
from vectbin.results.evidence import Check, Compared, VerifyReport

_MOST_OPEN = 4
"""Past so many checks, those that hold are folded."""


def to_html(report: VerifyReport) -> str:
    names = dict.fromkeys(Path(pair.hardened).name for pair in report.files or [report])
    body = [verdict(evidence.conclusion(report), report.exit_status, report), *outcome(report), *checks(report)]
    return page(f"vectbin verify: {', '.join(names)}", [*body, *_hashes(report)])


def verdict(sentence: str, status: int, report: VerifyReport) -> str:
    """A pass is green only if it covers every hardened site in every variant."""
    grade = "remaining" if status else "partial" if report.unreached or report.targets_not_run else "hardened"
    return f'<p class="verdict {grade}">{text(sentence)}</p>'


def outcome(report: VerifyReport) -> Iterator[str]:
    """What belongs under the verdict."""
    sentences = filter(None, (evidence.reached(report), *evidence.slowdowns(report)))
    yield from (f"<p>{text(sentence)}</p>" for sentence in sentences)
    yield from (f'<p class="caveat">{text(sentence)}</p>' for sentence in evidence.caveats(report))


def checks(report: VerifyReport) -> Iterator[str]:
    yield '<h2 id="evidence">Evidence</h2>'
    yield f'<p class="note">Run on {text(report.cpu)}. A pass covers only the inputs tried and the sites reached.</p>'
    for check in evidence.worst_first(report):
        yield _check(check, check.verdict != "holds" or len(report.checks) <= _MOST_OPEN)
    if report.unreached:
        yield f'<h3 id="unreached">Hardened sites that no check reached</h3>{lines(evidence.unreached(report))}'


def _check(check: Check, is_open: bool) -> str:
    rows = []
    for topic, sentence, leaks, more in evidence.observed(check):
        shown = text(sentence) + lines(more) * bool(more)
        shown = folded(sentence, lines(map(evidence.where, leaks)), topic != "original") if leaks else shown
        rows.append(f"<dt>{topic.capitalize()}</dt><dd>{shown}</dd>")
    grade = "hardened" if check.verdict == "holds" else "remaining"
    head = f'<summary><b class="{grade}">{check.verdict}</b> <code>{text(evidence.title(check))}</code></summary>'
    return f'<details class="check"{" open" * is_open}>{head}<dl>{"".join(rows)}</dl></details>'


def _hashes(report: VerifyReport) -> Iterator[str]:
    yield '<h2 id="files">Hashes</h2>'
    yield from () if report.files else [_pair(report)]
    for pair in sorted(report.files, key=lambda x: x.original_sha256 == x.hardened_sha256):
        is_changed = pair.original_sha256 != pair.hardened_sha256
        yield folded(pair.name + ", unchanged" * (not is_changed), _pair(pair), is_changed or not report.files[1:])


def _pair(files: VerifyReport | Compared) -> str:
    rows = [("Original", files.original), ("Original's SHA-256", files.original_sha256)]
    return facts([*rows, ("Hardened", files.hardened), ("Hardened file's SHA-256", files.hardened_sha256)])
