"""A loop's stores to one array wait for one sweep, if nobody could tell."""

import pytest

import vectbin
from tests.passes.run_time.support import WIDE, calling, hardened
from tests.support import build
from tests.support.objects import failures, remaining
from tests.support.run import run_native

_SOURCE = """
#define EACH for (const uint8_t *end = keys + count; keys != end; keys++)
#define SUM(t) ({ long sum = 0; for (unsigned i = 0; i < sizeof t / sizeof *t; i++) sum = 3 * sum + t[i]; sum; })
APART long count(uint32_t *t, size_t n, const uint8_t *keys, size_t count) {
    memset(t, 0xff, 4 * n);
    EACH t[*keys % n] += *keys;
    return 0;
}
APART long put(uint64_t *t, size_t n, const uint8_t *keys, size_t count) {
    memset(t, 0, 8 * n);
    EACH t[*keys % n] = (end - keys) * 0x100000001;
    return 0;
}
APART long twice(uint32_t *t, size_t n, const uint8_t *keys, size_t count) {
    memset(t, 0, 4 * n);
    EACH t[*keys % n] = end - keys, t[(uint8_t)(*keys * 3) % n] = 77;
    return 0;
}
APART long carry(const uint8_t *keys, size_t count) {
    static uint64_t t[131];
    memset(t, 0xfe, sizeof t);
    EACH t[1 + *keys / 2] += 0x80000001L * *keys;
    return SUM(t);
}
APART long clear(const uint8_t *keys, size_t count) {
    static uint32_t t[259];
    memset(t, 0xff, sizeof t);
    EACH t[1 + *keys] &= ~(1u << (end - keys));
    return SUM(t);
}
APART long local(const uint8_t *keys, size_t count) {
    uint32_t t[256] = {0};
    EACH t[*keys] ^= end - keys;
    return SUM(t);
}
APART long paged(uint32_t *t, const uint8_t *keys, size_t count) { EACH t[*keys / 2] |= *keys; return 0; }
APART long astray(uint32_t *t, size_t n, const uint8_t *keys, size_t count) {
    memset(t, 0, 4 * n);
    for (size_t i = 0; i < count; i++) t[((const uint32_t *)keys)[i]] = i;
    return 0;
}
APART long publishes(uint32_t *t, size_t n, const uint8_t *keys, size_t count, volatile int *done) {
    memset(t, 0, 4 * n);
    EACH t[*keys % n]++, ++*done;
    return 0;
}
APART long reads_back(uint32_t *t, size_t n, const uint8_t *keys, size_t count) {
    memset(t, 0, 4 * n);
    EACH t[*keys % n] = t[(uint8_t)~*keys % n] + 1;
    return 0;
}
"""
_SHAPES = "(void *)(a + 4 * (p >> 8 & 1)), 175 - p % 175"
CASES = calling(
    {
        "count": f"{_SHAPES}, p >> 9 & 1 ? a + 4 : b, p % 19",  # the keys may be among the counts
        "put": "(void *)a, 88 - p % 88, b, p % 11",
        "twice": f"{_SHAPES}, b, p % 10",
        "carry": "b, p % 11",
        "clear": "b, p % 19",
        "local": "b, p % 19",
        "paged": "(void *)(a + 4 * (p % 48)), b, p % 10",
    }
)


def _only(name):
    """The other functions might be taken for readers of what it leaves."""
    macros, *functions = _SOURCE.split("APART ")
    return macros + next(f"APART {function}" for function in functions if function.startswith(f"long {name}("))


def _batched(report):
    return {site.function for site in report.hardened if site.kind == "store" and "one sweep for" in site.method}


@pytest.mark.parametrize(("build", "target"), [("gcc -O2 -fno-tree-vectorize", "avx2"), WIDE])
def test_results_and_traces(build, target, unobserved, comparer, run, tmp_path):
    cases = CASES | calling(
        {"publishes": f"{_SHAPES}, b, p % 3, (int *)(b + 60)", "reads_back": f"{_SHAPES}, b, p % 3"}
    )
    original, report = hardened(tmp_path, cases, _SOURCE, build, target)
    assert remaining(report) == []
    assert _batched(report) == CASES.keys() | {"publishes"}
    assert failures(comparer, original, cases, run=run) == []


def test_a_store_past_the_array_is_made_at_once(unobserved, comparer, tmp_path):
    keys = "(uint8_t *)(uint32_t[]){s % 176, (s >> 8) % 176, (s >> 16) % 176}"
    cases = calling({"astray": f"(void *)a, p % 177, {keys}, p % 4"})
    original, report = hardened(tmp_path, cases, _only("astray"), "gcc -O2", "avx2")
    assert _batched(report) == {"astray"}
    assert all(" traces differ " in line for line in failures(comparer, original, cases))


def test_no_batch_is_heeded(tmp_path):
    _, report = hardened(tmp_path, {"put": CASES["put"]}, _only("put"), "gcc -O2", "avx2", batch=False)
    assert report.hardened and not _batched(report)


@pytest.mark.parametrize(("build", "target"), [("gcc -O2 -fno-tree-vectorize", "avx2"), WIDE])
def test_beside_a_handler_each_is_made_at_once(build, target, comparer, run, tmp_path):
    cases = {"twice": CASES["twice"]}
    original, report = hardened(tmp_path, cases, _only("twice"), build, target)
    assert _batched(report) == {"twice"}
    assert failures(comparer, original, cases, run=run) == []


_COUNTING = """void count(unsigned *t, const unsigned char *keys, int n) {
    t[0]++, t[255]++;
    __asm__ volatile("" ::: "memory");
    for (int i = 0; i < n; i++) t[keys[i]]++;
}"""
_NEIGHBOURS = """#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
void count(unsigned *, const unsigned char *, int);
static unsigned t[256];
static volatile unsigned bumps, stop;
static void bump(int unused) { __atomic_add_fetch(t + 1 + 2 * (bumps++ % 127), 1, 0); }
static void *busy(void *unused) { while (!stop) bump(0); return unused; }
int main(int threaded, char **unused) {
    unsigned char keys[100];
    unsigned rounds = 0, sums[2] = {0};
    pthread_t thread;
    for (int i = 0; i < 100; i++) keys[i] = 2 * i * i;
    if (threaded > 1) pthread_create(&thread, 0, busy, 0);
    else signal(SIGALRM, bump), setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, 0);
    for (; rounds < 2000 || bumps < 1000; rounds++) count(t, keys, 100);
    if (stop = 1, threaded > 1) pthread_join(thread, 0);
    signal(SIGALRM, SIG_IGN);
    for (int i = 0; i < 256; i++) sums[i % 2] += t[i];
    printf("%d %d", sums[0] - 101 * rounds, sums[1] - rounds - bumps);
}"""


def test_a_handler_and_a_thread_lose_nothing(tmp_path):
    library = build.shared_library(tmp_path / "in" / "libcount.so", _COUNTING)
    report = vectbin.harden(library, tmp_path / library.name, secrets=["count:arg1[:]"], targets=["avx2"])
    assert _batched(report) == {"count"}
    program = build.program(tmp_path / "main", _NEIGHBOURS, flags=["-O1", "-pthread"], libraries=[library])
    for arguments in ([], ["threaded"]):
        assert run_native([program, *arguments], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout == "0 0"


_INTERRUPTED = """#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
void count(unsigned *, const unsigned char *, int);
static unsigned t[256];
static unsigned char keys[8192] __attribute__((aligned(4096)));
static jmp_buf back;
static void leave(int unused) { longjmp(back, 1); }
int main(void) {
    mprotect(keys + 4096, 4096, PROT_NONE), signal(SIGSEGV, leave);
    if (!setjmp(back)) count(t, keys + 4096 - 5, 100);
    printf("%d", t[0]);
}"""


def test_a_handler_that_leaves_the_loop_finds_every_store_made(tmp_path):
    library = build.shared_library(tmp_path / "in" / "libcount.so", _COUNTING)
    vectbin.harden(library, tmp_path / library.name, secrets=["count:arg1[:]"], targets=["avx2"])
    program = build.program(tmp_path / "main", _INTERRUPTED, libraries=[library])
    assert run_native([program], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout == "6"


_IN_OWN_FRAME = """#include <string.h>
static char *volatile start;
unsigned f(size_t offset, const unsigned char *keys, size_t n) {
    unsigned own[400] = {0}, sum = 0;
    start = (char *)own;
    unsigned *t = (unsigned *)(start + offset);
    memset(t, 0, 4 * (n + 20));
    for (size_t i = 0; i < n; i++) t[keys[i] % (n + 20)] += i, sum += own[16];
    return sum;
}"""


def test_an_argument_may_be_an_offset_into_the_frame(tmp_path):
    library = build.shared_library(tmp_path / "in" / "libf.so", _IN_OWN_FRAME)
    assert vectbin.harden(library, tmp_path / library.name, secrets=["f:arg1[:]"], targets=["avx2"]).hardened
    main = """#include <stdio.h>
    unsigned f(size_t, const char *, size_t);
    int main(void) { printf("%u", f(64, (char[4]){0}, 4)); }"""
    program = build.program(tmp_path / "main", main, libraries=[library])
    assert run_native([program], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout == "10"
