"""Ordinary work with a wholly hardened libcrypto: its results, the traces of its ciphers, and its time."""

import os
import re
import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tools.benchmark import arguments
from tools.benchmark.harness import Harness
from tools.benchmark.page import Goal, number, table
from tools.benchmark.timing import interleave
from tools.capped import children_seconds
from tools.corpus.driver import Verdict, ask
from tools.corpus.model import CorpusError
from tools.corpus.workspace import LIBRARY_FOLDER
from tools.native import run_native

NAME = "libcrypto.so.3"
TARGET = 3.0
TABLE_CODE = {"OPENSSL_ia32cap": "0:0"}
"""It hides AES-NI and the vector units from OpenSSL."""
_INSTALLED = LIBRARY_FOLDER / NAME
_LEGACY = "-provider default -provider legacy"
_CIPHERS = (
    *("aes-128-ecb", "aes-256-cbc", "aes-192-ctr", "aria-128-cbc", "camellia-256-cbc", "sm4-cbc", "chacha20"),
    *("des-ede3-cbc", "des-cfb", "bf-cbc", "cast5-cbc", "seed-cbc", "rc2-cbc", "rc4"),
)
_DIGESTS = ("md5", "sha1", "sha256", "sha512", "sha3-256", "blake2b512", "sm3", "whirlpool")
_KEYS = {"rsa": "rsa:2048", "ec": "ec -pkeyopt ec_paramgen_curve:P-256", "ed": "ed25519"}
_TRACED = ("aes", "aes_cbc", "aria", "blowfish", "camellia", "cast", "des", "des3", "rc2", "rc4", "seed", "sm4")
_CERTIFY = "req -x509 -key {0}.key -subj /CN=localhost -set_serial 1 -addext subjectAltName=DNS:localhost"
_HANDSHAKES, _CERTIFICATES = 2, 5
"""The seconds of handshakes and the certificates in one round."""
_TIMEOUT = 600


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("hardened", type=Path, help=f"the installed {NAME} once hardened, as `files --keep` leaves it")
    arguments.add_rounds(parser, default=3)


def run(options: Namespace, harness: Harness) -> bool:
    comparison = Comparison(harness, options.hardened)
    with harness.page("openssl with a hardened libcrypto") as page:
        count, failed = comparison.differences()
        page.add([f"{count - len(failed)} of {count} openssl commands give the original's results.", *failed])

        traces = list(comparison.traces())
        rows = ([name, _leak(original), _leak(hardened)] for name, original, hardened in traces)
        page.add(table(["Cipher", "Original", "Hardened"], rows, 3))

        times = list(comparison.times())
        rows = ([name, number(1000 * old), number(1000 * new), number(new / old)] for name, old, new in times)
        page.add(table(["Work", "Original, ms", "Hardened, ms", "Ratio"], rows, 1))

        goals = [
            Goal("Commands that give other results", len(failed), 0),
            Goal("Hardened ciphers that leak", sum(bool(hardened.leaks) for *_, hardened in traces), 0),
            Goal("CPU time over the original's, worst kind of work", max(new / old for _, old, new in times), TARGET),
        ]
        return page.judge(goals)


def _leak(verdict: Verdict) -> str:
    return f"{verdict.first} at {verdict.offset:#x}" if verdict.leaks else "clean"


@dataclass(frozen=True)
class OpenSSL:
    folder: Path
    env: Mapping[str, str]

    def start(self, words: str, **options: Any) -> "subprocess.Popen[bytes]":
        command = ["openssl", *words.split()]
        return subprocess.Popen(command, cwd=self.folder, env={**os.environ, **self.env}, **options)

    def run(self, words: str) -> bytes:
        pipe = subprocess.PIPE
        with self.start(words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process:
            try:
                output, errors = process.communicate(timeout=_TIMEOUT)
            finally:
                process.kill()
        if process.returncode:
            raise CorpusError(f"openssl {words} ended with status {process.returncode}\n{errors.decode()}")
        return output


class Comparison:
    def __init__(self, harness: Harness, hardened: Path) -> None:
        self._harness, self._folder = harness, harness.workspace.folder
        self._hardened = harness.install("hardened", hardened)
        if self._hardened.name != NAME:
            raise CorpusError(f"{hardened} is not a {NAME}")
        (self._folder / "data").write_bytes(bytes(n * n % 251 for n in range(4096)))
        for name, kind in _KEYS.items():
            self._pair({})[0].run(f"req -x509 -newkey {kind} -nodes -subj /CN=a -keyout {name}.key -out {name}.crt")

    def differences(self) -> tuple[int, list[str]]:
        """How many commands were run, and those whose output is not the original's."""
        failed, commands = [], list(_commands())
        for env in (TABLE_CODE, {}):
            original, hardened = self._pair(env)
            for make, check in commands:
                try:
                    output = hardened.run(make)
                    (self._folder / "made").write_bytes(output)
                    if check:
                        original.run(check)
                    elif output != original.run(make):
                        failed.append(f"openssl {make} gave another output")
                except CorpusError as error:
                    failed.append(str(error))
        return 2 * len(commands), failed

    def times(self) -> Iterator[tuple[str, float, float]]:
        """Each kind of work, and its CPU seconds with the original and with the hardened library."""
        kinds: dict[str, Callable[[OpenSSL, str], float]] = {"TLS handshake": _handshake, "Certificate": _certificate}
        for env, setting in (({}, ""), (TABLE_CODE, ", table code")):
            for (kind, work), key in ((pair, key) for pair in kinds.items() for key in ("rsa", "ec")):
                original, hardened = self._pair(env)
                timers = {"original": partial(work, original, key), "hardened": partial(work, hardened, key)}
                times = interleave(timers, self._harness.rounds)
                yield f"{kind}, {key.upper()}{setting}", times["original"].best, times["hardened"].best

    def traces(self) -> Iterator[tuple[str, Verdict, Verdict]]:
        """Each table cipher, and the tracer's verdicts on the original and on the hardened library."""
        source = Path(__file__).with_name("ciphers.c")
        driver = self._harness.workspace.link_driver(source, [_INSTALLED], ["libssl-dev"])
        digests = [f"digest:{name}" for name in _TRACED]
        self._harness.check(driver, _INSTALLED, {"hardened": self._hardened}, digests, TABLE_CODE)

        def trace(library: Path, name: str) -> Verdict:
            (reply,) = ask(run_native, driver, library, [f"trace:{name}:3"], TABLE_CODE).values()
            return Verdict.parse(reply)

        for name in _TRACED:
            yield name, trace(_INSTALLED, name), trace(self._hardened, name)

    def _pair(self, env: Mapping[str, str]) -> tuple[OpenSSL, OpenSSL]:
        search = {"LD_LIBRARY_PATH": str(self._hardened.parent)}
        return OpenSSL(self._folder, env), OpenSSL(self._folder, {**env, **search})


def _commands() -> Iterator[tuple[str, str | None]]:
    """Each with, if its output is random, a command by which the original checks the file `made`."""
    for cipher in _CIPHERS:
        for way in ("-e", "-d"):
            yield f"enc {_LEGACY} {way} -{cipher} -nopad -nosalt -pbkdf2 -iter 3 -k secret -in data", None
    yield from ((f"dgst {_LEGACY} -{digest} -hmac key data", None) for digest in _DIGESTS)
    yield "mac -cipher aes-128-gcm -macopt key:0123456789abcdef -macopt hexiv:00 -in data GMAC", None
    yield from (("base64 -in data", None), ("passwd -6 -salt salt word", None), ("prime 2305843009213693951", None))
    yield "dgst -sha256 -sign rsa.key data", None
    yield "pkeyutl -sign -rawin -inkey ed.key -in data", None
    yield "dgst -sha256 -sign ec.key data", "dgst -sha256 -prverify ec.key -signature made data"
    yield "genpkey -algorithm rsa -pkeyopt rsa_keygen_bits:1024", "pkey -check -in made"
    yield "pkcs12 -export -inkey rsa.key -in rsa.crt -passout pass:a", "pkcs12 -in made -passin pass:a -nodes"
    yield "cms -encrypt -aes256 -in data rsa.crt", "cms -decrypt -in made -inkey rsa.key"
    for key in _KEYS:
        yield from ((f"{tool} -in {key}.{kind} -text", None) for tool, kind in (("pkey", "key"), ("x509", "crt")))
        yield f"verify -check_ss_sig -CAfile {key}.crt {key}.crt", None
        yield _CERTIFY.format(key), "verify -check_ss_sig -CAfile made made"


def _certificate(openssl: OpenSSL, key: str) -> float:
    before = children_seconds()
    for _ in range(_CERTIFICATES):
        openssl.run(_CERTIFY.format(key))
    return (children_seconds() - before) / _CERTIFICATES


def _handshake(openssl: OpenSSL, key: str) -> float:
    """The CPU time of both ends, on a port of the loopback interface that the server picks."""
    before, pipe = children_seconds(), subprocess.PIPE
    words = f"s_server -accept 127.0.0.1:0 -www -key {key}.key -cert {key}.crt"
    with openssl.start(words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout is not None
            address = next((line.split()[1].decode() for line in server.stdout if line.startswith(b"ACCEPT ")), None)
            if address is None:
                raise CorpusError("openssl s_server did not start")
            said = openssl.run(f"s_time -connect {address} -new -time {_HANDSHAKES}")
        finally:
            server.kill()
    found = re.search(rb"([1-9]\d*) connections in", said)
    if found is None:
        raise CorpusError("no handshake succeeded")
    return (children_seconds() - before) / int(found[1])
