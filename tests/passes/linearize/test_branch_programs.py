"""Regions among other code: interposed callees, executables, C++ and small stacks."""

import shutil
import subprocess

import pytest

import vectbin
from tests.passes.linearize import c_cases
from tests.support import build
from tests.support.objects import remaining
from tests.support.policies import owning
from tests.support.run import run_native
from vectbin.results import assumptions

_EXPORTS = """
__attribute__((noinline)) int helper(int x) { return x + 1; }
int f(int secret, int x) { return secret & 1 ? 2 * helper(x) : x; }
"""
_PRINTS = '#include <stdio.h>\nint f(int, int);\nint main(void) { printf("%d %d", f(0, 10), f(1, 10)); }'


def _harden(original, secrets):
    output = original.parent / "hardened" / original.name
    output.parent.mkdir()
    return output, vectbin.harden(original, output, **owning(secrets))


def _output(program, library, **env):
    result = run_native([program], env={"LD_LIBRARY_PATH": str(library.parent), **env})
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt"])
def test_an_inlined_export_can_still_be_interposed(tmp_path, binding):
    original = build.shared_library(tmp_path / "libf.so", _EXPORTS, flags=["-O2", binding])
    output, report = _harden(original, ["f:arg0"])
    assert remaining(report) == []
    assert (assumptions.NOT_INTERPOSED, "helper") in {(guess.rule, guess.detail) for guess in report.assumptions}
    program = build.program(tmp_path / "main", _PRINTS, libraries=[original])
    other = build.shared_library(tmp_path / "libother.so", "int helper(int x) { return x + 100; }")
    stripped = shutil.copytree(output.parent, tmp_path / "stripped") / output.name
    subprocess.run(["strip", stripped], check=True)
    for library in (output, stripped):
        assert _output(program, library) == (0, "10 22", "")
        assert _output(program, library, LD_PRELOAD=str(other)) == (0, "10 220", "")


_COUNTS_STEPS = r"""
#include <signal.h>
int helper(int), f(int, int), (*volatile taken)(int);
static volatile int steps;
static void on_step(int number) { steps++; }
static __attribute__((noinline)) int steps_for(int secret) {
    steps = 0;
    __asm__ volatile("pushfq; orl $0x100, (%%rsp); popfq" ::: "memory");
    f(secret, 1);
    __asm__ volatile("pushfq; andl $~0x100, (%%rsp); popfq" ::: "memory");
    return steps;
}
int main(void) {
    taken = helper, signal(SIGTRAP, on_step), steps_for(1);
    return steps_for(0) != steps_for(1);
}
"""


def test_taking_the_address_of_an_inlined_export_is_no_interposition(tmp_path):
    original = build.shared_library(tmp_path / "libf.so", _EXPORTS, flags=["-O2", "-fno-plt"])
    output, _ = _harden(original, ["f:arg0"])
    program = build.program(tmp_path / "main", _COUNTS_STEPS, flags=["-fno-pie", "-no-pie"], libraries=[original])
    assert [_output(program, library)[0] for library in (original, output)] == [1, 0]


_CXX = """
#include <stdexcept>
struct Counted { int &n; ~Counted() { n++; } };
static __attribute__((noinline)) int mixed(int x) { return x * 7 ^ x >> 2; }
__attribute__((noinline)) void check(int x) { if (x > 50) throw std::range_error("large"); }
extern "C" int around(int secret, int x, int *destroyed) {
    Counted counted{*destroyed};
    int kept = x * 3, y = secret & 1 ? mixed(x) : x;
    check(x);
    return y + kept;
}
extern "C" int within(int secret, int x) { if (secret & 1) check(x); return x; }
"""
_CATCHES = """
#include <cstdio>
#include <stdexcept>
extern "C" int around(int, int, int *), within(int, int);
int main() {
    int destroyed = 0;
    for (int x = 40; x < 70; x += 7) {
        try { printf("%d ", around(x, x, &destroyed)); } catch (std::range_error &) { printf("thrown %d ", destroyed); }
        try { printf("%d ", within(x, x)); } catch (std::range_error &) { printf("thrown "); }
    }
}
"""


def test_exceptions_pass_around_a_region_and_one_within_is_refused(tmp_path):
    original = build.shared_library(tmp_path / "libf.so", _CXX, language="c++", compiler="g++")
    output, report = _harden(original, ["around:arg0", "within:arg0"])
    statuses = {(site.function, site.status) for site in report.sites if site.kind == "branch"}
    assert statuses == {("around", "hardened"), ("within", "remaining")}
    program = build.program(tmp_path / "main", _CATCHES, language="c++", compiler="g++", libraries=[original])
    assert "thrown 3" in _output(program, original)[1]
    assert _output(program, output) == _output(program, original)


_LARGE_FRAME = """
static __attribute__((noinline)) int large(int x) { volatile char t[100000]; t[0] = x; return t[0]; }
int f(int secret, int x) { return secret & 1 ? large(x) + 1 : large(x + 2) * 3 - 6; }
"""
_GUARDED = """
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
int f(int, int);
static void *call(void *unused) { exit(f(0, 0)); }
int main(void) {
    /* Writable bytes, a guard page, and a stack of STACK bytes. */
    size_t size = atol(getenv("STACK")), below = 1 << 18;
    char *all = mmap(0, below + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t options;
    pthread_t thread;
    if (mprotect(all + below - 4096, 4096, PROT_NONE) || pthread_attr_init(&options)) return 2;
    if (pthread_attr_setstack(&options, all + below, size) || pthread_create(&thread, &options, call, 0)) return 2;
    pthread_join(thread, 0);
}
"""


def test_a_region_that_outgrows_the_stack_stops_at_the_guard_page(tmp_path):
    original = build.shared_library(tmp_path / "libf.so", _LARGE_FRAME, flags=["-O2", "-fno-stack-clash-protection"])
    output, report = _harden(original, ["f:arg0"])
    assert remaining(report) == []
    program = build.program(tmp_path / "main", _GUARDED, flags=["-O1", "-pthread"], libraries=[original])
    assert [_output(program, output, STACK=str(size))[0] for size in (1 << 17, 1 << 16)] == [0, -11]


_SWITCHES = f"""
#include <stdint.h>
#include <stdio.h>
{c_cases.PROLOGUE}
__attribute__((noinline)) long f(uint64_t s, uint64_t p, uint8_t *a, uint8_t *b) {{ {c_cases.SWITCH} }}
int main(void) {{
    uint8_t a[8] = {{0}}, b[8] = {{0}};
    for (volatile int n = 0; n < 32; n++) printf("%ld ", f(n * 5, n, a, b));
    printf("%d %d", b[0], b[1]);
}}
"""


@pytest.fixture(scope="module", params=["-fpie -pie", "-fno-pie -no-pie"])
def executable(request, tmp_path_factory):
    flags = ["-O2", "-rdynamic", *request.param.split()]
    original = build.program(tmp_path_factory.mktemp("switch") / "main", _SWITCHES, flags=flags)
    return original, *_harden(original, ["f:arg0", "f:arg2[0:8]", "f:arg3[0:8]"])


def test_a_switch_in_an_executable_leaves_nothing(executable):
    report = executable[2]
    assert remaining(report) == []
    assert any(site.instruction.startswith(("jmp", "notrack")) for site in report.hardened)


def test_a_switch_in_an_executable(executable, run_hardened):
    found, expected = run_hardened([executable[1]]), run_native([executable[0]])
    assert (found.returncode, found.stdout) == (0, expected.stdout)
