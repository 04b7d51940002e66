"""A fixed-against-random t-test, as in dudect, and the slowdown."""

import random
import struct
import time
from array import array
from collections import Counter
from collections.abc import Sequence
from statistics import median

from vectbin.elf.headers import align
from vectbin.probe.welch import Sample, compare
from vectbin.verification import agent
from vectbin.verification.inputs import Inputs
from vectbin.verification.model import Timing
from vectbin.verification.subject import Subject

PASSES = 8
_SCRIPTS = 0x20C0_0000_0000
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
    return Timing(after / max(before, 1), t, original_t, leaks, trials)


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
    subject.prepare(inputs)
    sizes = inputs.buffers()
    cells = subject.arena.address((), sizes[()])
    area = bytearray(8)  # takes the results that nobody wants

    def add(data: bytes) -> int:
        area.extend(bytes(-len(area) % 64) + data)
        return _SCRIPTS + len(area) - len(data)

    def step(*words: int) -> bytes:
        return struct.pack(f"<{len(words)}Q", *words).ljust(agent.STEP_BYTES, b"\0")

    def call(address: int, arguments: Sequence[int], result: int | None) -> bytes:
        sources = [cells + 8 * cell for cell in (*arguments, *[0] * agent.MOST_ARGUMENTS)][: agent.MOST_ARGUMENTS]
        return step(subject.address(address), _SCRIPTS if result is None else cells + 8 * result, *sources)

    calls = b"".join(call(setup.function, setup.arguments, setup.result) for setup in inputs.setups)
    calls += call(function, range(agent.MOST_ARGUMENTS), None) + bytes(8)
    scripts: tuple[list[int], list[int]] = ([], [])
    pool = max(min(_POOL, (1 << 24) // sum(sizes.values())), 2)
    for kind in classes(2 * pool, generator):
        memory = subject.memory(inputs, secret_of(kind, generator)).items()
        copies = [step(agent.COPY_STEP, subject.arena.address(b, len(d)), add(d), len(d)) for b, d in memory]
        scripts[kind].append(add(b"".join(copies) + calls))
    order = classes(trials, generator)
    chosen = [*(scripts[0] + scripts[1])[:_WARM_UP], *(generator.choice(scripts[kind]) for kind in order)]
    schedule, ticks = add(array("Q", [*chosen, 0]).tobytes()), add(bytes(4 * len(chosen)))

    tracee = subject.process.tracee
    agent.reserve(tracee, _SCRIPTS, align(len(area)))
    tracee.write(_SCRIPTS, area)
    started = time.perf_counter()
    subject.process.call(agent.label("run_trials"), (schedule, ticks))
    seconds = time.perf_counter() - started
    return split(order, array("I", tracee.read(ticks, 4 * len(chosen)))[-trials:]), seconds
