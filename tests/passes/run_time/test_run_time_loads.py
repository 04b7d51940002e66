"""Lookups in tables whose length, or whose rows' width, is known only at run time."""

import pytest

import vectbin
from tests.support.objects import Case, build_driver, failures, in_c, remaining
from tests.support.run import run_native

_SIZE = 704
_HELPERS = """
#define APART __attribute__((noinline))
typedef uint32_t __attribute__((aligned(1))) u32;
typedef struct { const uint16_t *entries; size_t count; } table;
APART long modulo(const uint32_t *t, uint32_t n, uint32_t s) { return t[s % n] + t[(s ^ t[s % n]) % n]; }
APART long masked(const uint64_t *t, size_t n, size_t s) { return t[s & (n - 1)]; }
APART long checked(const uint8_t *t, size_t n, size_t s) { return s < n ? t[s] : -1; }
APART long in_range(const u32 *t, long low, long high, long s) { return s >= low && s < high ? t[s] : -1; }
APART long clamped(const int16_t *t, long n, long s) { return t[s < 0 ? 0 : s < n ? s : n - 1]; }
APART long scaled(const uint32_t *t, uint32_t n, uint32_t s) { return t[(uint64_t)s * n >> 32]; }
APART long backwards(const uint32_t *end, size_t n, size_t s) { return *(end - 1 - s % n); }
APART long bitmap(const uint8_t *t, size_t n, size_t s) { return t[s % n >> 3]; }
APART long in_field(const table *t, size_t s) {
    size_t i = s & (t->count - 1);
    return t->entries[i] + t->entries[i ^ 1];
}
APART long rows(const u32 *t, size_t count, size_t width, size_t s) {
    const volatile u32 *row = t + (s & (count - 1)) * width;
    long sum = 0;
    for (size_t i = 0; i < width; i++) sum += row[i] * i;
    return sum;
}
APART long seventh(long a, long b, long c, long d, const uint8_t *t, size_t n, size_t s, long e) {
    s %= n + a + b + c + d;
    __asm__("" : "+m"(e) : : "rsi", "rdi", "rcx", "r9");
    return t[s] + e;
}
APART long least(const uint8_t *t, const uint8_t *keys, int n) {
    int best = 0, low = 256;
    for (int i = 0; i < n; i++)
        if (keys[i] < low) best = i, low = keys[i];
    return t[best];
}
APART long descend(const uint16_t *t, int n, unsigned s) {
    long sum = 0;
    for (int at = 0, level = 0; at < n && level < 4; level++, s >>= 1) sum += t[at], at = 2 * at + 1 + (s & 1);
    return sum;
}
APART long search(const uint8_t *t, int low, int high, uint8_t wanted) {
    while (low <= high) {
        int middle = (low + high) / 2;
        if (t[middle] == wanted) return middle;
        if (t[middle] < wanted) low = middle + 1;
        else high = middle - 1;
    }
    return -1;
}
APART long first_not_below(const uint16_t *t, size_t n, uint16_t wanted) {
    size_t low = 0;
    while (low < n) {
        size_t middle = (low + n) / 2;
        if (t[middle] < wanted) low = middle + 1;
        else n = middle;
    }
    return low;
}
APART long tree(const uint8_t *t, int n, uint8_t wanted) {
    int at = 0;
    while (at < n && t[at] != wanted) at = 2 * at + 1 + (t[at] < wanted);
    return at;
}
APART long prefix(const uint32_t *t, unsigned n, unsigned s) {
    long sum = 0;
    for (unsigned i = 0, length = s % n; i < length; i++) sum = 3 * sum + t[i];
    return sum;
}
APART long walk(const uint32_t *t, size_t count, size_t width, size_t s) {
    long sum = 0;
    for (const uint32_t *at = t + (s & (count - 1)) * width, *end = at + width; at != end; at++) sum = 3 * sum + *at;
    return sum;
}
"""
CASES = {
    name: Case(f"return 1 + {call};", _SIZE, declared=False)
    for name, call in {
        "modulo": "modulo((void *)a, 176 - p % 176, s)",
        "masked": "masked((void *)a, 1 << p % 7, s)",
        "checked": "checked(a, 704 - p % 705, s % 1000)",
        "in_range": "in_range((void *)(a + 353), p % 9 - 88, 87 - p % 80, (int8_t)s)",
        "clamped": "clamped((void *)a, 352 - p % 352, (int8_t)s * 3)",
        "scaled": "scaled((void *)a, 176 - p % 176, s)",
        "backwards": "backwards((void *)(a + 704), 176 - p % 176, s)",
        "bitmap": "bitmap(a, 5632 - p % 5632, s)",
        "in_field": "in_field(&(table){(void *)a, 2 << p % 8}, s)",
        "rows": "rows((void *)(a + 3), 1 << p % 4, p % 22, s)",
        "seventh": "seventh(1, -1, 2, -2, a, 704 - p % 704, s, p)",
        "least": "least(a, b, 1 + p % 9)",
        "descend": "descend((void *)a, p % 31, s)",
        "search": "search(a, p % 3, p % 67 - 1, s)",
        "first_not_below": "first_not_below((void *)a, p % 67, s)",
        "tree": "tree(a, p % 67, s)",
        "prefix": "prefix((void *)a, 1 + p % 7, s)",
        "walk": "walk((void *)a, 1 << p % 3, p % 7, s)",
    }.items()
}


@pytest.fixture(scope="module")
def comparer(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=3)


def _harden(original, cases, **options):
    secrets = [f"f_{name}:{place}" for name in cases for place in ("arg0[:]", "arg1[:]", "arg2")]
    return vectbin.harden(original, original.with_name("hardened.so"), secrets=secrets, **options)


@pytest.mark.parametrize(
    ("build", "target"),
    [
        ("gcc -O2", "avx2"),
        ("gcc -O0", "avx2"),
        ("clang -O2", "avx2"),
        pytest.param("gcc -O2", "avx512", marks=pytest.mark.emulator_sample),
    ],
)
def test_results_and_traces(build, target, comparer, request, tmp_path):
    run = request.getfixturevalue("run_avx512") if target == "avx512" else run_native
    original = in_c(tmp_path, CASES, build, _HELPERS)
    report = _harden(original, CASES, targets=[target])
    assert remaining(report) == []
    assert {site.function for site in report.sites if site.extent and site.extent.length} >= {"modulo", "rows"}
    assert failures(comparer, original, CASES, run=run) == []
