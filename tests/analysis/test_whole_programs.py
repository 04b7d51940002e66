"""Code that is easy to leave out of a whole-file run, and addresses that are easy to misplace."""

from pathlib import Path

import pytest

import vectbin
from tests.support.build import asm_function, program, shared_library
from vectbin.results import assumptions

_TABLE = "#include <setjmp.h>\n#include <unistd.h>\nstatic const unsigned char table[16384] = {1, 2, 3, [9000] = 4};\n"
_READ = "unsigned char c; read(0, &c, 1); volatile unsigned char out = table[c];"


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (
            f"__attribute__((noinline)) static void serve(void) {{ for (;;) {{ {_READ} }} }} int main() {{ serve(); }}",
            [],
        ),
        (f"__attribute__((constructor)) static void start(void) {{ {_READ} }} int main() {{}}", []),
        (f"int main() {{ {_READ} }}", ["-no-pie", "-fno-pie", "-fno-asynchronous-unwind-tables"]),
    ],
    ids=["endless callee", "constructor", "main without unwind tables"],
)
def test_the_lookup_is_reached(source: str, flags: list[str], tmp_path: Path) -> None:
    report = vectbin.harden(program(tmp_path / "program", _TABLE + source, flags=["-O2", "-w", *flags]))
    assert [site.kind for site in report.hardened] == ["load"]


def test_start_up_code_is_no_leak(tmp_path: Path) -> None:
    source = (
        "unsigned char kept[16]; void f(const unsigned char *k) { for (int i = 0; i < 16; i++) kept[i] = table[k[i]]; }"
    )
    report = vectbin.harden(shared_library(tmp_path / "a.so", _TABLE + source))
    assert report.hardened
    assert report.remaining == ()


def test_a_second_return_is_reported_and_bounds_nothing(tmp_path: Path) -> None:
    source = """void work(void); jmp_buf saved;
    int f(unsigned s) { volatile unsigned mask = 15; if (setjmp(saved)) return table[s & mask]; mask = 255; work(); }"""
    report = vectbin.scan(shared_library(tmp_path / "a.so", _TABLE + source), secrets=["f:arg0"])
    sites = {site.kind: site for site in report.sites}
    assert "second time" in sites["unanalysed"].reason
    assert "guard" in sites["load"].method


def test_a_negative_index_found_by_exact_evaluation_keeps_its_sign(tmp_path: Path) -> None:
    source = """int f(const unsigned char *k, unsigned p) {
        int t = ~(k[0] & 63) * ((k[1] & 127) + 1);
        return table[t + (int)(p & 15) + 9000] + t;
    }"""
    (site,) = vectbin.harden(shared_library(tmp_path / "a.so", _TABLE + source), secrets=["f:arg0[0:2]"]).sites
    assert (site.status, site.extent.evidence, site.extent.size) == ("hardened", "readable", 8192)


def test_a_constant_too_large_for_a_displacement(tmp_path: Path) -> None:
    source = "int f(const unsigned char *k, unsigned long p) { return table[p - 0x90000000UL + *k]; }"
    report = vectbin.harden(shared_library(tmp_path / "a.so", _TABLE + source, flags=["-O0"]), secrets=["f:arg0[:]"])
    assert [site.status for site in report.sites] == ["hardened"]


def test_a_callback_that_is_taken_for_data_is_listed(tmp_path: Path) -> None:
    source = asm_function("get", "lea rax, [rip+1f]; ret") + "1: movzx eax, byte ptr [rdi]; mov al, [rsi+rax]; hlt"
    library = shared_library(tmp_path / "a.so", source, language="asm")
    (skipped,) = (
        guess.function for guess in vectbin.scan(library).assumptions if guess.rule == assumptions.DATA_IN_CODE
    )
    assert skipped not in vectbin.scan(library).entry_points
    assert vectbin.scan(library, functions=[skipped]).entry_points == (skipped,)


_LOOKUP_BYTES = "movzx eax, byte ptr [rdi]; mov al, [rsi+rax]; "


@pytest.mark.parametrize(
    ("use", "start", "is_data"),
    [("", "", False), ("nop;" * 100 + "mov eax, [rax+4]", "", True), ("", ".byte 0, 0;", True), ("", "pop rcx;", True)],
    ids=["callback", "read", "zeros", "pop"],
)
def test_a_table_that_decodes_as_a_lookup_gets_no_jump(tmp_path: Path, use, start, is_data) -> None:
    source = asm_function("get", f"lea rax, [rip+1f]; {use}; ret") + f"1: {start} {_LOOKUP_BYTES} ret"
    library = shared_library(tmp_path / "a.so", source, language="asm")
    report = vectbin.harden(library, tmp_path / "b.so")
    assert ((tmp_path / "b.so").read_bytes() == library.read_bytes()) == is_data
    assert any(guess.rule == assumptions.DATA_IN_CODE for guess in report.assumptions) == is_data


def test_a_whole_file_run_leaves_a_sweep_of_a_large_buffer(tmp_path: Path) -> None:
    source = """static const short fixed[1 << 16] = {1, [65535] = 2};
    int in_buffer(const unsigned short *k, const short *window) { return window[*k]; }
    int in_constant(const unsigned short *k) { return fixed[*k]; }"""
    library = shared_library(tmp_path / "a.so", source)
    report = vectbin.harden(library)
    assert [site.function for site in report.hardened] == ["in_constant"]
    (left,) = report.remaining
    assert (left.reason, left.policy_lines[0]) == (
        "it would sweep 131,072 bytes each time",
        'functions = ["in_buffer"]\nwhole_file = true',
    )
    assert vectbin.harden(library, tmp_path / "b.so", functions=["in_buffer"]).remaining == ()


@pytest.mark.parametrize(("mask", "left"), [(0x7FFF, 0), (0xFFFF, 1)])
def test_it_leaves_a_smaller_one_that_may_not_be_mapped(tmp_path: Path, mask: int, left: int) -> None:
    source = f"int f(const unsigned short *k, const char *ring) {{ return ring[*k & {mask}]; }}"
    assert len(vectbin.harden(shared_library(tmp_path / "a.so", source), targets=["avx2"]).remaining) == left


def test_a_pointer_that_mempcpy_copies_still_leads_to_its_secret(tmp_path: Path) -> None:
    source = """void *mempcpy(void *, const void *, unsigned long);
    int f(const unsigned char *k) { const unsigned char *copy; mempcpy(&copy, &k, 8); return table[*copy]; }"""
    library = shared_library(tmp_path / "a.so", _TABLE + source, flags=["-O2", "-fno-builtin"])
    assert "load" in {site.kind for site in vectbin.scan(library, secrets=["f:arg0[0:1]"]).sites}


def test_a_buffer_that_a_stream_was_lent_holds_input(tmp_path: Path) -> None:
    source = """#include <error.h>
    #include <stdio.h>
    static char lent[4096];
    int main(int count) {
        if (count > 1) error(1, 0, "no arguments");
        setvbuf(stdin, lent, _IOFBF, sizeof lent);
        getchar();
        return table[lent[1] & 255];
    }"""
    report = vectbin.scan(program(tmp_path / "a", _TABLE + source))
    assert "load" in {site.kind for site in report.sites}
    assert assumptions.FATAL_ERROR in {guess.rule for guess in report.assumptions}
