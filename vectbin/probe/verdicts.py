"""From samples to a verdict on each experiment, and from those to one on each rule."""

from collections.abc import Sequence
from itertools import combinations

from vectbin.probe.model import OBSERVERS, RULES, Experiment, RuleResult, RuleVerdict, TTest
from vectbin.probe.plans import TrialPlan, Workload
from vectbin.probe.welch import Sample, compare

MIN_PASSES = 6

Passes = Sequence[Sequence[Sample]]
"""For each pass, a sample for each operand."""


def judge(plan: TrialPlan, test: Passes, control: Passes) -> Experiment:
    *operands, _ = plan.test.operands
    allowed = tuple(operand.name for operand in operands if operand.allowed)
    comparisons = tuple(_compare(plan.test, test, *pair) for pair in combinations(range(len(operands)), 2))
    known, null = _compare(plan.control, control, 0, 1), _compare(plan.test, test, 0, -1)
    judged = [pair for pair in comparisons if pair.first in allowed and pair.second in allowed]
    verdict, reason = _verdict(judged, known, null, len(test))
    return Experiment(
        rule=plan.rule,
        instruction=plan.instruction,
        observer=plan.observer,
        verdict=verdict,
        reason=reason,
        operands=tuple(operand.name for operand in operands),
        allowed=allowed,
        comparisons=comparisons,
        control=known,
        null=null,
        trials=min(sum(sample.size for sample in samples) for samples in zip(*test, strict=True)),
    )


def rules(experiments: Sequence[Experiment]) -> tuple[RuleResult, ...]:
    return tuple(_rule(number, [x for x in experiments if x.rule == number]) for number in RULES)


def _rule(number: int, experiments: Sequence[Experiment]) -> RuleResult:
    failures: tuple[tuple[RuleVerdict, str], ...] = (("violated", "seen in"), ("inconclusive", "no answer from"))
    for verdict, words in failures:
        if observers := dict.fromkeys(OBSERVERS[x.observer] for x in experiments if x.verdict == verdict):
            return RuleResult(number, RULES[number], verdict, f"{words} {', '.join(observers)}")
    if not experiments:
        return RuleResult(number, RULES[number], "inconclusive", "nothing was measured")
    return RuleResult(number, RULES[number], "holds", "every control was seen, and no difference")


def _verdict(judged: Sequence[TTest], control: TTest, null: TTest, passes: int) -> tuple[RuleVerdict, str]:
    if passes < MIN_PASSES:
        return "inconclusive", f"there was time for only {passes} of {MIN_PASSES} passes"
    if null.grade in ("differs", "unclear"):
        return "inconclusive", f"one operand differed from itself by {abs(null.ticks):.1f} ticks"
    if pair := _largest(judged, "differs"):
        return "violated", _describe(pair)
    if control.grade != "differs":
        return "inconclusive", f"the known-leaky control was not seen (|t| = {abs(control.t):.0f})"
    if pair := _largest(judged, "unclear"):
        return "inconclusive", f"weak or fickle: {_describe(pair)}"
    resolution = max(pair.resolution for pair in judged)
    if resolution > abs(control.ticks):
        return "inconclusive", f"too noisy to see a leak as small as the control's {abs(control.ticks):.0f} ticks"
    if pair := _largest(judged, "faint"):
        return "holds", f"under the floor: {_describe(pair)}"
    return "holds", f"no difference found; {resolution:.1f} ticks would show"


def _largest(pairs: Sequence[TTest], grade: str) -> TTest | None:
    return max((pair for pair in pairs if pair.grade == grade), key=lambda pair: abs(pair.ticks), default=None)


def _describe(pair: TTest) -> str:
    return f"{abs(pair.ticks):.1f} ticks, |t| = {abs(pair.t):.0f}, '{pair.first}' against '{pair.second}'"


def _compare(job: Workload, passes: Passes, first: int, second: int) -> TTest:
    return compare(job.operands[first].name, job.operands[second].name, ((x[first], x[second]) for x in passes))
