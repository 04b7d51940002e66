"""Random networks, hardened, must leave every register and stack slot as the originals do."""

import pytest

from tests.passes.vectorize import programs, tables
from tests.stubs import harness

CASES = [programs.network(seed) for seed in range(14)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return harness.harden(tmp_path_factory.mktemp("random"), CASES, tables.assembly())


def test_most_lookups_are_in_networks(library):
    assert {site.status for site in library.report.sites} == {"hardened"}
    assert sum("network" in site.method for site in library.report.sites) > 0.7 * len(library.report.sites)


def test_they_compute_the_same(run_avx512, library, comparer):
    assert library.compare(comparer, run_avx512) == {case.name: "ok" for case in CASES}


def test_a_missing_mask_is_caught(run_avx512, comparer, tmp_path, monkeypatch):
    monkeypatch.setattr("vectbin.passes.memory.vectorize.routing._needed", lambda *_: None)
    verdicts = harness.harden(tmp_path, CASES[:2], tables.assembly()).compare(comparer, run_avx512)
    assert any("differs" in verdict for verdict in verdicts.values())
