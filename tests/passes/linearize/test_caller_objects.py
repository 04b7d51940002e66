"""Under a secret branch, callees change the length and the digits of a number that the caller holds."""

import ctypes

import pytest

import vectbin
from tests.support.objects import Case, failures, in_c, remaining
from vectbin.results import assumptions

PROLOGUE = """
typedef struct { long used; uint64_t *digit; int sign; } number;
#ifdef __clang__
#define APART static __attribute__((noinline))
#else
#define APART static __attribute__((noipa))
#endif
#define NUMBER number *n = (number *)a; start(n, (uint64_t *)b, 1 + (p & 3));
APART void start(number *n, uint64_t *digit, long used) { n->digit = digit, n->used = used; }
APART void resize(number *n, long by) { n->used += by; }
APART void scale(number *n, uint64_t by) { for (long i = 0; i < n->used; i++) n->digit[i] *= by; }
APART void add(uint64_t *to, long count, uint64_t x) { for (long i = 0; i < count; i++) to[i] += x; }
APART uint64_t sum(number *n) { uint64_t t = 0; for (long i = 0; i < n->used; i++) t = t * 3 + n->digit[i]; return t; }
"""
HARDENED = {
    "grows": "NUMBER if (s & 1) { resize(n, 2); return sum(n); }",
    "grows_or_shrinks": "NUMBER if (s & 1) { resize(n, 2); return sum(n); } resize(n, -1); return sum(n) ^ p;",
    "other_arm_reads": "NUMBER if (s & 1) { resize(n, 3); return 1; } return sum(n);",
    "put_back": "NUMBER long t = 0, old = n->used; if (s & 1) { resize(n, 2); t = sum(n); n->used = old; }"
    "return t ^ sum(n);",
    "scaled_again": "NUMBER scale(n, 3); if (s & 1) scale(n, 2);",
    "corrected": "add((uint64_t *)b, p & 7, s); if (s & 1) add((uint64_t *)b, p & 7, 9);",
    "between_imports": "NUMBER srand(p); scale(n, 3); if (s & 1) scale(n, 2); srand(1);",
}
FURTHER = {
    "one_further": "add((uint64_t *)b, p, s); if (s & 1) add((uint64_t *)b, p + 1, 9);",
    "in_one_mode": "if (a[0]) add((uint64_t *)b, p, s); if (s & 1) add((uint64_t *)b, p, 9);",
    "only_read": "NUMBER long t = sum(n); if (s & 1) scale(n, 2); return t;",
}
# No sample run draws so large a number, and no secret is 77. The objects end beside an unmapped page.
STRAYS = "long k = p & 7; add((uint64_t *)b, k, s); if (s == 77) add((uint64_t *)b, p > 99 ? 2000 : k, 9);"
TWO_NUMBERS = (
    "number *n = (number *)a, *m = (number *)b; n->used = 1, m->used = 1;"
    "if (s & 1) { resize(n, 1), resize(m, 2); long t = 0; for (long i = 0; i < n->used; i++) t = t * 3 + 1; return t; }"
)
# A secret says how much of a message is absorbed. The last block is filled up to the end of the caller's frame.
SPONGE = """
typedef struct { uint64_t sum, count; uint8_t rest[8]; } sponge;
APART void mix(sponge *h, const uint8_t *block) { uint64_t w; memcpy(&w, block, 8); h->sum = (h->sum ^ w) * 77 + 1; }
APART void absorb(sponge *h, const uint8_t *in, size_t n) {
    for (h->count = n; n >= 8; n -= 8, in += 8) mix(h, in);
    memcpy(h->rest, in, n);
}
APART uint64_t squeeze(sponge *h) {
    memset(h->rest + h->count % 8, 9, 8 - h->count % 8);
    mix(h, h->rest);
    return h->sum;
}
"""
ABSORBED = "sponge h = {a[63]}; absorb(&h, a, 40 + s % 24); return squeeze(&h);"


def _harden(folder, bodies, build_words, target="avx2"):
    cases = {name: Case(body) for name, body in bodies.items()}
    original = in_c(folder, cases, build_words, PROLOGUE + SPONGE)
    secrets = [f"f_{name}:arg2" for name in cases]
    report = vectbin.harden(original, folder / "hardened.so", secrets=secrets, targets=[target])
    return original, cases, report


def _leaks(report):
    """A length that a secret chose is also left for the other exports, which is not the point here."""
    return [site for site in remaining(report) if "is not followed into" not in site[2]]


@pytest.mark.parametrize(("build_words", "first"), [("gcc -O2", 0), ("clang -O1", 1)])
def test_lengths_and_digits_need_no_declaration(driver, tmp_path, build_words, first):
    original, cases, report = _harden(tmp_path, dict(list(HARDENED.items())[first::2]), build_words)
    assert _leaks(report) == []
    assert {assumptions.SHADOWED_FIELD, assumptions.WITNESSED_PAGES} <= {guess.rule for guess in report.assumptions}
    assert failures(driver, original, cases) == []


def test_a_witness_stands_in_for_a_masked_load(driver, tmp_path):
    body = 'NUMBER long t = sum(n); if (s & 1) { __asm__ volatile("" ::: "memory"); t ^= sum(n) * 3; } return t;'
    original, cases, report = _harden(tmp_path, {"read_again": body}, "gcc -O2", "sse2")
    assert remaining(report) == []
    assert failures(driver, original, cases) == []


def test_a_secret_length_passes_through_callees_and_block_functions(driver, tmp_path):
    original, cases, report = _harden(tmp_path, {"absorbed": ABSORBED}, "clang -O2")
    assert remaining(report) == []
    assert {"memcpy", "memset"} <= {guess.detail for guess in report.assumptions}
    assert failures(driver, original, cases) == []


def test_bytes_that_only_the_secret_path_writes_remain(tmp_path):
    _, cases, report = _harden(tmp_path, FURTHER, "gcc -O1")
    refused = {function for function, _, reason in remaining(report) if reason.startswith("nothing shows")}
    assert refused == {f"f_{name}" for name in cases}


def test_a_decoy_that_strays_from_the_witnessed_pages_does_not_fault(driver, tmp_path):
    original, cases, report = _harden(tmp_path, {"strays": STRAYS}, "gcc -O2")
    assert remaining(report) == []
    assert assumptions.WITNESSED_PAGES in {guess.rule for guess in report.assumptions}
    assert failures(driver, original, cases) == []


def test_memory_wins_over_a_shadow(tmp_path):
    _, _, report = _harden(tmp_path, {"two": TWO_NUMBERS}, "gcc -O2")
    assert assumptions.SHADOWED_FIELD in {guess.rule for guess in report.assumptions}
    function, (first, second) = ctypes.CDLL(str(tmp_path / "hardened.so")).f_two, ((ctypes.c_long * 3)() for _ in "nm")
    assert (function(first, second, 1), first[0], second[0]) == (4, 2, 3)
    assert (function(first, first, 1), first[0]) == (40, 4)
    assert (function(first, first, 0), first[0]) == (0, 1)
