"""A store is swept only over writable bytes, and by atomic steps unless no other thread can be using them."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import pytest

import vectbin
from tests.support import build
from vectbin.results.assumptions import FRAME_RANGE, ONE_PAGE
from vectbin.results.model import Report, Site

STORE = "and edi, 31; mov [rsi+rdi], al"
LARGE_STORE = "and edi, 8191; mov [rsi+rdi], al"
GLOBAL = "lea rsi, [rip+table]"
FILL = "movups [rsi], xmm0; movups [rsi+16], xmm0"
MEMSET = "push rbx; push rbp; push rax; mov ebx, edi; lea rbp, [rip+table]; {}; mov rdi, rbp; call memset@PLT"
AFTER_MEMSET = "and ebx, 31; mov [rbp+rbx], al; pop rax; pop rbp; pop rbx"
LOOP = "xor ecx, ecx; 7: mov [rsi+rcx], cl; {}; jne 7b"
ONE_BYTE = "mov [rsi+rcx], cl; inc ecx; cmp ecx, 32"
ROUNDED = "mov r8d, edi; lea rdi, [rsi+8]; and rdi, -8; mov ecx, esi; sub ecx, edi; add ecx, 32; shr ecx, 3; rep stosq"
ALLOCATE = "push rbx; mov ebx, edi; {}@PLT; and ebx, 31; mov [rax+rbx], cl; pop rbx"

WRITABLE = {
    "counted_loop": f"{GLOBAL}; {LOOP.format('inc ecx; cmp ecx, 32')}; {STORE}",
    "loop_afterwards": f"{STORE}; {LOOP.format('inc ecx; cmp ecx, 32')}",
    "loop_to_a_pointer": f"lea rdx, [rsi+32]; 7: mov [rdx-4], eax; sub rdx, 4; cmp rdx, rsi; ja 7b; {STORE}",
    "loop_downwards": f"mov ecx, 32; 7: mov [rsi+rcx-1], al; dec ecx; jnz 7b; {STORE}",
    "rounded_stos": f"mov [rsi], rax; mov [rsi+24], rax; {ROUNDED}; mov edi, r8d; {STORE}",
    "malloc": ALLOCATE.format("mov edi, 32; call malloc"),
    "calloc": ALLOCATE.format("mov edi, 8; mov esi, 4; call calloc"),
    "frame": "and edi, 31; mov [rsp+rdi-32], al",
    "written_before": f"{GLOBAL}; {FILL}; {STORE}",
    "written_after": f"{GLOBAL}; {STORE}; test edx, edx; jz 7f; nop; 7: {FILL}",
    "written_on_the_same_arm": f"{GLOBAL}; test edx, edx; jz 7f; {FILL}; {STORE}; 7:",
    "written_argument": f"{FILL}; {STORE}",
    "ends_written": f"mov [rsi], al; mov [rsi+31], al; {STORE}",
    "same_page_of_the_file": f"{GLOBAL}; add rsi, 8; {STORE}",
    "memset": f"{MEMSET.format('mov edx, 32')}; {AFTER_MEMSET}",
    "rep_stos": f"{GLOBAL}; mov edx, edi; mov rdi, rsi; mov ecx, 4; rep stosq; mov edi, edx; {STORE}",
}
UNWRITABLE = {
    "short_loop": f"{LOOP.format('inc ecx; cmp ecx, 31')}; {STORE}",
    "loop_with_gaps": f"{LOOP.format('add ecx, 2; cmp ecx, 32')}; {STORE}",
    "loop_of_unknown_length": f"and edx, 31; inc edx; {LOOP.format('inc ecx; cmp ecx, edx')}; {STORE}",
    "loop_that_may_stop": f"{LOOP.format('cmp ecx, edx; je 8f; inc ecx; cmp ecx, 32')}; 8: {STORE}",
    "loop_that_may_not_run": f"test edx, edx; jz 8f; {LOOP.format('inc ecx; cmp ecx, 32')}; 8: {STORE}",
    "loop_with_two_starts": f"xor ecx, ecx; test edx, edx; jz 7f; inc ecx; 7: {ONE_BYTE}; jne 7b; {STORE}",
    "rounded_stos_without_its_end": f"mov [rsi], rax; {ROUNDED}; mov edi, r8d; {STORE}",
    "short_allocation": ALLOCATE.format("mov edi, 31; call malloc"),
    "other_import": ALLOCATE.format("mov edi, 32; call sbrk"),
    "never_written": f"{GLOBAL}; {STORE}",
    "only_read": f"{GLOBAL}; movups xmm0, [rsi]; movups xmm1, [rsi+16]; {STORE}",
    "sometimes_written_before": f"{GLOBAL}; test edx, edx; jz 7f; {FILL}; 7: {STORE}",
    "sometimes_written_after": f"{GLOBAL}; {STORE}; test edx, edx; jz 7f; {FILL}; 7:",
    "early_return": f"{GLOBAL}; {STORE}; test edx, edx; jnz 7f; ret; 7: {FILL}",
    "early_tail_call": f"{GLOBAL}; {STORE}; xor edi, edi; test edx, edx; jnz getpid@PLT; {FILL}",
    "endless_loop": f"{GLOBAL}; 7: {STORE}; test edx, edx; jz 7b; {FILL}; 8: jmp 8b",
    "gap_of_a_page": f"mov [rsi-2000], al; mov [rsi+2097], al; {STORE}",
    "one_byte_short": f"movups [rsi], xmm0; movups [rsi+15], xmm0; {STORE}",
    "last_element_sticks_out": f"{FILL}; and edi, 31; mov [rsi+rdi], ax",
    "public_offset_sticks_out": f"{FILL}; and edx, 1; add rsi, rdx; {STORE}",
    "masked_fill": f"{GLOBAL}; vmovdqu8 [rsi]{{k1}}, ymm0; {STORE}",
    "avx_masked_fill": f"{GLOBAL}; vpmaskmovd [rsi], ymm1, ymm0; {STORE}",
    "byte_masked_fill": f"{GLOBAL}; mov edx, edi; mov rdi, rsi; maskmovdqu xmm0, xmm1; and edx, 15; mov [rsi+rdx], al",
    "compressed_fill": f"{GLOBAL}; vpcompressd [rsi]{{k1}}, ymm0; {STORE}",
    "atomic_fill": f"{GLOBAL}; lock add [rsi], rax; xchg [rsi+8], rax; and edi, 15; mov [rsi+rdi], al",
    "failed_exchange": f"{GLOBAL}; lock cmpxchg [rsi], rcx; and edi, 7; mov [rsi+rdi], al",
    "bit_set_elsewhere": f"{GLOBAL}; bts [rsi], rdx; and edi, 7; mov [rsi+rdi], al",
    "other_segment": f"movups fs:[rsi], xmm0; movups fs:[rsi+16], xmm0; {STORE}",
    "short_addresses": f"movups [esi], xmm0; movups [esi+16], xmm0; {STORE}",
    "short_memset": f"{MEMSET.format('and edx, 32')}; {AFTER_MEMSET}",
    "backward_stos": f"{GLOBAL}; mov edx, edi; mov rdi, rsi; mov ecx, 4; std; rep stosq; cld; mov edi, edx; {STORE}",
    "other_argument_written": f"movups [rdx], xmm0; movups [rdx+16], xmm0; {STORE}",
    "either_object": f"{FILL}; test ecx, ecx; cmovz rsi, rdx; {STORE}",
    "other_array_element": f"mov r8, [rsi+rdx*8]; mov rsi, [rsi+rcx*8]; {FILL.replace('rsi', 'r8')}; {STORE}",
    "next_row": f"{FILL}; 7: {STORE}; add rsi, 32; dec edx; jnz 7b",
    "return_address": "and edi, 31; mov [rsp+rdi-31], al",
    "below_red_zone": "and edi, 31; mov [rsp+rdi-129], al",
}
REMEDIES = {
    "bytes": (LARGE_STORE, "arg1[0:8192]"),
    "field": ("and edi, 2047; inc dword ptr [rdx+rdi*4+8]", "arg2[8:8200]"),
    "signed": ("movsx rdi, di; mov [rsi+rdi+32770], al", "arg1[2:65538]"),
    "public_row": (f"and edx, 3; shl edx, 13; add rsi, rdx; {LARGE_STORE}", "arg1[0:32768]"),
}
REFUSED = {
    "lock inc dword ptr [rsi+rdi*4]": "atomic",
    "xchg [rsi+rdi*4], eax": "atomic",
    "lock cmpxchg [rsi+rdi*4], ecx": "atomic",
    "xadd [rsi+rdi*4], eax": "this kind of store",
    "bts [rsi+rdi*4], eax": "this kind of store",
    "mov [rsi+rdi*8], rsp": "this kind of store",
    "vmovdqa [rsi+rdi*8], xmm0": "1, 2, 4 or 8 bytes",
    "vmovss [rsi+rdi*4]{k1}, xmm0": "unmasked",
    "mov [esi+edi*4], eax": "32-bit registers",
}


def library(folder: Path, body: str, rest: str = "") -> Path:
    """The table lies across two pages, and the file could make either of them read-only."""
    data = ".data; .quad mprotect; .bss; .p2align 12; .zero 4092; table: .zero 8192"
    source = f"{build.asm_function('f', f'{body}; ret')}{rest}{data}"
    return build.shared_library(folder / "libf.so", source, language="asm")


def harden(path: Path, owned: Sequence[str] = ()) -> tuple[Report, Site]:
    report = vectbin.harden(path, path.with_suffix(".hardened"), secrets=["f:arg0"], owned=owned, targets=["avx512"])
    (site,) = (site for site in report.sites if site.kind == "store")
    return report, site


def advised(site: Site) -> str:
    assert site.remedy
    return shlex.split(site.remedy.partition("--owned ")[2])[0]


def by_page(report: Report) -> bool:
    return any(assumption.rule == ONE_PAGE for assumption in report.assumptions)


def declarations(report: Report) -> list[str]:
    return [assumption.function for assumption in report.assumptions if "Owned" in assumption.rule]


@pytest.mark.parametrize("name", WRITABLE)
def test_is_hardened_without_a_declaration(name: str, tmp_path: Path) -> None:
    report, site = harden(library(tmp_path, WRITABLE[name]))
    assert site.status == "hardened" and site.extent
    is_owned = name in ("frame", "malloc", "calloc")
    assert (site.extent.evidence == "owned", "compare-and-swap" not in str(site.method)) == (is_owned, is_owned)
    assert (site.extent.size, declarations(report), by_page(report)) == (32, [], False)


@pytest.mark.parametrize("name", UNWRITABLE)
def test_is_not_known_to_be_writable(name: str, tmp_path: Path) -> None:
    report, site = harden(library(tmp_path, UNWRITABLE[name]))
    if GLOBAL in UNWRITABLE[name] or name == "short_memset":  # it is known to cross a page
        assert site.status == "remaining" and "are writable" in str(site.reason)
    elif name == "short_allocation":  # only what was allocated is swept
        assert site.extent and site.extent.length and not by_page(report)
    elif name in ("return_address", "below_red_zone"):  # only the frame is swept
        assert {assumption.rule for assumption in report.assumptions} >= {FRAME_RANGE} and not by_page(report)
    else:
        assert site.status == "hardened" and by_page(report)


@pytest.mark.parametrize(
    ("data", "is_hardened"),
    [
        (".bss; table: .zero 8192", True),
        (".data; .quad mprotect; .bss; table: .zero 8192", False),
        (".section .data.rel.ro; table: .zero 8192", False),
    ],
    ids=["private", "may be sealed", "read-only once relocated"],
)
def test_several_pages_of_the_file(data: str, is_hardened: bool, tmp_path: Path) -> None:
    source = build.asm_function("f", f"{GLOBAL}; {LARGE_STORE}; ret") + data
    report, site = harden(build.shared_library(tmp_path / "libf.so", source, language="asm"))
    assert (site.status == "hardened" and not by_page(report)) == is_hardened


@pytest.mark.parametrize("name", REMEDIES)
def test_the_remedy_works(name: str, tmp_path: Path) -> None:
    body, extent = REMEDIES[name]
    path = library(tmp_path, body)
    report, site = harden(path)
    assert (report.exit_status, advised(site)) == (1, f"f:{extent}")
    report, site = harden(path, [advised(site)])
    assert site.extent and "guard" not in str(site.method)
    assert (report.exit_status, site.extent.evidence, declarations(report)) == (0, "owned", ["f"])


def test_the_remedy_works_for_a_function_without_a_name(tmp_path: Path) -> None:
    path = library(
        tmp_path, "add rsi, 8; call inner", build.asm_function("inner", f"{LARGE_STORE}; ret", exported=False)
    )
    assert harden(path, [advised(harden(path)[1])])[0].exit_status == 0


def test_an_unbounded_store_asks_for_the_end(tmp_path: Path) -> None:
    path = library(tmp_path, "mov [rsi+rdi*4+8], eax")
    _, site = harden(path)
    assert "no bound" in str(site.reason) and advised(site) == "f:arg1[8:END],"
    report, site = harden(path, ["f:arg1[8:48]"])
    assert site.extent and "guard" in str(site.method)
    assert (report.exit_status, site.extent.size, declarations(report)) == (0, 40, ["f"])


@pytest.mark.parametrize(
    ("owned", "size"),
    [
        (["f:arg1[0:16]", "f:arg1[16:32]"], 32),
        (["f:arg1[0:15]", "f:arg1[16:32]"], 15),
        (["f:arg1[0:9000]"], 8192),
        (["f:arg1[16:32]"], None),
        (["f:arg2[0:32]"], None),
    ],
    ids=["touching", "gap", "larger", "another field", "another argument"],
)
def test_only_declared_bytes_are_swept(owned: list[str], size: int | None, tmp_path: Path) -> None:
    _, site = harden(library(tmp_path, LARGE_STORE), owned)
    assert (site.extent.size if site.extent else None) == size


@pytest.mark.parametrize("form", REFUSED)
def test_remains_although_declared(form: str, tmp_path: Path) -> None:
    _, site = harden(library(tmp_path, f"and edi, 31; {form}"), ["f:arg1[0:512]"])
    assert site.status == "remaining" and "--owned" not in str(site.remedy)
    assert REFUSED[form] in str(site.reason)


@pytest.mark.parametrize("build_as", ["gcc -O0", "gcc -O2", "gcc -Os", "clang -O0", "clang -O2"])
def test_a_remainder_is_bounded_however_it_is_compiled(build_as: str, tmp_path: Path) -> None:
    body = "int bins[N] = {0}; for (int n = 0; n < 32; n++) bins[in[n] % N] += n; return bins[1];"
    source = "".join(f"int f{n}(unsigned char *in) {{ {body.replace('N', str(n))} }}" for n in (10, 200))
    compiler, level = build_as.split()
    path = build.shared_library(tmp_path / "libf.so", source, compiler=compiler, flags=[level])
    report = vectbin.harden(path, tmp_path / "out.so", secrets=["f10:arg0[:]", "f200:arg0[:]"])
    sizes = {(site.function, site.extent and site.extent.size) for site in report.sites if site.kind == "store"}
    assert (report.exit_status, sizes) == (0, {("f10", 40), ("f200", 800)})


def test_a_secret_extent_is_not_owned(tmp_path: Path) -> None:
    report = vectbin.scan(library(tmp_path, LARGE_STORE), secrets=["f:arg0", "f:arg1[0:8192]"])
    assert [(site.method, advised(site)) for site in report.sites] == [(None, "f:arg1[0:8192]")]
