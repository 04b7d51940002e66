"""A fixed-against-random t-test, as in dudect, and the slowdown."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median

from vectbin.probe.welch import Sample, compare
from vectbin.results.evidence import Timing
from vectbin.verification.checks.endings import Stop
from vectbin.verification.checks.script import Scripts
from vectbin.verification.inputs.buffers import Inputs
from vectbin.verification.inputs.subject import Subject
from vectbin.verification.tracer.failure import Failure

_PASSES = 8
_POOL_BYTES = 1 << 24
_POOL = 32
"""Inputs in each class. The fixed class has as many copies, so that both come from memory alike."""
_WARM_UP, _FEWEST_TRIALS, _MOST_TRIALS = 8, 32, 5000
_SECONDS_A_PASS = 0.1
_LEAST_SHARE = 0.005
"""Of a call's time. Below it, a difference can be the CPU's own reply to the data, such as a change of frequency."""
_RUNS_A_PASS = 12
"""Of a command."""

_Pass = Sequence[tuple[int, int]]
"""The class and the time of each trial."""


def time_calls(function: int, inputs: Inputs, original: Subject, hardened: Subject) -> Timing:
    """Raises Stop."""
    generator = random.Random(0)
    passes: tuple[list[_Pass], list[_Pass]] = ([], [])
    trials = [_FEWEST_TRIALS] * 2
    for _ in range(_PASSES + 1):
        for side, subject in enumerate((original, hardened)):
            try:
                with subject.fork() as copy:
                    times, seconds = _run_pass(copy, function, inputs, trials[side], generator)
            except Failure as failure:
                raise Stop(problem=f"a timed call {failure}") from None
            passes[side].append(times)
            trials[side] = max(min(int(trials[side] * _SECONDS_A_PASS / seconds), _MOST_TRIALS), _FEWEST_TRIALS)
    # The first pass only finds how many trials fit.
    return _judge(passes[0][1:], passes[1][1:])


def time_runs(original: Callable[[int], float], hardened: Callable[[int], float]) -> Timing:
    """Each gives the seconds of a run under the secret with a number."""
    generator = random.Random(0)

    def run_pass(run: Callable[[int], float]) -> _Pass:
        return [(kind, int(1e9 * run(_secret_of(kind, generator)))) for kind in _classes(_RUNS_A_PASS, generator)]

    return _judge(*zip(*((run_pass(original), run_pass(hardened)) for _ in range(_PASSES)), strict=True))


def _judge(original: Sequence[_Pass], hardened: Sequence[_Pass]) -> Timing:
    def test(passes: Sequence[_Pass]) -> tuple[float, float, bool]:
        split = [[[ticks for kind, ticks in one if kind == wanted] for wanted in (0, 1)] for one in passes]
        samples = [(Sample(Counter(fixed).items()), Sample(Counter(varied).items())) for fixed, varied in split]
        found, typical = compare("fixed", "random", samples), min(median(varied) for _, varied in split)
        return typical, found.t, found.grade == "differs" and abs(found.ticks) > _LEAST_SHARE * typical

    (before, original_t, _), (after, t, leaks) = test(original), test(hardened)
    return Timing(max(after, 1) / max(before, 1), t, original_t, leaks, sum(map(len, hardened)))


def _classes(count: int, generator: random.Random) -> list[int]:
    """0 for the fixed secret and 1 for a random one, equally many, in no order."""
    return generator.sample([number % 2 for number in range(count)], count)


def _secret_of(kind: int, generator: random.Random) -> int:
    """The fixed secret is all zeros. Those whose number is a multiple of 8 are uniformly random."""
    return 8 * generator.getrandbits(32) if kind else 1


def _run_pass(
    subject: Subject, function: int, inputs: Inputs, trials: int, generator: random.Random
) -> tuple[_Pass, float]:
    scripts = Scripts(subject, inputs)
    calls, pools = scripts.calls(function), (list[int](), list[int]())
    for kind in _classes(2 * max(min(_POOL, _POOL_BYTES // sum(inputs.buffers().values())), 2), generator):
        pools[kind].append(scripts.script(scripts.restore(_secret_of(kind, generator), whole=False), calls))
    idle = scripts.empty_call()
    opening = [scripts.script(scripts.restore(0), idle), *[scripts.script(idle)] * _WARM_UP]
    order, started = _classes(_WARM_UP + trials, generator), time.perf_counter()
    ticks, _ = scripts.run([*opening, *(generator.choice(pools[kind]) for kind in order)])
    overhead = min(ticks[: len(opening)])
    times = [max(measured - overhead, 0) for measured in ticks[-trials:]]
    return list(zip(order[-trials:], times, strict=True)), time.perf_counter() - started
