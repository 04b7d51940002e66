from pathlib import Path

import pytest

from tests.stubs import harness
from tests.stubs.harness import Hardened
from tests.stubs.store_cases import STORE_CASES
from tests.support.macros import break_macro
from tests.support.run import Runner


@pytest.fixture(scope="module")
def verdicts(run_avx512: Runner, store_library: Hardened, comparer: Path) -> dict[str, str]:
    return store_library.compare(comparer, run_avx512)


@pytest.mark.parametrize("name", STORE_CASES)
def test_is_hardened(name: str, store_library: Hardened) -> None:
    stores = store_library.sites(STORE_CASES[name], "store")
    assert {(site.status, site.reason) for site in stores} == {("hardened", None)}
    assert all(STORE_CASES[name].method in str(site.method) for site in stores), stores[0].method


@pytest.mark.emulator_sample
@pytest.mark.parametrize("name", STORE_CASES)
def test_computes_the_same(name: str, verdicts: dict[str, str]) -> None:
    assert verdicts[name] == "ok"


@pytest.mark.parametrize(
    ("name", "right", "wrong", "verdict"),
    [
        ("mov_32_of_4_stride_7", "zmm\\spill, 0xd8", "zmm\\spill, 0xf0", "memory"),
        ("mov_3_of_4_stride_4", "(\\count & 56)]", "(\\count & 56) + 4]", "memory"),
        # Without the mask nothing changes, so only an unmapped page shows it.
        ("mov_100_of_1_stride_1", "vmovdqu8 zmm\\line {k\\kl}{z},", "vmovdqu8 zmm\\line,", "signal 11 in the hardened"),
    ],
    ids=["straddling element", "canary", "neighbour read"],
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
    assert verdict in harness.harden(tmp_path, [STORE_CASES[name]]).compare(comparer, run_avx512)[name]
