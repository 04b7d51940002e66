"""The benchmarks of modes and of applications. The figures here are made up."""

import pytest

from tools.benchmark import __main__ as command
from tools.benchmark.ciphers import applications, measure, modes
from tools.benchmark.harness import OtherResults
from tools.benchmark.timing import Timing
from tools.corpus import manifest


def times(**ratios):
    return {use: (Timing((10,)), Timing((10 * ratio,))) for use, ratio in ratios.items()}


def test_a_use_that_was_not_timed_keeps_its_column():
    lines = list(modes.section({("lib", "rc4"): times(key=2, ctr=7)}))
    assert lines[-1] == "| lib | rc4 | 2.00 | - | - | - | - | - | 7.00 |"


@pytest.mark.parametrize(
    ("found", "met"), [(times(cbc=9, ecb=9, ctr=5), True), (times(cbc=1, ecb=6), False), ({}, False)]
)
def test_only_a_parallel_mode_meets_the_target(found, met):
    assert [goal.met for goal in modes.goals({("lib", "blowfish"): found, ("lib", "des"): found})] == [met]


@pytest.mark.parametrize(("left", "after", "met"), [(0, 100, True), (0, 101, False), (1, 10, False)])
def test_bcrypt_must_be_fast_and_wholly_hardened(left, after, met):
    assert [goal.met for goal in applications.goals([("brotli", 0, 1, 1), ("bcrypt", left, 10, after)])] == [met]


def test_modes_are_timed_only_if_they_give_the_same(harness, tmp_path):
    (cipher,) = measure.select(manifest.load(), ["bearssl:aes_big"])
    original = harness.workspace.original(cipher)
    assert list(modes.measure(harness, cipher, original)) == ["key", "encrypt", "decrypt", "cbc", "cbcdec"]
    first_entry = (0xC66363A5).to_bytes(4, "little")
    (broken := tmp_path / original.name).write_bytes(original.read_bytes().replace(first_entry, bytes(4)))
    with pytest.raises(OtherResults, match="aes_big_"):
        modes.measure(harness, cipher, broken)


def test_so_are_workloads(harness, tmp_path, monkeypatch):
    (script := tmp_path / "workloads.py").write_text("import os; print(os.environ['RESULT'], os.environ['TIME'])")
    monkeypatch.setattr(applications, "_WORKLOADS", script)
    before = {"RESULT": "a", "TIME": "3"}
    assert applications.compare(harness, "any", before, before | {"TIME": "7"}) == (3, 7)
    with pytest.raises(OtherResults):
        applications.compare(harness, "any", before, before | {"RESULT": "b"})


def test_a_file_that_is_no_wheel_is_refused(tmp_path, capsys):
    assert command.main(["applications", __file__, "--output", str(tmp_path)]) == 2
    assert "not a zip file" in capsys.readouterr().err
