"""A sample of the stubs' cases, hardened for the narrower targets and run against their originals."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.stubs import harness
from tests.stubs.cases import CASES
from tests.stubs.harness import Case
from tests.stubs.store_cases import STORE_CASES
from tests.support import build
from tests.support.macros import break_macro
from vectbin.errors import InternalError

_LOADS = """
    element_\\d+_(constant|writable|unproven) element_(1_stride_3|2_stride_3|4_stride_7|8_stride_13|16_stride_17)_.*
    (dwords_(17|257)|bytes_65|flags_live_looped|index_in_rcx_looped|folded|folded_from_memory|negative_factor)_.*
    (before_hole_element_(1|8)_count_100|after_hole_4|partly_mapped|starts_unmapped).* argument_partial_.* got_4
    red_zone_(4|partial) (stranger_)?guarded_(4|16)_.* (batch_(16_of_1|5_of_2|16_of_4|9_of_8)|spilled_11_of_4)_[cw].*
    (many_words|mixed_forms|mixed_sizes)_[cw].* merged_.* all_zero store_between.* slot_overwritten
    xor_ah_m adc_eax_m movaps_xmm1_m pxor_xmm15_m vpxor_xmm1_xmm15_m movhps_xmm1_m vinserti128.* push push_word div_32
    (full|half)_element_4_constant caller_pxor_xmm15_m at_call_batch_8_of_4_constant
"""
_STORES = """
    (mov|add)_(3|100)_of_._stride_. mov_32_of_(2_stride_3|4_stride_7|8_stride_13) adc_(flags_live|value_in_rcx)
    (mov|adc)_guarded_(plain|rcx) mov_folded loads_around_2 inside_a_batch add_red_zone_4 movq_m_xmm15 xor_m_dh
    shl_byte_m_cl setc_byte_m fstp_64 full_xor_m_dh
"""
_LOOKUP = "lea rbx, [rip+{}]; movzx edi, dil; mov eax, [rbx+rdi*4]"
_FIELDS = "; ".join(f"mov ecx, edi; shr ecx, {5 * n}; and ecx, 63; rol eax, 3; xor eax, [rbx+rcx*4]" for n in range(5))
_OWN = [
    Case("passes_vectors_on", _LOOKUP.format("constant"), vectors=0xFF),
    Case("coded", _LOOKUP.format("masked"), method="packed copy"),
    Case("odd_fields", f"lea rbx, [rip+constant]; {_FIELDS}"),
]
SAMPLE = {
    case.name: case
    for table, names in ((CASES, _LOADS), (STORE_CASES, _STORES))
    for case in table.values()
    if re.fullmatch("|".join(names.split()), case.name)
} | {case.name: case for case in _OWN}


@pytest.fixture(scope="module")
def comparer(tmp_path_factory):
    """These stubs may change flags that nothing reads. The cases with live flags copy them to registers."""
    source = Path(harness.__file__).with_name("compare.c").read_text()
    compared = "(a->flags ^ b->flags) & STATUS_FLAGS"
    assert compared in source
    return build.program(tmp_path_factory.mktemp("comparer") / "compare", source.replace(compared, "0"))


@pytest.fixture(scope="module")
def library(target, tmp_path_factory):
    return harness.harden(tmp_path_factory.mktemp(target), list(SAMPLE.values()), targets=[target])


def test_computes_the_same(library, comparer, run_widest, runners):
    cases = [case for case in library.cases if "avx512" in runners or not re.match("(full|half|caller)_", case.name)]
    assert replace(library, cases=cases).compare(comparer, run_widest) == {case.name: "ok" for case in cases}


def test_only_unproven_tables_remain_and_only_without_masks(target, library):
    left = {name for name, case in SAMPLE.items() for site in library.sites(case, "load") if site.status != "hardened"}
    unproven = {name for name in SAMPLE if re.search("unproven|mapped", name) and "stranger" not in name}
    assert left == (set() if target == "avx2" else unproven)
    loads = [site for site in library.report.remaining if site.kind != "call"]
    assert all("no masked load" in site.reason for site in loads)
    # No policy line describes the bytes below a pointer.
    assert {site.function for site in loads if not site.remedy} <= {"starts_unmapped"}
    assert (library.report.needs_avx512, library.report.needs_avx2) == (False, target == "avx2")


def test_every_form_is_in_the_sample(target, library):
    assert {site.strategy for site in library.report.hardened if site.kind != "division"} == {
        "avx2": {"computed", "select", "shuffle", "packed", "blend"},
        "sse2": {"select", "blend"},
    }[target]
    assert [site.layout for site in library.sites(SAMPLE["coded"], "load")] == ["packed copy"]


@pytest.mark.parametrize(
    ("wanted", "name", "right", "wrong", "verdict"),
    [
        ("avx2", "passes_vectors_on", "    movzx ecx, byte ptr [rip + no_zmm]\n", "vzeroupper\n", "zmm 0 differs"),
        ("avx2", "partly_mapped", "vpmaskmovd ymm14", "vpand ymm14", "signal 11 in the hardened code"),
        ("sse2", "element_4_writable", "movups xmm8, xmmword ptr [\\at]", "", "xmm 8 differs"),
    ],
    ids=["argument in an upper half", "unmapped page", "borrowed register"],
)
def test_a_broken_stub_is_caught(wanted, name, right, wrong, verdict, comparer, run_widest, tmp_path, monkeypatch):
    break_macro(monkeypatch, right, wrong)
    assert verdict in harness.harden(tmp_path, [SAMPLE[name]], targets=[wanted]).compare(comparer, run_widest)[name]


@pytest.mark.parametrize(("wanted", "added"), [("sse2", "pshufb xmm14, xmm14"), ("avx2", "vpord ymm14, ymm14, ymm14")])
def test_an_instruction_past_the_target_is_a_failure(wanted, added, tmp_path, monkeypatch):
    line = f".macro {wanted}_keep at, count\n"
    break_macro(monkeypatch, line, f"{line}{added}\n")
    with pytest.raises(InternalError, match=f"is past the {wanted} target: {added.split()[0]}"):
        harness.harden(tmp_path, [SAMPLE["element_4_writable"]], targets=[wanted])
    assert not (tmp_path / "libcases.hardened.so").exists()
