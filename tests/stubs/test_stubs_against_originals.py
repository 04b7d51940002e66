from pathlib import Path

import pytest

from tests.stubs import harness
from tests.stubs.cases import CASES
from tests.stubs.harness import Case, Hardened
from tests.support.macros import break_macro
from tests.support.run import Runner
from vectbin.codegen import regalloc


@pytest.fixture(scope="module")
def verdicts(run_avx512: Runner, stub_library: Hardened, comparer: Path) -> dict[str, str]:
    return stub_library.compare(comparer, run_avx512)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.analysed])
def test_is_hardened(name: str, stub_library: Hardened) -> None:
    loads = stub_library.sites(CASES[name], "load")
    assert {(site.status, site.reason) for site in loads} == {("hardened", None)}
    assert any(CASES[name].method in str(site.method) for site in loads), loads[0].method


@pytest.mark.emulator_sample
@pytest.mark.parametrize("name", CASES)
def test_computes_the_same(name: str, verdicts: dict[str, str]) -> None:
    assert verdicts[name] == "ok"


@pytest.mark.parametrize(
    ("name", "right", "wrong", "verdict"),
    [
        ("dwords_257_writable", "\\fresh, zmm\\out", "\\out, zmm\\out", "index 511: general 0 differs"),
        ("element_4_constant", "vmovd \\out, xmm\\results", "vmovd \\out, xmm\\results; cmc", "flags 1 differs"),
        ("element_4_constant", "vmovd \\out, xmm\\results", "vmovd \\out, xmm\\results; pxor xmm9, xmm9", "xmm 9"),
        (
            "element_4_constant",
            "vmovd \\out, xmm\\results",
            "vmovd \\out, xmm\\results; mov [rsp-128], rsp",
            "red zone",
        ),
        ("partly_mapped", "vmovdqa32 zmm\\out {k\\kl}{z},", "vmovdqa32 zmm\\out,", "signal 11 in the hardened code"),
    ],
    ids=["last element", "flag", "vector register", "red zone", "unmapped page"],
)
def test_a_broken_stub_is_caught(
    name: str,
    right: str,
    wrong: str,
    verdict: str,
    run_avx512: Runner,
    comparer: Path,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    break_macro(monkeypatch, right, wrong)
    assert verdict in harness.harden(tmp_path, [CASES[name]]).compare(comparer, run_avx512)[name]


def test_a_secret_left_in_a_scratch_register_is_caught(
    run_avx512: Runner, comparer: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(regalloc.Allocator, "clearing", lambda _: [])
    cases = [CASES["element_4_constant"], CASES["at_call_batch_8_of_4_constant"]]
    verdicts = harness.harden(tmp_path, cases).compare(comparer, run_avx512)
    assert sorted(verdicts.values()) == ["index 0: zmm 16 differs", "index 0: zmm 17 differs"]


def test_what_cannot_be_swept_remains(tmp_path: Path) -> None:
    forms = {
        "vmovdqu ymm0, [rbx+rdi*8]": "more than 16 bytes",
        "vmovdqu32 xmm0{k1}, [rbx+rdi*8]": "masked loads",
        "prefetcht0 [rbx+rdi*8]": "",
        "bt [rbx+rdi*8], eax": "cannot take its operand",
        "mov eax, [ebx+edi*4]": "32-bit registers",
        "mov eax, gs:[rdi*4]": "segment",
    }
    cases = [Case(f"f{n}", f"lea rbx, [rip+constant]; movzx edi, dil; {form}") for n, form in enumerate(forms)]
    hardened = harness.harden(tmp_path, [*cases, CASES["element_4_constant"]])
    for case, reason in zip(cases, forms.values(), strict=True):
        (site,) = hardened.sites(case, "load")
        assert site.status == "remaining" and site.reason and reason in site.reason, case.body
