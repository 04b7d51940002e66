"""Builds, hardens, checks and times each subject. Times are nanoseconds a call: the yardstick's, then the hardened."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from tools.benchmark.harness import Hardening, Harness, Subject
from tools.corpus.driver import digest_command
from tools.corpus.model import Compiled, CorpusError, Target
from tools.corpus.prepare import policy_file
from vectbin.errors import VectbinError

_HERE = Path(__file__).parent
_EXPONENTS = range(3)
"""Those of power.c."""


class Unmeasured(Exception):
    """A time would mean nothing. The message says why."""


def nested(harness: Harness, compiler: Sequence[str], workload: str, depth: int) -> tuple[float, float]:
    """The yardstick is the sum of the original's times over its paths."""
    target = _target(f"{workload}-{depth}", "nested.c", [*compiler, f"-DWORKLOAD={workload}", f"-DDEPTH={depth}"])
    paths = [f"path_{level}" for level in range(depth + 1)]
    hardened, _ = _prepare(harness, target, {"secrets": ["nested:arg0"]}, [f"answer:{path}::" for path in paths])
    before, after = zip(*_before_and_after(harness, target, hardened, paths).values(), strict=True)
    return sum(before), mean(after)


def exponentiation(harness: Harness, compiler: Sequence[str]) -> tuple[float, float]:
    """The yardstick always multiplies, and is hardened too, so that both have the same division."""
    target, functions = _target("power", "power.c", compiler), ("always_multiply", "square_and_multiply")
    by_hand, by_tool = ([f"{function}_{number}" for number in _EXPONENTS] for function in functions)
    secrets, commands = [f"{name}:arg0" for name in functions], {x: f"answer:{x}::" for x in by_hand + by_tool}
    hardened, replies = _prepare(harness, target, {"secrets": secrets}, list(commands.values()))
    if [replies[commands[name]] for name in by_hand] != [replies[commands[name]] for name in by_tool]:
        raise Unmeasured("not timed: the yardstick computes something else")
    times = harness.time({name: Subject(harness.workspace.driver(target), hardened, name) for name in commands})
    return mean(times[name].best for name in by_hand), mean(times[name].best for name in by_tool)


def corpus_cases(harness: Harness, target: Target) -> dict[str, tuple[float, float]]:
    """The yardstick of each case is the original."""
    policy = policy_file(harness.workspace, target)
    hardened, _ = _prepare(harness, target, {"policy": policy}, [digest_command(case) for case in target.cases])
    return _before_and_after(harness, target, hardened, [case.name for case in target.cases])


def _target(name: str, driver: str, command: Sequence[str]) -> Target:
    return Target(name, "libsubjects.so", Compiled((_HERE / "subjects.c",), tuple(command)), _HERE / driver, ())


def _prepare(
    harness: Harness, target: Target, arguments: Mapping[str, Any], commands: Sequence[str]
) -> tuple[Path, dict[str, str]]:
    """A wholly hardened file that is fit to time here, and its replies to `commands`, which are the original's."""
    original, driver = harness.workspace.original(target), harness.workspace.driver(target)
    try:
        hardened = harness.harden(Hardening(target.name, original, arguments))
    except VectbinError as error:
        raise Unmeasured(f"not hardened: {error}") from None
    if remaining := hardened.report.remaining:
        raise Unmeasured(f"not hardened: a site remains, as {remaining[0].reason}")
    if hardened.report.needs_avx512 and not harness.runs_avx512:
        raise Unmeasured("not timed: the output needs AVX-512, which this CPU lacks")
    try:
        return hardened.file, harness.check(driver, original, {"auto": hardened.file}, commands)
    except CorpusError as error:
        raise Unmeasured(f"not timed: {error}") from None


def _before_and_after(
    harness: Harness, target: Target, hardened: Path, names: Sequence[str]
) -> dict[str, tuple[float, float]]:
    original, driver = harness.workspace.original(target), harness.workspace.driver(target)
    times = harness.time({(x, file): Subject(driver, file, x) for x in names for file in (original, hardened)})
    return {name: (times[name, original].best, times[name, hardened].best) for name in names}
