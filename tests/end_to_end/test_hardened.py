"""Each corpus file hardens as its manifest says, and then computes the same without the leaks."""

from pathlib import Path

import pytest

import vectbin
from tests.support.run import run_native
from tools.corpus import manifest
from tools.corpus.driver import Verdict, answer_command, ask, digest_command, trace_command
from tools.corpus.model import CORPUS, Target
from vectbin.regression.manifest import read_manifest
from vectbin.regression.model import FileResult
from vectbin.report.model import Report

# One random secret, all zeros and all ones. Each further one costs the emulator a full trace.
SECRETS = 3
REGRESS_MANIFEST = CORPUS / "regress.toml"


@pytest.fixture(params=manifest.load().values(), ids=lambda target: target.name)
def target(request) -> Target:
    return request.param


@pytest.fixture
def result(once, target) -> FileResult:
    """The file is hardened once, by `vectbin regress`."""
    return once(
        target.name, lambda folder: vectbin.regress(REGRESS_MANIFEST, only=[target.name], keep=folder.parent).files[0]
    )


@pytest.fixture
def report(result) -> Report:
    assert result.report, result.items
    return result.report


@pytest.fixture
def hardened(workspace, target, report) -> Path:
    return workspace.hardened_path(target)


@pytest.fixture
def run(request, report):
    return request.getfixturevalue("run_avx512") if report.needs_avx512 else run_native


def test_regress_lists_the_whole_corpus():
    assert [entry.name for entry in read_manifest(REGRESS_MANIFEST).entries] == list(manifest.load())


def test_regress_passes(result):
    assert [item for item in result.items if item.outcome not in ("passed", "skipped")] == []
    if skipped := [item.message for item in result.items if item.outcome == "skipped"]:
        pytest.skip(f"only the sites and the size were compared: {skipped[0]}")


def test_report(target, report):
    expected = {(case.name, kind) for case in target.cases for kind in case.remaining}
    details = "\n".join(f"{s.function} {s.address:#x} `{s.instruction}`: {s.reason}" for s in report.remaining)
    assert {(site.function, site.kind) for site in report.remaining} == expected, details
    assert report.exit_status == (1 if expected else 0)
    assert {site.kind for site in report.sites} == {kind for case in target.cases for kind in case.finds}


def test_report_has_the_leak_that_the_tracer_sees(workspace, target, report):
    commands = [trace_command(case, SECRETS) for case in target.cases]
    replies = ask(run_native, workspace.driver(target), workspace.original(target), commands)
    sites = {(site.kind, site.address) for site in report.sites}
    verdicts = {command: Verdict.parse(reply) for command, reply in replies.items()}
    assert {command: replies[command] for command, v in verdicts.items() if (v.first, v.offset) not in sites} == {}


def test_same_outputs(run, workspace, target, hardened):
    driver = workspace.driver(target)
    expected = ask(run_native, driver, workspace.original(target), map(digest_command, target.cases))
    expected |= {answer_command(case, vector): vector.output.hex() for case in target.cases for vector in case.vectors}
    assert ask(run, driver, hardened, expected) == expected


def test_only_remaining_sites_leak(run, workspace, target, hardened):
    commands = {case: trace_command(case, SECRETS) for case in target.cases}
    replies = ask(run, workspace.driver(target), hardened, commands.values())
    wrong = []
    for case, command in commands.items():
        verdict = Verdict.parse(replies[command])
        sweeps = bool({"load", "store"} & (case.finds - case.remaining))
        if verdict.leaks != case.remaining or (sweeps and not verdict.avx512):
            wrong.append(f"{command} {replies[command]}")
    assert not wrong, "\n".join(wrong)
