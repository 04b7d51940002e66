"""Generates C programs with secret control flow, hardens them, and compares outputs and traces."""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from tools import emulator

from .programs import generate
from .reduce import reduce
from .trials import BUILDS, GeneratorError, Judge, Trial, Verdict, build_of, prepare, prepare_sanitized

_BATCH = 25
_REASONS, _EXAMPLES = 12, 5


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.generator", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed (default: %(default)s)")
    parser.add_argument("--count", type=int, default=1, help="how many programs (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave each program's files in DIR/SEED")
    parser.add_argument("--target", type=float, default=95, help="percent to be fully hardened (default: %(default)s)")
    parser.add_argument("--no-emulator", action="store_true", help="do not run what this CPU cannot")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sanitize", action="store_true", help="only check the programs for undefined behaviour")
    mode.add_argument("--reduce", action="store_true", help="print the seed's program, shrunk around its verdict")
    options = parser.parse_args(arguments)
    if options.count < 1 or options.seed < 0 or (options.reduce and options.count > 1):
        parser.error("--seed must not be negative, and --count must be at least 1, and 1 with --reduce")
    seeds = range(options.seed, options.seed + options.count)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            judge = Judge(Path(scratch), None if options.no_emulator else emulator.run)
            folder = (options.keep or Path(scratch)).absolute()
            if options.reduce:
                print(_reduced(options.seed, judge, Path(scratch), folder), end="")
                return 0
            trials = list(_run(seeds, judge, folder, options.sanitize))
    except (GeneratorError, emulator.EmulatorError, OSError) as error:
        print(f"generator: {error}", file=sys.stderr)
        return 2
    faults = sum(trial.verdict.is_fault for trial in trials)
    if options.sanitize:
        print(f"{faults} of {len(trials)} programs have undefined behaviour")
        return int(bool(faults))
    print(summary(trials))
    hardened = sum(trial.verdict is Verdict.HARDENED for trial in trials)
    return int(bool(faults) or 100 * hardened < options.target * len(trials))


def summary(trials: Sequence[Trial]) -> str:
    verdicts = Counter(trial.verdict for trial in trials)
    lines = [f"{verdicts[v]:5} {verdicts[v] / len(trials):6.1%}  {v.value}" for v in Verdict]
    plain = sum(trial.verdict is Verdict.HARDENED and not trial.sites for trial in trials)
    lines.append(f"{plain} of the fully hardened had no site once compiled. Fully hardened by build:")
    for build in BUILDS:
        if own := [trial.verdict for trial in trials if build_of(trial.seed) == build]:
            lines.append(f"{own.count(Verdict.HARDENED):5} of {len(own)}  {' '.join(build)}")
    reasons = defaultdict(list)
    for trial in trials:
        for reason in trial.details if trial.verdict is Verdict.REMAINING else ():
            reasons[reason].append(trial.seed)
    lines += ["The commonest reasons for a site remaining, by programs:"] * bool(reasons)
    for reason, seeds in sorted(reasons.items(), key=lambda item: -len(item[1]))[:_REASONS]:
        lines.append(f"{len(seeds):5}  {reason} (seeds {', '.join(map(str, seeds[:_EXAMPLES]))})")
    return "\n".join(lines)


def _run(seeds: range, judge: Judge, folder: Path, sanitize: bool) -> Iterator[Trial]:
    make = prepare_sanitized if sanitize else prepare
    for start in range(0, len(seeds), _BATCH):
        batch = seeds[start : start + _BATCH]
        for trial in judge.judge([make(seed, generate(seed), folder / str(seed)) for seed in batch]):
            if trial.verdict.is_fault:
                print(trial, flush=True)
            yield trial
        print(f"{start + len(batch)} of {len(seeds)} done", file=sys.stderr)


def _reduced(seed: int, judge: Judge, scratch: Path, folder: Path) -> str:
    folders = (scratch / f"attempt{number}" for number in count())

    def attempt(source: str, place: Path) -> Trial:
        return judge.judge([prepare(seed, source, place)])[0]

    first = attempt(generate(seed), next(folders))

    def keeps_fault(source: str) -> bool:
        try:
            trial = attempt(source, next(folders))
        except GeneratorError:
            return False
        shares_reason = first.verdict is not Verdict.REMAINING or first.details[0] in trial.details
        return trial.verdict is first.verdict and shares_reason

    if first.verdict in (Verdict.HARDENED, Verdict.NOT_RUN):
        raise GeneratorError(f"there is nothing to reduce: {first}")
    source = reduce(generate(seed), keeps_fault)
    return f"// {attempt(source, folder / str(seed))}\n{source}"


if __name__ == "__main__":
    sys.exit(main())
