"""Ordinary work with a wholly hardened libcrypto: its results, its time, and the traces of its ciphers."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.capped import children_seconds
from tools.corpus.driver import Verdict
from tools.corpus.model import CorpusError
from tools.corpus.workspace import Workspace

NAME = "libcrypto.so.3"
TARGET = 3.0
TABLE_CODE = {"OPENSSL_ia32cap": "0:0"}
"""It hides AES-NI and the vector units from OpenSSL."""
_INSTALLED = Path("/usr/lib/x86_64-linux-gnu") / NAME
_LEGACY = "-provider default -provider legacy"
_CIPHERS = (
    *("aes-128-ecb", "aes-256-cbc", "aes-192-ctr", "aria-128-cbc", "camellia-256-cbc", "sm4-cbc", "chacha20"),
    *("des-ede3-cbc", "des-cfb", "bf-cbc", "cast5-cbc", "seed-cbc", "rc2-cbc", "rc4"),
)
_DIGESTS = ("md5", "sha1", "sha256", "sha512", "sha3-256", "blake2b512", "sm3", "whirlpool")
_KEYS = {"rsa": "rsa:2048", "ec": "ec -pkeyopt ec_paramgen_curve:P-256", "ed": "ed25519"}
_TRACED = ("aes", "aes_cbc", "aria", "blowfish", "camellia", "cast", "des", "des3", "rc2", "rc4", "seed", "sm4")
_CERTIFY = "req -x509 -key {0}.key -subj /CN=localhost -set_serial 1 -addext subjectAltName=DNS:localhost"
_HANDSHAKES, _CERTIFICATES, _ROUNDS = 2, 5, 3
"""The seconds of handshakes and the certificates in one round. The best round counts."""
_TIMEOUT = 600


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
    def __init__(self, hardened: Path, folder: Path) -> None:
        # The loader would fall back on the installed library without a word.
        if not hardened.is_file():
            raise CorpusError(f"{hardened} is missing")
        (folder / "lib").mkdir()
        (folder / "lib" / NAME).symlink_to(hardened.absolute())
        self._folder, self._path = folder, {"LD_LIBRARY_PATH": str(folder / "lib")}
        (folder / "data").write_bytes(bytes(n * n % 251 for n in range(4096)))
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
                rounds = [[work(side, key) for side in self._pair(env)] for _ in range(_ROUNDS)]
                before, after = map(min, zip(*rounds, strict=True))
                yield f"{kind}, {key.upper()}{setting}", before, after

    def traces(self) -> Iterator[tuple[str, Verdict, Verdict]]:
        """Each table cipher, and the tracer's verdicts on the original and on the hardened library."""
        driver = Workspace(self._folder).link_driver(
            Path(__file__).with_name("ciphers.c"), [_INSTALLED], ["libssl-dev"]
        )
        for name in _TRACED:
            replies = []
            for side in self._pair(TABLE_CODE):
                command: list[str | Path] = [driver, f"digest:{name}", f"trace:{name}:3"]
                result = subprocess.run(command, env=dict(side.env), capture_output=True, text=True, timeout=_TIMEOUT)
                if result.returncode:
                    raise CorpusError(f"the driver failed on {name}: {result.stdout}{result.stderr}")
                replies.append([line.split(" ", 1)[1] for line in result.stdout.splitlines()])
            if replies[0][0] != replies[1][0]:
                raise CorpusError(f"{name} gives other outputs with the hardened library")
            yield name, Verdict.parse(replies[0][1]), Verdict.parse(replies[1][1])

    def _pair(self, env: Mapping[str, str]) -> tuple[OpenSSL, OpenSSL]:
        return OpenSSL(self._folder, env), OpenSSL(self._folder, {**env, **self._path})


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
