"""Nettle's and OpenSSL's assembly leaks as shipped, and computes the same without the leaks once hardened."""

from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tests.support.run import Runner, run_native
from tests.support.variants import limited
from tools.corpus import manifest
from tools.corpus.driver import Verdict, ask, digest_command, trace_command
from tools.corpus.model import CORPUS
from tools.corpus.prepare import policy_file
from tools.corpus.workspace import Workspace


@pytest.mark.parametrize(
    ("name", "chosen"), [("nettle-assembly", ["aes128", "gcm"]), ("openssl-assembly", ["aes", "rc4"])]
)
def test_table_ciphers(name: str, chosen: list[str], tmp_path: Path, runners: dict[str, Runner]) -> None:
    workspace, target = Workspace(tmp_path), manifest.load(CORPUS / "assembly.toml")[name]
    target = replace(target, cases=tuple(case for case in target.cases if case.name in chosen))
    policy, output = policy_file(workspace, target), workspace.hardened_path(target)
    assert not vectbin.harden(workspace.original(target), output, policy=policy, targets=list(runners)).remaining
    digests, traces = [digest_command(case) for case in target.cases], [trace_command(case, 2) for case in target.cases]
    before = ask(run_native, workspace.driver(target), workspace.original(target), digests + traces)
    for variant, run in runners.items():
        with limited([workspace.hardened_path(target)], variant):
            after = ask(run, workspace.driver(target), workspace.hardened_path(target), digests + traces)
        assert [after[digest] for digest in digests] == [before[digest] for digest in digests]
        for case, trace in zip(target.cases, traces, strict=True):
            assert (Verdict.parse(before[trace]).leaks, Verdict.parse(after[trace]).leaks) == (case.finds, set())
