"""How long `--command` takes: to harden a cipher of libcrypto from one line, and to learn from a run of one second."""

import shlex
import subprocess
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import vectbin
from tools.benchmark.harness import Harness
from tools.benchmark.page import Goal, table
from tools.benchmark.scale.files import measure
from tools.corpus.workspace import LIBRARY_FOLDER

_LIBRARY = LIBRARY_FOLDER / "libcrypto.so.3"
_SECRET = "EVP_EncryptInit_ex2:arg2[:]"
_RUNS = {"One key, 16 KiB a call": (1 << 14, 0), "One key, 16 bytes a call": (16, 0), "A key for each call": (16, 1)}
"""The bytes that each call encrypts, and whether it sets a key first."""
_MOST_TO_HARDEN, _MOST_TO_LEARN = 120, 60
_TRIAL_BYTES = 1 << 22


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--cipher", default="ARIA-128-CTR", help="as OpenSSL names it (default: %(default)s)")


def run(options: Namespace, harness: Harness) -> bool:
    folder = harness.workspace.folder
    client = folder / "client"
    subprocess.run(["gcc", "-O2", Path(__file__).with_name("client.c"), "-lcrypto", "-o", client], check=True)
    command = shlex.join([str(client), options.cipher, "8", "32", "1"])
    cost = measure(_LIBRARY, folder / _LIBRARY.name, [f"--secret={_SECRET}", f"--command={command}"])
    runs = {name: _learning([str(client), options.cipher], *how) for name, how in _RUNS.items()}
    with harness.page("Learning from a command") as page:
        page.add([f"The client encrypts with {options.cipher}, and the secret is `{_SECRET}`."])
        figures = [f"{cost.wall_seconds:.1f}", f"{cost.cpu_seconds:.1f}", str(cost.hardened), str(cost.remaining)]
        page.add(table(("Job", "Wall s", "CPU s", "Hardened", "Remaining"), [["`harden`, two targets", *figures]], 1))
        rows = (
            [name, str(calls), f"{native:.2f}", f"{learned:.1f}", str(unseen)]
            for name, (calls, native, learned, unseen) in runs.items()
        )
        page.add(table(("Command", "Calls", "Native s", "`policy --command` s", "`unseen` lines"), rows, 1))
        goals = [
            Goal("harden: seconds", cost.wall_seconds, _MOST_TO_HARDEN),
            Goal("harden: sites left", cost.remaining, 0),
        ]
        return page.judge(goals + [Goal(f"{name}: seconds", x[2], _MOST_TO_LEARN) for name, x in runs.items()])


def _learning(client: list[str], size: int, rekeys: int) -> tuple[int, float, float, int]:
    """The calls that take a second of CPU time, their native time, that of learning, and the unseen functions."""

    def words(calls: int) -> list[str]:
        return [*client, str(calls), str(size), str(rekeys)]

    def native(calls: int) -> float:
        return float(subprocess.run(words(calls), capture_output=True, check=True).stderr)

    trial = _TRIAL_BYTES // size
    calls = round(trial / native(trial))
    start = time.monotonic()
    text = vectbin.infer_policy(_LIBRARY, secrets=[_SECRET], commands=[words(calls)], time_limit=20 * _MOST_TO_LEARN)
    seconds = time.monotonic() - start
    return calls, native(calls), seconds, text.count('"unseen ')
