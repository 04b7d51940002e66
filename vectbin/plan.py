"""Decide what becomes of each finding, and lay out the copies that harden them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from vectbin.analysis.context import Contexts
from vectbin.analysis.execute import Channel
from vectbin.analysis.extents import Extents
from vectbin.analysis.findings import Analysis, Finding
from vectbin.analysis.labels import OverBudget
from vectbin.emit.copy import Copy, lay_out
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.policy.model import Policy
from vectbin.program import registers
from vectbin.program.liveness import live_before
from vectbin.program.recover import Program
from vectbin.rewrite.accesses import Swept, harden_accesses
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Refusal, Rewritten

_ACCESSES = ("load", "store")


@dataclass
class Plan:
    outcomes: dict[tuple[int, int], Swept | Refusal] = field(default_factory=dict)
    """For each load and store, by function and address."""
    copies: list[Copy] = field(default_factory=list)
    trampolines: dict[int, Trampoline] = field(default_factory=dict)
    pool: Pool = field(default_factory=Pool)

    def outcome(self, finding: Finding) -> Swept | Refusal | None:
        return self.outcomes.get((finding.function, finding.address)) if finding.channel in _ACCESSES else None


def make_plan(program: Program, policy: Policy, analysis: Analysis, progress: Callable[[int, int], None]) -> Plan:
    accesses: dict[int, dict[Channel, list[int]]] = defaultdict(lambda: {"load": [], "store": []})
    for finding in analysis.findings:
        if finding.channel in _ACCESSES:
            accesses[finding.function][finding.channel].append(finding.address)

    plan, contexts, trampolines = Plan(), Contexts(analysis), Trampolines(program)
    accepted = []
    for done, (address, found) in enumerate(accesses.items()):
        progress(done, len(accesses))
        sites = found["load"] + found["store"]
        try:
            views = contexts.views(address)
            function = views.strict.function
            kept = program.survey.wide_state_kept_for(address)
            live = live_before(function, kept)
            rewritten = Rewritten(function, live, _never_live(live))
            outcomes = harden_accesses(rewritten, Extents(views, policy), found["load"], found["store"], plan.pool)
            if rewritten.instead:
                lay_out(rewritten, program.image.frames, ())  # refuses now, before other copies come to call it
                plan.trampolines[address] = trampolines.plan(function)
                accepted.append(rewritten)
        except OverBudget:
            outcomes = dict.fromkeys(sites, Refusal("the function is past the analysis budget"))
        except Refusal as refusal:
            outcomes = dict.fromkeys(sites, refusal)
        plan.outcomes |= {(address, site): outcome for site, outcome in outcomes.items()}
    plan.copies = [lay_out(rewritten, program.image.frames, plan.trampolines) for rewritten in accepted]
    return plan


def _never_live(live: dict[int, int]) -> int:
    free = registers.AVX512_ONLY
    for locations in set(live.values()):
        free &= ~locations
    return free
