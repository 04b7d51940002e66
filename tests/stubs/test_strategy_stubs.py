"""VeCT's strategies, batches and dummy-slot copies, against the originals."""

import re
from functools import partial

import pytest

import vectbin
from tests.stubs import harness
from tests.stubs.cases import CASES
from tests.stubs.region_cases import REGION_CASES
from tests.stubs.store_cases import STORE_CASES
from tests.support.macros import break_macro
from vectbin.codegen.stub import Stub
from vectbin.passes.memory.avx512 import write_back


def chosen(cases, pattern):
    found = [case for name, case in cases.items() if re.fullmatch(pattern, name)]
    assert found, pattern
    return found


LOADS = chosen(
    CASES,
    r"element_(1|2|4|8|16)_(constant|writable|unproven)|element_(4_stride_7|8_stride_13)_writable|looped_qwords_.*"
    r"|batch_(16_of_1|5_of_2|16_of_4|9_of_8)_.*|guarded_4_writable|stranger_guarded_4_writable|partly_mapped"
    r"|before_hole_element_8_count_100_unproven|argument_partial_4|store_between_by_alias|full_element_4_constant",
)
SINGLE_STORES = chosen(
    STORE_CASES,
    r"(mov|add)_100_of_.*|add_32_of_(2_stride_3|8_stride_4|8_stride_13)|adc_(guarded_rcx|public_row|base_in_rcx)"
    r"|colliding_.|stack_form_in_red_zone|add_frame_pointer_4",
)
BATCHES = chosen(REGION_CASES, r".*batch(es)?_.*")
LOOPS = chosen(REGION_CASES, r".*loop_.*")
SWEEPS = chosen(REGION_CASES, r"loop_(61_of_.|4096_of_1|512_of_8|.*_loads|rows|guarded)")
LIBRARIES = {
    ("packed", True): [*LOADS, *BATCHES, *LOOPS],
    ("gather", True): [*LOADS, *BATCHES, *SWEEPS],
    ("packed", False): SINGLE_STORES,
    ("gather", False): SINGLE_STORES,
    ("auto", True): BATCHES,
}
IN_PLACE = r"full_.*|.*_large"
"""No vector register is free, or the object is too large for a copy."""


def harden(folder, cases, strategy, batch=True):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vectbin, "harden", partial(vectbin.harden, strategy=strategy, batch=batch))
        return harness.harden(folder, cases)


@pytest.fixture(scope="module", params=LIBRARIES, ids=lambda key: key[0] + " unbatched" * (not key[1]))
def built(request, tmp_path_factory):
    return request.param, harden(tmp_path_factory.mktemp("strategy"), LIBRARIES[request.param], *request.param)


def test_each_site_has_the_strategy_and_layout_that_it_should(built):
    (strategy, _), library = built
    assert not library.report.remaining
    for case in library.cases:
        in_place = strategy == "auto" or re.fullmatch(IN_PLACE, case.name)
        expected = ("blend", "in place") if in_place else (strategy, "dummy slots")
        assert {(site.strategy, site.layout) for site in library.sites(case, "store")} <= {expected}, case.name
        for site in library.sites(case, "load") if strategy != "auto" else ():
            assert site.strategy == ("packed" if site.extent.evidence == "unproven" else strategy), case.name


def test_sweeps_are_shared_only_in_batches(built):
    (strategy, batch), library = built
    shared = {site.function for site in library.report.sites if "one sweep for" in site.method}
    expected = {case.name for case in library.cases if case.method == "one sweep for"}
    if strategy == "auto":  # two lanes for each store do not pay on one line
        assert "batch_large" in shared and "batch_3_in_2_of_8" not in shared
    else:
        assert (expected - shared if batch else shared) == set()


def test_computes_the_same(run_avx512, built, comparer):
    verdicts = built[1].compare(comparer, run_avx512)
    assert verdicts == {case.name: "ok" for case in built[1].cases}


@pytest.mark.parametrize(
    ("name", "strategy", "right", "wrong"),
    [
        ("batch_15_in_3_of_4", "gather", "vmovdqa32 zmm\\values {k\\kl}, zmm\\value", "nop"),
        ("batch_9_in_5_of_1", "packed", "vpord zmm\\bytes {k\\kl}, zmm\\bytes, zmm\\mask", "nop"),
        ("loop_61_of_1", "packed", ".if \\count & 1\n", ".if 0\n"),
    ],
    ids=["program order", "bytes of one dword", "last byte written back"],
)
def test_a_broken_stub_is_caught(name, strategy, right, wrong, run_avx512, comparer, tmp_path, monkeypatch):
    break_macro(monkeypatch, right, wrong)
    assert "differs" in harden(tmp_path, [REGION_CASES[name]], strategy).compare(comparer, run_avx512)[name]


@pytest.mark.parametrize("name", ["loop_edges", "batch_across_store"])
def test_a_missed_alias_is_caught(name, run_avx512, comparer, tmp_path, monkeypatch):
    monkeypatch.setattr(write_back, "check", lambda *_: Stub())
    assert "differs" in harden(tmp_path, [REGION_CASES[name]], "packed").compare(comparer, run_avx512)[name]
