"""Hardens libsodium under each flag, checks it against published vectors, and prints each primitive's slowdown."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import vectbin
from tools.sodium_benchmark import primitives
from tools.sodium_benchmark.primitives import PRIMITIVES
from vectbin.errors import VectbinError
from vectbin.options import TARGETS

LIBRARY = Path("/usr/lib/x86_64-linux-gnu/libsodium.so.23")
FLAGS: dict[str, dict[str, Any]] = {
    "doit": {"doit": True},
    "doit-2022": {"doit": True, "doit_revision": 2022},
    "silent-stores": {"silent_stores": True},
    "comp-simp": {"comp_simp": True},
    "all": {"doit": True, "silent_stores": True, "comp_simp": True},
}
IMPLEMENTATIONS = ("reference", "selected")
"""libsodium's portable code, and what `sodium_init` picks for this CPU. Ed25519 and AES-GCM have only one."""
LIMITS = {("comp-simp", "Argon2id"): 15.7, ("comp-simp", "Ed25519"): 8.8, ("doit-2022", "ChaCha20"): 1.66}
"""On the slowdown of the reference code."""
HARDENING_LIMIT_S = 600
_ROUNDS = 3


class Wrong(Exception):
    """A build of the library crashed or gave a wrong answer."""


def measure(library: Path, implementation: str, names: Sequence[str]) -> dict[str, Any]:
    run = subprocess.run(
        [sys.executable, primitives.__file__, library, implementation, *names], capture_output=True, text=True
    )
    if run.returncode:
        raise Wrong(f"{library.name} ended with status {run.returncode} {run.stderr.strip()[-200:]}")
    results: dict[str, Any] = json.loads(run.stdout)
    if failed := [name for name, result in results.items() if not result["holds"]]:
        raise Wrong(f"{library.name} fails the published vector of {', '.join(failed)}")
    return results


def slowdowns(original: Path, hardened: Path, implementation: str, names: Sequence[str]) -> dict[str, float]:
    runs = [[measure(file, implementation, names) for file in (original, hardened)] for _ in range(_ROUNDS)]
    if differ := [name for name in names if len({side[name]["digest"] for run in runs for side in run}) > 1]:
        raise Wrong(f"{hardened.name} computes something else for {', '.join(differ)}")
    return {x: min(new[x]["seconds"] for _, new in runs) / min(old[x]["seconds"] for old, _ in runs) for x in names}


def benchmark(library: Path, flag: str, names: Sequence[str], target: str, folder: Path, whole: bool) -> bool:
    """Print one flag's results, and return whether they are within the limits."""
    hardened, start = folder / f"{flag}.{library.name}", time.monotonic()
    secrets = [secret for name in names for secret in PRIMITIVES[name].secrets if not whole]
    report = vectbin.harden(library, hardened, secrets=secrets, targets=[target], **FLAGS[flag])
    seconds = time.monotonic() - start
    remaining = Counter(site.kind for site in report.remaining)
    print(f"\n## {flag}\n\n{len(report.hardened)} sites hardened in {seconds:.0f} s; remaining: {dict(remaining) or 0}")
    print(*(f"{pruning}" for pruning in report.pruning), sep="\n")
    found = [slowdowns(library, hardened, implementation, names) for implementation in IMPLEMENTATIONS]
    print(f"\n| Primitive | {' | '.join(IMPLEMENTATIONS)} | Limit |\n|---|---|---|---|")
    missed = {name for name in names if found[0][name] > LIMITS.get((flag, name), float("inf"))}
    for name in names:
        verdict = f"{LIMITS[flag, name]}: {'missed' if name in missed else 'met'}" if (flag, name) in LIMITS else ""
        print(f"| {name} | {' | '.join(f'{times[name]:.2f}' for times in found)} | {verdict} |", flush=True)
    return not missed and seconds < HARDENING_LIMIT_S


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sodium_benchmark", description=__doc__)
    parser.add_argument("--library", type=Path, default=LIBRARY)
    parser.add_argument("--flags", nargs="+", choices=FLAGS, default=list(FLAGS))
    parser.add_argument("--primitives", nargs="+", choices=PRIMITIVES, default=list(PRIMITIVES))
    parser.add_argument("--target", choices=TARGETS, default=TARGETS[0])
    parser.add_argument("--whole", action="store_true", help="harden the whole library, with its secrets inferred")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the hardened libraries")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        try:
            rest = (options.primitives, options.target, folder, options.whole)
            met = [benchmark(options.library, flag, *rest) for flag in options.flags]
        except (Wrong, VectbinError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
