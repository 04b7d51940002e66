"""The corpus's ciphers under the avx2 target, with AES-NI and without it. It needs no AVX-512."""

from argparse import ArgumentParser, Namespace
from typing import NamedTuple

from tools.benchmark import arguments
from tools.benchmark.ciphers import measure, modes
from tools.benchmark.ciphers.results import Cipher, Results
from tools.benchmark.harness import Hardened, Harness
from tools.benchmark.page import Goal, number, table
from tools.benchmark.variants import ORIGINAL
from tools.corpus import manifest
from tools.corpus.model import Target
from vectbin.emit import descriptor

_TARGET, _SWEEPING = "avx2", "avx2 without AES-NI"
_HEADER = ["Library", "Cipher", "Original (ns)", _TARGET, "Without AES-NI", "Load limit", "Computed", "Added KiB"]
_AES = ("aes_big", "rijndael", "aes")
"""The corpus's names for AES by word tables."""


class Row(NamedTuple):
    cipher: Cipher
    computed: float
    """The share of its lookups that need no table."""


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_ciphers(parser)
    arguments.add_rounds(parser)
    arguments.add_jobs(parser)


def run(options: Namespace, harness: Harness) -> bool:
    ciphers = list(map(modes.with_modes, measure.select(manifest.load(), options.ciphers)))
    with harness.page("Ciphers hardened for AVX2") as page:
        plain = {x: measure.hardenings(harness.workspace, x)[_TARGET] for x in ciphers}
        files = harness.harden_all({x: modes.following_pointers(harness, x, each) for x, each in plain.items()})
        rows = [_row(harness, cipher, hardened) for cipher, hardened in files.items()]
        results = Results([row.cipher for row in rows], harness.time_of_line(_TARGET), None)
        page.add(
            [
                "Time to encrypt one block with a warm cache, over the original's. The load limit is what it takes",
                f"only to read the tables of each dependent step, at {results.line_ns:.2f} ns a line.",
                "`Computed` is the share of the lookups that read no table.",
                "The mean leaves out ciphers with secret stores.",
            ]
        )
        sweeping = results.over_tables(lambda cipher: cipher.ratio(_SWEEPING) or cipher.ratio(_TARGET))
        means = ["Geometric mean", "", "", number(results.mean(_TARGET)), number(sweeping)]
        page.add(table(_HEADER, [*(_cells(results, row) for row in rows), means], 2))
        whole = {cipher: x.file for cipher, x in files.items() if not x.report.remaining}
        uses = {(x.name, x.cases[0].name): modes.measure(harness, x, whole[x]) if x in whole else {} for x in files}
        page.add(modes.section(uses))
        for cipher in (cipher for cipher in whole if (cipher.name, cipher.cases[0].name) == measure.RIVALS[:2]):
            page.add(modes.against_hand_written(harness, cipher, whole[cipher]))
        return page.judge([*goals(results), *modes.goals(uses)])


def goals(results: Results) -> list[Goal]:
    """Those that the chosen ciphers bear on."""
    if not any(cipher.limit for cipher in results.ciphers):
        return []
    aes = Results([cipher for cipher in results.ciphers if cipher.name in _AES], results.line_ns, None)
    return [
        Goal("Time over the original's, geometric mean", results.mean(_TARGET), 4.5),
        Goal("Time over the original's, worst cipher", results.over_tables(lambda x: x.ratio(_TARGET), max), 14),
        *[Goal("Time over the original's, table AES, geometric mean", aes.mean(_TARGET), 1.3)] * bool(aes.ciphers),
    ]


def _row(harness: Harness, cipher: Target, hardened: Hardened) -> Row:
    # A partly hardened file would flatter the figures.
    files, data = {} if hardened.report.remaining else {_TARGET: hardened.file}, hardened.file.read_bytes()
    if files and descriptor.uses_aes(data, "avx2"):
        files[_SWEEPING] = hardened.file.parent / "sweeping" / hardened.file.name
        files[_SWEEPING].parent.mkdir()
        files[_SWEEPING].write_bytes(descriptor.limited(data, "avx2", aes=False))
    loads = [site.strategy == "computed" for site in hardened.report.sites if site.kind == "load"]
    return Row(measure.measure_cipher(harness, cipher, files), sum(loads) / max(len(loads), 1))


def _cells(results: Results, row: Row) -> list[str]:
    cipher = row.cipher
    ratios = map(number, (cipher.ratio(_TARGET), cipher.ratio(_SWEEPING), results.floor(cipher)))
    size = f"{cipher.added_bytes[_TARGET] / 1024:.0f}" if cipher.added_bytes else "-"
    return [cipher.library, cipher.name, f"{cipher.timings[ORIGINAL].best:.1f}", *ratios, f"{row.computed:.0%}", size]
