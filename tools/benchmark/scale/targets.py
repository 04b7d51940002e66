"""What hardening for the default two targets costs, against the first of them alone."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark.arguments import add_rounds
from tools.benchmark.harness import Harness
from tools.benchmark.page import Goal, table
from tools.benchmark.scale.files import measure
from tools.corpus.workspace import LIBRARY_FOLDER
from vectbin.support import workers

JOBS = {
    "BearSSL, AES": ("libbearssl.so.0", "br_aes_big_cbcenc_init", "br_aes_big_cbcenc_run"),
    "Nettle, Twofish": ("libnettle.so.8", "nettle_twofish_set_key", "nettle_twofish_encrypt"),
    "LibTomCrypt, CAST5": ("libtomcrypt.so.1", "cast5_setup", "cast5_ecb_encrypt", "cast5_ecb_decrypt"),
    "Nettle, whole": ("libnettle.so.8",),
}
"""A library, and the functions to harden if not all."""
_HEADER = ("Job", "One, wall s", "Two, wall s", "One, CPU s", "Two, CPU s", "CPU ratio")
_MOST = 1.3


def add_arguments(parser: ArgumentParser) -> None:
    add_rounds(parser, 3)


def run(options: Namespace, harness: Harness) -> bool:
    times = {
        name: _best_times(LIBRARY_FOLDER / library, functions, harness) for name, (library, *functions) in JOBS.items()
    }
    with harness.page("Two targets against one") as page:
        page.add([f"With {workers.jobs()} workers."])
        page.add(table(_HEADER, ([name, *(f"{x:.2f}" for x in (*t, t[3] / t[2]))] for name, t in times.items()), 1))
        return page.judge([Goal(f"{name}: wall time, two over one", t[1] / t[0], _MOST) for name, t in times.items()])


def _best_times(library: Path, functions: Sequence[str], harness: Harness) -> list[float]:
    """In the order of the table's columns."""
    output, named = harness.workspace.folder / library.name, [f"--function={name}" for name in functions]
    rounds = []
    for _ in range(harness.rounds):
        one, two = (measure(library, output, [*named, *target]) for target in (["--target=avx512"], []))
        rounds.append((one.wall_seconds, two.wall_seconds, one.cpu_seconds, two.cpu_seconds))
    return [min(column) for column in zip(*rounds, strict=True)]
