import random
import statistics
from collections import Counter

import pytest

from tests.probe.machine import Machine, sample
from vectbin.probe import verdicts
from vectbin.probe.measure import SECONDS, measure
from vectbin.probe.plans import plans
from vectbin.probe.welch import Sample, compare

STORE = [plan for plan in plans("avx512") if plan.instruction == "vmovdqu32 store"]


def run(machine, chosen=STORE[:1]):
    return measure(chosen, machine, lambda *_: None, machine.clock)


def slow(name, ticks=20):
    return lambda job, operand: ticks * (operand.name == name)


def test_one_pass_is_the_textbook_test():
    one, other = [10, 12, 12, 30, 50, 50] * 9, [20, 25, 45, 50] * 7
    error = (statistics.variance(one) / len(one) + statistics.variance(other) / len(other)) ** 0.5
    result = compare("a", "b", [(Sample(Counter(one).items()), Sample(Counter(other).items()))])
    assert result.t == pytest.approx((statistics.mean(other) - statistics.mean(one)) / error, rel=1e-3)


@pytest.mark.parametrize(
    ("shifts", "noise", "step", "grade"),
    [
        ([0] * 16, 10, 1, "same"),
        ([4] * 16, 3, 25, "differs"),  # far less than a step of the clock
        ([-4] * 16, 10, 1, "differs"),
        ([0] * 11 + [50] * 5, 10, 1, "differs"),  # only on some pages
        ([0] * 14 + [50] * 2, 10, 1, "unclear"),
        ([0.5] * 16, 1, 1, "faint"),
    ],
)
def test_grades_despite_drift_and_interrupts(shifts, noise, step, grade):
    generator = random.Random(2)
    passes = [
        (sample(generator, 300 + 40 * n, noise, step), sample(generator, 300 + 40 * n + shift, noise, step))
        for n, shift in enumerate(shifts)
    ]
    assert compare("a", "b", passes).grade == grade


@pytest.mark.parametrize(
    ("machine", "verdict", "reason"),
    [
        (Machine(seconds=2), "holds", "no difference"),
        (Machine(slow("0x0000"), seconds=2), "holds", "no difference"),
        (Machine(slow("0x8000")), "violated", "'0x8000'"),
        (Machine(slow("0x8000"), control=0), "violated", "'0x8000'"),
        (Machine(control=0, seconds=2), "inconclusive", "control was not seen"),
        (Machine(noise=300, seconds=2), "inconclusive", "too noisy"),
        (Machine(slow("0x0001 again"), seconds=2), "inconclusive", "from itself"),
        (Machine(slow("0x8000", 2.2), seconds=2), "inconclusive", "weak"),
        (Machine(slow("0x8000", 1.5), noise=13), "violated", "'0x8000'"),  # unseen in the first 16 passes
        (Machine(seconds=15), "inconclusive", "only 2 of"),
    ],
)
def test_verdict(machine, verdict, reason):
    (experiment,) = run(machine)
    assert experiment.verdict == verdict
    assert reason in experiment.reason
    assert machine.clock() <= SECONDS


def test_one_observer_is_enough_to_violate_a_rule_and_no_experiment_is_not_enough_to_hold():
    experiments = run(Machine(lambda job, operand: 20 * ("flush" in job.kernel and operand.name == "0xffff")), STORE)
    assert [(rule.verdict, rule.reason) for rule in verdicts.rules(experiments)] == [
        ("inconclusive", "nothing was measured"),
        ("violated", "seen in flush time"),
        ("inconclusive", "nothing was measured"),
    ]
