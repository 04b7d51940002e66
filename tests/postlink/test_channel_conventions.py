"""Replacements keep the registers that the function's calling convention promises to keep."""

import pytest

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


def test_a_carry_that_is_handed_to_a_callee_is_kept(tmp_path):
    source = build.asm_function("f", "add rdi, rsi; call inner; ret")
    source += build.asm_function("inner", "setc al; movzx eax, al; ret", exported=False)
    original = build.shared_library(tmp_path / "libf.so", source, language="asm")
    text = "long f(long, long); int main(void) { return f(-1, 1) * 10 + f(1, 1); }"
    caller = build.program(tmp_path / "caller", text, libraries=[original])
    (tmp_path / "new").mkdir()
    assert vectbin.harden(original, tmp_path / "new/libf.so", secrets=["f:arg0"], comp_simp=True).hardened
    assert run_native([caller], env={"LD_LIBRARY_PATH": str(tmp_path / "new")}).returncode == 10


@pytest.mark.parametrize("bias", [-0x13800, 0x100000])
def test_an_address_outside_the_file_stays_where_it_was(tmp_path, bias):
    """A compiler folds the constant of `table[i - 0x4e00]` into the table's address."""
    source = build.asm_function("f", f"lea rax, [rip + table + {bias}]; mov eax, [rax + rsi]; imul rax, rdi; ret")
    source += ".section .rodata\ntable: .long 5, 7\n"
    original = build.shared_library(tmp_path / "libf.so", source, language="asm")
    text = f"long f(long, long); int main(void) {{ return f(3, {4 - bias}); }}"
    caller = build.program(tmp_path / "caller", text, libraries=[original])
    (tmp_path / "new").mkdir()
    assert vectbin.harden(original, tmp_path / "new/libf.so", secrets=["f:arg0"], comp_simp=True).hardened
    assert run_native([caller], env={"LD_LIBRARY_PATH": str(tmp_path / "new")}).returncode == 21
