"""A function can be unwound through its outer frame, and gets none where that would show."""

import vectbin
from tests.support import build
from tests.support.run import run_native

_LIBRARY = """
#include <stdarg.h>
#include <stddef.h>
#define FORGET __asm__ volatile("xor %%esi, %%esi" : "+r"(s) : : "rsi", "memory")
extern "C" {
long relay(long, long, long, long, long, long, long);
int before_throw(const int *t, size_t n, size_t s, void (*call)(int)) { s %= n; FORGET; call(0); call(t[s]); return 1; }
int variadic(const int *t, size_t n, size_t s, ...) {
    va_list rest;
    va_start(rest, s);
    s %= n;
    for (int i = 0; i < 9; i++) n = va_arg(rest, size_t);
    FORGET;
    return t[s] + n;
}
long passing_on(const int *t, size_t n, size_t s, long d, long e, long f, long g) {
    s %= n;
    FORGET;
    *(volatile int *)t = t[s];
    return relay(0, 0, 0, 0, 0, 0, g);
}
}
"""
_CALLER = """
#include <cstddef>
#include <cstdio>
extern "C" int before_throw(const int *, size_t, size_t, void (*)(int));
extern "C" long relay(long, long, long, long, long, long, long g) { return g; }
int main() {
    const int t[] = {3, 5, 8};
    try {
        before_throw(t, 3, 5, [](int x) { if (x) throw x; });
    } catch (int x) {
        printf("%d", x);
    }
}
"""


def test_outer_frames(tmp_path):
    options = {"compiler": "g++", "language": "c++", "flags": ["-O2"]}
    library = build.shared_library(tmp_path / "libframes.so", _LIBRARY, **options)
    caller = build.program(tmp_path / "caller", _CALLER, libraries=[library], **options)
    secrets = [f"{name}:arg2" for name in ("before_throw", "variadic", "passing_on")]
    report = vectbin.harden(library, tmp_path / "hardened.so", secrets=secrets, targets=["avx2"])
    loads = {site.function: site for site in report.sites if site.kind == "load"}
    assert loads["before_throw"].status == "hardened"
    assert "takes that of a stack argument" in loads["variadic"].reason
    assert "may take arguments on the stack" in loads["passing_on"].reason
    (tmp_path / "hardened.so").replace(library)
    assert run_native([caller]).stdout == "8"


_BY_VALUE = """
#include <immintrin.h>
#include <string.h>
struct words { int a[8]; };
struct vectors { __m256i a, b; };
#define COUNT memset(out, 0, 4 * n); out[s % n] += 3
int biased(unsigned long s, int *out, long n, long i, struct words w) { COUNT; return w.a[i - 20]; }
int get(int *);
int lent(unsigned long s, int *out, long n, long i, struct words w) { COUNT; return 1 + get(w.a + (i - 20)); }
void aligned(unsigned long s, int *out, long n, __m256i *sum, struct vectors v) { COUNT; *sum = v.a + v.b; }
"""


def test_no_outer_frame_where_it_would_misplace_an_argument(tmp_path):
    library = build.shared_library(tmp_path / "libvalues.so", _BY_VALUE, flags=["-O2", "-mavx2"])
    names = ("biased", "lent", "aligned")
    report = vectbin.harden(library, tmp_path / "out.so", secrets=[f"{x}:arg0" for x in names], targets=["avx2"])
    assert {x.function: x.status for x in report.sites if x.kind == "store"} == dict.fromkeys(names, "remaining")
