"""Each table of cases is hardened as one library, run against the original, and traced."""

import shutil

import pytest

from tests.passes.linearize import assembly_cases, c_cases
from tests.support.macros import break_macro
from tests.support.objects import failures, harden, in_assembly, in_c, remaining
from tests.support.run import run_native
from vectbin.results import assumptions

BUILDS = ["gcc -O0", "gcc -O2 -fstack-protector-all", "clang -O2", "clang -Os -fno-plt"]


def _hardened(original, cases):
    report = harden(original, cases)
    assert remaining(report) == []
    return report


def test_assembly(driver, tmp_path):
    cases = assembly_cases.SCALAR
    original = in_assembly(tmp_path, cases)
    assert not _hardened(original, cases).needs_avx512
    assert failures(driver, original, cases) == []
    unhardened = failures(driver, original, cases, hardened=shutil.copy(original, tmp_path / "copy.so").name)
    assert [line.split(" in run")[0] for line in unhardened] == [f"f_{name} traces differ" for name in cases]


@pytest.mark.parametrize("build_words", BUILDS)
def test_compiled(request, driver, tmp_path, build_words):
    cases = c_cases.CONDITIONS | c_cases.MODELS
    original = in_c(tmp_path, cases, build_words, c_cases.PROLOGUE)
    report = _hardened(original, cases)
    assert assumptions.ABORTING_PATHS in {guess.rule for guess in report.assumptions}
    run = request.getfixturevalue("run_avx512") if report.needs_avx512 else run_native
    assert failures(driver, original, cases, run=run) == []


@pytest.fixture(scope="module", params=["assembly", "gcc -O2", "clang -O2"])
def wide(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    if request.param == "assembly":
        cases = assembly_cases.WIDE
        original = in_assembly(folder, cases)
    else:
        cases = c_cases.WITH_LOOKUPS | c_cases.SEARCH
        original = in_c(folder, cases, request.param, c_cases.PROLOGUE)
    return original, cases, harden(original, cases, targets=["avx512"])


def test_lookups_and_wide_registers_leave_nothing(wide):
    assert (remaining(wide[2]), wide[2].needs_avx512) == ([], True)


def test_lookups_and_wide_registers(driver, run_avx512, wide):
    assert failures(driver, *wide[:2], run=run_avx512) == []


def test_the_comparison_catches_lost_flags(driver, tmp_path, monkeypatch):
    break_macro(monkeypatch, "seto byte", "setc byte")
    cases = {"flags": assembly_cases.SCALAR["flags_past_the_join"]}
    original = in_assembly(tmp_path, cases)
    _hardened(original, cases)
    assert "results differ" in failures(driver, original, cases)[0]
