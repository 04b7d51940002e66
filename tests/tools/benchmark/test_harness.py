"""What all subcommands share."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import build
from tools.benchmark.__main__ import SUBCOMMANDS, main
from tools.benchmark.harness import Machine, OtherResults, Subject
from tools.benchmark.page import Goal, table
from tools.corpus import manifest
from tools.corpus.model import CorpusError


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_subcommand_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: python -m tools.benchmark {name} ")


def test_subjects_take_turns_in_changing_order(harness):
    order = []

    def run(argv, env, files):
        order.append(argv[1][-1])
        return subprocess.CompletedProcess(argv, 0, f"{argv[1]} {len(order)}\n")

    harness = replace(harness, machine=Machine(run, "", True), rounds=3)
    timings = harness.time({name: Subject(Path("driver"), None, name) for name in "abc"})
    assert "".join(order) == "abcbcacab"
    assert timings["a"].rounds == (1, 6, 8)


def test_a_wrong_output_stops_the_run(harness, workspace):
    target = manifest.load()["bearssl"]
    driver, original = workspace.driver(target), workspace.original(target)

    def wrong(argv, env, files):
        return subprocess.CompletedProcess(argv, 0, f"{argv[1]} 0\n")

    harness.check(driver, original, {"same": original}, ["digest:aes_big"])
    broken = replace(harness, machine=Machine(wrong, "", True))
    with pytest.raises(OtherResults, match="other outputs under 'broken'"):
        broken.check(driver, original, {"broken": original}, ["digest:aes_big"])


def test_a_library_is_installed_under_its_soname(harness, tmp_path):
    library = build.shared_library(tmp_path / "libf.so.1", "int f;").rename(tmp_path / "renamed")
    link = harness.install("some", library)
    assert (link.name, link.resolve()) == ("libf.so.1", library)
    with pytest.raises(CorpusError, match="no SONAME"):
        harness.install("program", build.program(tmp_path / "program", "int main(void) {}"))
    with pytest.raises(CorpusError, match=r"test_harness\.py"):
        harness.install("text", Path(__file__))


def test_a_page_is_what_was_printed_and_a_failed_run_leaves_it(harness, capsys):
    with harness.page("First") as page:
        page.add(["text"])
    printed = capsys.readouterr().out
    with pytest.raises(CorpusError), harness.page("Failed"):
        raise CorpusError
    with harness.page("Only printed", saved=False):
        pass
    assert harness.page_file.read_text() == printed
    assert printed.startswith(f"# First on {harness.machine.name}\n")


def test_a_reason_stays_in_its_cell():
    assert list(table(["a", "b", "c"], [["x|y\nz"]], 1))[1:] == ["|---|--:|--:|", r"| x\|y z |  |  |"]


@pytest.mark.parametrize(("value", "verdict"), [(1.5, "met"), (1.51, "MISSED"), (None, "MISSED")])
def test_a_goal_is_met_only_if_it_was_measured_within_it(value, verdict):
    assert Goal("a", value, 1.5).verdict == verdict
