"""libsodium under each instruction-level flag, checked against published vectors."""

import shutil
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from tools.benchmark import arguments
from tools.benchmark.harness import Hardening, Harness, OtherResults, Subject
from tools.benchmark.page import Goal, Page, number, table
from tools.corpus.workspace import LIBRARY_FOLDER
from vectbin.options import TARGETS

LIBRARY = LIBRARY_FOLDER / "libsodium.so.23"
FLAGS: dict[str, dict[str, Any]] = {
    "doit": {"doit": True},
    "doit-2022": {"doit": True, "doit_revision": 2022},
    "silent-stores": {"silent_stores": True},
    "comp-simp": {"comp_simp": True},
    "all": {"doit": True, "silent_stores": True, "comp_simp": True},
}
PRIMITIVES = {
    "ChaCha20": ("crypto_stream_chacha20_ietf_xor_ic", "arg1[:]", "arg5[0:32]"),
    "ChaCha20-Poly1305": ("crypto_aead_chacha20poly1305_ietf_encrypt", "arg2[:]", "arg8[0:32]"),
    "Ed25519": ("crypto_sign_ed25519_detached", "arg4[0:32]"),
    "Argon2id": ("crypto_pwhash_argon2id", "arg2[:]"),
    "AES-GCM": ("crypto_aead_aes256gcm_encrypt", "arg2[:]", "arg8[0:32]"),
}
"""The function of each, and its secrets."""
IMPLEMENTATIONS = ("reference", "selected")
"""libsodium's portable code, and what `sodium_init` picks for this CPU. Ed25519 and AES-GCM have only one."""
LIMITS = {("comp-simp", "Argon2id"): 15.7, ("comp-simp", "Ed25519"): 8.8, ("doit-2022", "ChaCha20"): 1.66}
"""On the slowdown of the reference code."""
HARDENING_LIMIT_S = 600


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--library", type=Path, default=LIBRARY, help="default: %(default)s")
    parser.add_argument("--flags", nargs="+", choices=FLAGS, default=list(FLAGS), help="default: all")
    parser.add_argument("--primitives", nargs="+", choices=PRIMITIVES, default=list(PRIMITIVES), help="default: all")
    parser.add_argument("--target", choices=TARGETS, default=TARGETS[0], help="default: %(default)s")
    parser.add_argument("--whole", action="store_true", help="harden the whole library, with its secrets inferred")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the hardened libraries")
    arguments.add_rounds(parser)


def run(options: Namespace, harness: Harness) -> bool:
    if options.target == "avx512":
        harness.require_avx512("choose another --target")
    original = harness.install("original", options.library)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with harness.page(f"libsodium for {options.target}") as page:
        page.add(["Time over the original's, of the portable code and of the code that `sodium_init` selects."])
        flags = dict.fromkeys(options.flags)
        return page.judge([goal for flag in flags for goal in _section(options, harness, page, original, flag)])


def slowdowns(harness: Harness, original: Path, hardened: Path, names: Sequence[str]) -> dict[tuple[str, str], float]:
    """For each primitive and implementation. Raises OtherResults."""
    driver = harness.workspace.link_driver(Path(__file__).with_name("primitives.c"), [original])
    stems = {(name, code): f"{code}_{name.lower().replace('-', '_')}" for name, code in product(names, IMPLEMENTATIONS)}
    commands = [f"answer:{stem}_{part}::" for stem in stems.values() for part in ("vector", "hash")]
    replies = harness.check(driver, original, {hardened.parent.name: hardened}, commands)
    for (name, _), stem in stems.items():
        if replies[f"answer:{stem}_vector::"] != "01":
            raise OtherResults(f"{original.name} fails the published vector of {name}")
    pairs = product(stems.values(), (original, hardened))
    times = harness.time({(stem, file): Subject(driver, file, f"{stem}_work") for stem, file in pairs})
    return {key: times[stem, hardened].best / times[stem, original].best for key, stem in stems.items()}


def _section(options: Namespace, harness: Harness, page: Page, original: Path, flag: str) -> list[Goal]:
    names = options.primitives
    named = [f"{function}:{place}" for function, *places in map(PRIMITIVES.__getitem__, names) for place in places]
    settings = {"secrets": [] if options.whole else named, "targets": [options.target], **FLAGS[flag]}
    hardened = harness.harden(Hardening(flag, original, settings))
    if options.keep:
        shutil.copy(hardened.file, options.keep / f"{flag}.{options.library.name}")
    report = hardened.report
    remaining = ", ".join(f"{count} {kind}" for kind, count in Counter(x.kind for x in report.remaining).items())
    page.add([f"## {flag}", "", f"{len(report.hardened)} sites hardened; remaining: {remaining or 0}."])
    if report.pruning:
        counts = ([str(value) for value in asdict(pruning).values()] for pruning in report.pruning)
        page.add(table([name.replace("_", " ").capitalize() for name in asdict(report.pruning[0])], counts, 1))
    ratios = slowdowns(harness, original, hardened.file, names)
    rows = ([name, *(number(ratios[name, code]) for code in IMPLEMENTATIONS)] for name in names)
    page.add(table(["Primitive", *IMPLEMENTATIONS], rows, 1))
    return [Goal(f"{flag}: seconds to harden", hardened.seconds, HARDENING_LIMIT_S)] + [
        Goal(f"{flag}: time of {name}'s reference code over the original's", ratios[name, "reference"], limit)
        for name in names
        if (limit := LIMITS.get((flag, name)))
    ]
