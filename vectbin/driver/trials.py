"""Try each advised assertion before it is printed, by rewriting the function once more with it.

A refusal knows only the first thing that stood in the way. So advice is followed for as long as there is more, and the
site gets all of it at once, or none if that leads nowhere. Past the budget, advice stays as the refusal gave it.
"""

import logging
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.taint.advice import Advice, policy_line
from vectbin.analysis.taint.findings import Analysis
from vectbin.codegen.outcomes import Leak, Outcome, Replaced, SiteKey
from vectbin.codegen.reasons import Refusal
from vectbin.driver.plan import Plan
from vectbin.driver.reuse import Compilers
from vectbin.driver.several import qualified
from vectbin.errors import InputError
from vectbin.options import Options
from vectbin.passes.attempts import RewriteContext
from vectbin.passes.clones.compile import with_clones
from vectbin.passes.manager import CHANNELS
from vectbin.policy.file import VERSION, parse_policy
from vectbin.policy.model import Policy
from vectbin.policy.resolve import resolve
from vectbin.results.model import Report, Site
from vectbin.support import deadline
from vectbin.support.cpu import TargetName
from vectbin.support.statistics import Statistics

_ASSERTIONS = ("owned", "tables", "loops")
_ROUNDS = 6
_BUDGET, _STEPS_PER_TRIAL = 8000, 50
"""In steps of analysis, of the functions that are rewritten again."""
_BLANK = re.compile(r"(?P<start>\d+):END\]|:BYTES\"|:COUNT\"")
_SAMPLE_SIZES, _SAMPLE_COUNT = (256, 8192), 16
"""What stands in for the numbers that only the user knows."""


def with_tried_advice(
    report: Report, analysis: Analysis, plans: Mapping[TargetName, Plan], policy: Policy, options: Options
) -> Report:
    """It must come last, since it may summarise further functions."""
    target, trials = options.targets[-1], _Trials(analysis, policy, options)
    printed = {(site.address, site.remedy) for site in report.sites if site.reason}
    groups: dict[tuple[int, Advice | None], dict[SiteKey, Advice]] = defaultdict(dict)
    for host, outcomes in plans[target].results.items():
        for site, outcome in outcomes:
            if (advice := _advice(outcome)) and (site[1], advice.text) in printed:
                # The advice for one access does not help another, so those of a function can share their trials.
                groups[host, advice if site[2] == "branch" else None][site] = advice
    tried: dict[tuple[int, str | None], tuple[Advice, Advice | None]] = {}
    for (host, _), first in sorted(groups.items(), key=lambda group: trials.cost(group[0][0])):
        tried |= {(x[1], first[x].text): (first[x], found) for x, found in trials.follow(host, first).items()}

    def advised(site: Site) -> Site:
        if (site.address, site.remedy) not in tried:
            return site
        old, new = tried[site.address, site.remedy]
        lines = (*(new.lines if new else ()), *site.policy_lines[len(old.lines) :])
        return replace(site, remedy=new.text if new else None, policy_lines=lines)

    return replace(report, sites=tuple(map(advised, report.sites)))


class _Trials:
    def __init__(self, analysis: Analysis, policy: Policy, options: Options) -> None:
        found = {(finding.function, finding.address, finding.channel) for finding in analysis.findings}
        self._shared = with_clones(RewriteContext(Contexts(analysis), policy, options, found, Statistics()))
        self._compilers = Compilers(analysis, found)
        self._leaks: dict[int, list[Leak]] = defaultdict(list)
        for function, address, channel in sorted(site for site in found if site[2] in CHANNELS):
            self._leaks[function].append((address, channel))
        self._left = _BUDGET

    def cost(self, host: int) -> int:
        return self._shared.contexts.work(host) + _STEPS_PER_TRIAL

    def follow(self, host: int, first: Mapping[SiteKey, Advice]) -> dict[SiteKey, Advice | None]:
        """For each site on which a verdict is reached, the advice that settles it."""
        verdicts: dict[SiteKey, Advice | None] = {}
        for size in _SAMPLE_SIZES:
            verdicts |= self._follow(host, first, size)
            failed = (site for site, advice in verdicts.items() if advice is None)
            if not (
                first := {site: first[site] for site in failed if site in first and _BLANK.search(first[site].lines[0])}
            ):
                break
        return verdicts

    def _follow(self, host: int, first: Mapping[SiteKey, Advice], size: int) -> dict[SiteKey, Advice | None]:
        chains, pending = {site: [advice] for site, advice in first.items()}, list(first)
        verdicts: dict[SiteKey, Advice | None] = {}
        for _ in range(_ROUNDS):
            outcomes = self._rewritten(host, [advice for chain in chains.values() for advice in chain], size)
            for site in (site for site in pending if site in outcomes):
                if not (left := [outcome for outcome in outcomes[site] if _refusal(outcome)]):
                    verdicts[site] = _together(chains[site])
                elif (more := _advice(left[0])) and more not in chains[site]:
                    chains[site].append(more)
                else:
                    verdicts[site] = None
            if not (pending := [site for site in pending if site in outcomes and site not in verdicts]):
                break
        return verdicts

    def _rewritten(self, host: int, advice: Sequence[Advice], size: int) -> dict[SiteKey, list[Outcome]]:
        """Empty if there is no telling."""
        outcomes: dict[SiteKey, list[Outcome]] = defaultdict(list)
        self._left -= self.cost(host)
        if self._left >= 0 and (policy := self._asserting(advice, size)):
            with self._under(policy) as shared:
                compiler = self._compilers.of(shared, host, self._leaks[host])
                for site, outcome in compiler.compile_or_refuse(shared.options.targets[-1]).outcomes:
                    outcomes[site].append(outcome)
        return {} if deadline.has_passed() else outcomes

    def _asserting(self, advice: Sequence[Advice], size: int) -> Policy | None:
        image, old = self._shared.contexts.program.image, self._shared.policy
        lines = _merged([_BLANK.sub(partial(_sample, size), qualified(one.lines[0], image)) for one in advice])
        try:
            new = resolve(parse_policy(f"version = {VERSION}\n{lines}", "the advice"), image)
        except InputError:  # as for a function whose name is not unique
            return None
        keys = ("owned", "owned_globals", "owned_arrays", "tables", "loops")
        return replace(old, **{key: getattr(old, key) + getattr(new, key) for key in keys})

    @contextmanager
    def _under(self, policy: Policy) -> Iterator[RewriteContext]:
        """A trial is no part of the run, and so is not logged."""
        summarizer, level = self._shared.contexts.analysis.summarizer, logging.root.manager.disable
        before, summarizer.policy = summarizer.policy, policy
        logging.disable(max(level, logging.DEBUG))
        try:
            yield replace(self._shared, policy=policy)
        finally:
            summarizer.policy = before
            logging.disable(level)


def _refusal(outcome: Outcome) -> Refusal | None:
    return outcome if isinstance(outcome, Refusal) else outcome.residue if isinstance(outcome, Replaced) else None


def _advice(outcome: Outcome) -> Advice | None:
    """If it is an assertion."""
    advice = refusal.advice if (refusal := _refusal(outcome)) else None
    return advice if advice and advice.lines and advice.lines[0].startswith(_ASSERTIONS) else None


def _sample(size: int, blank: re.Match[str]) -> str:
    if blank["start"]:
        return f"{blank['start']}:{int(blank['start']) + size}]"
    return f':{size if "BYTES" in blank[0] else _SAMPLE_COUNT}"'


def _together(chain: Sequence[Advice]) -> Advice:
    if len(chain) == 1:
        return chain[0]
    return Advice("; and ".join(advice.text for advice in chain), (_merged([advice.lines[0] for advice in chain]),))


def _merged(lines: Sequence[str]) -> str:
    """With one line for each key."""
    items: dict[str, dict[str, None]] = defaultdict(dict)
    for line in lines:
        for key, listed in tomllib.loads(line).items():
            items[key] |= dict.fromkeys(listed)
    return "\n".join(policy_line(key, *listed) for key, listed in items.items())
