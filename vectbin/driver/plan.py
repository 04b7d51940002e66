"""Decide what becomes of each finding, and lay out the copies that harden them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.recover import Program
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Leak, Outcome, Replaced
from vectbin.codegen.reasons import Refusal
from vectbin.driver.compile_function import CompiledFunction, FunctionCompiler
from vectbin.emit.copy import Copy
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.options import Options
from vectbin.passes.instructions import CHANNELS
from vectbin.passes.manager import Rewriter, Site
from vectbin.policy.model import Policy
from vectbin.support import workers

_CALLER_DEPTH = 3
_BATCH_STEPS = 12_000
"""The steps of analysis that the functions of one worker took."""
_STEPS_PER_SITE = 60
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
    planner = _Planner(program, policy, options, analysis)
    if analysis.summarizer.limits.bottom_up:
        planner.draft_all(progress)
    planner.run(progress)
    if analysis.summarizer.limits.inlines_to_settle and planner.ask_callers():
        planner.run(progress)
    return planner.finish()


class _Planner:
    def __init__(self, program: Program, policy: Policy, options: Options, analysis: Analysis) -> None:
        self.program, self.analysis, self.plan = program, analysis, Plan()
        self._leaks: dict[int, list[Leak]] = defaultdict(list)
        for finding in analysis.findings:
            if finding.channel in CHANNELS:
                self._leaks[finding.function].append((finding.address, finding.channel))
        found = {(finding.function, finding.address, finding.channel) for finding in analysis.findings}
        self._rewriter = Rewriter(Contexts(analysis), policy, options, self.plan.pool, found)
        self._drafts: dict[int, CompiledFunction] = {}
        """Those that workers made ahead of their turn."""
        self._trampolines = Trampolines(program)
        self._entries: dict[int, Trampoline] = {}
        self._copied: dict[int, CompiledFunction] = {}
        self._calls: dict[int, set[int]] = defaultdict(set)
        """Those that each function should inline if it can."""

    def draft_all(self, progress: Callable[[int, int], None]) -> None:
        """Rewrite the functions on every core. Some of the drafts may turn out not to be needed."""
        done = 0
        self.program.xrefs.wide_state_kept_for(0)  # or else each worker would work out the answers for the whole file

        def cost(address: int) -> int:
            return self._rewriter.contexts.work(address) + _STEPS_PER_SITE * len(self._leaks[address])

        def task(batch: list[int]) -> tuple[dict[int, CompiledFunction], Pool]:
            drafter = FunctionCompiler(replace(self._rewriter, pool=Pool()))
            return {at: drafter.portable_draft(at, self._leaks[at]) for at in batch}, drafter.rewriter.pool

        def finished(batch: list[int]) -> None:
            nonlocal done
            progress(done := done + len(batch), len(self._leaks) + 1)

        for drafts, pool in workers.run_all(task, workers.batches(sorted(self._leaks), cost, _BATCH_STEPS), finished):
            self._drafts |= drafts
            self.plan.pool.add(pool)

    def run(self, progress: Callable[[int, int], None]) -> None:
        """Callers go first, since a function that they have all inlined needs no copy."""
        plan, summaries = self.plan, callers_first(self.analysis.secrets.entries)
        order = list(dict.fromkeys(summary.function.address for summary in summaries))
        for done, address in enumerate(order):
            if not self._drafts:
                progress(done, len(order))
            if self._is_only_inlined(address):
                plan.unused.add(address)
                plan.results.pop(address, None)
                self._copied.pop(address, None)
                continue
            plan.unused.discard(address)
            if address in self._calls or (address in self._leaks and address not in plan.results):
                self._rewrite(address)

    def ask_callers(self) -> bool:
        """Mark the calls that lead to refused sites. A caller may know whose bytes a pointer leads to, and how many."""
        refused = (site for results in self.plan.results.values() for site, x in results if isinstance(x, Refusal))
        needy = {function for function, _, channel in refused if channel != "call"}
        for _ in range(_CALLER_DEPTH):
            needy -= set(self.analysis.entries)
            calls = [pair for function in sorted(needy) for pair in self.analysis.secrets.callers.get(function, ())]
            needy = {caller.function.address for caller, _ in calls if self.analysis.secrets.labels[caller]}
            for caller, call in calls:
                if caller.function.address in needy:
                    self._calls[caller.function.address].add(call.address)
        return bool(self._calls)

    def finish(self) -> Plan:
        plan, drafter = self.plan, FunctionCompiler(self._rewriter)
        plan.trampolines = {address: self._entries[address] for address in self._copied}
        for _, draft in sorted(self._copied.items()):
            plan.copies += drafter.copies(draft.result, plan.trampolines) if draft.result else draft.copies
        return plan

    def _rewrite(self, address: int) -> None:
        leaks = self._leaks.get(address, [])
        self._copied.pop(address, None)
        calls = sorted(self._calls.get(address, ()))
        draft = self._drafts.get(address) or FunctionCompiler(self._rewriter).draft(address, leaks, calls)
        try:
            if draft.copies and address not in self._entries:
                self._entries[address] = self._trampolines.plan(self.program.function(address))
        except Refusal as refusal:
            draft = CompiledFunction.refused(address, leaks, refusal)
        self.plan.results[address] = draft.outcomes
        if draft.copies:
            self._copied[address] = draft

    def _is_only_inlined(self, function: int) -> bool:
        def is_gone(caller: int, call: int) -> bool:
            if caller not in self._copied:
                return caller in self.plan.unused
            return call not in self._copied[caller].calls

        calls = self.analysis.secrets.callers.get(function, ())
        gone = (is_gone(caller.function.address, call.address) for caller, call in calls)
        return function not in self.analysis.entries and all(gone)
