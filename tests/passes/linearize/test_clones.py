"""A secret branch over callees that are too large to inline calls a predicated clone of each."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import vectbin
from tests.emit.test_emit_unwinding import STEPPER
from tests.support import build
from tests.support.objects import Case, build_driver, failures, in_c, remaining
from tests.support.run import run_native
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.instructions import Instructions
from vectbin.policy import limits

PROLOGUE = """
#define APART static __attribute__((noinline))
#define STEP(n) x = (x ^ x >> (n + 9)) * 77 + from[n & 3], to[(n + 1) & 3] ^= x;
#define STEPS STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9) STEP(10) STEP(11)
#define LOCAL uint64_t t[4] = {s, p, 3, 4}; words x = (words)a, y = (words)b;
#define TWICE(call) if (s & 1) { call; call; } return t[0] ^ t[1] ^ t[2] ^ t[3];
typedef volatile uint64_t *words;
APART uint64_t mix(words to, words from, uint64_t x) { STEPS return x; }
APART uint64_t outer(words to, uint64_t x) {
    uint64_t own[4] = {x, 1, 2, to[3]};
    if (x & 2) x = mix(own, to, x);
    to[0] += own[1];
    return mix(to, to, x);
}
APART uint64_t add(words to, words from, uint64_t x) { return mix(to, to, mix(to, to, mix(to, from, x))) + 1; }
static const uint8_t box[64] = {9, 1, 7, [40] = 3, [63] = 8};
APART void sites(words to, words from, uint64_t x) { STEPS to[0] += box[x & 63] + x / (to[1] | 1); }
APART void counted(words to, words from, uint64_t x) { STEPS for (int i = 0; i < 4; i++) to[i] += x; }
APART void spread(words to, words from, uint64_t x, long n) { STEPS while (n--) to[n] = x; }
APART void seventh(words to, words from, uint64_t x, long d, long e, long f, long g) { STEPS to[0] += d * e * f * g; }
APART void lengthen(words to, words from, uint64_t x, volatile long *used) { STEPS *used = 3; }
APART uint64_t by_length(words to, words from, uint64_t x, volatile long *used) {
    STEPS
    if (*used == 3) to[0] = box[*used & 63];
    return x;
}
"""
READ_BACK = "LOCAL long used = 1; if (s & 1) {{ lengthen(t, t, s, &used), lengthen(t, t, s, &used); {} }} return t[0];"
HARDENED = {
    "in_frame": "LOCAL TWICE(p = mix(t, t, p))",
    "nested": "LOCAL TWICE(p += outer(t, s))",
    "with_sites": "LOCAL TWICE(sites(t, t, s))",
    "with_loop": "LOCAL TWICE(counted(t, t, s))",
    # No secret is 77, and the bytes are not mapped.
    "unreadable": "LOCAL if (s == 77) mix(t, y + 512, mix(t, y + 512, s)); return t[0];",
    "written_before": "LOCAL mix(x, y, s); TWICE(mix(x, y, s))",
    # Public in the original, but not once a decoy may have left it as it was.
    "tested_by_caller": READ_BACK.format("if (used == 3) t[0] = mix(t, t, s);"),
    "tested_by_callee": READ_BACK.format("t[0] = by_length(t, t, s, &used);"),
}
REFUSED = {
    "secret_path_only": ("LOCAL TWICE(mix(x, t, s))", "the call of .* would rewrite as a decoy are writable"),
    "any_length": ("LOCAL TWICE(spread(x, t, s, p & 0xffffffff))", "has no predicated clone, as the store at"),
    "stack_argument": ("LOCAL TWICE(seventh(t, t, s, p, s, p, s))", "may reach its caller's stack"),
    "length_read_back": (READ_BACK.format("for (long i = 0; i < used; i++) t[0] = t[0] * t[0] + 1;"), "no bound"),
}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=4)


@pytest.fixture
def cramped(monkeypatch):
    """So that short callees, which are quick to trace, are too large."""
    monkeypatch.setattr(limits, "NAMED", replace(limits.NAMED, region_size=150))


def _harden(folder, bodies, build_words="gcc -O2", targets=("avx2",), **options):
    cases = {name: Case(body) for name, body in bodies.items()}
    original = in_c(folder, cases, build_words, PROLOGUE)
    secrets = [f"f_{name}:arg2" for name in cases]
    return (
        original,
        cases,
        vectbin.harden(original, folder / "hardened.so", secrets=secrets, targets=targets, **options),
    )


def _with_clones(report):
    return {site.function for site in report.hardened if "predicated clones" in (site.method or "")}


@pytest.mark.parametrize(("build_words", "first"), [("clang -O1 -fstack-protector-all", 0), ("gcc -O2", 1)])
def test_results_and_traces(driver, tmp_path, cramped, build_words, first):
    original, cases, report = _harden(tmp_path, dict(list(HARDENED.items())[first::2]), build_words)
    assert remaining(report) == []
    assert _with_clones(report) >= {f"f_{name}" for name in cases}
    assert failures(driver, original, cases) == []


@pytest.mark.emulator_sample
def test_results_and_traces_with_avx512(driver, tmp_path, cramped, run_avx512):
    bodies = {name: HARDENED[name] for name in ("nested", "with_sites", "unreadable")}
    original, cases, report = _harden(tmp_path, bodies, targets=["avx512"])
    assert (remaining(report), _with_clones(report) >= {f"f_{name}" for name in cases}) == ([], True)
    assert failures(driver, original, cases, run=run_avx512) == []


def test_what_cannot_be_proven_remains_with_the_reason(tmp_path, cramped):
    _, _, report = _harden(tmp_path, {name: body for name, (body, _) in REFUSED.items()})
    reasons = {function: reason for function, _, reason in remaining(report)}
    for name, (_, why) in REFUSED.items():
        assert re.search(why, reasons[f"f_{name}"])
    assert "f_secret_path_only:arg0[0:32]" in next(x for x in report.remaining if "path_only" in x.function).remedy


def test_a_secret_pointer_is_followed_inline_and_the_other_calls_are_cloned(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NAMED", replace(limits.NAMED, region_size=250))
    body = "LOCAL static const uint64_t table[4][4] = {{1, 2}, {3, 4, 5}, {6}, {7, 8, 9, 1}};"
    original, cases, report = _harden(tmp_path, {"window": body + "return add(t, (words)table[s & 3], p) ^ t[0];"})
    assert (remaining(report), {site.kind for site in report.hardened}) == ([], {"load"})
    assert b".predicated" in (tmp_path / "hardened.so").read_bytes()
    assert failures(driver, original, cases) == []


def test_owned_bytes_are_granted(driver, tmp_path, cramped):
    bodies = {"owned": REFUSED["secret_path_only"][0]}
    original, cases, report = _harden(tmp_path, bodies, targets=["avx512", "avx2"], owned=["f_owned:arg0[0:32]"])
    assert (remaining(report), _with_clones(report)) == ([], {"f_owned"})
    assert failures(driver, original, cases) == []
    assert vectbin.scan(tmp_path / "hardened.so").exit_status == 0


def test_the_second_scan_follows_the_predicate_into_a_clone(tmp_path, cramped, monkeypatch):
    monkeypatch.setattr(Facts, "signature", lambda *_: frozenset())
    _, _, report = _harden(tmp_path, {"unsigned": HARDENED["tested_by_callee"]})
    assert report.exit_status == 1 and all("second scan" in site.reason for site in report.remaining)


def test_a_broken_predicate_is_caught(tmp_path, cramped, monkeypatch):
    call = Instructions._call
    monkeypatch.setattr(Instructions, "_call", lambda self, clone, _: call(self, clone, False))
    original, *_ = _harden(tmp_path, {"broken": HARDENED["in_frame"]})
    assert vectbin.verify(original, tmp_path / "hardened.so").exit_status == 1


def test_one_clone_serves_many_calls_and_threads(tmp_path):
    calls = "mix(t, t, s);" * 80
    original, _, report = _harden(tmp_path, {"many": f"LOCAL if (s & 1) {{ {calls} }} return t[0];"})
    assert (remaining(report), _with_clones(report)) == ([], {"f_many"})
    assert (tmp_path / "hardened.so").read_bytes().count(b".predicated") == 1

    def results(library, first):
        function = ctypes.CDLL(str(library)).f_many
        function.restype = ctypes.c_uint64
        return [function(None, None, ctypes.c_uint64(n * 0x9E3779B97F4A7C15), 5) for n in range(first, first + 5000)]

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(results, [tmp_path / "hardened.so"] * 2, (0, 5000)))
    assert found == [results(original, 0), results(original, 5000)]


def _library(folder, source, flags=("-O2",)):
    original = build.shared_library(folder / "libf.so", "#include <stdint.h>\n" + PROLOGUE + source, flags=flags)
    output = folder / "hardened" / original.name
    output.parent.mkdir()
    report = vectbin.harden(original, output, secrets=["f:arg0"], targets=["avx2"])
    assert (remaining(report), "f" in _with_clones(report)) == ([], True)
    return original, {"LD_LIBRARY_PATH": str(output.parent)}


def test_every_instruction_can_be_unwound(tmp_path, cramped):
    original, env = _library(tmp_path, "long f(long s, long p) { uint64_t t[4] = {s}; TWICE(p += outer(t, s)) }")
    flags = ["-O1", "-fno-omit-frame-pointer", "-fno-plt"]
    result = run_native([build.program(tmp_path / "stepper", STEPPER, flags=flags, libraries=[original])], env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_no_decoy_changes_a_vector_that_only_passes_through_its_caller(tmp_path, cramped):
    source = build.asm_function("f", "test dil, 1; jz 1f; call doubled; call doubled; 1: ret")
    source += build.asm_function("doubled", "vpaddq ymm0, ymm0, ymm0;" * 90 + "ret", exported=False)
    caller = """typedef long lanes __attribute__((vector_size(32))); lanes f(long, lanes);
        int main(void) { return f(2, (lanes){1, 2, 3, 4})[3]; }"""
    original = build.shared_library(tmp_path / "libf.so", source, language="asm")
    (tmp_path / "hardened").mkdir()
    report = vectbin.harden(original, tmp_path / "hardened" / "libf.so", secrets=["f:arg0"], targets=["avx2"])
    program = build.program(tmp_path / "caller", caller, flags=["-mavx2"], libraries=[original])
    assert run_native([program], env={"LD_LIBRARY_PATH": str(tmp_path / "hardened")}).returncode == 4
    assert "registers that the avx2 target lacks" in report.remaining[0].reason  # they may be of any width


def test_no_pointer_is_taken_from_a_register_that_lazy_binding_changes(tmp_path, cramped):
    source = """
        long doubled(long x) { return 2 * x; }
        long f(long s, words out) {
            register words dead __asm__("r11") = out;
            __asm__ volatile("" :: "r"(dead));
            uint64_t t[4] = {doubled(s)};
            out[0] = out[1] = out[2] = out[3] = 1;
            if (s & 1) mix(t, t, s), mix(t, t, s), *(s & 2 ? out : out + 1) = 7, out[s >> 3 & 3] += 0;
            return 0;
        }"""
    original, env = _library(tmp_path, source, ["-O2", "-ffixed-rbx", "-ffixed-rbp", "-Wl,-z,lazy"])
    caller = "long f(long, long *); int main(void) { long out[4]; f(3, out); return out[0]; }"
    assert run_native([build.program(tmp_path / "caller", caller, libraries=[original])], env=env).returncode == 7


def test_a_clone_leaves_nothing_on_the_stack(tmp_path, cramped):
    source = """
        #define SPILL volatile uint64_t kept = x, t[4] = {0}; words to = t, from = t;
        APART uint64_t spill(uint64_t x) { SPILL return mix(to, from, kept); }
        APART uint64_t twice(uint64_t x) { SPILL STEPS return kept ^ x; }
        long f(long s) { return s & 1 ? spill(s + 2) * twice(s + 2) : 0; }"""
    caller = """#define _GNU_SOURCE
        #include <string.h>
        #include <ucontext.h>
        long f(long); static char stack[1 << 16]; static long secret = 0x1122334455667700;
        static void run(void) { f(secret); }
        int main(int count, char **words) {
            ucontext_t here, there;
            secret += count - 1, getcontext(&there);
            there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, there.uc_link = &here;
            makecontext(&there, run, 0), swapcontext(&here, &there), secret += 2;
            return memmem(stack, sizeof stack, &secret, 8) != 0;
        }"""
    original, env = _library(tmp_path, source)
    program = build.program(tmp_path / "caller", caller, flags=["-Wl,-z,now"], libraries=[original])
    assert run_native([program, "real"], env={"LD_LIBRARY_PATH": str(tmp_path)}).returncode == 1
    assert [run_native([program, *words], env=env).returncode for words in ([], ["real"])] == [0, 0]
