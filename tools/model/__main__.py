"""Prints the modelled slowdown of the corpus ciphers. It is an estimate: tools.benchmark measures."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.corpus import manifest
from tools.corpus.model import Installed
from tools.corpus.workspace import Workspace
from tools.model.machines import MACHINES
from tools.model.pipeline import cycles
from tools.model.traces import traces


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.model", description=__doc__)
    parser.add_argument("names", nargs="+", metavar="LIBRARY[/CIPHER]", help="as in corpus/manifest.toml")
    names = parser.parse_args(arguments).names
    cases = {
        f"{t.name}/{c.name}": (t, c)
        for t in manifest.load().values()
        if isinstance(t.origin, Installed)
        for c in t.cases
    }
    chosen = []
    for name in names:
        matches = [key for key in cases if name in (key, cases[key][0].name)]
        if not matches:
            parser.error(f"the manifest has no library or cipher {name}")
        chosen += matches
    print("| Modelled slowdown |", " | ".join(machine.name for machine in MACHINES), "|")
    print("|---" * (len(MACHINES) + 1) + "|")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for key in chosen:
            original, hardened = traces(Workspace(Path(folder)), *cases[key])
            rows.append([cycles(hardened, machine) / cycles(original, machine) for machine in MACHINES])
            _print_row(key, rows[-1])
    _print_row("geometric mean", [statistics.geometric_mean(column) for column in zip(*rows, strict=True)])
    return 0


def _print_row(name: str, ratios: Sequence[float]) -> None:
    print(f"| {name} |", " | ".join(f"{ratio:.1f}" for ratio in ratios), "|", flush=True)


if __name__ == "__main__":
    sys.exit(main())
