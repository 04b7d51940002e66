"""Two arms that look into one table sweep it once."""

import re

import pytest

from tests.support.objects import Case, as_cases, failures, harden, in_assembly, in_c, remaining

_BRANCH = "movzx eax, dh; mov r8d, eax; movzx eax, dl; test edx, 0x10000; jnz 2f"
# Each has its number of sweeps.
ASSEMBLY = {
    "same_end": (
        "and edx, 63; cmp edx, 28; jae 2f; movzx eax, byte ptr [rdi+rdx]; ret;"
        "2: sub edx, 28; movzx eax, byte ptr [rdi+rdx]; ret",
        1,
    ),
    "other_ends": (f"{_BRANCH}; add cl, [rdi+rax]; mov rax, rcx; ret; 2: movsx rax, byte ptr [rdi+r8]; ret", 1),
    "two_pairs": (
        f"{_BRANCH}; xor cl, [rdi+rax]; movzx eax, cl; movzx eax, byte ptr [rdi+rax]; ret;"
        "2: sub cl, [rdi+r8]; movzx eax, cl; movzx eax, byte ptr [rdi+rax]; ret",
        2,
    ),
    "two_tables": (f"{_BRANCH}; movzx eax, byte ptr [rdi+rax]; ret; 2: movzx eax, byte ptr [rsi+r8]; ret", 2),
    "flags_in_use": (f"{_BRANCH}; cmp cl, 9; adc al, [rdi+rax]; ret; 2: movzx eax, byte ptr [rdi+r8]; ret", 2),
    "public_index": (
        f"and ecx, 7; {_BRANCH}; mov al, [rdi+rax]; add al, [rsi+rcx]; ret;"
        "2: inc ecx; mov al, [rdi+r8]; sub al, [rsi+rcx]; ret",
        2,
    ),
}
PROLOGUE = """
static const uint32_t T[256] = {[0 ... 255] = 7, [3] = 99, [77] = 12345, [128] = 1 << 30, [200] = 5, [255] = 8};
static __attribute__((noinline)) uint32_t look(uint8_t x) { return T[x]; }
#define KEEP __asm__ volatile("");
"""
COMPILED = {
    "halves": "unsigned c = s & 63; if (c < 28) { KEEP return a[c]; } else return a[c - 28];",
    "mixed": "if (s & 256) { KEEP return p + T[s & 255]; } else return p ^ T[s >> 9 & 255];",
    "called": "if (s & 256) { KEEP return look(s) * 3; } else return look(s >> 9) + p;",
}


def _sweeps(caplog, original, cases):
    """How many each function's copy holds."""
    with caplog.at_level("DEBUG", logger="vectbin.dump.allocate-registers"):
        report = harden(original, cases, targets=["sse2"])
    assert remaining(report) == []
    copies = {re.match(r"# (\S+)", text)[1]: text for text in caplog.messages}
    return {name: copies[f"f_{name}"].count("sse2_select_end") for name in cases}


def test_arms_share_a_sweep_unless_that_costs_more(driver, tmp_path, caplog):
    cases = {name: Case(body, 256, 256) for name, (body, _) in ASSEMBLY.items()}
    original = in_assembly(tmp_path, cases)
    assert _sweeps(caplog, original, cases) == {name: count for name, (_, count) in ASSEMBLY.items()}
    assert failures(driver, original, cases) == []


@pytest.mark.parametrize("build_words", ["gcc -O0", "clang -O2"])
def test_compiled_arms_share_a_sweep(driver, tmp_path, caplog, build_words):
    cases = as_cases(COMPILED)
    original = in_c(tmp_path, cases, build_words, PROLOGUE)
    assert _sweeps(caplog, original, cases) == dict.fromkeys(cases, 1)
    assert failures(driver, original, cases) == []
