"""Code that returns and jumps by way of a call, as against Spectre, or that looks at its return addresses."""

import pytest

import vectbin
from tests.support import build
from tests.support.run import run_native

_SOURCE = """#include <string.h>
static const unsigned char t[256] = {[3] = 30, [4] = 4};
__attribute__((noipa)) static int next(int x) { return x + 1; }
int f(const unsigned char *k, int n) {
    unsigned char copy[64];
    int first = next(t[k[0]]);
    memcpy(copy, k, n & 63);
    return first + t[copy[1]];
}"""
_CALLER = 'int f(const char *, int); int main(void) { return f("\\3\\4", 2); }'
_BUILDS = [
    "gcc -mfunction-return=thunk -mindirect-branch=thunk",
    "gcc -mfunction-return=thunk-inline -mindirect-branch=thunk-inline",
    "clang -mretpoline -fuse-ld=lld -Wl,-z,retpolineplt",
    "clang -mretpoline -fuse-ld=lld -Wl,-z,retpolineplt,-z,now",
]


@pytest.mark.parametrize("command", _BUILDS)
def test_the_code_after_a_call_is_hardened(command, tmp_path):
    compiler, *flags = command.split()
    flags += ["-O2", "-fcf-protection=none", "-fno-builtin"]
    original = build.shared_library(tmp_path / "old" / "libf.so", _SOURCE, compiler=compiler, flags=flags)
    report = vectbin.harden(original, tmp_path / "libf.so", secrets=["f:arg0[:]"], targets=["sse2"])
    assert [(site.kind, site.status) for site in report.sites] == [("load", "hardened")] * 2
    caller = build.program(tmp_path / "caller", _CALLER, libraries=[original])
    assert run_native([caller], env={"LD_LIBRARY_PATH": str(tmp_path)}).returncode == 35


def test_a_copy_still_returns_through_its_retpoline(tmp_path):
    thunk = "call 2f; 1: pause; lfence; jmp 1b; 2: lea rsp, [rsp+8]; ret"
    source = build.asm_function("f", f"movzx eax, byte ptr [rdi]; lea rcx, [rip+3f]; mov al, [rcx+rax]; {thunk}")
    source += ".section .rodata; 3: .zero 256"
    original = build.shared_library(tmp_path / "a.so", source, language="asm")
    listing = tmp_path / "added.s"
    vectbin.harden(original, secrets=["f:arg0[:]"], targets=["sse2"], emit_asm=listing)
    retpoline = original.read_bytes().index(bytes.fromhex("e807000000f390"))
    assert f".set .Lcall_{retpoline:x}, file+{retpoline:#x}" in listing.read_text()
    assert f"jmp .Lcall_{retpoline:x}" in listing.read_text()


@pytest.mark.parametrize("rest", ["1: jmp 1b; 2: nop; pop rcx", "ud2; 2: add rsp, 8; nop"])
def test_any_other_return_past_the_caller_is_reported(rest, tmp_path):
    source = build.asm_function("f", f"call 2f; {rest}; ret")
    (site,) = vectbin.scan(build.shared_library(tmp_path / "a.so", source, language="asm"), secrets=["f:arg0"]).sites
    assert (site.kind, "returns past its caller" in site.reason) == ("unanalysed", True)


def test_a_function_that_checks_where_its_calls_return_is_not_copied(tmp_path):
    source = """__attribute__((noinline)) int next(int x) { return x + 1; }
    __attribute__((noinline)) int f(const unsigned char *k, int n) { int x = 90 / *k; return x + next(n); }
    int main(int n, char **words) { return f((const unsigned char *)"\\3", n); }"""
    flags = ["-O2", "-w", "-rdynamic", "-mspeculative-load-hardening"]
    original = build.program(tmp_path / "a", source, compiler="clang", flags=flags)
    report = vectbin.harden(original, secrets=["f:arg0[0:1]"], targets=["sse2"])
    assert any("checks where its calls return" in site.reason for site in report.remaining)
    assert run_native([report.output]).returncode == 32
