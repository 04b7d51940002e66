"""Replacements keep the registers that the function's calling convention promises to keep."""

import vectbin
from tests.support import build
from tests.support.run import run_native

LIBRARY = "__attribute__((ms_abi)) long f(long a, long b, long c) { return a * b + (a ^ c); }"
CALLER = """
#include <dlfcn.h>
int main(int argc, char **argv) {
    long (__attribute__((ms_abi)) *f)(long, long, long) = dlsym(dlopen(argv[1], RTLD_NOW), "f");
    long result, kept;
    __asm__ volatile("movq %0, %%xmm15" : : "r"(7L));
    result = f(3, 5, 9);
    __asm__ volatile("movq %%xmm15, %0" : "=r"(kept));
    return result != 25 ? 1 : kept != 7 ? 2 : 0;
}
"""


def test_an_ms_abi_function_keeps_its_callers_sse_registers(tmp_path):
    original, hardened = build.shared_library(tmp_path / "old.so", LIBRARY), tmp_path / "new.so"
    report = vectbin.harden(original, hardened, secrets=["f:arg2", "f:arg3"], targets=["sse2"], comp_simp=True)
    assert report.hardened
    assert not report.remaining
    caller = build.program(tmp_path / "caller", CALLER)
    assert [run_native([caller, library]).returncode for library in (original, hardened)] == [0, 0]
