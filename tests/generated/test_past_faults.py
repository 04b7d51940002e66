"""Generated programs that once showed a fault, cut down."""

import vectbin
from tests.support import build
from tests.support.objects import Case, build_driver, failures, in_assembly

_SPILL_ABOVE_AN_ARRAY = """
    push rbp; mov rbp, rsp; sub rsp, 16
    mov eax, ecx; and eax, 0x70; sub rsp, rax
    mov rax, rcx
    test dl, 1; jz 1f
    mov [rbp-8], rax; lea rax, [rdx+1]; mov rsi, rax; mov rax, [rbp-8]
1:  leave; ret
"""


def test_a_decoy_does_not_spill_above_an_array_of_variable_length(tmp_path):
    cases = {"spill": Case(_SPILL_ABOVE_AN_ARRAY)}
    original = in_assembly(tmp_path, cases)
    report = vectbin.harden(original, tmp_path / "hardened.so", secrets=["f_spill:arg2"], targets=["sse2"])
    assert ["array of variable length" in site.reason for site in report.remaining] == [True]
    assert failures(build_driver(tmp_path), original, cases) == ["f_spill traces differ in run 2000"]


def test_a_region_in_dead_code(tmp_path):
    body = "push rbx; xor eax, eax; test eax, eax; jz 1f; test edi, edi; jz 1f; call 2f; 1: pop rbx; ret"
    source = build.asm_function("f", body) + "2: push rax; mov edi, 65; call tolower@PLT; pop rcx; ret\n"
    library = build.shared_library(tmp_path / "libf.so", source, language="asm")
    report = vectbin.harden(library, tmp_path / "hardened.so", secrets=["f:arg0"], targets=["sse2"])
    assert [site.kind for site in report.sites] == ["branch"]


def test_a_reader_of_a_copied_key_is_found_though_it_calls_an_import(tmp_path):
    source = """
    void complain(int), *memcpy(void *, const void *, unsigned long);
    void setup(void *handle, const void *key) { memcpy(handle, key, 32); }
    int other(int fails, int *out, const int *handle) {
        if (handle[4] & 4) *out += 5;
        if (fails) complain(0);
        return fails;
    }"""
    report = vectbin.scan(
        build.shared_library(tmp_path / "libf.so", source, flags=["-Os"]), secrets=["setup:arg1[0:32]"]
    )
    assert ["not followed into other" in site.reason for site in report.remaining] == [True]
