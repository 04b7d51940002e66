"""Run passes until every experiment has an answer or time is up."""

import marshal
import random
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from vectbin.elf.headers import PAGE
from vectbin.emit.assembler import Assembled, assemble, stub_source
from vectbin.errors import InternalError
from vectbin.probe.model import Experiment, ProbeTarget
from vectbin.probe.plans import LINE, TrialPlan, Workload
from vectbin.probe.verdicts import judge
from vectbin.probe.welch import FLOOR_TICKS, Sample
from vectbin.support.arguments import Progress
from vectbin.support.workers.scripts import run_script

SECONDS = 35.0
TRIALS = 2000
"""For each operand in each pass."""
_JUDGED_AFTER = (16, 32, 64, 128)

RunPass = Callable[[Sequence[Workload]], list[list[Sample]]]


def kernels(target: ProbeTarget) -> Assembled:
    return assemble(stub_source("probe/observers.s", "probe/scalar.s", f"probe/{target}.s"))


def measure(
    plans: Sequence[TrialPlan],
    run: RunPass,
    progress: Progress,
    clock: Callable[[], float] = time.monotonic,
) -> tuple[Experiment, ...]:
    """Each pass visits every open experiment, so a noisy second spoils a little of each and all of none."""
    deadline = clock() + SECONDS
    samples: dict[TrialPlan, tuple[list[list[Sample]], list[list[Sample]]]] = {plan: ([], []) for plan in plans}
    results: dict[TrialPlan, Experiment] = {}
    waiting = list(plans)
    for done in range(1, _JUDGED_AFTER[-1] + 1):
        progress("timing", done, next(count for count in _JUDGED_AFTER if count >= done))
        started = clock()
        replies = iter(run([job for plan in waiting for job in (plan.test, plan.control)]))
        for plan in waiting:
            for passes in samples[plan]:
                passes.append(next(replies))
        late = 2 * clock() - started > deadline
        if late or done in _JUDGED_AFTER:
            results |= {plan: judge(plan, *samples[plan]) for plan in waiting}
            waiting = [plan for plan in waiting if _is_open(results[plan])]
        if late or not waiting:
            break
    return tuple(results[plan] for plan in plans)


def _is_open(experiment: Experiment) -> bool:
    """More passes may yet overturn "holds", until they would show a difference as small as the floor."""
    if experiment.verdict == "holds":
        return any(pair.resolution > FLOOR_TICKS for pair in experiment.judged)
    return experiment.verdict == "inconclusive"


def run_pass(code: Assembled, jobs: Sequence[Workload], trials: int = TRIALS) -> list[list[Sample]]:
    def placed(job: Workload) -> tuple[int, list[bytes], int, int, int]:
        size = job.lines * LINE
        # A place of its own in each pass, so that no chance alias with the stack or the operands lasts.
        offset = random.randrange(0, PAGE - size, size)
        return code.labels[job.kernel], [operand.data for operand in job.operands], offset, job.watched, size

    request = marshal.dumps((code.code, trials, list(map(placed, jobs))))
    result = run_script(Path(__file__).with_name("worker.py"), request)
    if result.returncode < 0:
        raise InternalError(f"the probe's process was killed: {signal.strsignal(-result.returncode)}")
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InternalError(f"the probe's process failed: {cause}")
    return [[Sample(histogram) for histogram in job] for job in marshal.loads(result.stdout)]
