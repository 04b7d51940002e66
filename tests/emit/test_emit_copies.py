"""A copy behaves as the function did at its old address."""

from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.emit.subjects import C_TABLE, CALLER, LOOKUP, asm_library, harden
from tests.support import build
from tests.support.build import asm_function
from tests.support.run import Runner

_FAR = "mov r8d, edi; movzx edx, dil; lea r9, [rip+table]; xor eax, [r9+rdx*4]; rol eax, 3; mov edi, eax"
"""Once it is hardened, a short jump cannot cross it."""
_SECOND = asm_function("second", f"mov edi, eax; {LOOKUP}; not eax; ret", exported=False)
_PLAIN = asm_function("plain", "neg eax; ret", exported=False)
_CASES = "".join(f"{n}: add eax, {n}; rol eax, {n}; " for n in range(1, 6)) + "ret\n"

ASSEMBLY = {
    "conditional tail calls": asm_function("f", f"{LOOKUP}; cmp esi, 4; jb second; je plain; cmp esi, 9; ja plain; ret")
    + _SECOND
    + _PLAIN,
    "tail call through the PLT": asm_function("f", f"{LOOKUP}; mov edi, eax; test esi, 1; jnz abs@PLT; ret"),
    "falls into the next function": asm_function("f", LOOKUP) + _SECOND.replace(".p2align 4", ""),
    "jrcxz and loop": asm_function("f", f"mov eax, 0; mov rcx, rsi; jrcxz 2f; 1: {_FAR}; loop 1b; 2: ret"),
    "jecxz and loopne": asm_function(
        "f", f"mov eax, 0; mov ecx, esi; bts rcx, 40; jecxz 2f; mov ecx, ecx; 1: {_FAR}; cmp ecx, 3; loopne 1b; 2: ret"
    ),
    "rip-relative with immediates": asm_function(
        "f",
        f"{LOOKUP}; mov dword ptr [rip+cell], 0x1234567; add word ptr [rip+cell+2], 0x789; xor byte ptr [rip+cell], 9;"
        "imul ecx, [rip+cell], 1001; add eax, ecx; vpshufd xmm0, [rip+cell], 0; movd ecx, xmm0; add eax, ecx;"
        "lock bts dword ptr [rip+cell], 4; adc eax, [rip+cell]; call [rip+hook]; jmp [rip+hook]",
    )
    + _PLAIN
    + ".data\ncell: .zero 16\nhook: .quad plain\n",
    "cold part": asm_function("f", f"{LOOKUP}; test esi, 1; jnz .Lcold; .Lback: inc eax; ret")
    + ".section .text.unlikely\n"
    + f".cfi_startproc\n.Lcold: mov edi, eax; {LOOKUP}; test esi, 2; jnz .Lback; ret\n.cfi_endproc\n",
    "jump table, every register live": asm_function(
        "f",
        f"{LOOKUP}; mov r11d, eax; cmp esi, 4; ja 5f; mov esi, esi; lea rdx, [rip+cases]; movsxd rcx, [rdx+rsi*4];"
        f"add rcx, rdx; jmp rcx; {_CASES.replace('ret', 'add eax, r11d; ret')}"
        ".pushsection .rodata\ncases: .long 3b-cases, 1b-cases, 5b-cases, 2b-cases, 4b-cases\n.popsection",
    ),
    "computed goto": asm_function(
        "f",
        f"{LOOKUP}; and esi, 3; lea rdx, [rip+cases]; jmp [rdx+rsi*8]; {_CASES}"
        '.pushsection .data.rel.ro,"aw"\ncases: .quad 3b, 1b, 4b, 2b\n.popsection',
    ),
    "recursion": asm_function(
        "f", f"1: {LOOKUP}; dec esi; js 2f; push rax; mov edi, eax; call 1b; pop rcx; add eax, ecx; 2: ret"
    ),
    "flags returned to a local caller": asm_function("f", "call inner; adc eax, 0; ret")
    + asm_function("inner", f"cmp esi, 5; {LOOKUP}; ret", exported=False),
    "flags passed by a call": asm_function("f", f"cmp esi, 5; {LOOKUP}; call inner; ret")
    + asm_function("inner", "adc eax, 0; ret", exported=False),
    "flags passed to a local callee": asm_function("f", f"cmp esi, 5; {LOOKUP}; jmp inner")
    + asm_function("inner", "adc eax, 0; ret", exported=False),
}

_SWITCH = """
__attribute__((noinline)) unsigned f(unsigned long secret, unsigned long mode) {
    unsigned x = table[secret & 255];
    switch (mode) {
    case 0: return x * 3;
    case 1: x ^= 77;
    case 2: return table[x >> 24] + 1;
    case 3: return x - table[x & 255];
    case 5: x = ~x; break;
    case 6: x += table[x >> 8 & 255] * 5; break;
    case 7: return 9;
    case 9: x <<= 3;
    }
    return x ^ table[x >> 16 & 255];
}
"""
_TLS = """
__thread unsigned exported = 5;
static __thread unsigned first = 7, second;
unsigned f(unsigned long secret, unsigned long mode) {
    second += first++;
    exported += mode;
    return table[secret & 255] + exported + second;
}
"""
_UNWINDING = """
#include <execinfo.h>
#include <stdio.h>
struct Inner {};
struct Outer {};
struct Noisy { unsigned n; ~Noisy() { printf("cleanup %u\\n", n); } };
__attribute__((noinline)) static void leaf(unsigned long mode) {
    void *frames[32];
    printf("depth %d\\n", backtrace(frames, 32));
    if (mode % 3 == 1) throw Inner();
    if (mode % 3 == 2) throw Outer();
}
__attribute__((noinline)) static unsigned middle(unsigned long secret, unsigned long mode) {
    Noisy noisy{unsigned(mode)};
    unsigned x = table[secret & 255];
    try { leaf(mode); } catch (Inner &) { x += table[x >> 24]; }
    return x ^ table[x & 255];
}
extern "C" unsigned f(unsigned long secret, unsigned long mode) {
    unsigned kept = table[(secret >> 1) & 255];
    try { return middle(secret, mode) + kept; } catch (Outer &) { return table[kept & 255] + mode; }
}
"""
_FEW_CALLS = CALLER.replace("secret < 256; secret++", "secret < 256; secret += 200").replace("mode < 12", "mode < 3")


@pytest.mark.parametrize("name", ASSEMBLY)
def test_control_flow(name: str, tmp_path: Path, run_hardened: Runner) -> None:
    pair = harden(asm_library(tmp_path, ASSEMBLY[name]))
    pair.assert_all_hardened()
    assert pair.same_output(run_hardened)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("call 1f; 1: pop rcx; ret", "reads its own address"),
        ("call 1f; ret; 1: mov rcx, [rsp]; ret", "reads its own address"),
        ("test esi, esi; jz 2f; 1: ret; 2: call 3f; ret; jmp 1b; 3: ret", "split stacks"),
        ("test esi, esi; jz 1f; .byte 6; 1: ret", "cannot be decoded"),
        (
            "and esi, 1; lea rdx, [rip+cases]; cmp ecx, 5; jmp [rdx+rsi*8]; 1: adc eax, 0; 2: ret;"
            '.pushsection .data.rel.ro,"aw"; cases: .quad 1b, 2b; .popsection',
            "flags are live",
        ),
    ],
    ids=["own address", "own address from a callee", "split stack", "bad bytes", "flags across a jump table"],
)
def test_what_cannot_be_copied_remains(ending: str, reason: str, tmp_path: Path) -> None:
    pair = harden(asm_library(tmp_path, asm_function("f", f"{LOOKUP}; {ending}")))
    (site,) = (site for site in pair.report.sites if site.kind == "load")
    assert site.reason and reason in site.reason
    assert pair.hardened.read_bytes() == pair.original.read_bytes()


@pytest.mark.parametrize("options", ["gcc -O2", "gcc -O0", "clang -O2", "gcc -O2 -fcf-protection"])
def test_a_jump_table_in_a_library(options: str, tmp_path: Path, run_hardened: Runner) -> None:
    compiler, *flags = options.split()
    pair = harden(build.shared_library(tmp_path / "liba.so", C_TABLE + _SWITCH, compiler=compiler, flags=flags))
    assert pair.report.hardened and not pair.report.remaining
    assert pair.same_output(run_hardened)


@pytest.mark.parametrize("options", ["-pie -fPIE", "-no-pie -fno-pie", "-static -fno-pie", "-static-pie -fPIE"])
def test_a_jump_table_in_a_program(options: str, tmp_path: Path, run_hardened: Runner) -> None:
    # A section at a known address names the function, since a stripped static program has no symbols.
    source = C_TABLE + '__attribute__((section("subject"), noipa))' + _SWITCH + CALLER
    program = build.program(tmp_path / "program", source, flags=["-O2", *options.split()])
    with program.open("rb") as file:
        entry = ELFFile(file).get_section_by_name("subject")["sh_addr"]
    pair = harden(program, [f"{entry:#x}:arg0"])
    assert pair.report.hardened and not pair.report.remaining
    assert pair.same_output(run_hardened)


def test_a_jump_that_goes_to_an_unknown_place_goes_on_in_the_old_code(tmp_path: Path, run_hardened: Runner) -> None:
    body = f"{LOOKUP}; lea rdx, [rip+slot]; and esi, 1; jmp [rdx+rsi*8]; {_CASES}"
    source = asm_function("f", body) + ".data\nslot: .quad 2b, 4b\n"
    pair = harden(asm_library(tmp_path, source))
    pair.assert_all_hardened()
    assert pair.same_output(run_hardened)


@pytest.mark.parametrize("option", ["-mtls-dialect=gnu", "-mtls-dialect=gnu2", "-ftls-model=initial-exec", "-fno-plt"])
def test_thread_local_storage(option: str, tmp_path: Path, run_hardened: Runner) -> None:
    pair = harden(build.shared_library(tmp_path / "liba.so", C_TABLE + _TLS, flags=["-O2", option]))
    pair.assert_all_hardened()
    assert pair.same_output(run_hardened)


@pytest.mark.parametrize("options", ["g++ -O2", "g++ -O0", "clang++ -O2"])
def test_exceptions_and_backtraces(options: str, tmp_path: Path, run_hardened: Runner) -> None:
    compiler, *flags = options.split()
    source = C_TABLE + _UNWINDING
    pair = harden(build.shared_library(tmp_path / "liba.so", source, language="c++", compiler=compiler, flags=flags))
    pair.assert_all_hardened()
    assert len(pair.report.hardened) >= 5
    assert pair.same_output(run_hardened, _FEW_CALLS).count("cleanup") == 6


@pytest.mark.parametrize("option", ["-fplt", "-fno-plt"])
def test_interposition(option: str, tmp_path: Path, run_hardened: Runner) -> None:
    source = """
    unsigned g(unsigned long secret) { return table[secret & 255]; }
    unsigned f(unsigned long secret, unsigned long mode) { return g(table[g(secret + mode) >> 24]); }
    """
    pair = harden(build.shared_library(tmp_path / "liba.so", C_TABLE + source, flags=["-O2", option]))
    assert {site.function for site in pair.report.hardened} == {"f", "g"}
    other = build.shared_library(tmp_path / "libother.so", "unsigned g(unsigned long n) { return n * 0x1234567; }")
    assert pair.same_output(run_hardened, preload=other) != pair.same_output(run_hardened)
