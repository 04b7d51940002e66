"""A fixed-against-random t-test, as in dudect, and the slowdown."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from statistics import median

from vectbin.probe.welch import Sample, compare
from vectbin.verification.checks.script import Scripts
from vectbin.verification.inputs.buffers import Inputs
from vectbin.verification.inputs.subject import Subject
from vectbin.verification.model import Timing

PASSES = 8
_POOL_BYTES = 1 << 24
_POOL = 32
"""Inputs in each class. The fixed class has as many copies, so that both come from memory alike."""
_WARM_UP, _FEWEST_TRIALS, _MOST_TRIALS = 8, 32, 5000
_SECONDS_A_PASS = 0.1
_LEAST_SHARE = 0.005
"""Of a call's time. Below it, a difference can be the CPU's own reply to the data, such as a change of frequency."""

Pass = tuple[Sequence[int], Sequence[int]]
"""The times under the fixed secret, and under random ones."""


def judge(original: Sequence[Pass], hardened: Sequence[Pass]) -> Timing:
    def test(passes: Sequence[Pass]) -> tuple[float, float, bool]:
        samples = [(Sample(Counter(fixed).items()), Sample(Counter(varied).items())) for fixed, varied in passes]
        found, typical = compare("fixed", "random", samples), min(median(varied) for _, varied in passes)
        return typical, found.t, found.grade == "differs" and abs(found.ticks) > _LEAST_SHARE * typical

    (before, original_t, _), (after, t, leaks) = test(original), test(hardened)
    trials = sum(len(times) for one in hardened for times in one)
    return Timing(max(after, 1) / max(before, 1), t, original_t, leaks, trials)


def classes(count: int, generator: random.Random) -> list[int]:
    """0 for the fixed secret and 1 for a random one, equally many, in no order."""
    order = [number % 2 for number in range(count)]
    generator.shuffle(order)
    return order


def secret_of(kind: int, generator: random.Random) -> int:
    """The fixed secret is all zeros. Those whose number is a multiple of 8 are uniformly random."""
    return 8 * generator.getrandbits(32) if kind else 1


def split(order: Sequence[int], times: Sequence[int]) -> Pass:
    pairs = list(zip(order, times, strict=True))
    return [ticks for kind, ticks in pairs if not kind], [ticks for kind, ticks in pairs if kind]


def time_calls(function: int, inputs: Inputs, original: Subject, hardened: Subject) -> Timing:
    """Raises Failure."""
    generator = random.Random(0)
    passes: tuple[list[Pass], list[Pass]] = ([], [])
    trials = [_FEWEST_TRIALS] * 2
    for _ in range(PASSES + 1):
        for side, subject in enumerate((original, hardened)):
            with subject.fork() as copy:
                times, seconds = _run_pass(copy, function, inputs, trials[side], generator)
            passes[side].append(times)
            trials[side] = max(min(int(trials[side] * _SECONDS_A_PASS / seconds), _MOST_TRIALS), _FEWEST_TRIALS)
    # The first pass only finds how many trials fit.
    return judge(passes[0][1:], passes[1][1:])


def _run_pass(
    subject: Subject, function: int, inputs: Inputs, trials: int, generator: random.Random
) -> tuple[Pass, float]:
    scripts = Scripts(subject, inputs)
    calls, pools = scripts.calls(function), (list[int](), list[int]())
    for kind in classes(2 * max(min(_POOL, _POOL_BYTES // sum(inputs.buffers().values())), 2), generator):
        pools[kind].append(scripts.script(scripts.restore(secret_of(kind, generator), whole=False), calls))
    opening = [
        scripts.script(scripts.restore(0), scripts.empty_call()),
        *[scripts.script(scripts.empty_call())] * _WARM_UP,
    ]
    order, started = classes(_WARM_UP + trials, generator), time.perf_counter()
    ticks, _ = scripts.run([*opening, *(generator.choice(pools[kind]) for kind in order)])
    overhead = min(ticks[: len(opening)])
    times = [max(measured - overhead, 0) for measured in ticks[-trials:]]
    return split(order[-trials:], times), time.perf_counter() - started
