"""Hardens each cipher in every way, checks the results, and times them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tools.benchmark.bench import OLDER, ORIGINAL, VARIANTS, Bench, Subject, added_bytes
from tools.benchmark.command import each, note
from tools.benchmark.limit import load_limit
from tools.benchmark.results import Cipher, Results, Rivalry
from tools.corpus import manifest
from tools.corpus.driver import answer_command, ask, digest_command
from tools.corpus.harden import harden_target
from tools.corpus.model import CorpusError, Target
from tools.corpus.workspace import Workspace
from tools.native import run_native

_HERE = Path(__file__).parent
_WAYS = VARIANTS | OLDER
_SWEPT_LINES = 256
_RIVALS = ("bearssl", "aes_big", "aes_ct64")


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


def measure(bench: Bench, workspace: Workspace, ciphers: Sequence[Target], rounds: int, jobs: int) -> Results:
    for cipher in ciphers:
        workspace.driver(cipher)  # a missing package should show before the long work
    note(f"hardening {len(ciphers) * len(_WAYS)} files")
    work = [(cipher, variant) for cipher in ciphers for variant in _WAYS]
    hardened = dict(zip(work, each(partial(_harden, workspace), work, jobs), strict=True))
    rows, rivalry = [], None
    for cipher in ciphers:
        files = {variant: file for variant in _WAYS if (file := hardened[cipher, variant])}
        rows.append(_cipher(bench, workspace, cipher, files, rounds))
        if (cipher.name, cipher.cases[0].name) == _RIVALS[:2]:
            rivalry = _rivalry(bench, workspace, cipher, rounds)
    sweep = (workspace.link_driver(_HERE / "lines.c"), None, f"lines_{_SWEPT_LINES}")
    return Results(bench.name, rows, bench.time({"": sweep}, rounds)[""].best / _SWEPT_LINES, rivalry)


def check(bench: Bench, driver: Path, original: Path, files: Mapping[str, Path], commands: Sequence[str]) -> None:
    """A wrong file's time is of no interest."""
    expected = ask(run_native, driver, original, commands)
    for variant, file in files.items():
        for command, reply in ask(bench.run, driver, file, commands).items():
            if reply != expected[command]:
                subject = command.split(":")[1]
                raise CorpusError(f"{subject} in {original.name} gives other outputs under '{variant}'")


def _harden(workspace: Workspace, job: tuple[Target, str]) -> Path | None:
    """None if sites remain, since a partly hardened file would flatter the figures."""
    cipher, variant = job
    label = f"{cipher.name}:{cipher.cases[0].name}"
    # The name gives the file a folder of its own. It has no colon, at which the loader would split the path.
    apart = replace(cipher, name="-".join([cipher.name, cipher.cases[0].name, *variant.replace(",", "").split()]))
    remaining = harden_target(workspace, apart, _WAYS[variant]).remaining
    note(f"  {label}, {variant}" + (f": {len(remaining)} sites remain: {remaining[0].reason}" if remaining else ""))
    return None if remaining else workspace.hardened_path(apart)


def _cipher(bench: Bench, workspace: Workspace, cipher: Target, files: Mapping[str, Path], rounds: int) -> Cipher:
    (case,), original, driver = cipher.cases, workspace.original(cipher), workspace.driver(cipher)
    note(f"checking and timing {cipher.name}:{case.name}")
    check(bench, driver, original, files, [digest_command(case)])
    limit = None
    if "store" not in case.finds:
        (flow,) = ask(run_native, driver, original, [f"flow:{case.name}"]).values()
        limit = load_limit(flow)
    subjects = {variant: (driver, file, case.name) for variant, file in {ORIGINAL: original, **files}.items()}
    growth = {variant: added_bytes(file) for variant, file in files.items()}
    return Cipher(cipher.name, case.name, bench.time(subjects, rounds), growth, limit)


def _rivalry(bench: Bench, workspace: Workspace, cipher: Target, rounds: int) -> Rivalry:
    _, tables, by_hand = _RIVALS
    note(f"timing {tables} against {by_hand}")
    # The hand-written code is analysed too; otherwise nothing could have changed it.
    (case,) = cipher.cases
    both = replace(case, name="cbc", functions=(*case.functions, f"br_{by_hand}_cbcenc_run"))
    hardened, original = _harden(workspace, (replace(cipher, cases=(both,)), "auto")), workspace.original(cipher)
    if hardened is None:
        raise CorpusError(f"sites remain in {tables} or {by_hand}")
    driver = workspace.link_driver(_HERE / "cbc.c", [original])
    commands = [answer_command(replace(case, name=name), case.vectors[0]) for name in (tables, by_hand)]
    check(bench, driver, original, {"auto": hardened}, commands)
    subjects: dict[str, Subject] = {
        "hardened": (driver, hardened, tables),
        "by_hand": (driver, original, by_hand),
        "by_hand_in_hardened_file": (driver, hardened, by_hand),
    }
    return Rivalry(**bench.time(subjects, rounds))
