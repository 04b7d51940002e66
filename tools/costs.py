"""Measures the figures of the cost model on this CPU, and prints them beside those that vectbin uses."""

import argparse
import ctypes
import mmap
import sys
import time
from collections.abc import Callable, Sequence

from tools import cpu
from tools.benchmark.command import positive, table
from vectbin.emit.assembler import assemble, macro_source
from vectbin.passes.costs import figures

_UNITS, _TRIPS, _LINE = 32, 200, 64
_CYCLE = "add rax, rdx"
_LOAD, _SPLIT = "vmovdqu64 zmm16, [rdi+{at}]", "vmovdqu64 zmm16, [rdi+{at}+4]"
_BLEND = "blend_line 16, 17, 18, 19, 0, 1, r8"

KERNELS: dict[str, tuple[str, int]] = {
    "LOAD": (_LOAD, 1),
    "SPLIT_LOAD": (_SPLIT, 1),
    "MASKED_LOAD": ("vptestmb k1, zmm17, [r8+4]; vmovdqu8 zmm16 {{k1}}{{z}}, [rdi+{at}+4]", 1),
    "PERMUTE": ("vmovdqa64 zmm16, zmm19; vpermt2d zmm16, zmm17, zmm18", 1),
    "TEST": ("lea rcx, [rdi+{at}]; and rcx, 4095; cmp rcx, 4096; ja 9f", 1),
    "PERMUTE_LATENCY": ("vpermi2d zmm16, zmm17, zmm18", 1),
    "SHUFFLE_LATENCY": ("vpshufb zmm16, zmm16, zmm17", 1),
    "SIMPLE": ("vpxord zmm16, zmm16, zmm17", 1),
    "BLEND_LINE": (f"{_LOAD}; {_BLEND}; vmovdqu64 [rdi+{{at}}], zmm16", 1),
    "SPLIT_BLEND_LINE": (f"{_SPLIT}; {_BLEND}; vmovdqu64 [rdi+{{at}}+4], zmm16", 1),
    "MAP_LINE": ("map_line 16, 17, 18, 19, 1, r8; map_to_slots rdi+{at}, 16, 1, 20, 0, 19, 21", 1),
    "AIM": ("vmovq xmm16, rax; vmovq xmm17, rdx; blend_place 16, 17, 18, 19, r8, r8", 1),
    "NOTE": ("vpbroadcastd zmm18, eax; vpbroadcastd zmm19, edx; note_piece 16, 17, 0, 18, 19, 0, 1, 0", 1),
    "MAP": ("vpternlogd zmm16, zmm17, zmm17, 0xff" + "; narrow_map 16, 17, 18, 1, r8, r8" * 4, 1),
    "CHECK": ("lea rcx, [rdi+{at}]; test_above rcx, r8, 16, 1; kmovd ecx, k1; jrcxz 8f; 8:", 1),
}
"""The instructions, with `at` a new line's offset each time, and how many of the figure they hold."""


def source() -> str:
    """A function for each kernel, which takes memory to sweep and a number of trips."""
    lines = [macro_source("avx512")]
    for name, (unit, _) in (KERNELS | {"CYCLE": (_CYCLE, 1)}).items():
        lines += [".p2align 6", f"{name}:", "lea r8, [rdi+6144]", "mov edx, 1", "7:"]
        lines += [line for number in range(_UNITS) for line in unit.format(at=number * _LINE).split("; ")]
        lines += ["dec rsi", "jnz 7b", "9:", "vzeroupper", "ret"]
    return "\n".join(lines)


def measure(rounds: int) -> dict[str, float]:
    """The best round of each kernel, over that of a chain of additions."""
    assembled = assemble(source())
    text = mmap.mmap(-1, len(assembled.code), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    text.write(assembled.code)
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    memory.write(b"\x5a" * len(memory))
    start, data = (ctypes.addressof(ctypes.c_char.from_buffer(area)) for area in (text, memory))
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    kernels = {name: prototype(start + assembled.labels[name]) for name in (*KERNELS, "CYCLE")}
    best = {(name, trips): float("inf") for name in kernels for trips in (_TRIPS, 11 * _TRIPS)}
    for _ in range(rounds):
        for name, trips in best:
            best[name, trips] = min(best[name, trips], _time(kernels[name], data, trips))
    # The difference leaves out the cost of the call.
    spent = {name: best[name, 11 * _TRIPS] - best[name, _TRIPS] for name in kernels}
    return {name: spent[name] / spent["CYCLE"] / count for name, (_, count) in KERNELS.items()}


def _time(kernel: Callable[[int, int], object], data: int, trips: int) -> int:
    before = time.perf_counter_ns()
    kernel(data, trips)
    return time.perf_counter_ns() - before


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.costs", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=300, help="turns for each kernel (default: %(default)s)")
    rounds = parser.parse_args(arguments).rounds
    if not cpu.has_avx512():
        print(f"costs: {cpu.name()} lacks AVX-512", file=sys.stderr)
        return 2
    rows = [(name, f"{getattr(figures, name):.1f}", f"{cycles:.1f}") for name, cycles in measure(rounds).items()]
    print(*table(("Cycles", "In the model", cpu.name()), rows, words=1), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
