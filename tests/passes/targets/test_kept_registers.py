"""What a caller may leave in registers that a function never names: wide vectors, and all that `ms_abi` keeps."""

import subprocess

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.run import run_native
from vectbin.emit.descriptor import limited, supported
from vectbin.options import TARGETS

_TABLE = "static const unsigned t[256] = {[0 ... 255] = 5, [7] = 70, [9] = 90};"
_VECTOR = "typedef long vector __attribute__((vector_size(8 * LANES)));"
_PASSING = f"""{_TABLE} {_VECTOR}
unsigned found;
vector leaf(unsigned char secret, vector v) {{ found = t[secret]; return v; }}
vector onward(unsigned char secret, vector (*next)(vector, vector), vector v, vector w) {{
    found = t[secret];
    return next(v, w);
}}
"""
_PASSING_CALLER = f"""{_VECTOR}
vector leaf(unsigned char, vector), onward(unsigned char, vector (*)(vector, vector), vector, vector);
static vector second(vector v, vector w) {{ return w; }}
int main(void) {{
    vector zero = {{0}}, v = zero;
    v[LANES - 1] = 7;
    __asm__ volatile("vzeroall" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7");
    return (leaf(1, v)[LANES - 1] != 7) + 2 * (onward(1, second, zero, v)[LANES - 1] != 7);
}}
"""


def _passing(folder, *flags):
    """A caller that fails unless the top of its vectors comes back, and a library's avx2 variant for it."""
    original = build.shared_library(folder / "original" / "libf.so", _PASSING, flags=["-O2", *flags])
    output = folder / "libf.so"
    report = vectbin.harden(original, output, secrets=["leaf:arg0", "onward:arg0"], targets=["avx2"])
    assert [site.kind for site in report.hardened] == ["load", "load"]
    return build.program(folder / "caller", _PASSING_CALLER, flags=["-O2", *flags], libraries=[original]), output


@pytest.mark.parametrize("broken", [False, True])
def test_a_zmm_value_passes_through_avx2_code(broken, run_avx512, tmp_path, monkeypatch):
    if broken:
        break_macro(monkeypatch, "movzx ecx, byte ptr [rip + no_zmm]", "mov ecx, 1")
    caller, library = _passing(tmp_path, "-mavx512f", "-DLANES=8")
    assert run_avx512([caller], env={"LD_LIBRARY_PATH": str(tmp_path)}, files=[library]).returncode == 3 * broken


@pytest.mark.parametrize("broken", [False, True])
def test_a_ymm_value_passes_on_a_cpu_without_zmm(broken, tmp_path, monkeypatch):
    """The broken macro shows that `vzeroupper` is within reach there."""
    if broken:
        break_macro(monkeypatch, "    jmp 2f\n1:  vzeroupper", "1:  vzeroupper")
    caller, _ = _passing(tmp_path, "-mavx2", "-DLANES=4")
    command = ["qemu-x86_64", "-cpu", "max", "-E", f"LD_LIBRARY_PATH={tmp_path}", caller]
    assert subprocess.run(command, timeout=60).returncode == 3 * broken


_ARM = f"""{_VECTOR}
vector f(int secret, vector v) {{ if (secret & 1) {{ __asm__ volatile(""); return (vector){{0}}; }} return v; }}
"""
_ARM_CALLER = f"""{_VECTOR}
vector f(int, vector);
int main(void) {{ vector v = {{0}}; v[LANES - 1] = 7; return f(0, v)[LANES - 1] + 10 * f(1, v)[LANES - 1]; }}
"""


@pytest.mark.parametrize("wanted", TARGETS)
def test_a_decoy_does_not_clear_a_value_that_passes(wanted, run_avx512, tmp_path):
    flags, output = ["-O2", "-mavx512f", "-DLANES=8"], tmp_path / "libf.so"
    original = build.shared_library(tmp_path / "original" / "libf.so", _ARM, flags=flags)
    (site,) = vectbin.harden(original, output, secrets=["f:arg0"], targets=[wanted]).sites
    assert site.reason is None if wanted == "avx512" else "lack" in site.reason
    caller = build.program(tmp_path / "caller", _ARM_CALLER, flags=flags, libraries=[original])
    assert run_avx512([caller], env={"LD_LIBRARY_PATH": str(tmp_path)}, files=[output]).returncode == 7


@pytest.mark.parametrize("clearing", ["vxorps xmm1, xmm1, xmm1", "vzeroupper"])
def test_a_value_that_a_callee_leaves_alone_is_still_passing(clearing, tmp_path):
    arm = f"test byte ptr [rdi], 1; jz 1f; {clearing}; 1: jmp other@PLT"
    source = build.asm_function("f", f"push rax; call 2f; pop rax; {arm}; 2: ret")
    original = build.shared_library(tmp_path / "a.so", source, language="asm")
    sites = vectbin.harden(original, secrets=["f:arg0[0:1]"], targets=["avx2"]).sites
    assert [site.reason for site in sites if site.kind == "branch"] == [
        "its paths change registers that the avx2 target lacks"
    ]


_BODIES = {
    "lookups": "return t[s & 255] * 3 + t[s >> 8 & 255] + t[s >> 16 & 255] * p;",
    "store": "volatile unsigned bins[16] = {0}; bins[s & 15] += p; return bins[3];",
    "branch": 'if (s & 64) { __asm__ volatile(""); p = p * 5 + t[s >> 8 & 255]; } return p;',
    "division": "return p / (s | 1) + __builtin_bswap64(s << (p & 7));",
}
_SAVED_BY_MOVES = """
    mov [rsp+8], rdi; mov [rsp+16], rsi; mov rdi, rcx; mov rsi, rdx; imul rsi, rdi; xor rsi, rdx; and rsi, rdi
    mov rax, rsi; mov rdi, [rsp+8]; mov rsi, [rsp+16]; ret
"""
_MS_ABI = _TABLE + "".join(
    f"__attribute__((ms_abi)) long {name}(unsigned long s, unsigned long p) {{ {body} }}\n"
    for name, body in _BODIES.items()
)
_KEPT = [*(f"xmm{n}" for n in range(6, 16)), "rsi", "rdi", "rbx", "r12", "r13", "r14", "r15"]
_SLOTS = [("movups" if name[0] == "x" else "mov", name, f"[rbp+{16 * n}]") for n, name in enumerate(_KEPT)]
_CALL = f"""
    push rbp; push rbx; push r12; push r13; push r14; push r15; sub rsp, 40
    mov rax, rdi; mov rbp, rsi; xchg rcx, rdx; {"; ".join(f"{move} {name}, {slot}" for move, name, slot in _SLOTS)}
    call rax; {"; ".join(f"{move} {slot}, {name}" for move, name, slot in _SLOTS)}
    add rsp, 40; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp; ret
"""
_MS_CALLER = """
#include <dlfcn.h>
#include <stdio.h>
long call(void *function, unsigned long *kept, long secret, long public);
int main(int argc, char **argv) {
    for (int n = 2; n < argc; n++)
        for (long secret = 0x123456; secret < 0x1234d6; secret += 64) {
            unsigned long kept[2 * COUNT];
            for (int i = 0; i < 2 * COUNT; i++) kept[i] = 0x0101010101010101 * (i + 1);
            printf("%s %lx", argv[n], call(dlsym(dlopen(argv[1], RTLD_NOW), argv[n]), kept, secret, 1L << 40));
            for (int i = 0; i < 2 * COUNT; i++) printf(" %lx", kept[i]);
            puts("");
        }
}
"""


def _inline(name, body):
    lines = f".intel_syntax noprefix\n{build.asm_function(name, body)}.att_syntax".splitlines()
    return "__asm__(" + "\n".join(f'"{line}\\n"' for line in lines) + ");"


@pytest.mark.parametrize(
    "options", [{}, {"doit": True, "silent_stores": True, "comp_simp": True}], ids=["plain", "all"]
)
def test_every_target_keeps_what_ms_abi_keeps(options, tmp_path):
    names = [*_BODIES, "saved_by_moves"]
    original = build.shared_library(tmp_path / "old.so", _MS_ABI + _inline("saved_by_moves", _SAVED_BY_MOVES))
    caller = build.program(tmp_path / "caller", _MS_CALLER + _inline("call", _CALL), flags=[f"-DCOUNT={len(_KEPT)}"])
    secrets = [f"{name}:arg3" for name in names]  # rcx
    report = vectbin.harden(original, tmp_path / "new.so", secrets=secrets, targets=TARGETS, **options)
    assert {site.kind for site in report.hardened} >= {"load", "store", "branch", "division"}
    expected = run_native([caller, original, *names]).stdout.splitlines()
    assert len(expected) == 2 * len(names)
    for target in supported():
        (variant := tmp_path / f"{target}.so").write_bytes(limited((tmp_path / "new.so").read_bytes(), target))
        assert run_native([caller, variant, *names]).stdout.splitlines() == expected, target
