"""A Python wheel's ciphers and bcrypt, and a wholly hardened library that has no secret. It needs no AVX-512."""

import shutil
import sys
import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from tools.benchmark import arguments
from tools.benchmark.harness import Hardening, Harness, OtherResults
from tools.benchmark.page import Goal, number, table
from tools.benchmark.timing import interleave
from tools.benchmark.variants import ORIGINAL
from tools.corpus.model import CorpusError
from tools.corpus.workspace import LIBRARY_FOLDER
from tools.native import run_native

_WORKLOADS = Path(__file__).with_name("workloads.py")
_MODES = ("key", "16 B", "ECB", "CBC", "CBC decryption", "CTR")
_MEMBERS = {
    "_raw_aes": ("AES", [f"AES {mode}" for mode in _MODES]),
    "_raw_blowfish": ("Blowfish", [f"Blowfish {mode}" for mode in _MODES]),
    "_raw_cast": ("CAST", [f"CAST {mode}" for mode in _MODES]),
    "_raw_eksblowfish": ("EKSBlowfish", ["bcrypt"]),
}
"""PyCryptodome's modules, each with the prefix of its exports and its workloads."""
_DECODER = "libbrotlidec.so.1"

Row = tuple[str, int, float, float]
"""A workload, the sites that remain in its file, and the original's and the hardened file's time in ns."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("wheel", type=Path, help="PyCryptodome's, as from `pip download pycryptodome==3.23.0`")
    arguments.add_rounds(parser)


def run(options: Namespace, harness: Harness) -> bool:
    with harness.page("Applications hardened for AVX2") as page:
        rows = [*_wheel(harness, options.wheel), *_without_secrets(harness)]
        page.add(
            [
                "The ciphers are PyCryptodome's, called from Python with only the key named. Modes take 16 KiB, AES",
                "has `use_aesni=False`, and bcrypt has a cost of 5. Brotli's decoder is hardened with no option but",
                "the target, so that its input counts as secret, and unpacks 64 KiB of Python source.",
            ]
        )
        cells = (
            [name, str(left), f"{before / 1000:,.1f}", number(after / before)] for name, left, before, after in rows
        )
        page.add(table(["Workload", "Sites remaining", "Original (µs)", "Time over the original's"], cells, 1))
        return page.judge(goals(rows))


def goals(rows: Sequence[Row]) -> list[Goal]:
    ratio = next((after / before for name, left, before, after in rows if name == "bcrypt" and not left), None)
    return [Goal("Time over the original's, bcrypt", ratio, 10)]


def compare(harness: Harness, name: str, before: Mapping[str, str], after: Mapping[str, str]) -> tuple[float, float]:
    """The times of a workload under two environments. Raises OtherResults."""
    results = set()

    def once(env: Mapping[str, str]) -> float:
        done = run_native([sys.executable, _WORKLOADS, name], env=env)
        if done.returncode:
            raise CorpusError(f"the workload {name} ended with status {done.returncode}\n{done.stderr}")
        digest, nanoseconds = done.stdout.split()
        results.add(digest)
        if len(results) > 1:
            raise OtherResults(f"the workload {name} gives other outputs once hardened")
        return float(nanoseconds)

    times = interleave({ORIGINAL: partial(once, before), "hardened": partial(once, after)}, harness.rounds)
    return times[ORIGINAL].best, times["hardened"].best


def _wheel(harness: Harness, wheel: Path) -> Iterator[Row]:
    before, after = (harness.workspace.folder / name for name in ("wheel", "hardened wheel"))
    try:
        with zipfile.ZipFile(wheel) as archive:
            for folder in (before, after):
                archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise CorpusError(f"{wheel}: {error}") from None
    for module, (prefix, names) in _MEMBERS.items():
        member = Path("Crypto", "Cipher", f"{module}.abi3.so")
        options = {"secrets": [f"{prefix}_start_operation:arg0[:]"], "targets": ["avx2"]}
        hardened = harness.harden(Hardening(module, before / member, options))
        shutil.copyfile(hardened.file, after / member)
        for name in names:
            times = compare(harness, name, {"PYTHONPATH": str(before)}, {"PYTHONPATH": str(after)})
            yield name, len(hardened.report.remaining), *times


def _without_secrets(harness: Harness) -> Iterator[Row]:
    hardened = harness.harden(Hardening("brotli", LIBRARY_FOLDER / _DECODER, {"targets": ["avx2"]}))
    times = compare(harness, "brotli", {}, {"LD_LIBRARY_PATH": str(hardened.file.parent)})
    yield "brotli", len(hardened.report.remaining), *times
