"""What is a site, what prunes it, what remains, and what the second scan makes of a faulty replacement."""

import ctypes
import random

import pytest

import vectbin
from tests.support import build
from tests.support.run import run_native
from vectbin.policy import limits
from vectbin.postlink import exposure, lower
from vectbin.postlink.rules import stores
from vectbin.results.model import Pruning

SECRET = ["f:arg0[:]"]


def _library(tmp_path, body):
    return build.shared_library(tmp_path / "old.so", build.asm_function("f", f"{body}; ret"), language="asm")


def _sites(sites):
    return [(site.kind, site.instruction) for site in sites]


def test_each_flag_finds_its_own_sites_and_a_scan_hardens_none(tmp_path):
    library = _library(
        tmp_path, "mov rax, [rdi]; popcnt rcx, rsi; popcnt rdx, rax; rol rax, 3; add rax, rdx; mov [rsi], rax"
    )
    assert vectbin.scan(library, secrets=SECRET).sites == ()
    report = vectbin.scan(library, secrets=SECRET, doit=True)
    assert _sites(report.remaining) == [("doit", "popcnt rdx, rax")]
    assert (report.sites[0].secret, report.sites[0].reason) == ("f:arg0[0:8]", None)
    assert [step.instruction for step in report.sites[0].path] == ["mov rax, [rdi]", "popcnt rdx, rax"]
    assert any("DOIT mode" in assumption.rule for assumption in report.assumptions)
    report = vectbin.scan(library, secrets=SECRET, doit=True, doit_revision=2022, silent_stores=True, comp_simp=True)
    assert _sites(report.remaining)[1:] == [
        ("doit", "rol rax, 3"),
        ("comp-simp", "add rax, rdx"),
        ("silent-store", "mov [rsi], rax"),
    ]


PRUNED = """
    add rsi, 8
    movzx eax, byte ptr [rdi]; lea eax, [rax+2]; imul eax, eax
    mov rcx, [rdi+8]; bts rcx, 5; shr rcx, 3
    mov rdx, [rdi+16]; shl rdx, 1
    mov qword ptr [rsi], 1
    inc qword ptr [rdi+24]
    mov [rsi+8], rdx
"""


def test_the_report_counts_what_each_step_pruned(tmp_path, monkeypatch):
    library, flags = _library(tmp_path, PRUNED), {"silent_stores": True, "comp_simp": True}
    report = vectbin.harden(library, tmp_path / "new.so", secrets=SECRET, **flags)
    assert report.pruning == (Pruning("silent-store", 3, 1, 0, 1, 1, 0), Pruning("comp-simp", 4, 1, 1, 1, 1, 0))
    assert _sites(report.hardened) == [("comp-simp", "shl rdx, 1"), ("silent-store", "mov [rsi+8], rdx")]
    assert report.remaining == ()
    monkeypatch.setattr(exposure, "QUESTIONS", 0)
    assert vectbin.scan(library, secrets=SECRET, comp_simp=True).pruning == (Pruning("comp-simp", 4, 1, 1, 0, 2, 2),)


def test_an_instruction_without_a_replacement_remains(tmp_path):
    body = (
        "mov rax, [rdi]; lock add [rsi], rax; movq xmm0, rax; sqrtsd xmm1, xmm0; pmaddwd xmm0, xmm0; push rax; pop rax"
    )
    flags = {"doit": True, "silent_stores": True, "comp_simp": True}
    report = vectbin.harden(_library(tmp_path, body), tmp_path / "new.so", secrets=SECRET, **flags)
    assert [(site.kind, site.reason) for site in report.remaining] == [
        ("comp-simp", "it is atomic"),
        ("silent-store", "it is atomic"),
        ("doit", "this form of sqrtsd has no replacement"),
        ("comp-simp", "this form of pmaddwd has no replacement"),
    ]
    assert _sites(report.hardened) == [("silent-store", "push rax")]


def test_a_waiver_takes_out_only_what_remains(tmp_path):
    library, policy = (
        _library(tmp_path, "mov rax, [rdi]; lock add [rsi], rax; mov [rdx], rax"),
        tmp_path / "policy.toml",
    )
    before = vectbin.harden(library, tmp_path / "before.so", secrets=SECRET, silent_stores=True)
    (atomic,), (plain,) = before.remaining, before.hardened
    assert atomic.policy_lines == (f'waive = ["{atomic.address:#x}?: REASON"]',)

    policy.write_text(f'version = 1\nwaive = ["{atomic.address:#x}?: a counter", "{plain.address:#x}?: no need"]\n')
    after = vectbin.harden(library, tmp_path / "after.so", secrets=SECRET, policy=policy, silent_stores=True)
    assert after.sites == (plain,)
    assert any("a counter" in assumption.detail for assumption in after.assumptions)
    assert vectbin.scan(after.output, silent_stores=True).remaining == ()
    assert len(vectbin.scan(before.output, silent_stores=True).remaining) == 1


def test_a_waiver_of_an_instruction_leaves_its_lookup_hardened(tmp_path):
    library = _library(tmp_path, "movzx eax, byte ptr [rdi]; mulsd xmm0, [rsp+rax*8]")
    options = {"doit": True, "targets": ["avx512"]}
    (left,) = vectbin.harden(library, secrets=SECRET, **options).remaining
    (tmp_path / "policy.toml").write_text(f"version = 1\n{left.policy_lines[0]}\n")
    report = vectbin.harden(library, tmp_path / "b.so", secrets=SECRET, policy=tmp_path / "policy.toml", **options)
    assert [(site.kind, site.status) for site in report.sites] == [("load", "hardened")]


def test_the_programs_own_avx_code_is_replaced_under_sse2(tmp_path):
    library = _library(tmp_path, "vmovdqu ymm0, [rdi]; vpaddd ymm0, ymm0, [rdi+32]; vmovdqu [rsi], ymm0")
    report = vectbin.harden(library, secrets=SECRET, targets=["sse2"], comp_simp=True, silent_stores=True)
    assert [site.status for site in report.sites] == ["hardened"] * 2


def test_the_second_scan_withdraws_a_faulty_replacement(tmp_path, monkeypatch):
    def blind_with_zero(code, target, new):
        with code.blinding():
            code.put("mov", target, 0)

    monkeypatch.setattr(stores, "blind", blind_with_zero)
    monkeypatch.setitem(lower._SIMPLIFIABLE, "add", lambda code, job: code.add(job.inst))
    library = _library(tmp_path, "mov rax, [rdi]; add rax, [rdi+8]; xor rax, [rdi+16]; mov [rsi], rax")
    report = vectbin.harden(library, tmp_path / "new.so", secrets=SECRET, silent_stores=True, comp_simp=True)
    assert _sites(report.remaining) == [("comp-simp", "add rax, [rdi+8]"), ("silent-store", "mov [rsi], rax")]
    assert all("second scan" in site.reason for site in report.remaining)
    assert _sites(report.hardened) == [("comp-simp", "xor rax, [rdi+0x10]")]


ADDED = """
#include <stdint.h>
static const uint8_t table[64] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6, 2, 6, 4, 3, 3, 8};
void f(const uint32_t *secret, volatile uint32_t *out) {
    out[0] = table[secret[0] & 63];
    out[1] = secret[1] / (secret[2] | 1);
    out[2] = 7;
    if (secret[3] & 1)
        out[2] = secret[4] * 5;
}
"""


@pytest.mark.parametrize("targets", [["avx512"], ["avx2", "sse2"]], ids=" ".join)
def test_the_code_that_other_passes_add_is_covered(tmp_path, comparer, run_avx512, targets):
    old, new = build.shared_library(tmp_path / "old.so", ADDED), tmp_path / "new.so"
    flags = {"doit": True, "doit_revision": 2022, "silent_stores": True, "comp_simp": True}
    report = vectbin.harden(
        old, new, secrets=["f:arg0[0:20]"], owned=["f:arg0[0:20]", "f:arg1[0:12]"], targets=targets, **flags
    )
    assert [(site.kind, site.instruction, site.reason) for site in report.remaining] == []
    (division,) = (site.address for site in report.sites if site.kind == "division")
    assert {"load", "branch"} < {site.kind for site in report.sites}
    assert "comp-simp" in {site.kind for site in report.sites if site.address == division}
    assert run_avx512([comparer, old, new, "f"], files=[old, new]).stdout == "same\n"
    assert len(targets) > 1 or vectbin.scan(new).remaining == ()


def test_a_whole_file_run_in_workers_finds_the_same_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LARGE_CODE", 0)
    library = _library(tmp_path, "mov rax, [rdi]; add rax, [rdi+8]; mov [rsi], rax")
    report = vectbin.harden(library, tmp_path / "new.so", comp_simp=True)
    assert (_sites(report.hardened), report.remaining) == ([("comp-simp", "add rax, [rdi+8]")], ())


BLOCKS = """
#define _GNU_SOURCE
#include <string.h>
void *__memcpy_chk(void *, const void *, size_t, size_t);
void f(char *to, char *from, size_t size, int how) {
    if (how == 0) memmove(to, from, size);
    if (how == 1) memset(to, *from, size);
    if (how == 2) explicit_bzero(to, size);
    if (how == 3) __memcpy_chk(to, to + 64, size, 64);
    if (how == 4) __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) :: "memory");
    if (how == 5) size /= 4, ({ __asm__ volatile("rep stosl; stosb" : "+D"(to), "+c"(size) : "a"(*from) : "memory"); });
}
"""


def test_block_functions_and_string_instructions_are_blinded(tmp_path):
    old, new = build.shared_library(tmp_path / "old.so", BLOCKS, flags=["-O2", "-fno-builtin"]), tmp_path / "new.so"
    report = vectbin.harden(old, new, secrets=["f:arg1[:]"], targets=["sse2"], silent_stores=True, comp_simp=True)
    assert report.remaining == ()
    assert sum(site.instruction.startswith(("call", "jmp", "rep", "stos")) for site in report.hardened) == 7
    chance, libraries = random.Random(1), [ctypes.CDLL(str(file)) for file in (old, new)]
    for _ in range(600):
        to, source, size, how = *(chance.randrange(40) for _ in range(3)), chance.randrange(6)
        data = bytes(chance.choice((0, 255, chance.randrange(256))) for _ in range(160))
        buffers = [ctypes.create_string_buffer(data) for _ in libraries]
        for library, buffer in zip(libraries, buffers, strict=True):
            library.f(ctypes.byref(buffer, to), ctypes.byref(buffer, source), ctypes.c_size_t(size), how)
        assert buffers[0].raw == buffers[1].raw, (to, source, size, how)


THROWS = """
extern "C" int f(const unsigned *secret, void (*thrower)(unsigned)) {
    unsigned kept = secret[0] * secret[1];
    try { thrower(1); } catch (int caught) { return kept + caught; }
    return 0;
}
"""
CATCHER = """
#include <cstdio>
extern "C" int f(const unsigned *, void (*)(unsigned));
int main() { unsigned secret[] = {6, 7}; std::printf("%d", f(secret, [](unsigned) { throw 100; })); }
"""


def test_an_exception_still_lands_in_the_copy(tmp_path):
    old = build.shared_library(tmp_path / "old" / "libf.so", THROWS, language="c++", compiler="g++")
    main = build.program(tmp_path / "main", CATCHER, language="c++", compiler="g++", libraries=[old])
    vectbin.harden(old, tmp_path / "libf.so", secrets=SECRET, targets=["sse2"], silent_stores=True, comp_simp=True)
    assert run_native([main], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout == "142"
