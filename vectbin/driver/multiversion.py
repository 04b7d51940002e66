"""Plan for each target, and put the plans together: one set of trampolines, and the worst outcome of each site."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.recover import Program
from vectbin.cfg.returned_flags import handed_flags, returned_flags
from vectbin.codegen.outcomes import Outcome, Replaced, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.driver.plan import Plan, make_plan
from vectbin.emit.link import Variant
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.emit.writer import lay_out
from vectbin.ir import registers
from vectbin.ir.liveness import live_before
from vectbin.options import Options
from vectbin.passes.manager import Site
from vectbin.policy.model import Policy
from vectbin.support.cpu import Target


def make_plans(
    program: Program, policy: Policy, options: Options, analysis: Analysis, progress: Callable[[int, int], None]
) -> dict[Target, Plan]:
    """The best first. All have the same trampolines, and a copy for each."""
    plans: dict[Target, Plan] = {}
    for number, target in enumerate(options.targets):

        def step(done: int, total: int, before: int = number) -> None:
            progress(before * total + done, len(options.targets) * total)

        plans[target] = make_plan(program, policy, replace(options, targets=(target,)), analysis, step)
    first, *others = plans.values()
    if any(plan.trampolines != first.trampolines for plan in others):
        _share_entries(program, list(plans.values()))
    return plans


def variants(plans: Mapping[Target, Plan], program: Program) -> list[Variant]:
    entries = next(iter(plans.values())).trampolines if len(plans) > 1 else {}
    without_flags = {at for at in entries if not _live(program, at)[at] & registers.FLAGS}
    return [Variant(target, plan.copies, plan.pool, without_flags) for target, plan in plans.items()]


def combined(plans: Mapping[Target, Plan]) -> Plan:
    """One plan to account for, in which a site is hardened only if it is so in every variant."""
    return _Combined(plans) if len(plans) > 1 else next(iter(plans.values()))


def _share_entries(program: Program, plans: list[Plan]) -> None:
    """The plans may have given one piece of padding to different functions, so the entries are planned again."""
    planner = Trampolines(program)
    shared: dict[int, Trampoline] = {}
    for function in sorted({function for plan in plans for function in plan.trampolines}):
        try:
            shared[function] = planner.plan(program.function(function))
        except Refusal as refusal:
            for plan in plans:
                plan.results[function] = [(site, refusal) for site, _ in plan.results.get(function, ())]
    for plan in plans:
        for address in sorted(shared.keys() - plan.trampolines.keys()):
            plain = Rewritten(program.function(address), _live(program, address), 0)
            plan.copies.append(lay_out(plain, program.image.frames, plan.trampolines))
        plan.trampolines = shared


def _live(program: Program, function: int) -> dict[int, int]:
    code, survey = program.function(function), program.xrefs
    return live_before(code, registers.AVX512_ONLY, returned_flags(survey, function), handed_flags(survey, code))


class _Combined(Plan):
    def __init__(self, plans: Mapping[Target, Plan]) -> None:
        super().__init__()
        self._plans = plans
        for plan in plans.values():
            for function, results in plan.results.items():
                self.results.setdefault(function, []).extend(results)

    def outcomes(self, findings: list[Finding]) -> dict[Site, Outcome | None]:
        found = {target: plan.outcomes(findings) for target, plan in self._plans.items()}
        sites = next(iter(found.values()))
        return {site: _worst({target: outcomes[site] for target, outcomes in found.items()}) for site in sites}


def _worst(outcomes: Mapping[Target, Outcome | None]) -> Outcome | None:
    done = {target: outcome for target, outcome in outcomes.items() if isinstance(outcome, Swept | Replaced)}
    refusal = next((outcome for outcome in outcomes.values() if isinstance(outcome, Refusal)), None)
    if refusal and done:
        lacking = " and ".join(target for target in outcomes if target not in done)
        return Refusal(Reason.ON_SOME_TARGETS, targets=lacking, cause=refusal)
    if len(done) < len(outcomes):
        return refusal
    worst = max(done.values(), key=lambda outcome: isinstance(outcome, Replaced) and outcome.residue is not None)
    if all(outcome.method == worst.method for outcome in done.values()):
        return worst
    return replace(worst, method="; ".join(f"{target}: {outcome.method}" for target, outcome in done.items()))
