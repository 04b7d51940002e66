"""Generates programs with secret control flow, hardens them, and compares outputs, traces and what is left behind."""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import get_args

from tools import emulator
from vectbin.support.cpu import TargetName
from vectbin.support.workers import JOBS

from .programs import generate
from .reduce import reduce
from .trials import ACROSS_PAGES, BUILDS, GeneratorError, Judge, Trial, Verdict, attempt, build_of

_COMMAND = "python -m tools.generator"
_PROGRESS = 50
_REASONS, _EXAMPLES = 12, 5


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).absolute()
            folder.mkdir(parents=True, exist_ok=True)
            judge = Judge(folder, None if options.no_emulator else emulator.run)
            if options.reduce:
                print(_reduced(options, judge, Path(scratch), folder), end="")
                return 0
            trials = sorted(_run(options, judge, folder), key=lambda trial: trial.seed)
    except (GeneratorError, emulator.EmulatorError, BrokenExecutor, OSError) as error:
        print(f"generator: {error}", file=sys.stderr)
        return 2
    faults = sum(trial.verdict.is_fault for trial in trials)
    if options.sanitize:
        print(f"{faults} of {len(trials)} programs have undefined behaviour")
        return int(bool(faults))
    print(summary(trials))
    hardened = sum(trial.verdict is Verdict.HARDENED for trial in trials)
    return int(bool(faults) or 100 * hardened < options.target * len(trials))


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=_COMMAND, description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed (default: %(default)s)")
    parser.add_argument("--count", type=int, default=1, help="how many programs (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=1, help="how many at once (default: %(default)s)")
    parser.add_argument(
        "--time-limit", type=float, default=120, metavar="SECONDS", help="for each program (default: %(default)s)"
    )
    parser.add_argument("--plain", action="store_true", help="no hazards, and a policy that says all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the driver in DIR, and the rest in DIR/SEED")
    parser.add_argument("--target", type=float, default=0, help="percent to be fully hardened (default: %(default)s)")
    parser.add_argument("--no-emulator", action="store_true", help="do not run what this CPU cannot")
    parser.add_argument("--isa", choices=get_args(TargetName), help="the one target (default: avx512 and avx2 in turn)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sanitize", action="store_true", help="only check the programs for undefined behaviour")
    mode.add_argument("--reduce", action="store_true", help="print the seed's program, shrunk around its verdict")
    options = parser.parse_args(arguments)
    if options.count < 1 or options.seed < 0 or (options.reduce and options.count > 1):
        parser.error("--seed must not be negative, and --count must be at least 1, and 1 with --reduce")
    if options.jobs < 1 or not 0 < options.time_limit < 1e9:
        parser.error("--jobs and --time-limit must be positive")
    return options


def summary(trials: Sequence[Trial]) -> str:
    verdicts = Counter(trial.verdict for trial in trials)
    plain = sum(trial.verdict is Verdict.HARDENED and not trial.sites for trial in trials)
    partly = sum(trial.traced_in_part for trial in trials)
    lines = [f"Of the fully hardened, {plain} had no site once compiled, and {partly} were traced only in part."]
    lines.append("Fully hardened by build:")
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
    if across := sum(ACROSS_PAGES in trial.details for trial in trials):
        lines.append(f"Of those that leak, {across} do so {ACROSS_PAGES}.")
    lines += ["Verdicts:", *(f"{verdicts[v]:5} {verdicts[v] / len(trials):6.1%}  {v.value}" for v in Verdict)]
    return "\n".join(lines)


def _run(options: argparse.Namespace, judge: Judge, folder: Path) -> Iterator[Trial]:
    """Each worker lasts for the whole run, so it imports vectbin and fills its caches once."""
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork"), _start_worker)
    seeds = range(options.seed, options.seed + options.count)
    flags = " --plain" * options.plain + " --sanitize" * options.sanitize
    flags += f" --isa {options.isa}" if options.isa else ""
    try:
        futures = [pool.submit(_try, seed, options, judge, folder / str(seed)) for seed in seeds]
        for done, future in enumerate(as_completed(futures), 1):
            trial = future.result()
            if trial.verdict.is_fault:
                print(f"{trial}\n    {_COMMAND}{flags} --seed {trial.seed} --keep out", flush=True)
            if done % _PROGRESS == 0:
                print(f"{done} of {len(seeds)} done", file=sys.stderr)
            yield trial
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    os.environ[JOBS] = "0"  # the programs are too small to share out
    from vectbin.driver import pipeline  # noqa: F401


def _try(seed: int, options: argparse.Namespace, judge: Judge, folder: Path) -> Trial:
    program = generate(seed, options.plain)
    trial = attempt(seed, program, folder, judge, options.time_limit, options.sanitize, options.isa)
    if not options.keep:
        shutil.rmtree(folder, ignore_errors=True)
    return trial


def _reduced(options: argparse.Namespace, judge: Judge, scratch: Path, folder: Path) -> str:
    folders = (scratch / f"attempt{number}" for number in count())
    program = generate(options.seed, options.plain)

    def tried(source: str, place: Path) -> Trial:
        smaller = replace(program, source=source)
        return attempt(options.seed, smaller, place, judge, options.time_limit, target=options.isa)

    first = tried(program.source, next(folders))

    def keeps_fault(source: str) -> bool:
        trial = tried(source, next(folders))
        shares_reason = first.verdict is not Verdict.REMAINING or first.details[0] in trial.details
        return trial.verdict is first.verdict and shares_reason and trial.original.exists()

    if first.verdict in (Verdict.HARDENED, Verdict.NOT_RUN):
        raise GeneratorError(f"there is nothing to reduce: {first}")
    source = reduce(program.source, keeps_fault)
    return f"// {tried(source, folder / str(options.seed))}\n{source}"


if __name__ == "__main__":
    sys.exit(main())
