"""Each corpus file hardens as its manifest says, and then computes the same without the leaks."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

import vectbin
from tests.support.run import run_native
from tests.support.variants import limited
from tools.corpus import manifest
from tools.corpus.driver import Verdict, answer_command, ask, digest_command, trace_command
from tools.corpus.model import CORPUS, Target
from vectbin.options import DEFAULT_TARGETS
from vectbin.regression.manifest import read_manifest
from vectbin.regression.model import FileResult
from vectbin.results.model import Report

# One random secret, all zeros and all ones. Each further one costs the emulator a full trace.
SECRETS = 3
REGRESS_MANIFEST = CORPUS / "regress.toml"
EMULATED = ("lookups-gcc-O2", "stores-gcc-O2", "branches-clang-O2", "bearssl")


@pytest.fixture(
    params=[
        pytest.param(target, id=name, marks=[pytest.mark.emulator_sample] * (name in EMULATED))
        for name, target in manifest.load().items()
    ]
)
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


@pytest.fixture(params=DEFAULT_TARGETS)
def variant(request) -> str:
    return request.param


@pytest.fixture
def hardened(workspace, target, report, variant, tmp_path) -> Iterator[Path]:
    copy = Path(shutil.copy(workspace.hardened_path(target), tmp_path))
    with limited([copy], variant):
        yield copy


@pytest.fixture
def run(runners, variant):
    return runners.get(variant) or pytest.skip("this CPU lacks AVX-512; pass --emulate to run the test in Bochs")


def test_regress_lists_the_whole_corpus():
    assert [entry.name for entry in read_manifest(REGRESS_MANIFEST).entries] == list(manifest.load())


def test_regress_passes(result):
    assert [item for item in result.items if item.outcome not in ("passed", "skipped")] == []
    if result.unrun:
        pytest.skip("only the sites and the size were compared: this CPU lacks all of the targets")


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


def test_only_remaining_sites_leak(run, workspace, target, hardened, variant):
    commands = {case: trace_command(case, SECRETS) for case in target.cases}
    replies = ask(run, workspace.driver(target), hardened, commands.values())
    wrong = []
    for case, command in commands.items():
        verdict = Verdict.parse(replies[command])
        sweeps = bool({"load", "store"} & (case.finds - case.remaining))
        if verdict.leaks != case.remaining or (sweeps and variant == "avx512" and not verdict.avx512):
            wrong.append(f"{command} {replies[command]}")
    assert not wrong, "\n".join(wrong)
