"""A verification, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from vectbin.report.layout import COLUMNS
from vectbin.support.text import clip, count, printable
from vectbin.verification.model import Check, SeenLeak, VerifyReport

_MOST_CHECKS, _MOST_LINES = 20, 4
_ORDER = ("differs", "leaks", "inconclusive", "holds")


def summarize(report: VerifyReport) -> str:
    given = list(dict.fromkeys(f"{pair.hardened} against {pair.original}" for pair in report.files or [report]))
    pairs = given[:_MOST_LINES] + [f"and {count(len(given) - _MOST_LINES, 'more file')}"] * bool(given[_MOST_LINES:])
    lines = [clip(line, COLUMNS) for line in (*pairs, f"on {report.cpu}")]
    checks = sorted(report.checks, key=lambda check: _ORDER.index(check.verdict))
    for check in checks[:_MOST_CHECKS]:
        lines += ["", *_check(check)]
    if checks[_MOST_CHECKS:]:
        lines += ["", f"and {count(len(checks) - _MOST_CHECKS, 'more check')}; --report FILE.json lists them all"]
    lines += ["", *_coverage(report)]
    lines += [f"This CPU cannot run the {target} variant, so that was not tested." for target in report.targets_not_run]
    lines += [*map(printable, report.notes), _conclusion(report)]
    return "".join(f"{line}\n" for line in lines)


def _conclusion(report: VerifyReport) -> str:
    if not report.exit_status:
        unchecked = f"; {count(len(report.unreached), 'hardened site')} not checked" * bool(report.unreached)
        return f"PASS: {count(len(report.checks), 'check')} held{unchecked}."
    verdicts = Counter[str](check.verdict for check in report.checks)
    if verdicts["holds"] == len(report.checks):
        return f"FAIL: nothing was tested, since {report.untested}."
    words = {"differs": "with a difference", "leaks": "with a leak", "inconclusive": "inconclusive", "holds": "held"}
    parts = ", ".join(f"{verdicts[verdict]} {words[verdict]}" for verdict in _ORDER if verdicts[verdict])
    return f"FAIL: of {count(len(report.checks), 'check')}, {parts}."


def where(leak: SeenLeak) -> str:
    place = f"{leak.module}+{leak.address:#x}" if leak.module else f"{leak.address:#x}"
    place += f" (was {leak.origin:#x})" if leak.origin not in (None, leak.address) else ""
    return f"{leak.channel} at {place}{f' in {leak.function}' if leak.function else ''}: {leak.instruction}"


def _check(check: Check) -> Iterator[str]:
    yield clip(f"{check.subject}{f' [{check.target}]' if check.target else ''}: {check.verdict}", COLUMNS)
    if any(check.inputs) and check.results_compared:
        yield clip(f"  inputs    {'; '.join(filter(None, check.inputs))}", COLUMNS)
    if check.difference or check.results_compared:
        yield printable(f"  results   {check.difference or f'equal in {check.results_compared} runs'}")
    if check.leaks:
        yield from _leaks("  trace     leaks", check.leaks, _MOST_LINES)
    elif check.secrets_traced and not check.problem and not check.difference:
        caveat = ", but for these:" * bool(check.waived_leaks)
        yield f"  trace     the same under {check.secrets_traced} secrets, over {check.steps} instructions{caveat}"
    elif check.verdict == "holds":
        yield "  trace     not compared, since no input is secret"
    if check.waived_leaks:
        yield from _leaks("  waived    leaks", check.waived_leaks, 2)
    if check.original_leaks:
        yield from _leaks("  original  leaks", check.original_leaks, 2)
    elif check.misses_sites:
        yield "  original  reached none of its secret-dependent sites, on these inputs and this CPU"
    elif check.secrets_traced and not check.problem and not check.difference:
        yield "  original  shows no leak on these inputs either"
    if timing := check.timing:
        verdict = "depends on the secret" if timing.leaks else "no difference"
        yield f"  timing    {verdict}: |t| = {abs(timing.t):.1f} in {timing.trials} trials"
        yield f"            {timing.slowdown:.2f} times the original's time, whose |t| = {abs(timing.original_t):.1f}"
    if check.problem:
        yield printable(f"  problem   {check.problem}")
    if check.remedy:
        yield "  remedy    add these lines to the policy, and correct them:"
        yield from (printable(f"      {line}") for line in check.remedy.splitlines())


def _leaks(lead: str, leaks: Sequence[SeenLeak], most: int) -> Iterator[str]:
    kinds = ", ".join(f"{number} {channel}" for channel, number in Counter(leak.channel for leak in leaks).items())
    yield f"{lead} at {count(len(leaks), 'place')} ({kinds}){', first' if leaks[most:] else ''}:"
    yield from (clip(f"              {where(leak)}", COLUMNS) for leak in leaks[:most])


def _coverage(report: VerifyReport) -> Iterator[str]:
    if not report.sites:
        return
    reached = report.sites - len(report.unreached)
    yield f"Reached {reached} of {count(report.sites, 'hardened site')}.{' Never reached:' * bool(report.unreached)}"
    groups = [
        f"  {function} [{target}]: {' '.join(hex(site.address) for site in sites)}"
        for (target, function), sites in groupby(report.unreached, lambda site: (site.target, site.function))
    ]
    yield from (clip(group, COLUMNS) for group in groups[: 2 * _MOST_LINES])
    if groups[2 * _MOST_LINES :]:
        yield f"  and those in {count(len(groups) - 2 * _MOST_LINES, 'more function')}"
