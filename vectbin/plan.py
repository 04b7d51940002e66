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
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.program import registers
from vectbin.program.liveness import live_before
from vectbin.program.recover import Program
from vectbin.rewrite.outcomes import Outcome
from vectbin.rewrite.passes import CHANNELS, Leak, replace_instructions
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Refusal, Rewritten


@dataclass
class Plan:
    outcomes: dict[tuple[int, int, Channel], Outcome] = field(default_factory=dict)
    """By function, address and channel."""
    copies: list[Copy] = field(default_factory=list)
    trampolines: dict[int, Trampoline] = field(default_factory=dict)
    pool: Pool = field(default_factory=Pool)

    def outcome(self, finding: Finding) -> Outcome | None:
        return self.outcomes.get((finding.function, finding.address, finding.channel))


def make_plan(
    program: Program, policy: Policy, options: Options, analysis: Analysis, progress: Callable[[int, int], None]
) -> Plan:
    leaks: dict[int, list[Leak]] = defaultdict(list)
    for finding in analysis.findings:
        if finding.channel in CHANNELS:
            leaks[finding.function].append((finding.address, finding.channel))

    plan, contexts, trampolines = Plan(), Contexts(analysis), Trampolines(program)
    accepted = []
    for done, (address, sites) in enumerate(leaks.items()):
        progress(done, len(leaks))
        try:
            views = contexts.views(address)
            function = views.strict.function
            kept = program.survey.wide_state_kept_for(address)
            live = live_before(function, kept)
            rewritten = Rewritten(function, live, _never_live(live))
            outcomes = replace_instructions(rewritten, Extents(views, policy), sites, options, plan.pool)
            if rewritten.instead:
                lay_out(rewritten, program.image.frames, ())  # refuses now, before other copies come to call it
                plan.trampolines[address] = trampolines.plan(function)
                accepted.append(rewritten)
        except OverBudget:
            outcomes = dict.fromkeys(sites, Refusal("the function is past the analysis budget"))
        except Refusal as refusal:
            outcomes = dict.fromkeys(sites, refusal)
        plan.outcomes |= {(address, *site): outcome for site, outcome in outcomes.items()}
    plan.copies = [lay_out(rewritten, program.image.frames, plan.trampolines) for rewritten in accepted]
    return plan


def _never_live(live: dict[int, int]) -> int:
    free = registers.AVX512_ONLY
    for locations in set(live.values()):
        free &= ~locations
    return free
