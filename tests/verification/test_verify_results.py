"""Each result that the ABI allows is compared. Built with WRONG, each function differs in just one."""

import struct

import pytest

import vectbin
from tests.support.build import shared_library
from tests.verification.subjects import TABLE, cipher
from vectbin.elf.read import load
from vectbin.support import cpu

SOURCE = """
#include <complex.h>
#include <errno.h>
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
typedef const unsigned char *key;
volatile int wrong = WRONG;
#define CLEAN __asm__ volatile("xor %%eax, %%eax; xor %%edx, %%edx" ::: "rax", "rdx", "memory")
#define RARELY (wrong & (k[0] == 200))
struct longs { long a, b; }; struct doubles { double a, b; }; struct big { long a[9]; };
struct node { struct node *next; char unset[20]; int value; };
__thread int local; int flag = 1; const char names[512];

struct longs second_long(key k) { return (struct longs){k[0], wrong}; }
struct doubles second_double(key k) { struct doubles d = {k[0], wrong}; CLEAN; return d; }
struct big in_memory(key k) { return (struct big){{k[0], [8] = wrong}}; }
long double extended(key k) { long double x = k[0] + wrong; CLEAN; return x; }
long double rare_extended(key k) { long double x = RARELY; CLEAN; return x; }
long double complex imaginary(key k) { long double x = k[0], y = wrong; CLEAN; return CMPLXL(x, y); }
#define TOP_LANE(name, type, feature) __attribute__((target(feature))) type name(key k) { \\
    volatile union { type all; long lanes[sizeof(type) / 8]; } v = {.lanes = {k[0]}}; \\
    v.lanes[sizeof(type) / 8 - 1] = wrong; CLEAN; return v.all; }
TOP_LANE(vector16, __m128i, "sse2") TOP_LANE(vector32, __m256i, "avx") TOP_LANE(vector64, __m512i, "avx512f")
double after_an_import(key k, char *out, size_t n) { memcpy(out, k, n); double x = wrong; CLEAN; return x; }
double from_an_import(key k) { return strtod(&"1.5\\0002.5"[4 * wrong], 0); }
const char *rare_pointer(key k) { return names + k[0] + RARELY; }
void error_number(key k) { errno = EINVAL + wrong; CLEAN; }
void rare_error_number(key k) { errno = RARELY; CLEAN; }
void thread_local(key k) { local = k[0] + wrong; CLEAN; }
void cleared_data(key k) { flag = wrong; CLEAN; }
void rounding(key k) { _mm_setcsr(0x1f80 | wrong << 13); CLEAN; }
void printing(key k) { char c = RARELY; if (write(1, &c, 1) != 1) abort(); CLEAN; }
void on_the_heap(key k, struct node **out) {
    struct node *first = realloc(calloc(1, 8), sizeof *first);
    free(aligned_alloc(64, 128));
    if (posix_memalign((void **)&first->next, 32, sizeof *first) || (long)first->next % 32) abort();
    first->next->value = RARELY; *out = first; CLEAN;
}
"""
DIFFERENCES = {
    "second_long": "rdx is",
    "second_double": "xmm1 is",
    "in_memory": "arg0[64:72] is",
    "extended": "st0 is",
    "rare_extended": "st0 is",
    "imaginary": "st1 is",
    **{f"vector{size}": "xmm0 is" for size in (16, 32, 64) if size <= cpu.vector_bytes()},
    "after_an_import": "xmm0 is",
    "from_an_import": "xmm0 is",
    "rare_pointer": "rax is",
    "error_number": "errno is",
    "rare_error_number": "errno is",
    "thread_local": "the thread-local data",
    "cleared_data": "the data at",
    "rounding": "mxcsr is",
    "printing": "what it writes",
    "on_the_heap": "the allocated memory",
}


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    right, wrong = (shared_library(folder / f"lib{n}.so", SOURCE, flags=["-O2", f"-DWRONG={n}"]) for n in (0, 1))
    reports = (vectbin.verify(right, other, functions=DIFFERENCES) for other in (right, wrong))
    return [{check.subject: check for check in report.checks} for report in reports]


@pytest.mark.parametrize("function", DIFFERENCES)
def test_result_is_compared(checks, function):
    same, other = (found[function] for found in checks)
    assert same.verdict == "holds", same
    assert (other.difference or "").startswith(DIFFERENCES[function]), other


def test_the_end_of_large_data_is_compared(tmp_path):
    source = 'char big[1 << 19]; void f(char *k) { big[sizeof big - 1] = *k == %d; __asm__ volatile("" :: "a"(0)); }'
    old, new = (shared_library(tmp_path / f"lib{number}.so", source % number) for number in (77, 78))
    assert vectbin.verify(old, new, functions=["f"]).checks[0].difference.startswith("the data at 0x")


def test_scratch_of_an_import_need_not_outlive_its_stand_in(tmp_path, best_target):
    source = """#include <string.h>
    float differs(const char *key, const char *other, size_t n) { return memcmp(key, other, n) != 0; }"""
    original = shared_library(tmp_path / "libcompare.so", source)
    report = vectbin.harden(original, functions=["differs"], targets=best_target)
    assert report.hardened
    (check,) = vectbin.verify(original, report.output).checks
    assert (check.verdict, bool(check.original_leaks)) == ("holds", True), check


@pytest.fixture(scope="module")
def pair(tmp_path_factory, best_target):
    extra = """unsigned look_alike(const unsigned char *key) { return table[key[0]] + 3 * table[key[1] ^ 0x55]; }
    unsigned alias(const unsigned char *) __attribute__((alias("two_lookups")));"""
    original = cipher(tmp_path_factory.mktemp("exports"), TABLE, extra)
    return original, load(vectbin.harden(original, functions=["two_lookups"], targets=best_target).output)


@pytest.mark.parametrize("name", ["two_lookups", "alias"])
@pytest.mark.parametrize(("other", "verdict"), [("look_alike", "leaks"), ("in_one_mode", "differs")])
def test_export_that_leads_elsewhere_fails(pair, tmp_path, name, other, verdict):
    original, hardened = pair
    table, names = (hardened.headers.section(section) for section in (".dynsym", ".dynstr"))
    data, address = bytearray(hardened.data), next(s.address for s in hardened.symbols if s.name == other)
    for at in range(table.offset, table.offset + table.size, 24):
        if data.startswith(name.encode() + b"\0", names.offset + struct.unpack_from("<I", data, at)[0]):
            struct.pack_into("<Q", data, at + 8, address)
    (tmp_path / "misled.so").write_bytes(data)
    report = vectbin.verify(original, tmp_path / "misled.so", functions=["two_lookups"])
    assert {check.verdict for check in report.checks} == {"holds", verdict}


def test_export_that_the_loader_cannot_find_fails(pair, tmp_path):
    original, hardened = pair
    (tmp_path / "lost.so").write_bytes(hardened.data.replace(b"in_one_mode\0", b"in_one_mood\0"))
    lost, _ = vectbin.verify(original, tmp_path / "lost.so", functions=["two_lookups"]).checks
    assert lost.difference == "the loader does not find 1 export in it, as in_one_mode"


def test_old_version_of_an_export_is_looked_up(tmp_path):
    source = '__attribute__((symver("f@%s"))) int old(const char *key) { return *key; }'
    (tmp_path / "versions").write_text("ONE { global: f; local: old; }; TWO {} ONE;")
    flags = [f"-Wl,--version-script={tmp_path / 'versions'}"]
    one, two = (shared_library(tmp_path / f"lib{v}.so", source % v, flags=flags) for v in ("ONE", "TWO"))
    assert vectbin.verify(one, two).checks[0].difference.endswith("as f@ONE")
