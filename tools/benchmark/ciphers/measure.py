"""Hardens each cipher in every way, checks the results, and times them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tools.benchmark.ciphers.limit import load_limit
from tools.benchmark.ciphers.results import Cipher, Results, Rivalry
from tools.benchmark.harness import Hardening, Harness, Subject, note
from tools.benchmark.variants import OLDER, ORIGINAL, VARIANTS
from tools.corpus import manifest
from tools.corpus.driver import answer_command, ask, digest_command
from tools.corpus.model import CorpusError, Target
from tools.corpus.prepare import policy_file
from tools.corpus.workspace import Workspace
from tools.native import run_native

_HERE = Path(__file__).parent
_WAYS = VARIANTS | OLDER
RIVALS = ("bearssl", "aes_big", "aes_ct64")


def select(targets: Mapping[str, Target], names: Sequence[str]) -> list[Target]:
    """A target for each cipher that `names` ask for. A cipher's known answers have a key, unlike a checksum's."""
    choices: dict[str, list[Target]] = {}
    for target in targets.values():
        for case in target.cases:
            if any(vector.key for vector in case.vectors):
                for name in (target.name, f"{target.name}:{case.name}"):
                    choices.setdefault(name, []).append(replace(target, cases=(case,)))
    for name in names:
        if name not in choices:
            manifest.select({choice: found[0] for choice, found in choices.items()}, name)
    return list(dict.fromkeys(cipher for name in names or choices for cipher in choices[name]))


def measure(harness: Harness, ciphers: Sequence[Target]) -> Results:
    workspace = harness.workspace
    for cipher in ciphers:
        workspace.driver(cipher)  # a missing package should show before the long work
    note(f"hardening {len(ciphers) * len(_WAYS)} files")
    hardened = harness.harden_all(
        {(cipher, way): hardening for cipher in ciphers for way, hardening in hardenings(workspace, cipher).items()}
    )
    rows, rivalry = [], None
    for cipher in ciphers:
        # A partly hardened file would flatter the figures.
        files = {way: hardened[cipher, way].file for way in _WAYS if not hardened[cipher, way].report.remaining}
        rows.append(measure_cipher(harness, cipher, files))
        if (cipher.name, cipher.cases[0].name) == RIVALS[:2]:
            rivalry = _rivalry(harness, cipher)
    return Results(rows, harness.time_of_line(), rivalry)


def hardenings(workspace: Workspace, cipher: Target) -> dict[str, Hardening]:
    original, policy = workspace.original(cipher), policy_file(workspace, cipher)
    return {
        way: Hardening(f"{cipher.name}:{cipher.cases[0].name}, {way}", original, {"policy": policy, **arguments})
        for way, arguments in _WAYS.items()
    }


def measure_cipher(harness: Harness, cipher: Target, files: Mapping[str, Path]) -> Cipher:
    (case,), original, driver = cipher.cases, harness.workspace.original(cipher), harness.workspace.driver(cipher)
    note(f"checking and timing {cipher.name}:{case.name}")
    harness.check(driver, original, files, [digest_command(case)])
    limit = None
    if "store" not in case.finds:
        (flow,) = ask(run_native, driver, original, [f"flow:{case.name}"]).values()
        limit = load_limit(flow)
    subjects = {variant: Subject(driver, file, case.name) for variant, file in {ORIGINAL: original, **files}.items()}
    growth = {variant: _added_bytes(file) for variant, file in files.items()}
    return Cipher(cipher.name, case.name, harness.time(subjects), growth, limit)


def _added_bytes(hardened: Path) -> int:
    """The copies of functions, with their constants."""
    with hardened.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".vectbin.text")
        return 0 if section is None else int(section["sh_size"])


def _rivalry(harness: Harness, cipher: Target) -> Rivalry:
    _, tables, by_hand = RIVALS
    note(f"timing {tables} against {by_hand}")
    # The hand-written code is analysed too; otherwise nothing could have changed it.
    (case,), original = cipher.cases, harness.workspace.original(cipher)
    both = replace(case, name="cbc", functions=(*case.functions, f"br_{by_hand}_cbcenc_run"))
    hardened = harness.harden(hardenings(harness.workspace, replace(cipher, cases=(both,)))["auto"])
    if hardened.report.remaining:
        raise CorpusError(f"sites remain in {tables} or {by_hand}")
    driver = harness.workspace.link_driver(_HERE / "cbc.c", [original])
    commands = [answer_command(replace(case, name=name), case.vectors[0]) for name in (tables, by_hand)]
    harness.check(driver, original, {"auto": hardened.file}, commands)
    subjects = {
        "hardened": Subject(driver, hardened.file, tables),
        "by_hand": Subject(driver, original, by_hand),
        "by_hand_in_hardened_file": Subject(driver, hardened.file, by_hand),
    }
    return Rivalry(**harness.time(subjects))
