"""What ends a loop or a recursion: the kinds of bound, and the policy lines that give them."""

import re

import pytest

import vectbin
from tests.passes.linearize.c_cases import PROLOGUE
from tests.support import build
from tests.support.objects import as_cases, failures, harden, in_assembly, in_c, remaining
from tests.support.run import run_native
from vectbin.errors import InputError
from vectbin.results import assumptions

_EUCLID = "or ecx, 1; 1: xor edx, edx; div ecx; mov eax, ecx; mov ecx, edx; test ecx, ecx; jnz 1b; ret"
_OF_NIBBLES = "movzx eax, dl; movzx ecx, dh; and eax, 15; and ecx, 15"
# It counts down from a number that has no more than four bits, which vectbin cannot tell.
_HIDDEN = "and edx, 15; movq xmm0, rdx; psllq xmm0, 0; movq rdx, xmm0"
_WALK = "mov [rsp-24], rdx; psllq xmm0, 64; movq [rsp-16], xmm0; mov eax, 0"
_COUNT = "mov eax, 0; 1: add rax, 3; sub rdx, 1; jae 1b; ret"
LOOPS = as_cases(
    {
        "public": "mov eax, 0; 1: mov cl, [rdi+rax]; cmp cl, [rsi+rax]; jne 2f; inc rax; cmp rax, 9; jne 1b; 2: ret",
        "proven": f"and edx, 15; {_COUNT}",
        "proven_euclid": f"{_OF_NIBBLES}; {_EUCLID}",
        "array": f"{_WALK}; 1: inc rax; cmp byte ptr [rsp+rax-25], 64; ja 1b; ret",
        "declared": f"{_HIDDEN}; {_COUNT}",
        "learned": f"{_HIDDEN}; {_COUNT}",
    }
)
RANKED = as_cases(
    {
        "set_bits": "long n = 0; for (uint16_t x = s; x; x &= x - 1) { KEEP; n = n * 3 + x; } return n;",
        "interval": "unsigned low = 0, high = s & 1023; while (low < high) { unsigned middle = (low + high) / 2; KEEP;"
        "if (middle * middle < (s >> 12 & 0xfffff)) low = middle + 1; else high = middle; } return low;",
        "remainder": "long x = p; for (unsigned n = (unsigned)s % 13; n--;) { KEEP; x = x * 3 + 1; } return x;",
        "counted_before": "long n = 0, x = p; for (uint8_t w = s; w; w >>= 1) { KEEP; n++; }"
        "while (n--) { KEEP; x = x * 3 + 1; } return x;",
    }
)
UNBOUNDED = as_cases({"count": _COUNT})
_THREADS = r"""
#include <pthread.h>
#include <stdlib.h>
long f_count(void *, void *, long rounds);
static long most;
static void *count_up(void *step) {
    for (long rounds = 0; rounds <= most; rounds += (long)step)
        if (f_count(0, 0, rounds) != 3 * rounds + 3 || f_count(0, 0, rounds / 7) != rounds / 7 * 3 + 3) exit(1);
    return 0;
}
int main(int argc, char **argv) {
    pthread_t other;
    most = atol(argv[1]);
    if (pthread_create(&other, 0, count_up, (void *)3)) return 2;
    count_up((void *)1);
    return pthread_join(other, 0);
}
"""


def _address(site):
    return re.search(r'loops = \["(0x[0-9a-f]+):COUNT"\]', site.remedy)[1]


def _loops(*entries):
    return f"loops = {list(entries)}"


def test_each_kind_of_bound(driver, tmp_path):
    original = in_assembly(tmp_path, LOOPS)
    unsettled = harden(original, LOOPS).remaining
    assert [(site.function, site.bound) for site in unsettled] == [("f_declared", "learned"), ("f_learned", "learned")]
    declared, learned = map(_address, unsettled)
    report = harden(original, LOOPS, policy=_loops(f"{declared}:24", f"{learned}:learn"))
    assert remaining(report) == []
    bounds = {site.function: site.bound for site in report.sites if site.kind == "branch"}
    assert bounds == {f"f_{name}": name.split("_")[0] for name in LOOPS}
    rules = {guess.rule for guess in report.assumptions}
    assert {assumptions.ARRAY_BOUND, assumptions.DECLARED_BOUND, assumptions.LEARNED_BOUND} <= rules
    # The driver traces after many runs, by which time the bound is learned.
    assert failures(driver, original, LOOPS) == []


@pytest.mark.parametrize("build_words", ["gcc -O0", "clang -O2"])
def test_ranked_loops_are_proven_and_constant_time(driver, tmp_path, build_words):
    original = in_c(tmp_path, RANKED, build_words, PROLOGUE)
    report = harden(original, RANKED, targets=["avx2"])
    assert remaining(report) == []
    assert {site.function for site in report.sites if site.bound == "proven"} == {f"f_{name}" for name in RANKED}
    assert failures(driver, original, RANKED) == []


def test_a_whole_file_run_takes_up_a_comparison_of_any_length_but_no_scan(tmp_path):
    loop = "long {}(char *a, char *b, long n) {{ for (long i = 0; i < n; i++) if ({}) return {}; return -1; }}\n"
    shapes = {"equal": ("a[i] != b[i]", 0), "match_length": ("a[i] != b[i]", "i"), "has_space": ("a[i] == 32", 0)}
    source = "".join(loop.format(name, *shape) for name, shape in shapes.items())
    report = vectbin.harden(build.shared_library(tmp_path / "lib.so", source, flags=["-O2"]), tmp_path / "out.so")
    assert {site.function for site in report.sites} == shapes.keys()
    assert {site.function for site in report.remaining} == {"match_length", "has_space"}


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """The library, the address of its loop's exit, and a program that counts up to its argument in two threads."""
    folder = tmp_path_factory.mktemp("counter")
    original = in_assembly(folder, UNBOUNDED)
    (site,) = harden(original, UNBOUNDED).remaining
    (folder / "run").mkdir()
    (folder / "run" / original.name).symlink_to(folder / "hardened.so")
    program = build.program(folder / "threads", _THREADS, flags=["-O1", "-pthread"], libraries=[original])
    return original, _address(site), lambda most: run_native([program, most], {"LD_LIBRARY_PATH": str(folder / "run")})


def test_a_declared_bound_that_is_too_small_traps(counter):
    original, address, count_to = counter
    assert remaining(harden(original, UNBOUNDED, policy=_loops(f"{address}:20"))) == []
    assert [count_to(most).returncode for most in ("20", "21")] == [0, -4]


def test_a_learned_bound_never_cuts_a_loop_short(counter):
    original, address, count_to = counter
    assert remaining(harden(original, UNBOUNDED, policy=_loops(f"{address}:learn"))) == []
    assert count_to("4000").returncode == 0


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["{}"], "expected the address of a branch"),
        (["{}:-1"], "expected the address of a branch"),
        (["f_count:9"], "expected the address of a branch"),
        (["{}:0"], "must be from 1 to"),
        (["{}:2147483648"], "must be from 1 to"),
        (["{}:9", "{}:learn"], "two different bounds"),
        (["0x10:9"], "no secret branch or recursive call is there"),
    ],
)
def test_a_bad_line_is_an_input_error(counter, entries, message):
    original, address, _ = counter
    with pytest.raises(InputError, match=message):
        harden(original, UNBOUNDED, policy=_loops(*(entry.format(address) for entry in entries)))


def test_a_recursion_of_unknown_depth_takes_the_line_that_the_report_gives(driver, tmp_path):
    walk = """static __attribute__((noinline)) long walk(uint64_t x) {
        if (!x) return 1;
        long rest = walk(x - 1);
        __asm__ volatile("");
        return rest * 3 + x;
    }"""
    # The product is even, which neither the compiler nor vectbin knows.
    body = 'uint64_t t = s + 1; __asm__("" : "+r"(t)); return walk((s * t & 1) * 1000 + (s & 3)) + 1;'
    cases = as_cases({"walk": body})
    original = in_c(tmp_path, cases, "gcc -O1", walk)
    address = next(_address(site) for site in harden(original, cases).remaining if site.remedy)
    report = harden(original, cases, policy=_loops(f"{address}:3"))
    assert remaining(report) == []
    assert "declared" in {site.bound for site in report.sites}
    assert failures(driver, original, cases) == []
    harden(original, cases, policy=_loops(f"{address}:2"))
    assert "traps" in failures(driver, original, cases)[0]
