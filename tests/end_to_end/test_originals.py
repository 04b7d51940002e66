"""The corpus is what its manifest says, before vectbin has any part in it."""

import pytest

from tests.support.run import run_native
from tools.corpus import manifest
from tools.corpus.driver import Verdict, answer_command, ask, digest_command, trace_command
from tools.corpus.model import Compiled

TARGETS = list(manifest.load().values())
PROGRAMS = sorted({target.soname for target in TARGETS if isinstance(target.origin, Compiled)})


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_each_case_leaks_as_listed(workspace, target):
    # Short cases can afford enough secrets to expose a branch that a compiler slipped in.
    secrets = 24 if isinstance(target.origin, Compiled) else 4
    commands = {case: trace_command(case, secrets) for case in target.cases}
    replies = ask(run_native, workspace.driver(target), workspace.original(target), commands.values())
    for case, command in commands.items():
        verdict, shown = Verdict.parse(replies[command]), f"{command} {replies[command]}"
        assert verdict.module == target.soname, shown
        assert case.remaining <= verdict.leaks <= case.finds, shown


@pytest.mark.parametrize("target", [t for t in TARGETS if any(c.vectors for c in t.cases)], ids=lambda t: t.name)
def test_known_answers(workspace, target):
    expected = {answer_command(case, vector): vector.output.hex() for case in target.cases for vector in case.vectors}
    assert ask(run_native, workspace.driver(target), workspace.original(target), expected) == expected


@pytest.mark.parametrize("soname", PROGRAMS)
def test_builds_of_a_program_agree(workspace, soname):
    """Undefined behaviour in a program would make its outputs worthless as a reference."""
    first, *others = (
        ask(run_native, workspace.driver(target), workspace.original(target), map(digest_command, target.cases))
        for target in TARGETS
        if target.soname == soname
    )
    assert others == [first] * len(others)
    assert len(set(first.values())) == len(first), "two cases compute the same thing"
