"""`python workloads.py NAME` prints a hash of a workload's result, and its best time in ns. It needs no vectbin."""

import argparse
import ctypes
import hashlib
import importlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

_KEY, _MESSAGE = bytes(range(3, 19)), hashlib.shake_128().digest(16384)
_TEXT_BYTES = 1 << 16
_LEAST_CALLS, _LEAST_NS = 3, 30_000_000

Workload = Callable[[], object]


def cipher(name: str, use: str) -> Workload:
    module = importlib.import_module(f"Crypto.Cipher.{name}")
    new = partial(module.new, _KEY, **{"use_aesni": False} if name == "AES" else {})
    if use == "key":
        return lambda: new(module.MODE_ECB).encrypt(_MESSAGE[:16])
    if use in ("16 B", "ECB"):
        return partial(new(module.MODE_ECB).encrypt, _MESSAGE if use == "ECB" else _MESSAGE[:16])
    if use == "CTR":
        return partial(new(module.MODE_CTR, nonce=b"abc").encrypt, _MESSAGE)
    chained = new(module.MODE_CBC, iv=_KEY[: module.block_size])
    return partial(chained.encrypt if use == "CBC" else chained.decrypt, _MESSAGE)


def bcrypt() -> Workload:
    return partial(importlib.import_module("Crypto.Protocol.KDF").bcrypt, b"a password", 5, _KEY)


def brotli() -> Workload:
    encoder, decoder = ctypes.CDLL("libbrotlienc.so.1"), ctypes.CDLL("libbrotlidec.so.1")
    text = Path(argparse.__file__).read_bytes()[:_TEXT_BYTES]
    packed, unpacked = ctypes.create_string_buffer(_TEXT_BYTES), ctypes.create_string_buffer(_TEXT_BYTES)
    size, room = ctypes.c_size_t(_TEXT_BYTES), ctypes.c_size_t(_TEXT_BYTES)
    if not encoder.BrotliEncoderCompress(5, 22, 0, ctypes.c_size_t(len(text)), text, ctypes.byref(size), packed):
        sys.exit("the text could not be compressed")
    return lambda: (decoder.BrotliDecoderDecompress(size, packed, ctypes.byref(room), unpacked), unpacked.raw)


def main(name: str) -> None:
    work = bcrypt() if name == "bcrypt" else brotli() if name == "brotli" else cipher(*name.split(" ", 1))
    digest, times = hashlib.sha256(repr(work()).encode()).hexdigest(), list[int]()
    stop = time.perf_counter_ns() + _LEAST_NS
    while time.perf_counter_ns() < stop or len(times) < _LEAST_CALLS:
        # The thread's clock is slower to read, but a long call is sure to be preempted on a busy machine.
        used, start = time.thread_time_ns(), time.perf_counter_ns()
        work()
        times.append(min(time.perf_counter_ns() - start, time.thread_time_ns() - used))
    print(digest, min(times))


if __name__ == "__main__":
    main(sys.argv[1])
