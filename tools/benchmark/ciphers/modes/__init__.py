"""What users call: key set-up, both directions, and short and long messages through each library's own modes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tools.benchmark.ciphers.measure import RIVALS
from tools.benchmark.harness import Hardening, Harness, Subject
from tools.benchmark.page import Goal, number, table
from tools.benchmark.timing import Timing
from tools.benchmark.variants import ORIGINAL
from tools.corpus.driver import answer_command
from tools.corpus.model import Target, Vector
from tools.native import run_native

USES = {
    "key": "Key set-up",
    "encrypt": "Encrypt 16 B",
    "decrypt": "Decrypt 16 B",
    "ecb": "ECB",
    "cbc": "CBC",
    "cbcdec": "CBC decryption",
    "ctr": "CTR or stream",
}
_PARALLEL = ("ecb", "cbcdec", "ctr")
_UNSTRUCTURED = ("blowfish", "cast", "cast5", "cast128")
_LOOPS = {
    ("mbedtls", "blowfish"): "mbedtls_blowfish_crypt_cbc",
    ("openssl", "blowfish"): "BF_cbc_encrypt",
    ("openssl", "camellia"): "Camellia_cbc_encrypt",
    ("openssl", "cast"): "CAST_cbc_encrypt",
}
"""The modes that call their cipher directly, which a user would name too."""
_THROUGH_POINTERS = {"tomcrypt": ("ecb_encrypt:arg0[:]", "cbc_decrypt:arg0[:]")}
"""The messages of the modes that call their cipher through a pointer. A run shows where that leads."""
_CHECK = Vector("any will do", bytes(range(7, 31)), b"not a block", b"")

Times = Mapping[str, tuple[Timing, Timing]]
"""For each use that a library has, the original's and the hardened file's."""


def with_modes(cipher: Target) -> Target:
    (case,) = cipher.cases
    loops = [function for key, function in _LOOPS.items() if key == (cipher.name, case.name)]
    return replace(cipher, cases=(replace(case, functions=(*case.functions, *loops)),))


def following_pointers(harness: Harness, cipher: Target, hardening: Hardening) -> Hardening:
    """With the modes that only a command leads to the cipher from, if that is one that gains by batches."""
    (case,) = cipher.cases
    if cipher.name not in _THROUGH_POINTERS or case.name not in (*_UNSTRUCTURED, "twofish"):
        return hardening
    calls = (answer_command(replace(case, name=f"{case.name}_{use}"), _CHECK) for use in ("ecb", "cbcdec"))
    learning = {"secrets": _THROUGH_POINTERS[cipher.name], "commands": [[str(_driver(harness, cipher)), *calls]]}
    return replace(hardening, arguments={**hardening.arguments, **learning})


def measure(harness: Harness, cipher: Target, hardened: Path) -> Times:
    """Key set-up counts only if the policy covers it."""
    (case,), original, driver = cipher.cases, harness.workspace.original(cipher), _driver(harness, cipher)
    has_key = any(re.search("key|setup|init", name) for name in (*case.functions, *case.secrets))
    subjects = run_native([driver]).stderr.split()
    names = {use: name for use in USES if (name := f"{case.name}_{use}") in subjects and (has_key or use != "key")}
    if names:
        commands = [answer_command(replace(case, name=name), _CHECK) for name in names.values()]
        harness.check(driver, original, {"avx2": hardened}, commands)
    return {use: _both(harness, Subject(driver, original, x), Subject(driver, hardened, x)) for use, x in names.items()}


def against_hand_written(harness: Harness, cipher: Target, hardened: Path) -> Iterator[str]:
    """For BearSSL's table AES."""
    (_, tables, by_hand), original, driver = RIVALS, harness.workspace.original(cipher), _driver(harness, cipher)
    yield from (
        "## Against hand-written code",
        "",
        f"BearSSL's AES in CBC mode, in ns. `{by_hand}` is its bitsliced one.",
        "",
    )
    files = {ORIGINAL: (original, tables), "hardened": (hardened, tables), by_hand: (original, by_hand)}
    times = {
        use: harness.time({way: Subject(driver, file, f"{name}_{use}") for way, (file, name) in files.items()})
        for use in ("key", "encrypt", "decrypt", "cbc", "cbcdec")
    }
    rows = ([USES[use], *(f"{x.best:,.0f}" for x in found.values())] for use, found in times.items())
    yield from table(["Use", f"`{tables}`", f"`{tables}`, hardened", f"`{by_hand}`"], rows, 1)


def section(times: Mapping[tuple[str, str], Times]) -> Iterator[str]:
    """`times` is by library and cipher."""
    yield from ("## Key set-up and modes", "")
    yield "Time over the original's. The four modes take 16 KiB. OpenSSL is called through EVP. A dash stands for a"
    yield from ("use that the library lacks, or that does not run the code which the corpus's policy covers.", "")
    rows = ([*name, *(number(_ratio(found, use)) for use in USES)] for name, found in times.items())
    yield from table(["Library", "Cipher", *USES.values()], rows, 2)


def goals(times: Mapping[tuple[str, str], Times]) -> list[Goal]:
    """Each library's best parallel mode counts."""
    return [
        Goal(
            f"Time over the original's, {library} {name}, 16 KiB in a parallel mode",
            min(filter(None, (_ratio(found, use) for use in _PARALLEL)), default=None),
            5,
        )
        for (library, name), found in times.items()
        if name in _UNSTRUCTURED
    ]


def _driver(harness: Harness, cipher: Target) -> Path:
    source = Path(__file__).with_name(f"{cipher.name}_modes.c")
    return harness.workspace.link_driver(source, [harness.workspace.original(cipher)])


def _both(harness: Harness, original: Subject, hardened: Subject) -> tuple[Timing, Timing]:
    times = harness.time({ORIGINAL: original, "hardened": hardened})
    return times[ORIGINAL], times["hardened"]


def _ratio(times: Times, use: str) -> float | None:
    return times[use][1].best / times[use][0].best if use in times else None
