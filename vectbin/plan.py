"""Decide what becomes of each finding, and lay out the copies that harden them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from vectbin.analysis.context import Contexts
from vectbin.analysis.findings import Analysis, Finding
from vectbin.analysis.labels import OverBudget
from vectbin.analysis.secrets import callers_first
from vectbin.emit.copy import Copy, lay_out
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.program.recover import Program
from vectbin.rewrite.function import Result, Rewriter, Site
from vectbin.rewrite.outcomes import Outcome, Replaced
from vectbin.rewrite.passes import CHANNELS, Leak
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Refusal

_UNREACHED = Replaced("it runs only where it was inlined, and no path reaches it there")


@dataclass
class Plan:
    results: dict[int, list[tuple[Site, Outcome]]] = field(default_factory=dict)
    """What each function's copy does about its sites, and about those of the functions inlined in it."""
    unused: set[int] = field(default_factory=set)
    """Functions that the entry points now reach only as inlined code."""
    copies: list[Copy] = field(default_factory=list)
    trampolines: dict[int, Trampoline] = field(default_factory=dict)
    pool: Pool = field(default_factory=Pool)

    def outcomes(self, findings: list[Finding]) -> dict[Site, Outcome | None]:
        """For each finding, the worst that became of it in any copy."""
        found: dict[Site, list[Outcome | None]] = defaultdict(list)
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


def _badness(outcome: Outcome | None) -> int:
    if isinstance(outcome, Refusal | None):
        return 3 if outcome else 2
    return int(isinstance(outcome, Replaced) and outcome.residue is not None)


def make_plan(
    program: Program, policy: Policy, options: Options, analysis: Analysis, progress: Callable[[int, int], None]
) -> Plan:
    leaks: dict[int, list[Leak]] = defaultdict(list)
    for finding in analysis.findings:
        if finding.channel in CHANNELS:
            leaks[finding.function].append((finding.address, finding.channel))
    found = {(finding.function, finding.address, finding.channel) for finding in analysis.findings}
    plan, trampolines = Plan(), Trampolines(program)
    rewriter = Rewriter(Contexts(analysis), policy, options, plan.pool, found)
    accepted: dict[int, Result] = {}
    order = list(dict.fromkeys(summary.function.address for summary in callers_first(analysis.secrets.entries)))
    for done, address in enumerate(order):
        progress(done, len(order))
        if _is_only_inlined(address, analysis, plan, accepted):
            plan.unused.add(address)
        elif address in leaks:
            try:
                result = rewriter.rewrite(address, leaks[address])
                if result.rewritten.instead or result.rewritten.detours:
                    lay_out(result.rewritten, program.image.frames, ())  # refuses now, before other copies call it
                    plan.trampolines[address] = trampolines.plan(program.function(address))
                    accepted[address] = result
                plan.results[address] = result.outcomes
            except (OverBudget, Refusal) as error:
                refusal = error if isinstance(error, Refusal) else Refusal("the function is past the analysis budget")
                plan.results[address] = [((address, *leak), refusal) for leak in leaks[address] if leak[1] != "call"]
    copied = (accepted[address].rewritten for address in sorted(accepted))
    plan.copies = [lay_out(rewritten, program.image.frames, plan.trampolines) for rewritten in copied]
    return plan


def _is_only_inlined(function: int, analysis: Analysis, plan: Plan, accepted: dict[int, Result]) -> bool:
    def is_gone(caller: int, call: int) -> bool:
        if caller not in accepted:
            return caller in plan.unused
        rewritten = accepted[caller].rewritten
        block = rewritten.function.block_of.get(call)
        return block is None or block.address in rewritten.detours

    calls = analysis.secrets.callers.get(function, ())
    return function not in analysis.entries and all(is_gone(by.function.address, call.address) for by, call in calls)
