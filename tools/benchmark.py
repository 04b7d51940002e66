"""Times the manifest's ciphers, original against hardened, and prints a Markdown table."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tools import cpu
from tools.corpus import manifest
from tools.corpus.driver import ask, digest_command
from tools.corpus.harden import harden_target
from tools.corpus.model import CorpusError, Target
from tools.corpus.workspace import Workspace
from vectbin.errors import VectbinError


@dataclass(frozen=True)
class Timing:
    library: str
    cipher: str
    original_ns: float
    hardened_ns: float

    @property
    def ratio(self) -> float:
        return self.hardened_ns / self.original_ns


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument("targets", nargs="*", help="libraries of the manifest; default: all that have ciphers")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each file gets (default: %(default)s)")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        targets = _with_ciphers(manifest.load(), options.targets)
        if not cpu.has_avx512():
            raise CorpusError(f"{cpu.name()} lacks AVX-512, and times from an emulator would mean nothing")
        # Cores can differ in speed, so both files get the same one.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        with tempfile.TemporaryDirectory() as folder:
            workspace = Workspace(Path(folder))
            timings = [timing for target in targets for timing in _measure(workspace, target, options.rounds)]
    except (CorpusError, VectbinError) as error:
        print(f"benchmark: {error}", file=sys.stderr)
        return 2
    print(markdown(cpu.name(), timings))
    return 0


def markdown(processor: str, timings: Sequence[Timing]) -> str:
    return "\n".join(
        [
            f"Time to encrypt one block, with a warm cache, on {processor}.",
            "",
            "| Library | Cipher | Original (ns) | Hardened (ns) | Ratio |",
            "|---|---|--:|--:|--:|",
            *(
                f"| {t.library} | {t.cipher} | {t.original_ns:.1f} | {t.hardened_ns:.1f} | {t.ratio:.2f} |"
                for t in timings
            ),
            f"| Geometric mean | | | | {statistics.geometric_mean(t.ratio for t in timings):.2f} |",
        ]
    )


def _with_ciphers(targets: Mapping[str, Target], names: Sequence[str]) -> list[Target]:
    """A cipher is a case whose known answers have a key, which leaves out checksums."""
    ciphers = {}
    for name, target in targets.items():
        if cases := tuple(case for case in target.cases if any(vector.key for vector in case.vectors)):
            ciphers[name] = replace(target, cases=cases)
    return [manifest.select(ciphers, name) for name in names or ciphers]


def _measure(workspace: Workspace, target: Target, rounds: int) -> Iterator[Timing]:
    print(f"hardening and timing {target.name}", file=sys.stderr)
    original, hardened, driver = workspace.original(target), workspace.hardened_path(target), workspace.driver(target)
    # A file that is wrong or only partly hardened would flatter the figures.
    if harden_target(workspace, target).remaining:
        raise CorpusError(f"sites remain in {target.name}")
    digests = [digest_command(case) for case in target.cases]
    if ask(_run, driver, original, digests) != ask(_run, driver, hardened, digests):
        raise CorpusError(f"the hardened {target.name} gives other outputs than the original")
    for case in target.cases:
        command = f"time:{case.name}"
        # Taking turns exposes both files to the same drift in clock speed and load.
        turns = [
            [float(ask(_run, driver, file, [command])[command]) for file in (original, hardened)] for _ in range(rounds)
        ]
        yield Timing(target.name, case.name, min(turn[0] for turn in turns), min(turn[1] for turn in turns))


def _run(argv: Sequence[str | Path], env: Mapping[str, str], files: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, env=env, capture_output=True, text=True)


if __name__ == "__main__":
    sys.exit(main())
