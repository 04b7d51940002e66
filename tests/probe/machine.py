"""A made-up machine, whose leaks and noise a test chooses."""

import random
from collections import Counter

from vectbin.probe.welch import Sample


def sample(generator, mean, noise=10.0, step=1, trials=400):
    """Like a real clock: it advances in steps, and now and then an interrupt falls in a trial."""
    times = (
        generator.gauss(mean, noise) + generator.random() * step + 50_000 * (generator.random() < 0.01)
        for _ in range(trials)
    )
    return Sample(Counter(int(time // step * step) for time in times).items())


class Machine:
    """`delay(job, operand)` gives the extra ticks of a test's operand. Each pass takes `seconds`."""

    def __init__(self, delay=lambda job, operand: 0, control=30, noise=10.0, seconds=0.1):
        self.delay, self.control, self.noise, self.seconds = delay, control, noise, seconds
        self.generator, self.passes = random.Random(1), 0

    def clock(self):
        return self.passes * self.seconds

    def __call__(self, jobs):
        self.passes += 1
        level = self.generator.uniform(300, 600)
        return [[self._time(job, operand, level) for operand in job.operands] for job in jobs]

    def _time(self, job, operand, level):
        if job.kernel.startswith("scalar"):
            return sample(self.generator, level + self.control * job.operands.index(operand), trials=100)
        return sample(self.generator, level + self.delay(job, operand), self.noise, trials=100)
