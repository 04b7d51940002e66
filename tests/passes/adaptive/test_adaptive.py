"""Adaptive clones keep every result, claim no site, and show nothing once their schedule is learned."""

from pathlib import Path

import pytest

import vectbin
from tests.emit.test_emit_unwinding import STEPPER
from tests.support import build
from tests.support.objects import Case, build_driver, failures, in_assembly, in_c
from tests.support.run import run_native
from tests.support.traced import traced_program
from vectbin.codegen.reasons import Reason
from vectbin.driver import adaptive
from vectbin.emit import adaptive as emitted
from vectbin.passes.adaptive.cache import Cache
from vectbin.results import assumptions

NUMBERS = Path(__file__).with_name("numbers.c").read_text()
LEARNED = Reason.LEARNED_SCHEDULE.value


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return traced_program(tmp_path_factory.mktemp("caller"), __file__, "caller.c", "-pthread")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=3)


def _numbers(folder, build_words="gcc -O2", **options):
    compiler, *flags = build_words.split()
    original = build.shared_library(folder / "libnumbers.so", NUMBERS, compiler=compiler, flags=flags)
    options = {"adaptive": "always", "targets": ["avx2"], **options}
    return original, vectbin.harden(original, folder / "hardened.so", secrets=["multiply:arg0[0:1]"], **options)


def _verdict(caller, original, check, hardened="hardened.so", run=run_native):
    files = [original, original.with_name(hardened)]
    result = run([caller, *files, check], files=files)
    return result.stdout.strip() or f"status {result.returncode}"


@pytest.mark.parametrize("build_words", ["gcc -O3 -funroll-loops", "clang -O0"])
def test_numbers_of_secret_length(caller, tmp_path, build_words):
    original, report = _numbers(tmp_path, build_words)
    assert not report.hardened and {site.reason for site in report.remaining if site.kind != "call"} == {LEARNED}
    assert _verdict(caller, original, "threads") == "ok"
    assert _verdict(caller, original, "trace").startswith("clean")
    assert _verdict(caller, original, "trace", hardened=original.name).startswith("leak")


def test_they_are_chosen_for_many_secret_loops_and_a_later_scan_agrees(tmp_path, monkeypatch):
    monkeypatch.setattr(adaptive, "_MANY_BRANCHES", 10)
    _, report = _numbers(tmp_path, adaptive="auto", targets=["avx512", "avx2"], report=tmp_path / "report.html")
    again = vectbin.scan(tmp_path / "hardened.so")
    assert LEARNED in {site.reason for site in report.remaining}
    assert [(x.address, x.reason) for x in again.remaining] == [(x.address, x.reason) for x in report.remaining]


def test_they_must_be_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(adaptive, "_MANY_BRANCHES", 0)
    monkeypatch.setattr(adaptive, "_MANY_LOOPING", 0)
    original = build.shared_library(tmp_path / "libf.so", CALLS_EXPORT, flags=["-O2"])
    assert not vectbin.harden(original, tmp_path / "hardened.so", secrets=["f:arg0"]).remaining


def test_a_callee_that_takes_r15_keeps_them_out(tmp_path):
    body = "push r15; mov r15, rdi; test dil, 1; jz 1f; call 2f; 1: mov rax, r15; pop r15; ret"
    source = build.asm_function("f", body) + "2: add r15, 5; ret\n"
    original = build.shared_library(tmp_path / "libf.so", source, language="asm")
    assert not vectbin.harden(original, tmp_path / "hardened.so", secrets=["f:arg0"], adaptive="always").remaining


def test_a_full_schedule_costs_no_result(caller, tmp_path, monkeypatch):
    monkeypatch.setattr(emitted, "SCHEDULE_BYTES", 4096)
    original, _ = _numbers(tmp_path, targets=["sse2"])
    assert _verdict(caller, original, "threads") == "ok"


def test_a_broken_predicate_is_caught(caller, tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "store", lambda self, place, value, size: None)
    original, _ = _numbers(tmp_path, "gcc -O1")
    assert _verdict(caller, original, "threads") != "ok"


@pytest.mark.emulator_sample
def test_the_avx512_variant(caller, tmp_path, run_avx512):
    original, _ = _numbers(tmp_path, targets=["avx512"])
    assert _verdict(caller, original, "trace", run=run_avx512).startswith("clean")


PROLOGUE = """
#define APART static __attribute__((noinline))
APART long ninth(long a, long b, long c, long d, long e, long f, long g, long h, long i) { return a + g * h - i; }
APART long passed_on(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    return ninth(b, a, c, d, e, f, g + 1, h, i);
}
APART long depth(long n) { return n ? 3 * depth(n - 1) ^ n : 1; }
APART void square(long *x) { *x = *x * *x + 1; }
APART void triple(long *x) { *x = 3 * *x ^ 5; }
APART long left(long x) { return x + 1; }
APART long right(long x) { return x * 5; }
"""
IN_C = {
    "stack_arguments": "return s & 1 ? passed_on(s, p, s, p, s, p, s, p, s) : ninth(p, s, p, s, p, s, p, s, p);",
    "recursion": "return depth(s & 3);",
    "turns": "long x = p; for (s &= 15; s; s >>= 2) { square(&x); if (s & 1) square(&x), square(&x), triple(&x);"
    " else if (s & 2) triple(&x); } return x;",
    "pointer": "long (*volatile f)(long) = s & 1 ? left : right; return s & 2 ? f(s) + 1 : 0;",
    "switch": "switch (s & 7) { case 0: return p; case 1: return a[1]; case 2: return 9; case 3: return s >> 9;"
    " case 4: return b[7]; case 6: return -p; } return *a;",
    "signed": "return s & 1 ? (long)s / (int8_t)(a[0] | 1) + (int)p % (int)(s >> 40 | 1) : *a;",
    "unsigned": "return s & 1 ? p % (s >> 9 | 1) : (unsigned)s / (*a | 1u);",
    "moved": "volatile uint8_t *v = a; *v += 1; if (s & 4) memmove(a + (s & 3), a + 2, 1 + (s >> 8 & 3));",
    "first_store": "volatile uint8_t *v = a; if (s & 1) v[9] = 1; else v[5] = 2, v[6] = 3; v[0] = 4;",
    "filled": "uint8_t t[48] = {}; if (s & 1) memset(t + 3, s >> 8, 33 + (s >> 1 & 3)); return t[34] + t[38];",
    "unaligned": "*(volatile uint8_t *)a = 1; if (s & 1) *(uint64_t *)(a + 1) = s, *(uint16_t *)(a + 11) += s;",
}
IN_ASSEMBLY = {
    "high_byte": "movzx eax, byte ptr [rdi]; mov [rdi], dh; test dl, 1; jz 1f; xor [rdi+1], dh; 1: ret",
    "carries": "mov rax, [rdi]; add rax, rdx; mov [rdi], rax; inc rcx; adc rax, [rdi+8]; jo 1f; js 1f; not rax; 1: ret",
    "vectors": "movups xmm3, [rdi]; test dl, 1; jz 1f; paddq xmm3, xmm3; 1: movups [rdi], xmm3; xor eax, eax; ret",
    "string": "mov byte ptr [rdi], 1; mov eax, edx; mov ecx, edx; and ecx, 3; jz 1f; rep stosd; 1: mov eax, edi; ret",
    "displaced_base": "push rbp; mov ebp, 1; mov r10, rdi; mov rax, [r10]; test dl, 1; jz 1f; "
    + "add rax, [r10]; " * 26
    + "add rax, [r10+rbp*8]; 1: pop rbp; ret",
    "narrow_source": "pxor xmm0, xmm0; mov al, [rdi]; test dl, 1; jz 1f; pinsrw xmm0, [rdi], 1; 1: movq rax, xmm0; ret",
    "red_zone": "mov [rsp-8], rcx; test dl, 1; jz 1f; add [rsp-8], dl; 1: mov rax, [rsp-8]; ret",
}


@pytest.mark.parametrize(("make", "bodies"), [(in_c, IN_C), (in_assembly, IN_ASSEMBLY)], ids=["c", "assembly"])
def test_each_kind_of_step(driver, tmp_path, make, bodies):
    cases = {name: Case(body) for name, body in bodies.items()}
    original = make(tmp_path, cases, **({"prologue": PROLOGUE} if make is in_c else {}))
    secrets = [f"f_{name}:arg2" for name in cases]
    report = vectbin.harden(original, tmp_path / "hardened.so", secrets=secrets, targets=["avx2"], adaptive="always")
    assert {site.function for site in report.remaining if site.reason == LEARNED} >= {
        f"f_{name}" for name in cases if name != "recursion"
    }
    assert failures(driver, original, cases) == []


def _library(folder, source):
    original = build.shared_library(folder / "libf.so", source, flags=["-O2"])
    (folder / "hardened").mkdir()
    options = {"secrets": ["f:arg0"], "targets": ["avx2"], "adaptive": "always"}
    report = vectbin.harden(original, folder / "hardened" / "libf.so", **options)
    assert LEARNED in {site.reason for site in report.remaining}
    return original, report, {"LD_LIBRARY_PATH": str(folder / "hardened")}


CALLS_EXPORT = "long g(long x) { return x + 1; } long f(long s, long p) { return s & 1 ? g(p) + 1 : 0; }"


def test_every_instruction_can_be_unwound(tmp_path):
    original, _, env = _library(tmp_path, CALLS_EXPORT)
    flags = ["-O1", "-fno-omit-frame-pointer", "-fno-plt"]
    result = run_native([build.program(tmp_path / "stepper", STEPPER, flags=flags, libraries=[original])], env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_an_interposed_callee_runs(tmp_path):
    original, _, env = _library(tmp_path, CALLS_EXPORT)
    source = "long f(long, long); long g(long x) { return 40; } int main(void) { return f(1, 2); }"
    assert run_native([build.program(tmp_path / "caller", source, libraries=[original])], env=env).returncode == 41


def test_what_ends_the_hiding_is_reported_and_still_runs(tmp_path):
    source = """long hook(long); volatile long size = 5;
        static __attribute__((noinline)) long sized(long n) { volatile char t[n]; return t[n - 1] = 2, t[n - 1]; }
        long f(long s) { long sum = 0; for (long n = s & 3; n; n--) sum += hook(s) + sized(size); return sum; }"""
    original, report, env = _library(tmp_path, source)
    ends = " ".join(x.detail for x in report.assumptions if x.rule == assumptions.ENDS_OF_HIDING)
    assert "hook" in ends and "the height of the stack" in ends
    source = "long f(long); long hook(long x) { return x; } int main(void) { return f(7) + f(4) + f(5); }"
    assert run_native([build.program(tmp_path / "caller", source, libraries=[original])], env=env).returncode == 34
