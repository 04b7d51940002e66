"""Measures whole-file runs. Status 1 means that a target was missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from tools import cpu
from tools.corpus.model import CorpusError
from tools.scale import growth, ordinary
from vectbin.errors import VectbinError
from vectbin.support import workers

_FOLDER = Path("/usr/lib/x86_64-linux-gnu")
_LIBRARIES = ("libnettle.so.8", "libbearssl.so.0", "libmbedcrypto.so.7", "libtomcrypt.so.1", ordinary.NAME)
_COPIES = (1, 3, 10)
_LINEAR = 1.5
"""The most by which the cost of a KB may grow from the smallest file to the largest."""


def files(arguments: argparse.Namespace, folder: Path) -> bool:
    output = arguments.output or folder
    output.mkdir(parents=True, exist_ok=True)
    options = [f"--{name}={value}" for name in ("target", "policy") if (value := getattr(arguments, name))]
    print(growth.HEADING)
    for file in arguments.files:
        print(growth.measure(file, output / file.name, options), flush=True)
    return True


def copies(arguments: argparse.Namespace, folder: Path) -> bool:
    print(growth.HEADING)
    costs = []
    for count in _COPIES:
        costs.append(growth.measure(growth.replicate(arguments.archive, count, folder), folder / "hardened.so"))
        print(costs[-1], flush=True)
    small, large = costs[0], costs[-1]
    size, time = large.code_bytes / small.code_bytes, large.cpu_seconds / small.cpu_seconds
    memory = large.peak_bytes / small.peak_bytes
    print(f"\n{size:.1f} times the code takes {time:.1f} times the CPU time and {memory:.1f} times the memory.")
    return max(time, memory) <= _LINEAR * size


def work(arguments: argparse.Namespace, folder: Path) -> bool:
    comparison = ordinary.Comparison(arguments.hardened, folder)
    count, failed = comparison.differences()
    print(f"{count - len(failed)} of {count} openssl commands give the original's results.", *failed, sep="\n")
    holds = not failed
    print("\n| Cipher | Original | Hardened |\n|---|---|---|")
    for name, *verdicts in comparison.traces():
        words = (f"{one.first} at {one.offset:#x}" if one.leaks else "clean" for one in verdicts)
        print(f"| {name} | {' | '.join(words)} |", flush=True)
        holds &= not verdicts[1].leaks
    print("\n| Work | Original, ms | Hardened, ms | Ratio |\n|---|--:|--:|--:|")
    for name, before, after in comparison.times():
        print(f"| {name} | {1000 * before:.2f} | {1000 * after:.2f} | {after / before:.2f} |", flush=True)
        holds &= after <= ordinary.TARGET * before
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.scale", description=__doc__)
    commands = parser.add_subparsers(required=True)
    each = commands.add_parser("files", help="time and memory for each file; by default, five of Debian's libraries")
    each.add_argument("files", nargs="*", type=Path, default=[_FOLDER / name for name in _LIBRARIES])
    each.add_argument("--output", type=Path, help="a folder in which to keep the hardened files")
    each.add_argument("--target", help="passed on to vectbin")
    each.add_argument("--policy", type=Path, help="passed on to vectbin")
    each.set_defaults(command=files)
    same = commands.add_parser("copies", help="the same for 1, 3 and 10 copies of a static library, linked as one")
    same.add_argument("archive", nargs="?", type=Path, default=_FOLDER / "libz.a")
    same.set_defaults(command=copies)
    used = commands.add_parser("work", help="results, traces and speed of openssl with a hardened libcrypto")
    used.add_argument("hardened", type=Path)
    used.set_defaults(command=work)
    arguments = parser.parse_args()
    try:
        print(f"{cpu.name()}, {workers.jobs()} workers\n")
        with tempfile.TemporaryDirectory() as folder:
            return int(not arguments.command(arguments, Path(folder)))
    except (CorpusError, VectbinError, OSError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
