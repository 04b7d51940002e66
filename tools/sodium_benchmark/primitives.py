"""Check one build of libsodium against published vectors, and time it. Run as a process of its own, it prints JSON."""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from ctypes import c_size_t, c_ulonglong, create_string_buffer
from hashlib import sha256
from typing import NamedTuple

_MESSAGE = bytes(range(256)) * 64
_SECONDS = 0.5
_SUNSCREEN = (
    b"Ladies and Gentlemen of the class of '99: If I could offer you only one tip for the future, "
    b"sunscreen would be it."
)

Work = Callable[[], object]
Output = ctypes.Array[ctypes.c_char]


class Primitive(NamedTuple):
    secrets: tuple[str, ...]
    holds: Callable[[ctypes.CDLL], bool]
    """Whether the library gives the published answer."""
    workload: Callable[[ctypes.CDLL], tuple[Work, Output]]


def _seal(
    sodium: ctypes.CDLL, name: str, message: bytes, extra: bytes, nonce: bytes, key: bytes
) -> tuple[Work, Output]:
    out, encrypt = create_string_buffer(len(message) + 16), getattr(sodium, f"crypto_aead_{name}_encrypt")
    arguments = (out, None, message, c_ulonglong(len(message)), extra, c_ulonglong(len(extra)), None, nonce, key)
    return lambda: encrypt(*arguments), out


def _stream(sodium: ctypes.CDLL, message: bytes, nonce: bytes, key: bytes) -> tuple[Work, Output]:
    out, length = create_string_buffer(len(message)), c_ulonglong(len(message))
    return lambda: sodium.crypto_stream_chacha20_ietf_xor_ic(out, message, length, nonce, 1, key), out


def _sign(sodium: ctypes.CDLL) -> tuple[Work, Output]:
    """RFC 8032, section 7.1, test 2."""
    key = bytes.fromhex(
        "4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb"
        "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c"
    )
    out = create_string_buffer(64)
    return lambda: sodium.crypto_sign_ed25519_detached(out, None, b"\x72", c_ulonglong(1), key), out


def _hash_password(sodium: ctypes.CDLL) -> tuple[Work, Output]:
    """Two passes over 256 KiB, which stay in the cache, so that memory does not hide the cost."""
    out = create_string_buffer(32)
    arguments = (out, c_ulonglong(32), b"password", c_ulonglong(8), bytes(16), c_ulonglong(2), c_size_t(256 << 10), 2)
    return lambda: sodium.crypto_pwhash_argon2id(*arguments), out


def _answer(work: Work, out: Output) -> str:
    return out.raw.hex() if work() == 0 else "failed"


def _stream_holds(sodium: ctypes.CDLL) -> bool:
    """RFC 8439, section 2.4.2."""
    answer = _answer(*_stream(sodium, _SUNSCREEN, bytes.fromhex("000000000000004a00000000"), bytes(range(32))))
    return answer.startswith("6e2e359a2568f98041ba0728dd0d6981") and answer.endswith("b40b8eedf2785e42874d")


def _chacha_holds(sodium: ctypes.CDLL) -> bool:
    """RFC 8439, section 2.8.2. The tag covers the ciphertext."""
    extra, nonce = bytes.fromhex("50515253c0c1c2c3c4c5c6c7"), bytes.fromhex("070000004041424344454647")
    answer = _answer(*_seal(sodium, "chacha20poly1305_ietf", _SUNSCREEN, extra, nonce, bytes(range(0x80, 0xA0))))
    return answer.startswith("d31a8d34648e60db") and answer.endswith("1ae10b594f09e26a7e902ecbd0600691")


def _gcm_holds(sodium: ctypes.CDLL) -> bool:
    """Test case 14 of the GCM specification."""
    answer = _answer(*_seal(sodium, "aes256gcm", bytes(16), b"", bytes(12), bytes(32)))
    return answer == "cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919"


def _signature_holds(sodium: ctypes.CDLL) -> bool:
    return _answer(*_sign(sodium)) == (
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00"
    )


def _argon_holds(sodium: ctypes.CDLL) -> bool:
    """From Argon2's reference implementation. RFC 9106's vector needs a key and associated data, which libsodium
    has no way to take.
    """
    hashed = b"$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4"
    verify = sodium.crypto_pwhash_argon2id_str_verify
    return [verify(hashed, word, c_ulonglong(8)) for word in (b"password", b"passworD")] == [0, -1]


def _aead(name: str, holds: Callable[[ctypes.CDLL], bool]) -> Primitive:
    secrets = (f"crypto_aead_{name}_encrypt:arg2[:]", f"crypto_aead_{name}_encrypt:arg8[0:32]")
    return Primitive(secrets, holds, lambda sodium: _seal(sodium, name, _MESSAGE, b"header", bytes(12), _MESSAGE[:32]))


PRIMITIVES = {
    "ChaCha20": Primitive(
        ("crypto_stream_chacha20_ietf_xor_ic:arg1[:]", "crypto_stream_chacha20_ietf_xor_ic:arg5[0:32]"),
        _stream_holds,
        lambda sodium: _stream(sodium, _MESSAGE, bytes(12), _MESSAGE[:32]),
    ),
    "ChaCha20-Poly1305": _aead("chacha20poly1305_ietf", _chacha_holds),
    "Ed25519": Primitive(("crypto_sign_ed25519_detached:arg4[0:32]",), _signature_holds, _sign),
    "Argon2id": Primitive(("crypto_pwhash_argon2id:arg2[:]",), _argon_holds, _hash_password),
    "AES-GCM": _aead("aes256gcm", _gcm_holds),
}


def _fastest(work: Work) -> float:
    best, stop = float("inf"), time.process_time() + _SECONDS
    while time.process_time() < stop:
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def main(path: str, implementation: str, *names: str) -> None:
    """Until `sodium_init` is called, the library runs its reference code."""
    sodium, results = ctypes.CDLL(path), {}
    if implementation != "reference":
        sodium.sodium_init()
    for name in names:
        work, out = PRIMITIVES[name].workload(sodium)
        digest = sha256(_answer(work, out).encode()).hexdigest()
        results[name] = {"holds": PRIMITIVES[name].holds(sodium), "digest": digest, "seconds": _fastest(work)}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
