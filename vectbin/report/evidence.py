"""A verification in words, and as a summary for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from vectbin.report.layout import COLUMNS
from vectbin.results.evidence import Check, SeenLeak, VerifyReport
from vectbin.results.model import Report
from vectbin.support.text import clip, count, printable

_MOST_CHECKS, _MOST_LINES = 20, 4
_ORDER = ("differs", "leaks", "inconclusive", "holds")


class Observed(NamedTuple):
    """One thing that a check showed."""

    topic: str
    sentence: str
    leaks: Sequence[SeenLeak] = ()
    lines: Sequence[str] = ()


def summarize(report: VerifyReport) -> str:
    given = list(dict.fromkeys(f"{pair.hardened} against {pair.original}" for pair in report.files or [report]))
    pairs = given[:_MOST_LINES] + [f"and {count(len(given) - _MOST_LINES, 'more file')}"] * bool(given[_MOST_LINES:])
    lines = [clip(line, COLUMNS) for line in (*pairs, f"on {report.cpu}")]
    return "".join(f"{line}\n" for line in (*lines, *summary_lines(report), conclusion(report)))


def summary_lines(report: VerifyReport) -> Iterator[str]:
    checks = worst_first(report)
    for check in checks[:_MOST_CHECKS]:
        yield from ("", *_check(check))
    if checks[_MOST_CHECKS:]:
        yield from ("", f"and {count(len(checks) - _MOST_CHECKS, 'more check')}; --report FILE.html lists them all")
    yield from ("", *_coverage(report), *map(printable, (*slowdowns(report), *caveats(report))))


def conclusion(report: VerifyReport) -> str:
    if not report.exit_status:
        unchecked = f"; {count(len(report.unreached), 'hardened site')} not checked" * bool(report.unreached)
        return f"PASS: {count(len(report.checks), 'check')} held{unchecked}."
    verdicts = Counter[str](check.verdict for check in report.checks)
    if verdicts["holds"] == len(report.checks):
        return f"FAIL: nothing was tested, since {report.untested}."
    words = {"differs": "with a difference", "leaks": "with a leak", "inconclusive": "inconclusive", "holds": "held"}
    parts = ", ".join(f"{verdicts[verdict]} {words[verdict]}" for verdict in _ORDER if verdicts[verdict])
    return f"FAIL: of {count(len(report.checks), 'check')}, {parts}."


def sign_off(report: Report) -> str:
    """The conclusion of `harden --verify`, which passes only if the status is 0."""
    assert report.verification
    if not report.hardened:
        return "FAIL: nothing was hardened."
    if report.remaining and not report.verification.exit_status:
        return f"FAIL: the checks held, but the file has {count(len(report.remaining), 'remaining site')}."
    return conclusion(report.verification)


def worst_first(report: VerifyReport) -> list[Check]:
    return sorted(report.checks, key=lambda check: _ORDER.index(check.verdict))


def title(check: Check) -> str:
    return f"{check.subject}{f' [{check.target}]' if check.target else ''}"


def where(leak: SeenLeak) -> str:
    place = f"{leak.module}+{leak.address:#x}" if leak.module else f"{leak.address:#x}"
    place += f" (was {leak.origin:#x})" if leak.origin not in (None, leak.address) else ""
    return f"{leak.channel} at {place}{f' in {leak.function}' if leak.function else ''}: {leak.instruction}"


def observed(check: Check) -> Iterator[Observed]:
    is_compared = check.secrets_traced and not check.problem and not check.difference
    if any(check.inputs) and check.results_compared:
        yield Observed("inputs", "; ".join(filter(None, check.inputs)))
    if check.difference or check.results_compared:
        yield Observed("results", check.difference or f"equal in {check.results_compared} runs")
    if check.leaks:
        yield _leaks("trace", check.leaks)
    elif is_compared:
        caveat = ", but for these:" * bool(check.waived_leaks)
        yield Observed(
            "trace", f"the same under {check.secrets_traced} secrets, over {check.steps} instructions{caveat}"
        )
    elif check.verdict == "holds":
        yield Observed("trace", "not compared, since no input is secret")
    if check.waived_leaks:
        yield _leaks("waived", check.waived_leaks)
    if check.original_leaks:
        yield _leaks("original", check.original_leaks)
    elif check.misses_sites:
        yield Observed("original", "reached none of its secret-dependent sites, on these inputs and this CPU")
    elif is_compared:
        yield Observed("original", "shows no leak on these inputs either")
    if timing := check.timing:
        verdict = "depends on the secret" if timing.leaks else "no difference"
        yield Observed("timing", f"{verdict}: |t| = {abs(timing.t):.1f} in {timing.trials} trials")
        yield Observed("", f"{timing.slowdown:.2f} times the original's time, whose |t| = {abs(timing.original_t):.1f}")
    if check.problem:
        yield Observed("problem", check.problem)
    if check.remedy:
        yield Observed("remedy", "add these lines to the policy, and correct them:", lines=check.remedy.splitlines())


def reached(report: VerifyReport) -> str | None:
    if not report.sites:
        return None
    return f"Reached {report.sites - len(report.unreached)} of {count(report.sites, 'hardened site')}."


def unreached(report: VerifyReport) -> list[str]:
    """A line for each function."""
    return [
        f"{function} [{target}]: {' '.join(hex(site.address) for site in sites)}"
        for (target, function), sites in groupby(report.unreached, lambda site: (site.target, site.function))
    ]


def slowdowns(report: VerifyReport) -> Iterator[str]:
    for found in report.slowdowns:
        timed = f", and {found.time:.2f} times the time" if found.time else ""
        on = f" [{found.target}]" * bool(found.target)
        yield f"Slowdown{on}: {found.instructions:.2f} times the instructions{timed}."


def caveats(report: VerifyReport) -> list[str]:
    unrun = (f"This CPU cannot run the {target} variant, so that was not tested." for target in report.targets_not_run)
    return [*unrun, *report.notes]


def _leaks(topic: str, leaks: Sequence[SeenLeak]) -> Observed:
    kinds = ", ".join(f"{number} {channel}" for channel, number in Counter(leak.channel for leak in leaks).items())
    return Observed(topic, f"leaks at {count(len(leaks), 'place')} ({kinds})", leaks)


def _check(check: Check) -> Iterator[str]:
    yield clip(f"{title(check)}: {check.verdict}", COLUMNS)
    for topic, sentence, leaks, lines in observed(check):
        most, line = _MOST_LINES if topic == "trace" else 2, f"  {topic:<10}{sentence}"
        line += f"{', first' * bool(leaks[most:])}:" * bool(leaks)
        yield clip(line, COLUMNS) if topic == "inputs" else printable(line)
        yield from (clip(f"              {where(leak)}", COLUMNS) for leak in leaks[:most])
        yield from (printable(f"      {line}") for line in lines)


def _coverage(report: VerifyReport) -> Iterator[str]:
    groups = unreached(report)
    if sentence := reached(report):
        yield sentence + " Never reached:" * bool(groups)
    yield from (clip(f"  {group}", COLUMNS) for group in groups[: 2 * _MOST_LINES])
    if groups[2 * _MOST_LINES :]:
        yield f"  and those in {count(len(groups) - 2 * _MOST_LINES, 'more function')}"
