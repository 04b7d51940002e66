"""The second scan lets a tagged guard through only in its form."""

import pytest
from keystone import KS_ARCH_X86, KS_MODE_64, Ks

from vectbin.codegen import guard_forms

_GUARD = """
    movq xmm12, rsi; psubq xmm13, xmm12; por xmm13, xmm12; psrlq xmm13, 63; movq rcx, xmm13
    jrcxz inside; jmp outside
    inside: movzx eax, byte ptr [rdi]; jmp done
    outside: movzx eax, byte ptr [rdi+rsi]
    done: movzx edx, byte ptr [rdi+rsi]
"""


def _channels(text):
    code, _ = Ks(KS_ARCH_X86, KS_MODE_64).asm(text, as_bytes=True)
    return [channel for _, channel in guard_forms.findings(code, 0)]


def test_only_the_branch_and_the_load_behind_it_pass():
    assert _channels(_GUARD) == ["branch", "load"]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("psrlq xmm13, 63", "psrlq xmm13, 3"),
        ("movq rcx, xmm13", "movq rcx, xmm12"),
        ("movq rcx, xmm13", "mov rcx, rsi"),
        ("; jmp done", ""),
        ("inside:", "inside: jc outside;"),
        ("; jmp outside", "; mov al, [rdi]; jmp outside"),
    ],
)
def test_a_broken_guard_passes_nothing(right, wrong):
    assert _channels(_GUARD.replace(right, wrong)) == []
