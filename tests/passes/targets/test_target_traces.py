"""Sweeps, decoys and stand-ins for the narrower targets: the same results, and one trace whatever the secret is."""

import re
from functools import partial

import pytest

import vectbin
from tests.passes.linearize import assembly_cases
from tests.support.objects import Case, build_driver, failures, harden, in_assembly, in_c, remaining
from vectbin.emit.descriptor import supported
from vectbin.results import assumptions

_TABLE = "static const uint32_t t[256] = {[0 ... 99] = 0x01020304, 7, 77, 0x777, [200] = 1 << 30, 99, 0xbeef};"
IN_C = {
    "constant": Case(f"{_TABLE} return t[s & 255] ^ t[s >> 8 & 255] * 3 ^ t[s >> 16 & 255] * 5 ^ t[s >> 29 & 255];"),
    "in_place": Case("uint32_t *t = (uint32_t *)a; return t[s & 255] + 3 * t[s >> 8 & 255];", 1024),
    "swap": Case("uint8_t x = a[s & 63]; a[s & 63] = a[s >> 8 & 63]; a[s >> 8 & 63] = x;"),
    "count": Case("((uint16_t *)b)[a[0] % 21]++;", 8, 42),
    "lookups_in_an_arm": Case(
        f"{_TABLE} if (s >> 40 & 1) {{ b[0] = t[s & 255] + t[s >> 8 & 255] + a[s >> 16 & 63]; }}"
    ),
    "store_in_an_arm": Case("if (s >> 40 & 1) ((volatile uint32_t *)a)[s & 15] += p;"),
    "guarded_lookup": Case("uint8_t i = s; return i < 100 ? a[i] : 0;", 100),
    "copy_and_lookup": Case("memcpy(a, b + b[s & 63] % 8, s >> 8 & 15);"),
}
_IF = "mov eax, 0; test dl, 1; jz 1f"
_DECOY_LOADS = {
    "byte": "movzx eax, byte ptr [rdi+rcx]",
    "word": "movzx eax, word ptr [rdi+rcx+6]",
    "dword": "mov eax, [rdi+rcx+4]",
    "qword": "mov rax, [rdi+rcx]",
}
UNPROVEN = {
    # The last of each reaches the object's end. A decoy's reaches far beyond.
    **{name: Case(f"and ecx, 7; {_IF}; {load}; 1: ret", 15, declared=False) for name, load in _DECOY_LOADS.items()},
    "vector": Case(f"{_IF}; movups xmm0, [rdi]; pshufd xmm0, xmm0, 0x1b; movq rax, xmm0; 1: ret", 16, declared=False),
    "stray": Case(
        "movzx ecx, cl; and edx, 7; mov eax, 0; cmp ecx, edx; ja 1f; add al, [rdi+rcx]; 1: ret", 8, declared=False
    ),
    "table": Case("and edx, 63; mov eax, [rdi+rdx*4]; ret", 256, declared=False),
    "table_in_an_arm": assembly_cases.WIDE["guarded_lookup"]._replace(declared=False),
}
FOLDED = {
    "folded": Case(f"{_IF}; shr edx, 8; and edx, 15; and ecx, 48; add ecx, edx; movzx eax, byte ptr [rdi+rcx]; 1: ret")
}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=6)


@pytest.fixture
def harden_with(monkeypatch):
    plain = vectbin.harden

    def run(original, cases, secrets=(), policy=None, **options):
        monkeypatch.setattr(vectbin, "harden", partial(plain, **options))
        return harden(original, cases, secrets, policy)

    return run


def test_compiled(target, driver, harden_with, tmp_path):
    original = in_c(tmp_path, IN_C, "gcc -O2 -fno-builtin")
    assert remaining(harden_with(original, IN_C, targets=[target])) == []
    assert failures(driver, original, IN_C) == []
    assert len(failures(driver, original, IN_C, hardened=original.name)) == len(IN_C)


def test_a_base_waits_in_a_region(target, driver, harden_with, tmp_path):
    original = in_assembly(tmp_path, FOLDED)
    assert remaining(harden_with(original, FOLDED, targets=[target])) == []
    assert failures(driver, original, FOLDED) == []


@pytest.mark.skipif("avx2" not in supported(), reason="this CPU lacks avx2")
def test_avx2_masks_what_may_not_be_readable(driver, harden_with, tmp_path):
    original = in_assembly(tmp_path, UNPROVEN)
    report = harden_with(original, UNPROVEN, targets=["avx2"])
    assert remaining(report) == [] and assumptions.RESIDENT_PAGES in {guess.rule for guess in report.assumptions}
    assert failures(driver, original, UNPROVEN) == []


@pytest.mark.parametrize("options", [{"targets": ["sse2"]}, {"targets": ["avx2"], "doit": True}], ids=["sse2", "doit"])
def test_without_masks_it_remains(options, harden_with, tmp_path):
    cases = {name: UNPROVEN[name] for name in ("qword", "table")}
    report = harden_with(in_assembly(tmp_path, cases), cases, **options)
    assert {(site.function, site.remedy) for site in report.remaining if "no masked load" in site.reason} == {
        ("f_qword", "if these bytes can be read, add --owned 'f_qword:arg0[0:15]'"),
        ("f_table", "if these bytes can be read, add --owned 'f_table:arg0[0:256]'"),
    }


def test_the_remedies_settle_it(driver, harden_with, tmp_path):
    cases = {name: UNPROVEN[name] for name in ("qword", "table")}
    cases["hidden"] = Case("bswap rdi; bswap rdi; and edx, 63; mov eax, [rdi+rdx*4]; ret", 256, declared=False)
    original = in_assembly(tmp_path, cases)
    remedies = " ".join(site.remedy for site in harden_with(original, cases, targets=["sse2"]).remaining)
    secrets, (line,) = re.findall("--owned '(.*?)'", remedies), re.findall(r"tables = \[.*?\]", remedies)
    assert remaining(harden_with(original, cases, secrets, line, targets=["sse2"])) == []
    assert failures(driver, original, cases) == []


def test_a_region_with_wider_registers_remains(target, harden_with, tmp_path):
    cases = {name: assembly_cases.WIDE[name] for name in ("ymm", "zmm16")}
    report = harden_with(in_assembly(tmp_path, cases), cases, targets=[target])
    assert {site.function for site in report.remaining} == {f"f_{x}" for x in cases if (x, target) != ("ymm", "avx2")}
    assert all("lack" in site.reason for site in report.remaining)
