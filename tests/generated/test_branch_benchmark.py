"""The benchmark's own checks. Its targets are not tested here, as times depend on the machine."""

import pytest

from tests.support import build
from tools.branch_benchmark import slowdowns
from tools.branch_benchmark.__main__ import Bench, Row, Unmeasured
from tools.corpus import manifest
from tools.corpus.workspace import Workspace


@pytest.mark.parametrize(
    ("row", "verdict"),
    [(Row("a", 100, 150), "1.50 | met"), (Row("a", 100, 151), "| missed"), (Row("a", problem="why"), "missed: why")],
)
def test_a_row_meets_its_target_only_if_it_was_measured_within_it(row, verdict):
    assert verdict in str(row)
    assert row.meets_target == verdict.endswith("met")


def test_other_results_are_not_timed(tmp_path):
    library = build.shared_library(tmp_path / "libf.so", "unsigned f(unsigned secret) { return secret & 1; }")
    bench = Bench(tmp_path, ["gcc"])
    assert all(times[0] > 0 for times in bench.compare([(library, "f", 0)], [(library, "f", 2)]))
    with pytest.raises(Unmeasured, match="results differ"):
        bench.compare([(library, "f", 0)], [(library, "f", 1)])


def test_each_corpus_case_gets_a_slowdown_unless_a_site_remains(tmp_path, monkeypatch):
    monkeypatch.setattr(slowdowns, "_ROUNDS", 1)
    workspace, targets = Workspace(tmp_path), manifest.load()
    target = targets["branches-gcc-O2"]
    cells = [row.split(" | ") for row in slowdowns.rows(workspace, target)]
    assert [row[1] for row in cells if float(row[3]) > 0] == [case.name for case in target.cases]
    assert "not timed: a site remains" in slowdowns.rows(workspace, targets["leaks-gcc-O2"])[0]
