"""Stores into arrays of run-time length that the function has allocated, filled or walked."""

import tomllib

import pytest

from tests.passes.run_time.support import WIDE, calling, hardened
from tests.support.objects import failures
from vectbin.results import assumptions

_SOURCE = """
#include <sys/mman.h>
typedef uint32_t __attribute__((aligned(1))) u32;
APART long cleared(u32 *bins, size_t n, uint64_t s) {
    memset(bins, 0, 4 * n);
    for (int i = 0; i < 3; i++, s >>= 16) bins[s % n]++;
    return 0;
}
APART long walked(uint16_t *t, int n, unsigned s) {
    for (int i = 0; i < n; i++) t[i] ^= i * i;
    t[s % n] <<= 1;
    return 0;
}
APART long unbounded(uint8_t *out, const uint8_t *order, size_t n, size_t s) {
    memcpy(out, order, n);
    out[s] = 7;
    return ((volatile uint8_t *)out)[s];
}
APART long allocated(size_t n, size_t s) {
    uint64_t *t = calloc(n, 8), sum = 0;
    if (!t) return -1;
    t[s] = s;
    for (size_t i = 0; i < n; i++) sum = 3 * sum + t[i];
    free(t);
    return sum;
}
APART long as_decoy(uint8_t *t, size_t n, size_t s) {
    memset(t, 1, n);
    if (s < n) ((volatile uint8_t *)t)[s] = 9;
    return 0;
}
APART long past_the_fill(uint32_t *t, size_t n, size_t s) { memset(t, 0, 4 * n); t[s] += 5; return 0; }
APART long askew(uint8_t *t, size_t n, size_t s) { memset(t, 0, 8 * n); *(u32 *)(t + s) = s; return 0; }
APART long not_filled(uint32_t *t, size_t n, size_t s) { t[s % n] = 1; return 0; }
APART long masked(uint32_t *t, size_t mask, size_t s) { t[s & mask] = 1; return 0; }
APART long filled_sometimes(uint32_t *t, size_t n, size_t s, int fresh) {
    if (fresh) memset(t, 0, 4 * n);
    t[s % n] = 1;
    return 0;
}
APART long filled_in_part(uint32_t *t, size_t n, size_t s) { memset(t, 0, 4 * n); t[s % (n + 1)] = 1; return 0; }
APART long heap_pop(uint8_t *heap, int n) {
    int least = heap[0], moved = heap[--n], at = 0;
    for (int child = 1; child < n; at = child, child = 2 * child + 1) {
        if (child + 1 < n && heap[child + 1] < heap[child]) child++;
        if (moved <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return least;
}
APART long protected(uint32_t *t, size_t n, size_t s) {
    memset(t, 0, 4 * n);
    mprotect(t, 4096, PROT_READ);
    t[s % n] = 1;
    return 0;
}
"""
CASES = calling(
    {
        "cleared": "(void *)(a + 1), 175 - p % 175, s",
        "walked": "(void *)a, 1 + p % 32, s",
        "unbounded": "a, b, 2 + 2 * (p % 16), s % (2 + 2 * (p % 16))",
        "as_decoy": "a, p % 29, s % 40",
    }
)


@pytest.mark.parametrize(("build", "target"), [("gcc -O2", "avx2"), ("clang -O1", "sse2"), WIDE])
def test_results_and_traces(build, target, comparer, run, tmp_path):
    cases = CASES | calling({"allocated": "1 + p % 9, s % (1 + p % 9)"})
    original, report = hardened(tmp_path, cases, _SOURCE, build, target)
    assert [site.reason for site in report.remaining if site.kind != "unanalysed"] == []
    assert {site.function for site in report.sites if site.kind == "store" and site.extent.length} == cases.keys()
    assert failures(comparer, original, cases, run=run) == []


@pytest.mark.parametrize(("build", "target"), [("gcc -O2", "avx2"), WIDE])
def test_a_store_that_no_witness_covers_is_made_as_it_was(build, target, comparer, run, tmp_path):
    cases = calling({"past_the_fill": "(void *)a, p % 9, s % 176", "askew": "a, p % 88, s % 700"})
    original, report = hardened(tmp_path, cases, _SOURCE, build, target)
    assert {site.function for site in report.hardened if site.extent and site.extent.length} == cases.keys()
    assert all(" traces differ " in line for line in failures(comparer, original, cases, run=run))


def test_a_store_remains_unless_all_its_pages_are_shown_to_be_writable(tmp_path):
    calls = dict.fromkeys(("not_filled", "filled_in_part", "protected", "masked"), "(void *)a, p, s")
    cases = calling(calls | {"filled_sometimes": "(void *)a, p, s, p >> 32"})
    _, report = hardened(tmp_path, cases, _SOURCE, "gcc -O2", "avx2")
    assert {
        site.function for site in report.remaining if site.kind == "store" and "writable" in site.reason
    } == cases.keys()
    assert not any("4*arg1" in (site.remedy or "") for site in report.remaining if site.function == "masked")


@pytest.mark.parametrize(("build", "target"), [("gcc -O2", "avx2"), WIDE])
def test_the_advice_for_an_array_settles_its_stores(build, target, comparer, run, tmp_path):
    cases = calling({"heap_pop": "a, 17 - p % 17", "not_filled": "(void *)a, 176 - p % 176, s"})
    _, report = hardened(tmp_path, cases, _SOURCE, build, target)
    owned = {
        tomllib.loads(line)["owned"][0] for site in report.remaining for line in site.policy_lines if "owned" in line
    }
    assert owned == {"heap_pop:arg0[0:arg1]", "not_filled:arg0[0:4*arg1]"}
    original, report = hardened(tmp_path, cases, _SOURCE, build, target, owned=owned)
    assert [site.reason for site in report.remaining if site.kind != "unanalysed"] == []
    assert assumptions.DECLARED_ARRAY in {assumption.rule for assumption in report.assumptions}
    assert failures(comparer, original, cases, run=run) == []


@pytest.mark.parametrize("end", ["arg2", "32"])
def test_a_secret_pointer_stays_in_the_declared_bytes_that_it_starts_in(end, comparer, tmp_path):
    source = """APART long words(uint8_t *to, const uint8_t *from, int n) {
        for (int i = 0; i < n / 4; i++) *to = from[i], to += from[i] % (1 + i % 3);
        return 0;
    }"""
    cases = {"words": calling({"words": "b, a, 16 + p % 9"})["words"]._replace(b=704)}
    original, report = hardened(tmp_path, cases, source, "gcc -O1", "avx2", owned=[f"words:arg0[0:{end}]"])
    assert not report.remaining
    assert failures(comparer, original, cases) == []
