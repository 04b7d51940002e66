"""Replacements against their originals on the real CPU, with all the channels closed at once."""

import pytest

import vectbin
from tests.postlink import forms
from tests.support import build
from tests.support.run import run_native

SLOT = 256
"""The output bytes of each instruction."""
ALL = {"doit": True, "doit_revision": 2022, "silent_stores": True, "comp_simp": True}


def _vector_function(texts, kind, crowded):
    """With `crowded`, all of the first 16 vector registers are live throughout."""
    move, size = {"xmm": ("movdqu", 16), "ymm": ("vmovdqu", 32), "zmm": ("vmovdqu64", 64)}[kind]
    others = [0, *range(4, 16)] if crowded else []
    lines = [f"{move} {kind}{n}, [rdi+{64 * n}]" for n in others]
    lines += ["movabs rax, 0x9c3a5f0e71d2b4a5; kmovq k1, rax"] * (kind == "zmm")
    for text in texts:
        lines += [f"{move} {kind}{n}, [rdi+{64 * n}]" for n in (1, 2, 3) if f"mm{n}" in text or n == 1]
        if "[rsi]" in text.partition(",")[2]:
            text = text.replace("[rsi]", "[rdi+2048]")
        lines += [text, f"{move} [rsi+64], {kind}1", f"add rsi, {SLOT}"]
    lines += [f"{move} [rsi+{size * n}], {kind}{n}" for n in others]
    return [*lines, *["vzeroupper"] * (kind != "xmm"), "ret"]


def _scalar_function(texts):
    lines = ["push rbx"]
    for text in texts:
        lines += [f"mov {name}, [rdi+{8 * n}]" for n, name in enumerate(("rax", "rbx", "rcx", "rdx"))]
        lines += ["mov [rsi+8], rdx"] * ("rsi" in text)
        lines += (
            ["cmp rbx, rdx", text, "setc byte ptr [rsi]"] if text.startswith(("add", "adc", "sub", "rc")) else [text]
        )
        lines += [f"mov [rsi+{16 + 8 * n}], {name}" for n, name in enumerate(("rax", "rdx"))]
        lines += [f"add rsi, {SLOT}"]
    return [*lines, "pop rbx", "ret"]


def _difference(tmp_path, comparer, run, lines, texts, target, flags=ALL):
    original = build.shared_library(tmp_path / "old.so", build.asm_function("f", "\n".join(lines)), language="asm")
    report = vectbin.harden(original, tmp_path / "new.so", secrets=["f:arg0[:]"], targets=[target], **flags)
    assert not report.remaining, "\n".join(f"{site.instruction}: {site.reason}" for site in report.remaining)
    assert len(report.hardened) >= len(texts)
    result = run([comparer, original, tmp_path / "new.so", "f"], files=[original, tmp_path / "new.so"])
    assert (result.returncode, result.stderr) == (0, "")
    return (
        None
        if result.stdout == "same\n"
        else [*texts, "the other registers"][min(int(result.stdout) // SLOT, len(texts))]
    )


@pytest.mark.parametrize(
    ("kind", "texts", "target", "crowded"),
    [
        ("xmm", forms.SSE, "sse2", False),
        ("xmm", forms.SSE[2::11], "sse2", True),
        ("xmm", forms.SSE[1::5], "avx512", False),
        ("ymm", forms.AVX2[::2], "avx2", False),
        ("ymm", forms.AVX2[1::10], "avx2", True),
        ("zmm", forms.AVX512, "avx512", False),
    ],
    ids=lambda value: "" if isinstance(value, list) else value,
)
def test_vector_replacements_compute_the_same(tmp_path, comparer, request, kind, texts, target, crowded):
    run = run_native if target == "sse2" else request.getfixturevalue("run_avx512")
    assert _difference(tmp_path, comparer, run, _vector_function(texts, kind, crowded), texts, target) is None


def test_combined_scalar_replacements_compute_the_same(tmp_path, comparer, run_avx512):
    """The proofs rest on a model of the instructions. This holds a sample of them against the CPU."""
    short = [text for text in forms.UNLISTED if not text.startswith(("pext", "pdep", "crc32"))]
    texts = [*forms.SIMPLIFIABLE[::9], *short[::4], *forms.UNLISTED_IN_2022[::6], *forms.STORES[::4]]
    assert _difference(tmp_path, comparer, run_avx512, _scalar_function(texts), texts, "sse2") is None


def test_the_bitwise_loops_compute_the_same(tmp_path, comparer, run_avx512):
    texts = ["pext eax, ebx, ecx", "pdep eax, ebx, ecx", "crc32 eax, bx"]
    assert _difference(tmp_path, comparer, run_avx512, _scalar_function(texts), texts, "sse2", {"doit": True}) is None


def test_the_comparison_finds_a_difference(tmp_path, comparer):
    texts = ["paddd xmm1, xmm2", "paddq xmm1, xmm2"]
    sources = [build.asm_function("f", "\n".join(_vector_function([texts[0], x], "xmm", False))) for x in texts]
    files = [build.shared_library(tmp_path / f"{n}.so", source, language="asm") for n, source in enumerate(sources)]
    assert int(run_native([comparer, *files, "f"]).stdout) // SLOT == 1
