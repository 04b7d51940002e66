"""Loops of secret length that a compiler has split into vectors and a remainder."""

import pytest

from tests.passes.run_time.support import calling, hardened
from tests.support.objects import failures, remaining


def _harden(folder, body, build):
    source = f"APART long walk(uint32_t *t, size_t n, unsigned s) {{ memset(t, 1, 4 * n); {body} return 0; }}"
    cases = {"walk": calling({"walk": "(void *)b, 1 + p % 20, s"})["walk"]._replace(b=704)}
    return cases, *hardened(folder, cases, source, build, "avx2")


def test_results_and_traces(comparer, tmp_path):
    cases, original, report = _harden(tmp_path, "for (size_t i = 0, end = s % n; i < end; i++) t[i] ^= i;", "gcc -O3")
    assert remaining(report) == []
    assert failures(comparer, original, cases) == []


@pytest.mark.parametrize("index", ["s % (n + 1)", "(s >> 20) % (2 * n)", "s % n + (s % 16 == 5)"])
def test_an_index_that_can_pass_the_filled_part_remains(index, tmp_path):
    *_, report = _harden(tmp_path, f"t[{index}] ^= s;", "gcc -O2")
    assert "store" in {site.kind for site in report.remaining}
