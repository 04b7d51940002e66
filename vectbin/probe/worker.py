"""Runs one pass of trials: a marshalled request on standard input, and histograms of ticks on standard output.

This is a process of its own so that a fault in a kernel is reported, and so that each pass gets fresh pages.
"""

import ctypes
import marshal
import mmap
import random
import sys
from array import array
from collections import Counter

PAGE = 4096
_WARM_UP = 200
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)
_Histogram = list[tuple[int, int]]


def main() -> None:
    code, trials, jobs = marshal.load(sys.stdin.buffer)
    text = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE)
    text.write(code)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(ctypes.c_void_p(_address(text)), ctypes.c_size_t(len(code)), mmap.PROT_READ | mmap.PROT_EXEC):
        sys.exit(f"this system does not let a process run code that it made (error {ctypes.get_errno()})")
    marshal.dump([_run(_address(text) + entry, trials, *job) for entry, *job in jobs], sys.stdout.buffer)


def _run(kernel: int, trials: int, operands: list[bytes], offset: int, watched: int, size: int) -> list[_Histogram]:
    # Each trial's operand is drawn afresh, so that drift and the trial before treat all of them alike.
    choices = bytes(byte % len(operands) for byte in range(256))
    order = random.randbytes(_WARM_UP + trials * len(operands)).translate(choices)
    stream = b"".join(map(operands.__getitem__, order))
    ticks = array("I", bytes(4 * len(order)))
    with mmap.mmap(-1, 4 * PAGE, flags=mmap.MAP_PRIVATE) as memory:
        # Not zeros, which some CPUs store faster.
        memory.write(b"\x5a" * len(memory))
        lines = _address(memory) + PAGE + offset
        _KERNEL(kernel)(stream, ticks.buffer_info()[0], len(order), lines, lines + watched, size)
    histograms: list[_Histogram] = [[] for _ in operands]
    for (operand, time), count in Counter(zip(order[_WARM_UP:], ticks[_WARM_UP:], strict=True)).items():
        histograms[operand].append((time, count))
    return histograms


def _address(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


if __name__ == "__main__":
    main()
