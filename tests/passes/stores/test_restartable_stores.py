"""With one thread, a vector of shared bytes is rewritten in a sequence that a signal aborts."""

import ctypes

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.objects import Case, build_driver, failures, in_c, remaining
from tests.support.run import run_native
from vectbin.emit import startup
from vectbin.emit.assembler import stub_source

_APART = '__asm__ volatile("" ::: "memory");'
_COUNT = f"void count(unsigned *a, int s) {{ a[s & 255]++; {_APART} a[0]++, a[255]++; }}"
_BARRIER = """#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
void count(unsigned *, int);
static unsigned pages[2][1024] __attribute__((aligned(4096))), *const a = pages[1] - 128;
/* As a collector's write barrier does. The fault comes between the load of a vector and its store. */
static void on_fault(int number) { mprotect(pages[1], 4096, PROT_READ | PROT_WRITE), a[129]++; }
int main(void) {
    signal(SIGSEGV, on_fault);
    for (int s = 120; s < 160; s++) mprotect(pages[1], 4096, PROT_READ), count(a, s);
    unsigned counted = 0;
    for (int s = 120; s < 160; s++) counted += s != 129 && a[s] == 1;
    printf("%u %u", counted, a[129]);
}"""
_SUM = "for (int n = 0; n < 99; n++) p = p * 3 + t[n]; return p;"
CASES = {
    f"{name}{bits}": Case(f"static uint{bits}_t t[99]; memset(t, p, sizeof t); {_APART} {store}; {_APART} {_SUM}")
    for name, bits, store in [
        ("put", 8, "t[(uint32_t)s % 99] = s >> 32"),
        ("put", 64, "t[s & 15] = s"),
        ("add", 16, "t[1 + (s & 63)] += s >> 32"),
        ("and", 32, "t[s & 31] &= s >> 32"),
        ("decoy", 32, f"if (s >> 40 & 1) {{ {_APART} t[s & 31] ^= s >> 8; }}"),
    ]
}


def _never_abort(monkeypatch):
    break_macro(monkeypatch, "sub qword ptr [\\at + 16], rax", "mov qword ptr [\\at + 16], 0")


def _has_rseq():
    libc = ctypes.CDLL(None)
    return hasattr(libc, "__rseq_size") and ctypes.c_uint.in_dll(libc, "__rseq_size").value


@pytest.fixture
def runner(request, target):
    if not _has_rseq():
        pytest.skip("the C library has not registered restartable sequences")
    return request.getfixturevalue("run_avx512") if target == "avx512" else run_native


@pytest.mark.parametrize("target", ["avx512", "avx2"])
@pytest.mark.parametrize(("aborts", "printed"), [(True, "39 41"), (False, "39 1")])
def test_a_handler_between_load_and_store_loses_nothing(aborts, printed, target, runner, tmp_path, monkeypatch):
    # The handler needs mprotect, and to import that counts as sharing memory, for which the lock is taken instead.
    monkeypatch.setattr(startup, "stub_source", lambda *names: stub_source(*names).replace("0x6d70726f, ", ""))
    if not aborts:
        _never_abort(monkeypatch)
    library = build.shared_library(tmp_path / "in" / "libcount.so", _COUNT)
    assert vectbin.harden(library, tmp_path / library.name, secrets=["count:arg1"], targets=[target]).exit_status == 0
    program = build.program(tmp_path / "main", _BARRIER, libraries=[library])
    result = runner([program], env={"LD_LIBRARY_PATH": str(tmp_path)}, files=[tmp_path / library.name])
    assert result.stdout == printed


@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_results_and_traces(target, runner, tmp_path, monkeypatch):
    """The tracer's own signals would abort every sequence, and so hide it."""
    _never_abort(monkeypatch)
    original = in_c(tmp_path, CASES)
    secrets = [f"f_{name}:arg2" for name in CASES]
    assert remaining(vectbin.harden(original, tmp_path / "hardened.so", secrets=secrets, targets=[target])) == []
    assert failures(build_driver(tmp_path, traces=3), original, CASES, run=runner) == []
