"""Loops run on the real CPU, and none may go round more often than was proven, or leave a proven range.

VECTBIN_RANKING_SEEDS=N runs N batches of random loops in place of one.
"""

import ctypes
import os
import random

import pytest
import z3

from tests.support.build import asm_function, shared_library
from vectbin.analysis.bounds import ranking
from vectbin.analysis.bounds.prover import Prover
from vectbin.analysis.domain.roots import NUMBER
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.ir.registers import R8, RAX, RCX, RDX

_LOGGED = (RDX, RCX, R8, RAX)
_MAX_RECORDS = 70_000
_RECORD = (
    "pushfq; mov [rdi], rdx; mov [rdi+8], rcx; mov [rdi+16], r8; mov [rdi+24], rax; add rdi, 32; cmp rdi, rsi;"
    "jb 8f; popfq; jmp 9f; 8: popfq"
)
_MIDDLE = "mov {a}, {c}; sub {a}, {d}; shr {a}, 1; add {a}, {d}; test r8b, 1; bswap r8"
_HALVES = f"{_MIDDLE}; jz 2f; lea {{d}}, [rax+1]; jmp 3f; 2: mov {{c}}, {{a}}; 3: cmp {{d}}, {{c}}; jb 1b"
_WIDE, _NARROW = {"a": "rax", "c": "rcx", "d": "rdx"}, {"a": "eax", "c": "ecx", "d": "edx"}

# Each is its start, its body, and the most times that it may be said to go round.
KNOWN = {
    "lowest_bit": ("", "lea eax, [rdx-1]; and edx, eax; jnz 1b", 32),
    "scanned_bit": ("or edx, 1", "bsf eax, edx; btr edx, eax; test edx, edx; jnz 1b", 32),
    "left_shift": ("", "add edx, edx; jnz 1b", 32),
    "quotient": ("and ecx, 7; add ecx, 4; mov eax, edx", "xor edx, edx; div ecx; test eax, eax; jnz 1b", 15),
    "remainder": (
        "movzx eax, dl; movzx ecx, cl; or ecx, 1",
        "xor edx, edx; div ecx; mov eax, ecx; mov ecx, edx; test ecx, ecx; jnz 1b",
        16,
    ),
    "interval": ("xor edx, edx; or rcx, 1", _HALVES.format(**_WIDE), 63),
    "signed_digits": (
        "mov edx, edx",
        "test dl, 1; jz 2f; mov eax, edx; shl eax, 29; sar eax, 29; cdqe; sub rdx, rax; 2: shr rdx, 1; jnz 1b",
        33,
    ),
    "to_an_end": ("and ecx, 15; lea rcx, [rdx+rcx*4+4]", "add rdx, 4; cmp rdx, rcx; jne 1b", 15),
    "in_a_slot": ("mov [rsp-24], edx", "mov eax, [rsp-24]; dec eax; and [rsp-24], eax; jnz 1b", 32),
    "heap": ("mov edx, 1; shr ecx, 1", "shr r8, 1; adc edx, edx; cmp edx, ecx; jb 1b", 31),
}
# Each can go on for ever, or as good as.
ENDLESS = {
    "steps_over_its_end": ("and ecx, 15; add rcx, rdx", "add rdx, 2; cmp rdx, rcx; jne 1b"),
    "wraps_around": ("movzx edx, dl", "inc dl; cmp dl, cl; jbe 1b"),
    "negative_shift": ("", "sar edx, 1; jnz 1b"),
    "quotient_by_one": ("and ecx, 7; inc ecx; mov eax, edx", "xor edx, edx; div ecx; test eax, eax; jnz 1b"),
    "stuck_interval": ("xor edx, edx; or ecx, 1", _HALVES.replace("rax+1", "rax").format(**_NARROW)),
    "slot_in_reach": ("and ecx, 1; mov [rsp-24], edx", "shr dword ptr [rsp-24], 1; mov [rsp+rcx*4-24], edx; jnz 1b"),
    "stale_carry": ("and edx, 7; stc", "dec edx; jb 1b"),
}

_STARTS = [
    "and {x}, {n}",
    "movzx {x32}, {x8}",
    "mov {x}, {n}",
    "or {x}, 1",
    "add {x}, {y}",
    "shr {x}, 20",
    "sub {x}, {n}",
]
_MOVES = [
    *("shr {x}, {k}", "sar {x}, {k}", "shl {x}, {k}", "add {x}, {k}", "sub {x}, {k}", "inc {x}", "dec {x}", "inc {x8}"),
    *("lea rax, [{x64}-1]; and {x}, {a}", "imul {x}, {x}, 3", "imul rax, {x64}, 0x66666667; sar rax, 34; mov {x}, {a}"),
    "mov [rsp-24], {x}; sub dword ptr [rsp-24], {k}; mov {x}, [rsp-24]",
    "test r8b, {k}; bswap r8; jz 4f; shr {x}, 1; 4: dec {x}",
]
_NOISE = ["", "", "add {y}, {k}", "sub {y}, {x}", "cmp {x}, {y}; cmov{cc} {y}, {x}", "bsr {a}, {x}", "xchg {x}, {y}"]
_TESTS = ["", "test {x}, {x}", "cmp {x}, {n}", "cmp {x}, {y}", "cmp {y}, {x}", "cmp {x8}, {k}"]
_CONDITIONS = ["ne", "ne", "a", "ae", "b", "be", "g", "ge", "l", "le", "s", "ns"]


def _random_loop(draw):
    def fill(choices, swap=False):
        x, y = "cd" if swap else "dc"
        size = prefix if draw.random() < 0.9 else draw.choice("er")
        names = {
            "x": f"{size}{x}x",
            "y": f"{size}{y}x",
            "a": f"{size}ax",
            "x8": f"{x}l",
            "x32": f"e{x}x",
            "x64": f"r{x}x",
        }
        numbers = {"k": draw.choice((1, 1, 2, 3, 4)), "n": draw.choice((1, 7, 15, 100, 255, -1, -8))}
        return draw.choice(choices).format(**names, **numbers, cc=draw.choice(_CONDITIONS))

    prefix = draw.choice("er")
    start = [fill(_STARTS[:3]), fill(_STARTS[:3], True), fill(_STARTS), fill(_STARTS, True)]
    return ";".join(start), ";".join([fill(_NOISE), fill(_MOVES), fill(_TESTS), fill(["j{cc} 1b"])])


def _library(path, loops):
    """Each loop has a twin that records the registers at its head."""
    source = "".join(
        asm_function(name, f"nop; {start}; 1: {body}; ret")
        + asm_function(f"{name}_run", f"mov rax, r9; {start}; 1: {_RECORD}; {body}; 9: mov rax, rdi; ret")
        for name, (start, body, *_) in loops.items()
    )
    return shared_library(path, source, language="asm")


def _proofs(folder, loops):
    """Each loop's name, its proven count and ranges, and its twin."""
    path = _library(folder / "libloops.so", loops)
    program, library = Program(load(path)), ctypes.CDLL(str(path))
    summarizer = Summarizer(program)
    addresses = {symbol.name: symbol.address for symbol in program.image.symbols}
    for name in loops:
        run = StrictRun(program.function(addresses[name]), summarizer.constants, summarizer, ())
        run.run()
        (loop,) = run.structure.loops()
        proof = ranking.ranked(run, loop)
        head = proof.states[loop.head].registers
        ranges = {at: value.number for at, value in head.items() if [root for root, _ in value.parts] == [NUMBER]}
        yield name, proof.rounds, ranges, library[f"{name}_run"]


def _most_rounds(twin, ranges, draw, limit):
    """Over some inputs, up to `limit`. It checks the ranges on the way."""
    log, most = (ctypes.c_uint64 * (4 * (limit + 1)))(), 0
    twin.argtypes, twin.restype = [ctypes.c_uint64] * 6, ctypes.c_uint64
    for _ in range(150):
        edges = (0, 1, -1, -2, 255, (1 << 31) - 1, 1 << 31, 1 << 63, draw.getrandbits(8), draw.getrandbits(64))
        start = ctypes.addressof(log)
        count = (twin(start, start + ctypes.sizeof(log), *(draw.choice(edges) for _ in range(4))) - start) // 32
        for record in {0, count // 2, count - 1}:
            for n, location in enumerate(_LOGGED):
                assert location not in ranges or ranges[location].holds(log[4 * record + n], 64), location
        most = max(most, count - 1)
    return most


def test_each_argument_gives_a_close_bound(tmp_path):
    draw = random.Random(1)
    for name, rounds, ranges, twin in _proofs(tmp_path, KNOWN):
        assert rounds is not None, name
        assert _most_rounds(twin, ranges, draw, rounds + 1) <= rounds <= KNOWN[name][2], name


def test_a_loop_that_may_not_end_has_no_bound(tmp_path):
    draw, found = random.Random(2), {}
    for name, rounds, ranges, twin in _proofs(tmp_path, ENDLESS):
        found[name] = rounds, _most_rounds(twin, ranges, draw, _MAX_RECORDS)
    assert found == dict.fromkeys(ENDLESS, (None, _MAX_RECORDS))


def test_a_range_holds_every_value_though_a_question_is_not_decided():
    prover = Prover(10_000_000)
    term = prover.unknown(32)
    prover.assume(z3.And(z3.ULE(term, 40), term & 7 == 0))
    exact = prover.greatest
    prover.greatest = lambda *question: exact(*question) + 3
    assert prover.range(term, prover.true, 1000)[:3] == (0, 40, 8)


@pytest.mark.parametrize("seed", range(int(os.environ.get("VECTBIN_RANKING_SEEDS", "1"))))
def test_a_proven_bound_is_at_least_the_true_count(tmp_path, seed):
    draw, bounded = random.Random(seed), 0
    drawn = {f"loop{n}": _random_loop(draw) for n in range(300)}
    # Most random loops end at once or never. Those that end at once would test little.
    library = ctypes.CDLL(str(_library(tmp_path / "libdrawn.so", drawn)))
    counts = ((name, _most_rounds(library[f"{name}_run"], {}, draw, 300)) for name in drawn)
    ending, endless = [], []
    for name, count in (pair for pair in counts if pair[1] > 1):
        (ending if count < 300 else endless).append(name)
    loops = {name: drawn[name] for name in ending[:12] + endless[:8]}
    for name, rounds, ranges, twin in _proofs(tmp_path, loops):
        most = _most_rounds(twin, ranges, draw, 300 if rounds is None else rounds + 1)
        assert rounds is None or most <= rounds, loops[name]
        bounded += bool(rounds)
    assert bounded >= 3
