"""The first programs of each build. `python -m tools.generator` runs as many as one likes."""

import pytest

from tools.generator.programs import generate
from tools.generator.trials import BUILDS, Judge, Verdict, prepare

SEEDS = range(len(BUILDS))
"""These make plain programs. Twice as many after them have hazards."""


@pytest.fixture(scope="module")
def claims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    return [prepare(seed, generate(seed, plain=seed in SEEDS), folder / str(seed)) for seed in range(3 * len(SEEDS))]


def _faults(folder, trials, emulate=None):
    judged = map(Judge(folder, emulate).judge, trials)
    return [str(trial) for trial in judged if trial.verdict not in (Verdict.HARDENED, Verdict.REMAINING)]


def test_most_plain_programs_are_fully_hardened(claims):
    others = [str(trial) for trial in claims[: len(SEEDS)] if trial.verdict is not Verdict.HARDENED]
    assert len(others) <= len(SEEDS) // 5, others


def test_outputs_without_avx512_are_right_and_do_not_leak(claims, tmp_path):
    assert _faults(tmp_path, [trial for trial in claims if trial.needs != "avx512"]) == []


def test_a_length_that_both_arms_load_is_kept_after_they_meet(tmp_path):
    trial = prepare(4412, generate(4412, plain=True), tmp_path / "4412", "avx2")
    assert Judge(tmp_path, None).judge(trial).verdict is Verdict.HARDENED


def test_outputs_with_avx512_are_right_and_do_not_leak(run_avx512, claims, tmp_path):
    assert _faults(tmp_path, [trial for trial in claims if trial.needs == "avx512"], run_avx512) == []
