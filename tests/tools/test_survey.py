"""The survey tells a working output from a broken one, and resumes from its results."""

import json
from pathlib import Path

import pytest

from tools.capped import run_capped
from tools.survey import subjects, trial
from tools.survey.__main__ import main
from vectbin.support import cpu

_LIST = """
version = 1
[[group]]
packages = ["coreutils"]
work.base64 = "base64 bytes | tee a; base64 -d a > b"
work.cut = "echo the work ignores cut"
"""


def test_the_list() -> None:
    listed = subjects.load()
    assert len({subject.name for subject in listed}) == len(listed) >= 100
    assert {subject.language for subject in listed} == {"C", "C++", "Rust", "Go"}


def test_copying_every_function(
    tmp_path: Path, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "list.toml").write_text(_LIST)
    options = [f"--folder={tmp_path}", f"--subjects={tmp_path / 'list.toml'}"]
    assert main(["copy", *options]) == 2
    assert "cut: not tried: the work does not use the file" in capsys.readouterr().out
    result = json.loads((tmp_path / "copy.json").read_text())["results"]["base64"]
    assert result["verdict"] == "worked" and result["done"] > 50

    def wrong(mode: str, original: Path, output: Path, seconds: float, target: str) -> trial.Result:
        output.write_bytes(Path("/usr/bin/base32").read_bytes())
        output.chmod(0o755)
        return trial.Result("worked", 1, 1, 1)

    monkeypatch.setattr(trial, "_rewrite", wrong)
    assert main(["copy", *options]) == 2
    assert main(["harden", "base64", "--target=sse2", *options]) == 1
    capsys.readouterr()
    assert main(["table", *options]) == 0
    row = capsys.readouterr().out.splitlines()[-1].split(" | ")
    assert (row[0], row[3], row[8]) == ("| `base64`", "worked", "broken")


def test_a_target_that_the_cpu_lacks_is_not_taken_for_a_broken_output(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cpu, "supports", lambda target: target == "sse2")
    assert main(["harden", "base64", f"--folder={tmp_path}"]) == 2
    assert "cannot run avx512 code" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_time_of_children_counts() -> None:
    assert run_capped(["sh", "-c", "while :; do :; done & wait"], 0.2).status is None
