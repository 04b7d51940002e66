"""Compile the functions that have findings, each for all targets in turn, and give them their trampolines."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.taint.findings import Analysis
from vectbin.codegen.outcomes import Leak, Outcome, SiteKey
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.driver.adaptive import choose_adaptive
from vectbin.driver.compile_function import CompiledFunction
from vectbin.driver.plan import Plan
from vectbin.driver.reuse import CachedCompiler, Compilers
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.emit.writer import unchanged_copy
from vectbin.options import Options
from vectbin.passes.attempts import RewriteContext
from vectbin.passes.clones.compile import with_clones
from vectbin.passes.manager import CHANNELS
from vectbin.passes.memory.iterations.lower import functions_to_batch
from vectbin.policy.model import Policy
from vectbin.support import deadline, workers
from vectbin.support.cpu import TargetName
from vectbin.support.statistics import Statistics

_CALLER_DEPTH = 3
_BATCH_STEPS = 12_000
"""The steps of analysis that the functions of one worker took."""
_STEPS_PER_SITE = 60


def make_plans(
    analysis: Analysis, policy: Policy, options: Options, statistics: Statistics, progress: Callable[[int, int], None]
) -> dict[TargetName, Plan]:
    """The best target first."""
    found = {(finding.function, finding.address, finding.channel) for finding in analysis.findings}
    shared = with_clones(RewriteContext(Contexts(analysis), policy, options, found, statistics))
    planner, limits = _Planner(shared, Compilers(analysis, found)), shared.contexts.limits
    if limits.bottom_up:
        planner.compile_ahead(progress)
    planner.run(progress)
    if limits.inlines_to_settle and planner.ask_callers():
        planner.run(progress)
    return planner.finish()


@dataclass
class _Variant:
    """What is decided so far for one target."""

    analysis: Analysis
    compiled: dict[int, CompiledFunction] = field(default_factory=dict)
    unused: set[int] = field(default_factory=set)
    calls: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """Those that each function should inline if it can."""

    def is_only_inlined(self, function: int) -> bool:
        def is_gone(caller: int, call: int) -> bool:
            compiled = self.compiled.get(caller)
            return call not in compiled.calls if compiled and compiled.copies else caller in self.unused

        calls = ((x.function.address, call.address) for x, call in self.analysis.secrets.callers.get(function, ()))
        gone = (caller == function or is_gone(caller, call) for caller, call in calls)
        return function not in self.analysis.entries and all(gone)

    def ask_callers(self) -> None:
        """Mark the calls that lead to refused sites. A caller may know whose bytes a pointer leads to, and how many."""
        secrets, outcomes = self.analysis.secrets, (x for each in self.compiled.values() for x in each.outcomes)
        needy = {site[0] for site, outcome in outcomes if _caller_may_help(site, outcome)}
        for _ in range(_CALLER_DEPTH):
            needy -= set(self.analysis.entries)
            calls = [pair for function in sorted(needy) for pair in secrets.callers.get(function, ())]
            needy = {caller.function.address for caller, _ in calls if secrets.labels[caller]}
            for caller, call in calls:
                if caller.function.address in needy:
                    self.calls[caller.function.address].add(call.address)


def _caller_may_help(site: SiteKey, outcome: Outcome) -> bool:
    """It cannot with a call, unless that only lacks the evidence for a stand-in."""
    return isinstance(outcome, Refusal) and (site[2] != "call" or outcome.reason is Reason.NO_STAND_IN)


class _Planner:
    def __init__(self, shared: RewriteContext, compilers: Compilers) -> None:
        self._shared, self._program, self._analysis = shared, shared.contexts.program, shared.contexts.analysis
        self._variants = {target: _Variant(self._analysis) for target in shared.options.targets}
        self._trampolines = Trampolines(self._program)
        self._adaptive = choose_adaptive(self._analysis, shared.policy, shared.options, self._trampolines)
        self._leaks: dict[int, list[Leak]] = defaultdict(list)
        for finding in self._analysis.findings:
            if finding.channel in CHANNELS and self._program.image.is_own(finding.function):
                self._leaks[finding.function].append((finding.address, finding.channel))
        if self._variants.keys() - {"sse2"}:
            batched = functions_to_batch(shared.contexts, shared.options, self._adaptive.covered)
            self._leaks |= {x: [] for x in batched if x not in self._leaks}
        self._compiler_of = compilers.of
        self._compilers: dict[int, CachedCompiler] = {}
        self._ahead: dict[tuple[int, TargetName], CompiledFunction] = {}
        self._entries: dict[int, Trampoline] = {}

    def compile_ahead(self, progress: Callable[[int, int], None]) -> None:
        """On every core. Some of the functions may turn out not to be needed."""
        done = 0
        self._program.xrefs.wide_state_kept_for(0)  # or else each worker would work out the answers for the whole file

        def cost(address: int) -> int:
            return self._shared.contexts.work(address) + _STEPS_PER_SITE * len(self._leaks[address])

        def task(batch: list[int]) -> tuple[dict[tuple[int, TargetName], CompiledFunction], Statistics]:
            shared = replace(self._shared, statistics=Statistics(), fruitless=[])
            compiled: dict[tuple[int, TargetName], CompiledFunction] = {}
            for address in batch:
                compiler = self._compiler_of(shared, address, self._leaks[address])
                compiled |= {(address, name): compiler.compile_or_refuse(name) for name in self._variants}
            return compiled, shared.statistics

        def finished(batch: list[int]) -> None:
            nonlocal done
            progress(done := done + len(batch), len(self._leaks) + 1)

        batches = workers.batches(sorted(self._leaks), cost, _BATCH_STEPS)
        for compiled, statistics in workers.run_all(task, batches, finished):
            self._ahead |= compiled
            self._shared.statistics.add(statistics)

    def run(self, progress: Callable[[int, int], None]) -> None:
        """Callers go first, since a function that they have all inlined needs no copy."""
        summaries = callers_first(self._analysis.secrets.entries)
        functions = dict.fromkeys(summary.function.address for summary in summaries)
        order = [x for x in functions if self._program.image.is_own(x) and x not in self._adaptive.covered]
        for done, address in enumerate(order):
            if not self._ahead:
                progress(done, len(order))
            for target, variant in self._variants.items():
                if variant.is_only_inlined(address):
                    variant.unused.add(address)
                    variant.compiled.pop(address, None)
                    continue
                variant.unused.discard(address)
                if address in variant.calls or (address in self._leaks and address not in variant.compiled):
                    compiled = self._compile(address, target, variant.calls.get(address, set()))
                    if compiled.copies or address not in variant.compiled or not deadline.has_passed():
                        variant.compiled[address] = compiled
            if address in self._compilers:
                self._compilers[address].release()
            if not self._shared.contexts.limits.inlines_to_settle:
                self._compilers.clear()

    def ask_callers(self) -> bool:
        for variant in self._variants.values():
            variant.ask_callers()
        return any(variant.calls for variant in self._variants.values())

    def finish(self) -> dict[TargetName, Plan]:
        copied = {at for variant in self._variants.values() for at, each in variant.compiled.items() if each.copies}
        trampolines, plans = {address: self._entries[address] for address in sorted(copied)}, {}
        for target, variant in self._variants.items():
            results = {address: each.outcomes for address, each in variant.compiled.items()}
            plan = plans[target] = Plan(results, variant.unused, [], trampolines)
            for address in trampolines:
                own = variant.compiled[address].copies if address in variant.compiled else []
                for copy in own or [unchanged_copy(self._program, address)]:
                    plan.add(copy, address)
        self._adaptive.add_to(plans)
        return plans

    def _compile(self, address: int, target: TargetName, calls: set[int]) -> CompiledFunction:
        leaks = self._leaks.get(address, [])
        if (compiled := self._ahead.get((address, target))) is None:
            if address not in self._compilers:
                self._compilers[address] = self._compiler_of(self._shared, address, leaks)
            compiled = self._compilers[address].compile(target, calls)
        try:
            if compiled.copies and address not in self._entries:
                self._entries[address] = self._trampolines.plan(self._program.function(address))
        except Refusal as refusal:
            return CompiledFunction.refused(address, leaks, refusal)
        return compiled
