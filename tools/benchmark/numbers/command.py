"""Big numbers of a secret length, by adaptive clones, checked against the originals on edge cases and random ones."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from tools.benchmark import arguments
from tools.benchmark.harness import Hardening, Harness, Subject
from tools.benchmark.page import Goal, number, table
from tools.corpus.model import CorpusError
from tools.corpus.workspace import LIBRARY_FOLDER


class Library(NamedTuple):
    package: str
    file: str
    secrets: tuple[str, ...]
    """The first is in the function that is timed."""
    bits: tuple[str, ...]
    learns: bool = False
    """Whether a command is given, to keep the analysis short."""


LIBRARIES = {
    "tfm": Library("libtfm-dev", "libtfm.so", ("fp_exptmod:arg1[0:256]", "fp_mulmod:arg0[0:256]"), ("256", "2048")),
    "wolfssl": Library("libwolfssl-dev", "libwolfssl.so", ("wc_ecc_mulmod:arg0[40:72]",), ("256",), True),
    "tommath": Library("libtommath-dev", "libtommath.so", ("mp_exptmod:arg1[16]->[:]",), ("256", "2048"), True),
}
ON_STACK, STACK_LIMIT, HEAP_LIMIT, HARDENING_LIMIT_S = ("tfm", "wolfssl"), 6, 12.7, 300


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES), help="default: all")
    arguments.add_rounds(parser)


def run(options: Namespace, harness: Harness) -> bool:
    rows, goals, ratios = [], [], dict[str, float]()
    with harness.page("Big numbers") as page:
        for name in dict.fromkeys(options.libraries):
            library = LIBRARIES[name]
            if not (LIBRARY_FOLDER / library.file).exists():
                raise CorpusError(f"{name} needs the Debian package {library.package}")
            original = harness.install(f"original-{name}", LIBRARY_FOLDER / library.file)
            driver = harness.workspace.link_driver(Path(__file__).with_name(f"{name}.c"), [original])
            commands = [[str(driver), "answer:256::"]] * library.learns
            settings = {"secrets": library.secrets, "targets": ["avx2"], "commands": commands, "adaptive": "auto"}
            hardened = harness.harden(Hardening(name, original, settings))
            slowdowns = _slowdowns(harness, driver, library.bits, original, hardened.file)
            function, growth = (
                library.secrets[0].partition(":")[0],
                hardened.file.stat().st_size - original.stat().st_size,
            )
            rows.append([f"`{function}`", f"{hardened.seconds:.0f}", str(growth >> 10), *map(number, slowdowns)])
            goals.append(Goal(f"{name}: seconds to harden", hardened.seconds, HARDENING_LIMIT_S))
            ratios[name] = slowdowns[0]
        page.add(["Time over the original's for `avx2` and `--adaptive auto`, after a warm-up. All sites remain."])
        page.add(table(["Function", "Seconds to harden", "KiB added", "256 bits", "2048 bits"], rows, 1))
        if ratios.keys() >= set(ON_STACK):
            mean = geometric_mean(ratios[name] for name in ON_STACK)
            goals.append(Goal("tfm and wolfssl at 256 bits, geometric mean", mean, STACK_LIMIT))
        goals += [Goal(f"{name} at 256 bits", x, HEAP_LIMIT) for name, x in ratios.items() if name not in ON_STACK]
        return page.judge(goals)


def _slowdowns(harness: Harness, driver: Path, sizes: Sequence[str], original: Path, hardened: Path) -> list[float]:
    """Raises OtherResults."""
    harness.check(driver, original, {"adaptive": hardened}, ["answer:check::"])
    times = harness.time({(bits, file): Subject(driver, file, bits) for bits in sizes for file in (original, hardened)})
    return [times[bits, hardened].best / times[bits, original].best for bits in sizes]
