"""Lookups in tables whose length, or whose rows' width, is known only at run time."""

import pytest

from tests.passes.run_time.support import WIDE, calling, hardened
from tests.support.macros import break_macro
from tests.support.objects import failures, remaining

_SOURCE = """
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
CASES = calling(
    {
        "modulo": "(void *)a, 176 - p % 176, s",
        "masked": "(void *)a, 1 << p % 7, s",
        "checked": "a, 704 - p % 705, s % 1000",
        "in_range": "(void *)(a + 353), p % 9 - 88, 87 - p % 80, (int8_t)s",
        "clamped": "(void *)a, 352 - p % 352, (int8_t)s * 3",
        "scaled": "(void *)a, 176 - p % 176, s",
        "backwards": "(void *)(a + 704), 176 - p % 176, s",
        "bitmap": "a, 5632 - p % 5632, s",
        "in_field": "&(table){(void *)a, 2 << p % 8}, s",
        "rows": "(void *)(a + 3), 1 << p % 4, p % 22, s",
        "seventh": "1, -1, 2, -2, a, 704 - p % 704, s, p",
        "least": "a, b, 1 + p % 9",
        "descend": "(void *)a, p % 31, s",
        "search": "a, p % 3, p % 67 - 1, s",
        "first_not_below": "(void *)a, p % 67, s",
        "tree": "a, p % 67, s",
        "prefix": "(void *)a, 1 + p % 7, s",
        "walk": "(void *)a, 1 << p % 3, p % 7, s",
    }
)


@pytest.mark.parametrize(("build", "target"), [("gcc -O2", "avx2"), ("gcc -O0", "avx2"), WIDE])
def test_results_and_traces(build, target, comparer, run, tmp_path):
    original, report = hardened(tmp_path, CASES, _SOURCE, build, target)
    assert remaining(report) == []
    lengths = {site.function: site.extent.length for site in report.sites if site.extent}
    assert (lengths["modulo"], lengths["checked"], lengths["bitmap"]) == ("4*arg1", "arg1", "1/8*arg1 + 7/8")
    assert {site.bound for site in report.sites if site.function == "search"} >= {"computed"}
    assert failures(comparer, original, CASES, run=run) == []


_AS_COMPILED = """
APART long short_row(const uint32_t *t, size_t count, size_t width, uint16_t s) {
    long sum = 0;
    for (size_t i = 0, row = s & ((uint32_t)count - 1); i < width; i++) sum ^= t[row * width + i];
    return sum;
}
APART long clamped_row(const uint32_t *t, uint32_t count, size_t width, uint32_t s) {
    long sum = 0;
    for (size_t i = 0, row = (s & 63) < count ? s & 63 : count - 1; i < width; i++) sum ^= t[row * width + i];
    return sum;
}
APART long centred(const int16_t *t, int n, int s) { return t[n + s % n]; }
APART long from_middle(const int16_t *middle, int n, int s) { return middle[s % n] + middle[(long)s * n >> 32]; }
APART long short_division(const uint8_t *t, uint8_t s) {
    long sum = 0;
    for (size_t i = 0, end = 99 - s % 100; i < end; i++) sum = 3 * sum + t[i];
    return sum;
}
APART long entered_sideways(const uint32_t *t, uint32_t n, uint32_t s) {
    uint32_t sum = 0;
    for (size_t i = 0, end = (uint64_t)s * n >> 32; i < end; i++) sum ^= t[i] + i;
    return sum;
}
APART long after_a_fill(const uint8_t *t, int n, unsigned s) {
    volatile char local[n + 1];
    memset((char *)local, 0, n + 1);
    long sum = 0;
    for (int at = 0; at < n; at = 2 * at + 1 + ((t[at] ^ s) & 1)) sum += t[at];
    return sum + local[0];
}
"""


@pytest.mark.parametrize(
    ("name", "call", "build"),
    [
        ("short_row", "(void *)a, 1 << p % 3, p % 7, s", "gcc -O1"),
        ("clamped_row", "(void *)a, 1 + p % 4, p % 7, s", "gcc -O1"),
        ("centred", "(void *)a, 1 + p % 176, s", "gcc -O2"),
        ("from_middle", "(void *)(a + 352), 1 + p % 176, s", "gcc -O2"),
        ("short_division", "a, s", "gcc -Os"),
        ("entered_sideways", "(void *)a, p % 12, s", "clang -O2"),
        ("after_a_fill", "a, p % 31, s", "gcc -Os"),
    ],
)
def test_the_forms_that_compilers_give(name, call, build, comparer, tmp_path):
    cases = calling({name: call})
    original, report = hardened(tmp_path, cases, _AS_COMPILED, build, "avx2")
    assert [site for site in remaining(report) if name in site[0]] == []
    lengths = {site.extent.length for site in report.sites if site.function == name and site.extent}
    assert not name.endswith("row") or lengths in ({"4*arg1*arg2"}, {"4*arg2*arg1"})
    assert failures(comparer, original, cases) == []


_MISLEADING = """
APART long endless(const uint8_t *t, size_t n, size_t s) { return t[s % n]; }
APART long wrapping(const uint8_t *t, unsigned mask, unsigned width, unsigned s) { return t[(s & mask) * width]; }
"""


@pytest.mark.parametrize(("build", "target"), [("gcc -O2", "avx2"), WIDE])
def test_an_index_outside_its_extent_gets_the_original_load(build, target, comparer, run, tmp_path):
    calls = {"wrapping": "a, p & 30, 0x80000003 + (p >> 8 & 7), s", "endless": "a, p | 1L << 40, s % 704"}
    cases = calling(calls)
    original, report = hardened(tmp_path, cases, _MISLEADING, build, target)
    assert {site.function for site in report.hardened if site.extent and site.extent.length} == cases.keys()
    assert all(" traces differ " in line for line in failures(comparer, original, cases, run=run))


@pytest.mark.parametrize("index", ["s < n ? s : 0", "s > n ? n : s"])
def test_a_signed_index_that_is_tested_only_from_above_remains(index, tmp_path):
    source = f"APART long above(const int16_t *middle, int n, int s) {{ return middle[{index}]; }}"
    _, report = hardened(tmp_path, calling({"above": "(void *)(a + 352), p % 99, s"}), source, "gcc -O2", "avx2")
    assert "load" in {site.kind for site in report.remaining}


def test_a_signed_test_does_not_bound_an_unsigned_use(comparer, tmp_path):
    loop = "for (size_t i = 0, end = s / 0x7000000; i < end; i++) sum = 3 * sum + *(volatile uint8_t *)t;"
    source = f"APART long both(uint8_t *t, int n, unsigned s) {{ long sum = *t; if ((int)s < n) {loop} return sum; }}"
    cases = calling({"both": "a, p % 9, s"})
    original, report = hardened(tmp_path, cases, source, "gcc -O2", "avx2")
    assert report.remaining or failures(comparer, original, cases) == []


def test_the_range_of_a_type_is_no_length(tmp_path):
    source = "APART long wide(const long *t, unsigned p, unsigned s) { return t[(s >> 8 ^ p) & (unsigned)t[0]]; }"
    _, report = hardened(tmp_path, calling({"wide": "(void *)a, p, s"}), source, "gcc -O2", "avx2")
    assert [site.kind for site in report.remaining] == ["load"]


def test_the_comparison_sees_a_wrong_sweep(comparer, tmp_path, monkeypatch):
    break_macro(monkeypatch, "vmovd xmm14, \\bytes", "vpxor xmm14, xmm14, xmm14")
    cases = {"rows": CASES["rows"]}
    original, _ = hardened(tmp_path, cases, _SOURCE, "gcc -O2", "avx2")
    assert failures(comparer, original, cases) != []
