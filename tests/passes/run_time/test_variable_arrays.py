"""Arrays of variable length on the stack, and the frame above them."""

import pytest

import vectbin
from tests.passes.run_time.support import WIDE, calling, hardened
from tests.support import build
from tests.support.objects import failures, remaining
from tests.support.run import run_native

_SOURCE = """
#define SUM(t) uint64_t sum = 0; for (size_t i = 0; i < n; i++) sum = 3 * sum + t[i]; return sum
APART long counted(size_t n, size_t s) {
    uint32_t t[n];
    for (size_t i = 0; i < n; i++) t[n - 1 - i] = i;
    t[s % n] += s;
    SUM(t);
}
APART long beside_a_fixed_one(size_t n, size_t s) {
    volatile uint64_t t[n], fixed[4] = {1, 2, 3, 4}, kept = n;
    for (size_t i = 0; i < n; i++) t[i] = i;
    if (s & 1) kept += s, fixed[n & 3] = kept, t[0] = fixed[s >> 1 & 3];
    t[n - 1] += kept + fixed[1];
    SUM(t);
}
APART long forgetful(uint8_t *out, size_t n, size_t s) {
    uint8_t t[n];
    for (size_t i = 0; i < n; i++) t[i] = i;
    if (s & 1) out[5] += t[n - 1];
    return 0;
}
APART long perhaps_too_short(size_t n, size_t s) {
    volatile uint64_t t[n], above = n;
    for (size_t i = 0; i < n; i++) t[i] = i;
    if (s % n == 3) t[3] = s;
    t[0] += above;
    SUM(t);
}
"""
_WIDE = pytest.param("clang -O2", "avx512", marks=WIDE.marks)
CASES = calling({"counted": "1 + p % 19, s", "beside_a_fixed_one": "1 + p % 5, s"})


@pytest.mark.parametrize(
    ("build", "target"), [("gcc -O0", "avx2"), ("clang -O0", "avx2"), ("clang -O2", "avx2"), _WIDE]
)
def test_results_and_traces(build, target, comparer, run, tmp_path):
    original, report = hardened(tmp_path, CASES, _SOURCE, build, target)
    assert remaining(report) == []
    assert failures(comparer, original, CASES, run=run) == []


def test_a_decoy_does_not_store_past_a_short_one(comparer, tmp_path):
    cases = calling({"perhaps_too_short": "1 + p % 2, s"})
    original, _ = hardened(tmp_path, cases, _SOURCE, "gcc -O2", "avx2")
    assert failures(comparer, original, cases) == []


def test_owned_bytes_are_found_after_a_store_that_may_have_hit_their_pointer(comparer, tmp_path):
    cases = calling({"forgetful": "a, 1 + p % 5, s"})
    original, report = hardened(tmp_path, cases, _SOURCE, "clang -O0", "avx2", owned=["forgetful:arg0[0:8]"])
    assert remaining(report) == []
    assert failures(comparer, original, cases) == []


_ALIGNED = """#include <stddef.h>
unsigned f(size_t n, unsigned char s) {
    size_t length = (unsigned char)n;
    if (length > 96) length = 96;
    _Alignas(32) volatile unsigned char t[length];
    volatile int above[16];
    for (int i = 0; i < 16; i++) above[i] = i;
    t[0] = 1;
    if (s % length > 70) t[64] = 9, t[68] = 9, t[40] = 3, above[3] += t[64], above[8]++, above[2]++, above[10]++;
    unsigned sum = t[0];
    for (int i = 0; i < 16; i++) sum = 3 * sum + above[i];
    return sum;
}"""
_EVERY_LENGTH = """#include <stdio.h>
unsigned f(size_t, unsigned char);
int main(void) { for (int n = 1; n < 100; n++) printf("%u %u\\n", f(n, 0), f(n, 75)); }"""


def test_an_aligned_one_of_bounded_length_is_no_realigned_frame(tmp_path):
    library = build.shared_library(tmp_path / "in" / "libf.so", _ALIGNED, compiler="clang")
    report = vectbin.harden(library, tmp_path / library.name, secrets=["f:arg1"], targets=["avx2"])
    assert remaining(report) == []
    program = build.program(tmp_path / "main", _EVERY_LENGTH, libraries=[library])
    assert run_native([program], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout == run_native([program]).stdout


def test_one_of_secret_length_remains(tmp_path):
    source = "APART long sized(long n) { volatile char t[n]; t[n - 1] = 2; return t[n - 1]; }"
    _, report = hardened(tmp_path, calling({"sized": "1 + s % 64"}), source, "gcc -O2", "avx2")
    assert report.remaining and not report.hardened
