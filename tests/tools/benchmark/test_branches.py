"""The benchmark's own checks. Its targets are not tested here, as times depend on the machine."""

import subprocess
from dataclasses import replace

import pytest

from tools.benchmark.__main__ import main
from tools.benchmark.branches import measure
from tools.benchmark.branches.command import corpus_rows
from tools.benchmark.branches.measure import Unmeasured
from tools.benchmark.harness import Machine
from tools.corpus import manifest


@pytest.mark.parametrize(
    ("outcome", "status", "cells"),
    [
        ((100, 150), 0, "met | 100 | 150 | 1.50"),
        ((100, 151), 1, "MISSED | 100 | 151 | 1.51"),
        (Unmeasured("not hardened: why"), 1, "MISSED, not hardened: why |  |  | "),
    ],
)
def test_a_row_meets_its_target_only_if_it_was_measured_within_it(monkeypatch, tmp_path, outcome, status, cells):
    def nested(*_):
        if isinstance(outcome, Unmeasured):
            raise outcome
        return outcome

    monkeypatch.setattr(measure, "exponentiation", lambda *_: (1, 1))
    monkeypatch.setattr(measure, "nested", nested)
    assert main(["branches", "--workloads", "ones", "--depths", "2", "--no-corpus", f"--output={tmp_path}"]) == status
    assert f"| ones, depth 2 | {cells} |" in (tmp_path / "branches.md").read_text().splitlines()


def test_both_kinds_of_subject_are_timed(harness):
    assert min(*measure.nested(harness, ["gcc", "-O2"], "fibonacci", 1)) > 0
    assert min(*measure.exponentiation(harness, ["gcc", "-O2"])) > 0


def test_other_results_are_not_timed(harness):
    def wrong(argv, env, files):
        return subprocess.CompletedProcess(argv, 0, f"{argv[1]} 0\n")

    with pytest.raises(Unmeasured, match=r"not timed: path_0 .* other outputs"):
        measure.nested(replace(harness, machine=Machine(wrong, "", True)), ["gcc", "-O2"], "fibonacci", 1)


def test_each_corpus_case_gets_a_slowdown_unless_a_site_remains(harness):
    targets = manifest.load()
    target = targets["branches-gcc-O2"]
    rows = corpus_rows(harness, target)
    assert [row[1] for row in rows if float(row[3]) > 0] == [case.name for case in target.cases]
    assert "not hardened: a site remains" in corpus_rows(harness, targets["leaks-gcc-O2"])[0][1]
