"""The stand-ins against the C library and the CPU: results, memory, unmapped neighbours, decoy runs and traces."""

import pytest

from tests.support.macros import break_macro
from tests.support.objects import Case, build_driver, failures, harden, in_assembly, in_c, remaining
from tests.support.traced import IN_REGION
from vectbin.results import assumptions

IN_C = {
    "copy_from": Case("memcpy(a, b + (s & 63), 20);", 20, 83),
    "copy_to": Case("memcpy(a + (s & 31), b, 13);", 44, 13),
    "copy_some": Case("memcpy(a, b, s & 31);", 31, 31),
    "copy_all_secret": Case("memcpy(a + (s & 15), b + (s >> 8 & 7), s >> 16 & 31);", 46, 38),
    "copy_public_length": Case("memcpy(a, b + (s & 7), p & 31);", 31, 38),
    "copy_public_length_to": Case("memcpy(a + (s & 7), b, p & 31);", 38, 31),
    "copy_public_part": Case("memcpy(a, b + (p & 3) * 8 + (s & 7), 9);", 9, 40),
    "copy_rest": Case("size_t n = s & 15; memcpy(a, b + n, 16 - n);", 16, 16),
    "copy_long": Case("memcpy(a + (s & 3), b + (s >> 8 & 255), 201);", 204, 456),
    "copy_from_table": Case('memcpy(a, "the quick brown fox jumps over the lazy dog" + (s & 31), 11);', 11),
    "copy_to_stack_and_compare": Case("uint8_t t[32] = {0}; memcpy(t, b, s & 31); return memcmp(t, a, 32);", 32, 31),
    "move_down": Case("memmove(a, a + (s & 15), 17);", 32),
    "move_both": Case("memmove(a + (s & 7), a + (s >> 8 & 7), s >> 16 & 15);", 22),
    "fill_some": Case("memset(a, p, s & 63);", 63),
    "fill_rest": Case("size_t n = s & 15; memset(a + n, 16 - n, 16 - n);", 16),
    "fill_few": Case("memset(a + (s & 1), s >> 8, 2);", 3),
    "wipe": Case("explicit_bzero(a, s & 127);", 127),
    "compare": Case("return memcmp(a, b, 23);", 23, 23, declared=False),
    "compare_public_length": Case("return memcmp(a, b, p & 63);", 63, 63, declared=False),
    "compare_some": Case("return memcmp(a, b, s & 31);", 31, 31),
    "compare_at": Case("return memcmp(a + (s & 7), b, p & 15);", 22, 15),
    "compare_all_secret": Case("return bcmp(a + (s & 7), b + (s >> 8 & 3), s >> 16 & 15);", 22, 18),
    "checked": Case("__memcpy_chk(a, b, s & 15, 15 + (p & 1));", 15, 15),
    "checked_fill": Case("__memset_chk(a + (s & 3), 1, 4, 4 + (p & 1));", 7),
}
_KEPT = "lea rax, [rdi+rcx]; sub rax, r8"
IN_ASSEMBLY = {
    "tail_compare": Case("and edx, 15; jmp memcmp@PLT"),
    "tail_through_got": Case("and edx, 15; jmp [rip+memcpy@GOTPCREL]"),
    "tail_compare_if": Case("and edx, 15; mov eax, 7; test cl, 1; jnz memcmp@PLT; ret"),
    "two_tails": Case("mov esi, ecx; test cl, 1; jz 1f; and edx, 7; jmp memset@PLT; 1: and edx, 31; jmp memset@PLT"),
    "through_register": Case("mov rax, [rip+memmove@GOTPCREL]; and edx, 15; push rax; call rax; pop rcx; ret"),
    "stos_bytes": Case(f"mov r8, rdi; mov eax, ecx; mov ecx, edx; and ecx, 31; rep stosb; {_KEPT}; ret", 31),
    "stos_dwords": Case(
        f"mov r8, rdi; mov eax, ecx; and edx, 12; add rdi, rdx; mov ecx, 3; rep stosd; {_KEPT}; ret", 24
    ),
    "stos_under_flags": Case(
        "mov r9, rcx; mov ecx, edx; and ecx, 7; and r9d, 0xc3; shr edx, 8; and edx, 0xc3; cmp dl, r9b; mov eax, 0; "
        "rep stosb; setc al; seto ah; bswap rax; setz al; sets ah; setp cl; lea rax, [rax+rcx*2]; ret",
        7,
    ),
    "movs_bytes": Case(
        f"mov r8, rdi; mov r9, rsi; and edx, 63; add rsi, rdx; mov ecx, 20; rep movsb; {_KEPT}; ret", 20, 83
    ),
    "movs_qwords": Case("mov ecx, edx; and ecx, 3; rep movsq; lea rax, [rsi+rdi]; ret", 24, 24),
    "movs_repeating": Case(
        "mov r9, rdi; mov rsi, rdi; add rdi, 3; and ecx, 7; and edx, 1; add rsi, rdx; rep movsb; mov rax, rdi; ret", 10
    ),
}
PUBLIC = {
    "copy": Case("mov edx, 21; jmp memcpy@PLT", 21, 21),
    "move": Case("lea rsi, [rdi+3]; mov edx, ecx; and edx, 15; jmp memmove@PLT", 18),
    "fill": Case("mov edx, ecx; and edx, 31; mov esi, 5; jmp memset@PLT", 31),
    "fill_at": Case("and ecx, 31; add rdi, rcx; mov edx, 5; mov esi, 5; jmp memset@PLT", 36),
    "compare": Case("mov edx, ecx; and edx, 31; jmp memcmp@PLT", 31, 31),
    "too_long_for_a_decoy": Case("mov edx, ecx; and edx, 15; not r10; and r10, 4095; add rdx, r10; jmp memset@PLT", 15),
    "stos": Case("mov ecx, 4; xor eax, eax; rep stosq; ret", 32),
    "movs": Case("mov ecx, 4; xor eax, eax; rep movsq; ret", 32, 32),
}
_PROLOGUE = "void *__memcpy_chk(void *, const void *, size_t, size_t), *__memset_chk(void *, int, size_t, size_t);"


def _in_c(folder, cases, build_words="gcc -O2"):
    return in_c(folder, cases, f"{build_words} -fno-builtin", _PROLOGUE)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.mark.parametrize("build_words", ["gcc -O2", "clang -O0", "clang -O2 -fno-plt"])
def test_compiled_calls(driver, tmp_path, build_words):
    original = _in_c(tmp_path, IN_C, build_words)
    report = harden(original, IN_C)
    assert remaining(report) == []
    assert {site.function for site in report.hardened} == {f"f_{name}" for name in IN_C}
    assert {assumptions.STANDARD_IMPORT, assumptions.DECLARED_EXTENT} <= {guess.rule for guess in report.assumptions}
    assert failures(driver, original, IN_C) == []


@pytest.mark.parametrize("build_words", ["gcc -O0", "clang -O2"])
def test_compiled_calls_under_a_secret_branch(driver, tmp_path, build_words):
    names = ("copy_all_secret", "copy_public_part", "move_down", "fill_rest", "compare_at")
    cases = {name: IN_C[name]._replace(body=f"if (s >> 40 & 1) {{ {IN_C[name].body} }}") for name in names}
    original = _in_c(tmp_path, cases, build_words)
    assert remaining(harden(original, cases)) == []
    assert failures(driver, original, cases) == []


def test_tail_calls_and_string_instructions(driver, tmp_path):
    original = in_assembly(tmp_path, IN_ASSEMBLY)
    report = harden(original, IN_ASSEMBLY)
    assert remaining(report) == []
    # Overlapping blocks are copied correctly, and leak as the report says.
    assert failures(driver, original, IN_ASSEMBLY) == ["f_movs_repeating traces differ in run 2000"]
    assert "f_movs_repeating" in {
        guess.function for guess in report.assumptions if guess.rule == assumptions.NO_OVERLAP
    }


def test_a_decoy_changes_nothing_and_looks_real(driver, tmp_path):
    cases = PUBLIC | {name: IN_ASSEMBLY[name] for name in ("tail_compare", "stos_bytes", "stos_dwords", "movs_bytes")}
    cases["everything"] = Case(
        "mov eax, edx; and eax, 7; add rdi, rax; shr edx, 8; and edx, 15; jmp memcpy@PLT", 22, 15
    )
    original = in_assembly(tmp_path, cases, IN_REGION)
    assert remaining(harden(original, cases)) == []
    assert failures(driver, original, cases, predicated=True) == []


@pytest.mark.parametrize(
    "case",
    [Case("memset(a, 0, s & 63);", 32), Case("__memset_chk(a, 0, s & 15, 8 + (p & 1));", 32)],
    ids=["extent", "chk"],
)
def test_an_overrun_traps(driver, tmp_path, case):
    original = _in_c(tmp_path, {"over": case})
    assert remaining(harden(original, {"over": case})) == []
    (failure,) = failures(driver, original.with_name("hardened.so"), {"over": case._replace(a=64)})
    assert "traps" in failure


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("memcpy(a + (s & 63), b, 20);", "f_site:arg0[0:83]"),
        ("memset(a + 4, 0, s & 15);", "f_site:arg0[4:19]"),
        ("return memcmp(a, b, s);", "f_site:arg0[0:END]"),
        ("_Alignas(4096) static uint8_t shared[16]; memcpy(shared, b, s & 15);", None),
    ],
)
def test_bytes_without_evidence_are_refused(tmp_path, body, remedy):
    cases = {"site": Case(body, declared=False)}
    (site,) = harden(_in_c(tmp_path, cases), cases).remaining
    assert "has no stand-in here" in site.reason
    assert remedy in site.remedy if remedy else "can be written" in site.reason


@pytest.mark.parametrize(("length", "known"), [("16", True), ("17", False), ("ecx", False)])
def test_a_call_spoils_only_the_slots_that_it_may_write(tmp_path, length, known):
    body = f"""push rdx; sub rsp, 32; mov [rsp+16], rdi; mov rdi, rsp; mov edx, {length}; call memset@PLT
        mov rdi, [rsp+16]; add rsp, 32; pop rdx; and edx, 15; jmp memset@PLT"""
    cases = {"spilled": Case(body)}
    (site,) = harden(in_assembly(tmp_path, cases), cases).sites
    assert (site.method == "a constant-time memset in line") == known


def test_the_comparison_catches_the_original(driver, tmp_path):
    cases = {"copy_from": IN_C["copy_from"]}
    original = _in_c(tmp_path, cases)
    assert "traces differ" in failures(driver, original, cases, hardened=original.name)[0]
    assert "a decoy writes" in failures(driver, original, cases, predicated=True, hardened=original.name)[0]


@pytest.mark.parametrize(
    ("name", "right", "wrong", "complaint"),
    [
        ("fill_some", "sub \\spare, 1", "nop", "memory differs"),
        ("compare", "32, 16, 8", "32, 16", "results differ"),
        ("fill_few", "xor \\part, \\size ptr", "xor \\word, qword ptr", "faults"),
    ],
)
def test_the_comparison_catches_a_broken_macro(driver, tmp_path, monkeypatch, name, right, wrong, complaint):
    break_macro(monkeypatch, right, wrong)
    cases = {name: IN_C[name]}
    original = _in_c(tmp_path, cases)
    harden(original, cases)
    assert complaint in failures(driver, original, cases)[0]
