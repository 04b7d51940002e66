"""The generator's programs are valid, and its judge catches each kind of fault."""

from dataclasses import replace

import pytest

import vectbin
from tools.generator.__main__ import main, summary
from tools.generator.programs import generate
from tools.generator.reduce import reduce
from tools.generator.trials import Judge, Verdict, prepare, prepare_sanitized

_TEMPLATE = """#include <stdint.h>
static uint32_t work[4];
uint32_t *globals(void) {{ return work; }}
uint32_t subject(uint32_t s, uint32_t p, uint8_t *bytes, uint32_t *words) {{ {} }}
"""
_AT_O0 = 0


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(tmp_path_factory.mktemp("judge"), None)


def _built(folder, body):
    return prepare_sanitized(_AT_O0, _TEMPLATE.format(body), folder)


def test_a_seed_gives_one_program():
    programs = [generate(seed) for seed in range(100)]
    assert programs == [generate(seed) for seed in range(100)]
    assert len(set(programs)) == 100
    for construct in ("&&", "||", "switch", "break", "continue", ") return", "callees[(", "local[", "table[", "memcmp"):
        assert any(construct in program for program in programs), construct


def test_programs_are_free_of_undefined_behaviour(capsys):
    assert main(["--sanitize", "--count", "10"]) == 0
    assert capsys.readouterr().out == "0 of 10 programs have undefined behaviour\n"


def test_undefined_behaviour_is_caught(judge, tmp_path):
    (trial,) = judge.judge([_built(tmp_path, "return p << (s & 63);")])
    assert trial.verdict is Verdict.INVALID


@pytest.mark.parametrize(
    ("body", "verdict", "detail"),
    [
        ("return p + s;", Verdict.HARDENED, None),
        ("return p + s + (s == 0);", Verdict.WRONG, "result"),
        ("words[7]++; return p + s;", Verdict.WRONG, "memory"),
        ("work[3] = 1; return p + s;", Verdict.WRONG, "memory"),
        ("return p + s + (*(volatile uint8_t *)(bytes + 16) & 0);", Verdict.WRONG, "fault"),
        ("volatile int t; if (s & 1) t = 0; return p + s;", Verdict.LEAKING, "branch"),
        ("volatile uint32_t t = p / (s | 1); return p + s;", Verdict.LEAKING, "division"),
    ],
)
def test_a_false_claim_is_caught(judge, tmp_path, body, verdict, detail):
    claimed = replace(_built(tmp_path / "original", "return p + s;"), verdict=Verdict.HARDENED)
    (trial,) = judge.judge([replace(claimed, hardened=_built(tmp_path / "other", body).original)])
    assert trial.verdict is verdict
    assert detail in trial.details[0] if detail else not trial.details


def test_a_crash_of_vectbin_is_counted(judge, tmp_path, monkeypatch):
    monkeypatch.setattr(vectbin, "harden", lambda *arguments, **options: 1 // 0)
    trials = judge.judge([prepare(1, generate(1), tmp_path)])
    assert trials[0].verdict.is_fault
    assert "    1 100.0%  vectbin failed" in summary(trials)


def test_reduction_keeps_only_what_matters():
    source = "int f(void) {\n    a;\n    if (b) {\n        c;\n        fault;\n    }\n    d;\n}\n"
    assert reduce(source, lambda text: "fault" in text) == "int f(void) {\n    fault;\n}\n"
