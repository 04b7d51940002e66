"""On a decoy path an index is arbitrary, and a stub neither traps nor changes memory."""

from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.policies import owning
from tests.support.run import run_native

BODIES = [
    "mov [rsi+rdi*4], edx",
    "mov [rsi+rdi], rdx",
    "adc [rsi+rdi*2], dx",
    "add [rsi+rdi*4], edx; cmp eax, eax",
    "and [rsi+rdi*4], edx; cmp eax, eax",
    "; ".join(["mov [rsi+rdi*4], edx; not edx"] * 6),
    "; ".join(["mov [rsi+rdi], dl; rol edx, 8"] * 6),
    "and edi, 511; mov eax, [rsi+rdi*4]; mov [rsi+rdi], eax",
    "movzx ecx, dil; and edi, 127; mov eax, [rsi+rcx*4]; add eax, [rsi+rdi*4]; mov [rsi+rdi*8], eax",
]


def run_both(strategy, run, tmp_path):
    """The hardened code's line for each body, and the original's."""
    names = [f"f{n}" for n in range(len(BODIES))]
    source = "".join(
        build.asm_function(name, f"test r8, r8; jz 9f; {body}; 9: ret")
        for name, body in zip(names, BODIES, strict=True)
    )
    source += f".data; .globl subjects; .type subjects, @object; subjects: .quad {', '.join(names)}, 0\n"
    original = build.shared_library(tmp_path / "libf.so", source + ".size subjects, . - subjects", language="asm")
    text = Path(__file__).with_name("decoys.c").read_text()
    driver = build.program(tmp_path / "decoys", text, libraries=[original])

    hardened = tmp_path / "hardened" / original.name
    hardened.parent.mkdir()
    secrets = [f"{name}:{part}" for name in names for part in ("arg0", "arg4", "arg1[0:2000]")]
    report = vectbin.harden(original, hardened, **owning(secrets), strategy=strategy)
    assert not report.remaining and {site.layout for site in report.sites if site.kind != "branch"} == {"in place"}
    result = run([driver], env={"LD_LIBRARY_PATH": str(hardened.parent)}, files=[hardened])
    return result.stdout.splitlines(), run_native([driver]).stdout.splitlines()


@pytest.mark.parametrize("strategy", ["auto", "packed", "gather"])
def test_a_decoy_changes_nothing(strategy, run_hardened, tmp_path):
    hardened, original = run_both(strategy, run_hardened, tmp_path)
    assert len(original) == len(BODIES) and hardened == original


def test_a_stub_that_ignores_the_predicate_is_caught(run_avx512, tmp_path, monkeypatch):
    break_macro(monkeypatch, "{1to16}, 0xf5", "{1to16}, 0xf0")
    hardened, original = run_both("packed", run_avx512, tmp_path)
    assert hardened != original


def test_a_loop_under_a_secret_branch_does_not_vouch_for_itself(tmp_path):
    body = "test edi, edi; jz 9f; xor ecx, ecx; 7: mov [rsi+rcx], cl; inc ecx; cmp ecx, 32; jne 7b; 9: ret"
    original = build.shared_library(tmp_path / "libf.so", build.asm_function("f", body), language="asm")
    for declared, status in (([], 1), (["f:arg1[0:32]"], 0)):
        assert vectbin.harden(original, tmp_path / "out.so", secrets=["f:arg0"], owned=declared).exit_status == status
