"""The cycles of the cost model's kernels on this CPU, beside the figures that vectbin uses."""

import ctypes
import mmap
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from itertools import product

from tools.benchmark import arguments
from tools.benchmark.harness import Harness
from tools.benchmark.page import table
from tools.benchmark.timing import interleave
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
    lines = [macro_source("avx", "avx512")]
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
    runs = product(kernels, (_TRIPS, 11 * _TRIPS))
    times = interleave({(name, trips): partial(_time, kernels[name], data, trips) for name, trips in runs}, rounds)
    # The difference leaves out the cost of the call.
    spent = {name: times[name, 11 * _TRIPS].best - times[name, _TRIPS].best for name in kernels}
    return {name: spent[name] / spent["CYCLE"] / count for name, (_, count) in KERNELS.items()}


def _time(kernel: Callable[[int, int], object], data: int, trips: int) -> int:
    before = time.perf_counter_ns()
    kernel(data, trips)
    return time.perf_counter_ns() - before


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_rounds(parser, default=300)


def run(options: Namespace, harness: Harness) -> bool:
    harness.require_avx512("the kernels are made of its instructions")
    with harness.page("The cost model") as page:
        measured = measure(harness.rounds)
        rows = ([name, f"{getattr(figures, name):.1f}", f"{cycles:.1f}"] for name, cycles in measured.items())
        page.add(table(["Cycles", "In the model", "Measured"], rows, 1))
    return True
