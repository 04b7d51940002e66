import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import vectbin
from tests.probe.machine import Machine
from vectbin.cli import main
from vectbin.emit.assembler import assemble
from vectbin.probe import measure
from vectbin.probe.plans import plans
from vectbin.support import cpu


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    def install(targets, machine):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(cpu, "supports", targets.__contains__)
        monkeypatch.setattr(cpu, "name", lambda: "<script>\x1b[2J")
        monkeypatch.setattr(measure, "run_pass", lambda code, jobs: machine(jobs))
        monkeypatch.setattr(measure, "_JUDGED_AFTER", (6,))

    return install


def verdicts(text):
    return re.findall(r"^Rule \d: (\w+)", text, re.MULTILINE)


def test_status_0_needs_every_rule_to_hold(pretend, capsys):
    pretend({"avx512", "avx2"}, Machine())
    assert main(["probe"]) == 0
    assert verdicts(capsys.readouterr().out) == ["holds"] * 3

    pretend({"avx512"}, Machine(lambda job, x: 30 * ("scatter" in job.kernel and x.name == "reversed")))
    assert main(["probe", "--report", "r.json"]) == 1
    assert verdicts(capsys.readouterr().out) == ["holds", "holds", "violated"]
    document = json.loads(Path("r.json").read_text())
    assert (document["exit_status"], document["rules"][2]["verdict"]) == (1, "violated")
    assert {x["instruction"] for x in document["experiments"] if x["verdict"] != "holds"} == {"vpscatterdd"}


def test_avx2_never_answers_for_avx512(pretend, capsys):
    pretend({"avx2"}, Machine())
    assert main(["probe", "--report", "r.html"]) == 1
    text, page = capsys.readouterr().out, Path("r.html").read_text()
    assert verdicts(text) == ["inconclusive"] * 3 + ["holds"] * 3
    assert all("lacks AVX-512" in x and "say nothing about AVX-512" in x for x in (text, page))
    assert "\x1b" not in text
    assert page.count("<table>") == len(plans("avx2"))
    assert not re.search(r"<script|src=|href=|url\(", page)
    assert main(["probe", "--target", "avx2"]) == 0


def test_a_cpu_with_neither(pretend):
    pretend(set(), None)
    report = vectbin.probe_cpu()
    assert ({rule.verdict for rule in report.rules}, report.substitute) == ({"inconclusive"}, None)
    with pytest.raises(vectbin.InputError, match="unknown target"):
        vectbin.probe_cpu(target="neon")


@pytest.mark.parametrize(
    ("words", "cause"),
    [("--report r.txt", ".html or .json"), ("--report no/r.html", "cannot write"), ("--target sse2", "invalid choice")],
)
def test_bad_usage_is_refused_before_any_timing(pretend, capsys, words, cause):
    pretend({"avx512"}, None)
    assert main(["probe", *words.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_real_kernels_give_a_sample_for_every_operand(target):
    if not cpu.supports(target):
        pytest.skip(f"this CPU lacks {target}, and the emulator does not run Python")
    run = partial(measure.run_pass, measure.kernels(target), trials=100)
    jobs = [job for plan in plans(target) for job in (plan.test, plan.control)]
    for job, samples in zip(jobs, run(jobs), strict=True):
        assert len(samples) == len(job.operands)
        assert sum(sample.size for sample in samples) == 100 * len(samples)


def test_a_kernel_that_faults_is_an_error_and_not_a_crash():
    job = replace(plans("avx2")[0].control, kernel="broken")
    with pytest.raises(vectbin.InternalError, match="Illegal instruction"):
        measure.run_pass(assemble("broken: ud2"), [job])
