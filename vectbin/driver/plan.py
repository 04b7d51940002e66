"""What becomes of each finding, on one target or on all, and the copies that harden them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from vectbin.analysis.taint.findings import Finding
from vectbin.codegen.outcomes import Outcome, Replaced, SiteKey, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.emit.copy import Copy
from vectbin.emit.trampolines import Trampoline
from vectbin.support.cpu import TargetName

_UNREACHED = Replaced("it runs only where it was inlined, and no path reaches it there")


@dataclass
class Plan:
    """For one target. The plans of a run have the same trampolines, and each has a copy for every one."""

    results: dict[int, list[tuple[SiteKey, Outcome]]] = field(default_factory=dict)
    """What each function's copy does about its sites, and about those of the functions inlined in it."""
    unused: set[int] = field(default_factory=set)
    """Functions that the entry points now reach only as inlined code."""
    copies: list[Copy] = field(default_factory=list)
    trampolines: dict[int, Trampoline] = field(default_factory=dict)
    users: dict[int, list[int]] = field(default_factory=dict)
    """For each copy, the functions whose results rest on it. A clone can have several."""

    def add(self, copy: Copy, user: int) -> None:
        self.copies += [copy] * (copy.function not in self.users)
        self.users.setdefault(copy.function, []).append(user)

    def outcomes(self, findings: list[Finding]) -> dict[SiteKey, Outcome | None]:
        """For each finding, the worst that became of it in any copy."""
        found: dict[SiteKey, list[Outcome | None]] = defaultdict(list)
        own = {site for host, results in self.results.items() for site, _ in results if site[0] == host}
        for site, outcome in (pair for results in self.results.values() for pair in results):
            found[site].append(outcome)
        sites = [(finding.function, finding.address, finding.channel) for finding in findings]
        for site in sites:
            if site[0] in self.unused:
                found[site] = found[site] or [_UNREACHED]
            elif site not in own:
                found[site].append(None)
        return {site: max(found[site], key=_badness) for site in sites}


def outcomes_on_all(plans: Mapping[TargetName, Plan], findings: list[Finding]) -> dict[SiteKey, Outcome | None]:
    """A site is hardened only if it is so in every variant."""
    found = {target: plan.outcomes(findings) for target, plan in plans.items()}
    sites = next(iter(found.values()))
    return {site: _worst({target: outcomes[site] for target, outcomes in found.items()}) for site in sites}


def _badness(outcome: Outcome | None) -> int:
    if isinstance(outcome, Refusal | None):
        return 3 if outcome else 2
    return int(isinstance(outcome, Replaced) and outcome.residue is not None)


def _worst(outcomes: Mapping[TargetName, Outcome | None]) -> Outcome | None:
    done = {target: outcome for target, outcome in outcomes.items() if isinstance(outcome, Swept | Replaced)}
    refusal = next((outcome for outcome in outcomes.values() if isinstance(outcome, Refusal)), None)
    if refusal and done:
        lacking = " and ".join(target for target in outcomes if target not in done)
        return Refusal(Reason.ON_SOME_TARGETS, targets=lacking, cause=refusal)
    if len(done) < len(outcomes):
        return refusal
    worst = max(done.values(), key=_badness)
    if all(outcome.method == worst.method for outcome in done.values()):
        return worst
    return replace(worst, method="; ".join(f"{target}: {outcome.method}" for target, outcome in done.items()))
