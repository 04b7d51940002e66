"""Vector instructions whose replacements need care about encodings, operands and faults."""

import pytest

import vectbin
from tests.support.objects import as_cases, build_driver, failures, in_assembly, remaining

_LAST_DWORD = "mov eax, 1; kmovw k1, eax; vmovd xmm0, edx; {}; vmovd eax, xmm0; vzeroupper; ret"
REPLACED = {
    "upper_half": "vmovdqu ymm0, [rdi]; vextracti128 [rsi], ymm0, 1; xor eax, eax; vzeroupper; ret",
    "sum_at_a_page_end": _LAST_DWORD.format("vpaddd zmm0{k1}{z}, zmm0, [rdi+60]"),
    "product_at_a_page_end": _LAST_DWORD.format("vpmuludq zmm0{k1}, zmm0, [rdi+56]"),
    "broadcast_masked_off": _LAST_DWORD.format("kxorw k1, k1, k1; vpsubd zmm0{k1}, zmm0, dword ptr [rdi+64]{1to16}"),
}
LEFT = {
    "maskmovdqu": "movdqu xmm0, [rdi]; pcmpeqd xmm1, xmm1; maskmovdqu xmm0, xmm1; ret",
    "vpscatterdd": "vmovd xmm0, edx; pxor xmm1, xmm1; kxnorw k1, k1, k1; vpscatterdd [rsi+xmm1*4]{k1}, xmm0; ret",
}


def _harden(folder, cases):
    original = in_assembly(folder, cases)
    secrets = [f"f_{name}:{argument}" for name in cases for argument in ("arg0[:]", "arg2")]
    flags = {"silent_stores": True, "comp_simp": True}
    return original, vectbin.harden(original, folder / "hardened.so", secrets=secrets, **flags)


def test_replacements_assemble_and_read_no_more_than_the_original(tmp_path, run_avx512):
    cases = as_cases(REPLACED)
    original, report = _harden(tmp_path, cases)
    assert remaining(report) == []
    assert {site.function for site in report.hardened} == {f"f_{name}" for name in cases}
    assert failures(build_driver(tmp_path, traces=2), original, cases, run=run_avx512) == []


@pytest.mark.parametrize("name", LEFT)
def test_a_store_without_a_plain_address_remains(tmp_path, name):
    _, report = _harden(tmp_path, as_cases({name: LEFT[name]}))
    assert [site.reason for site in report.remaining] == [f"this form of {name} has no replacement"]
