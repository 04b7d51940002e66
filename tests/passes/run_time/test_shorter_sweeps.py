"""A sweep ends where its iteration's reach does, and one along a secret row serves several iterations."""

import pytest

import vectbin
from tests.passes.run_time.support import WIDE, calling, hardened
from tests.support.build import program, shared_library
from tests.support.objects import failures, remaining
from tests.support.run import run_native

_SOURCE = """
typedef uint32_t __attribute__((aligned(1))) u32;
static uint32_t own[1200];
APART long descend(const uint8_t *t, size_t n, size_t s) {
    long sum = 0;
    for (size_t at = 0, level = 0; at < n && level < 8; level++, s >>= 2) sum += t[at], at = 4 * at + 1 + (s & 3);
    return sum;
}
APART long sift(const uint8_t *from, unsigned moved) {
    for (int i = 0; i < 300; i += 4) own[i] = from[i % 64] + i;
    int at = 0, child;
    for (; (child = 2 * at + 1) < 299; at = child) {
        child += own[child + 1] < own[child];
        if (moved % 300 <= own[child]) break;
        own[at] = own[child];
    }
    own[at] = moved % 300;
    long sum = 0;
    for (int i = 0; i < 300; i++) sum = 3 * sum + own[i], own[i] = 0;
    return sum;
}
APART long long_table(const uint8_t *from, unsigned s) {
    static uint8_t bytes[1500];
    memcpy(bytes + 1436, from, 64), memcpy(bytes + 100, from, 64);
    return *(u32 *)(bytes + 1496 - s % 1497);
}
#define ROW(name, type, first, test, next)                                                   \\
    APART long name(const type *t, size_t count, long width, size_t s, volatile type *out) { \\
        const volatile type *row = t + (s & (count - 1)) * width;                            \\
        for (long i = first; test; next) out[i] = out[i] * 3 + row[i];                       \\
        return 0;                                                                            \\
    }
ROW(dwords, u32, 0, i < width, i++)
ROW(bytes, uint8_t, 0, i < width, i++)
ROW(backwards, uint16_t, width - 1, i >= 0, i--)
APART long waits(const uint32_t *t, size_t count, size_t width, size_t s, const volatile size_t *filled) {
    const volatile uint32_t *row = t + (s & (count - 1)) * width;
    long sum = 0;
    for (size_t i = 0; i < *filled; i++) sum = 3 * sum + row[i];
    return sum;
}
"""
NARROWED = calling({"descend": "a, p % 705, s", "sift": "b, s"})
_OUT = "(void *)(p >> 9 & 1 ? a + p % 7 * 4 : b)"  # it may lie in the matrix
CACHED = calling(
    {
        "dwords": f"(void *)(a + 704 - 16 * (p % 17)), 4, p % 17, s, {_OUT}",
        "bytes": f"a + (p >> 10) % 9, 2, (p & 7) << p % 4, s, {_OUT}",
        "backwards": f"(void *)a, 4, p % 17, s, {_OUT}",
    }
)


def _using(report, words):
    return {site.function for site in report.hardened if words in (site.method or "")}


@pytest.mark.parametrize(("build", "target"), [("gcc -O2", "avx2"), WIDE])
def test_results_and_traces(build, target, unobserved, comparer, run, tmp_path):
    cases = NARROWED | CACHED | calling({"long_table": "b, s", "waits": "(void *)a, 4, 8, s, &(size_t){p % 9}"})
    original, report = hardened(tmp_path, cases, _SOURCE, build, target)
    assert remaining(report) == []
    assert _using(report, "as far as each iteration can reach") == NARROWED.keys()
    assert _using(report, "iterations at once") == CACHED.keys()
    assert failures(comparer, original, cases, run=run) == []


def test_a_row_that_a_handler_writes_is_read_anew(tmp_path):
    source = """void add(const volatile unsigned *t, long count, long width, long s, volatile unsigned *out) {
        const volatile unsigned *row = t + (s & (count - 1)) * width;
        for (long i = 0; i < width; i++) out[i] = out[i] * 3 + row[i];
    }"""
    main = """#include <signal.h>
    #include <stdio.h>
    #include <sys/mman.h>
    void add(unsigned *, long, long, long, unsigned *);
    _Alignas(4096) unsigned matrix[1024], out[2048];
    void fill(int signal) { matrix[8 + 5] = 7, mprotect(out + 1024, 4096, PROT_READ | PROT_WRITE); }
    int main(void) {
        signal(SIGSEGV, fill), mprotect(out + 1024, 4096, PROT_NONE);
        add(matrix, 4, 8, 1, out + 1022);
        printf("%d", out[1022 + 5]);
    }"""
    original = shared_library(tmp_path / "liba.so", source, flags=["-O2"])
    host = program(tmp_path / "main", main, libraries=[original])
    (out := tmp_path / "out").mkdir()
    report = vectbin.harden(original, out / original.name, secrets=["add:arg3"], targets=["avx2"])
    assert _using(report, "iterations at once") == {"add"}
    assert run_native([host], env={"LD_LIBRARY_PATH": str(out)}).stdout == "7"
