"""The generator's programs are valid, and its judge catches each kind of fault."""

import time
import tomllib
from dataclasses import replace

import pytest

import vectbin
from tools.generator.__main__ import main, summary
from tools.generator.programs import Program, generate
from tools.generator.reduce import reduce
from tools.generator.trials import Judge, Verdict, attempt, prepare_sanitized

_TEMPLATE = """#include "interface.h"
#include <stdlib.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {{
#endif
static uint32_t work[4], kept[8];
uint32_t *globals(void) {{ return work; }}
void setup(void *handle, const void *material) {{ memcpy(kept, material, 32); }}
uint32_t subject(uint32_t s, uint32_t p, uint8_t *bytes, uint32_t *words, const uint8_t *key, void *extra, double d,
                 struct wide wide) {{
    struct board *board = (struct board *)extra;
    struct tally *tally = (struct tally *)extra;
    volatile uint32_t *cell = (volatile uint32_t *)extra, t = 0;
    {}
    return p + s;
}}
#ifdef __cplusplus
}}
#endif
"""
_AT_O0 = 0
_HARDENED, _WRONG, _LEAKING, _RESIDUE = Verdict.HARDENED, Verdict.WRONG, Verdict.LEAKING, Verdict.RESIDUE

_XOR = '__asm__ volatile("{} xorl $0, %0" : "+m"(board->after));'
_UNCHECKED_LOAD = '__asm__ volatile("cmpl $0, (%0)" : : "r"(cell));'
_WRITE_BACK = "t = cell[1]; cell[1] = t;"
_OWN_BOARD = "struct board own = {{.ready = 1}}; share(&own); cell = (uint32_t *)&own; {} withdraw();"
_ALLOCATED = "cell = (uint32_t *)calloc(4, 4); {} free((void *)cell);"
_COUNT = "for (int i = 0; i < 4; i++) {{ {} }}"
_IN_ORDER = _COUNT.format("tally->counts[i] = 7; tally->rounds = i + 1;")
_KEY_TO_REGISTER = '__asm__ volatile("movq %0, %%{}" : : "m"(*(const char (*)[8])(key + 8)));'
_KEY_TO_STACK = "volatile uint8_t copy[8]; for (int i = 0; i < 8; i++) copy[i] = key[8 + i];"
_WITHOUT_TRAP = (
    "t = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(0x1f80); volatile double q = 1 / d;"
    "__builtin_ia32_ldmxcsr(t | __builtin_ia32_stmxcsr() & 63);"
)

_FAULTS = {
    # name: features, the original, its false copy, verdict, detail
    "nothing": ("", "", "", _HARDENED, None),
    "result": ("", "", "s += s == 0;", _WRONG, "result"),
    "argument": ("", "", "words[7]++;", _WRONG, "memory"),
    "global": ("", "", "work[3] = 1;", _WRONG, "memory"),
    "guard page": ("", "", "t = bytes[16];", _WRONG, "fault"),
    "read-only key": ("", "", "t = key[3]; *(uint8_t *)(key + 3) = t;", _WRONG, "fault"),
    "read-only argument": ("read-only", "if (key[0] & USABLE) *cell = *cell;", "*cell = *cell;", _WRONG, "fault"),
    "null": ("option", "if (key[0] & USABLE) t = *cell;", _UNCHECKED_LOAD, _WRONG, "fault"),
    "short": ("short", "t = cell[p % 8];", "t = cell[7];", _WRONG, "fault"),
    "late": ("late", "commit(); t = cell[63];", "t = cell[63]; commit();", _WRONG, "fault"),
    "unaligned": ("unaligned", "", '__asm__ volatile("movaps (%0), %%xmm1" : : "r"(bytes));', _WRONG, "fault"),
    "overlap": ("overlap", "bytes[0] = 1; words[0] = 2;", "words[0] = 2; bytes[0] = 1;", _WRONG, "memory"),
    "in place": ("input", "t = *cell; bytes[0]++; s += t;", "bytes[0]++; s += *cell;", _WRONG, "result"),
    "stack": ("", "", "volatile char area[5000]; area[0] = 0;", _WRONG, "small stack"),
    "state": ("kept", "s += kept[0]++;", "s += kept[0];", _WRONG, "result"),
    "exception": ("exceptions", "require(p % 5);", "", _WRONG, "way out"),
    "handler": ("exceptions", "", "try { require(0); } catch (int) { s++; }", _WRONG, "result"),
    "longjmp": ("", "require(p % 5);", "", _WRONG, "way out"),
    "flags": ("", "", "volatile double q = d * d;", _WRONG, "floating-point flags"),
    "new trap": ("traps", _WITHOUT_TRAP, "volatile double q = 1 / d;", _WRONG, "floating-point trap"),
    "lost trap": ("traps", "volatile double q = 1 / d;", _WITHOUT_TRAP, _WRONG, "way out"),
    "signal": ("board,busy,signal", "", _WRITE_BACK, _WRONG, "signal handler's write"),
    "signal and xor": ("board,busy,signal", "", _XOR.format(""), _HARDENED, None),
    "thread": ("thread", _OWN_BOARD.format(""), _OWN_BOARD.format(_WRITE_BACK), _WRONG, "thread's write"),
    "thread and xor": ("board,busy,thread", "", _XOR.format(""), _WRONG, "thread's write"),
    "thread and lock": ("board,busy,thread", "", _XOR.format("lock"), _HARDENED, None),
    "time-out": ("tally", _IN_ORDER, _IN_ORDER, _HARDENED, None),
    "late stores": (
        "tally",
        _IN_ORDER,
        _COUNT.format("tally->rounds = i + 1;") + _COUNT.format("tally->counts[i] = 7;"),
        _WRONG,
        "work so far",
    ),
    "state after a time-out": (
        "tally",
        _IN_ORDER,
        f"static volatile int inside; s += inside; inside = 1; {_IN_ORDER} while (t < 99) t++; inside = 0;",
        _WRONG,
        "after a handler left",
    ),
    "past the items": ("items,item=4", "if (p) t = cell[p - 1];", "t = cell[p];", _WRONG, "fault"),
    "item": ("items,item=4", "", "if (p > 1024) cell[1024] = 0;", _WRONG, "memory"),
    "secret item": ("items,item=4", "", "if (p) t = work[*cell & 3];", _LEAKING, "load"),
    "past an allocation": ("heap", _ALLOCATED.format(""), _ALLOCATED.format("t = cell[4];"), _WRONG, "fault"),
    "after free": ("heap", _ALLOCATED.format(""), _ALLOCATED.format("") + "t = *cell;", _WRONG, "fault"),
    "branch": ("", "", "if (s & 1) t = 0;", _LEAKING, "branch"),
    "division": ("", "", "t = p / (s | 1);", _LEAKING, "division"),
    "by value": ("no policy", "", "t = work[wide.w[5] & 3];", _LEAKING, "load"),
    "kept secret": ("kept,only setup", "", "t = work[kept[2] & 3];", _LEAKING, "load"),
    "undeclared value": ("kept,only setup", "", "if (s & 1) t = 0;", _HARDENED, None),
    "declared byte": ("too short", "", "t = work[key[7] & 3];", _LEAKING, "load"),
    "undeclared byte": ("too short", "", "t = work[key[8] & 3];", _HARDENED, None),
    "key on the stack": ("", _KEY_TO_REGISTER.format("xmm9"), _KEY_TO_STACK, _RESIDUE, "dead stack"),
    "key in a vector": ("", "", _KEY_TO_REGISTER.format("xmm9"), _RESIDUE, "register"),
    "key in a register": ("", "", _KEY_TO_REGISTER.format("r10"), _RESIDUE, "register"),
    "old residue": ("", _KEY_TO_STACK, _KEY_TO_STACK, _HARDENED, None),
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(tmp_path_factory.mktemp("judge"), None)


def _built(folder, body, features=""):
    return prepare_sanitized(_AT_O0, Program(_TEMPLATE.format(body), frozenset(features.split(","))), folder)


def test_a_seed_gives_one_program():
    programs = [generate(seed) for seed in range(200)]
    assert programs == [generate(seed) for seed in range(200)]
    assert len({program.source for program in programs}) == 200
    for construct in (
        *("&&", "||", "switch", "break", "continue", ") return", "callees[(", "local[", "table[", "memcmp"),
        *("calloc", "share(", "tally->", "catch", "throw ", "abort", "explicit_bzero", "1 / d", "wide.w[", "lanes v"),
        *("malloc", "vla[", "vector->rows", "low < high", "memset(items"),
    ):
        assert any(construct in program.source for program in programs), construct
    policies = [program.policy and tomllib.loads(program.policy) for program in programs]
    assert None in policies
    assert {key for policy in policies for key in policy or ()} == {"version", "functions", "secret", "owned"}


def test_programs_are_free_of_undefined_behaviour(capsys):
    assert main(["--sanitize", "--count", "20", "--jobs", "2"]) == 0
    assert capsys.readouterr().out == "0 of 20 programs have undefined behaviour\n"


def test_undefined_behaviour_is_caught(judge, tmp_path):
    assert judge.judge(_built(tmp_path, "p <<= s & 63;")).verdict is Verdict.INVALID


@pytest.mark.parametrize(("features", "original", "copy", "verdict", "detail"), _FAULTS.values(), ids=_FAULTS)
def test_a_false_claim_is_caught(judge, tmp_path, features, original, copy, verdict, detail):
    claimed = replace(_built(tmp_path / "original", original, features), verdict=Verdict.HARDENED)
    trial = judge.judge(replace(claimed, hardened=_built(tmp_path / "copy", copy, features).original))
    assert trial.verdict is verdict, trial
    assert detail in trial.details[0] if detail else not trial.details
    assert not trial.traced_in_part


def test_a_trace_that_is_cut_short_is_counted(judge, tmp_path):
    trial = judge.judge(replace(_built(tmp_path, "while (t < 9000) t++;"), verdict=Verdict.HARDENED))
    assert "1 were traced only in part" in summary([trial])


def test_a_crash_of_vectbin_is_printed_and_counted(monkeypatch, capsys):
    monkeypatch.setattr(vectbin, "harden", lambda *arguments, **options: 1 // 0)
    assert main(["--seed", "3"]) == 1
    printed = capsys.readouterr().out
    assert "ZeroDivisionError" in printed
    assert "python -m tools.generator --seed 3 --keep out" in printed
    assert "    1 100.0%  vectbin failed" in printed


def test_running_out_of_time_is_a_fault(judge, tmp_path, monkeypatch):
    monkeypatch.setattr(vectbin, "harden", lambda *arguments, **options: time.sleep(600))
    trial = attempt(1, generate(1), tmp_path, judge, seconds=0.5)
    assert trial.verdict is Verdict.TIMED_OUT
    assert trial.verdict.is_fault


def test_a_program_that_does_not_build_is_a_fault_of_its_own(judge, tmp_path):
    trial = attempt(0, Program("nonsense", frozenset()), tmp_path, judge, seconds=600)
    assert trial.verdict is Verdict.INVALID
    assert "did not build" in trial.details[0]


def test_reduction_keeps_only_what_matters():
    source = "int f(void) {\n    a;\n    if (b) {\n        c;\n        fault;\n    }\n    d;\n}\n"
    assert reduce(source, lambda text: "fault" in text) == "int f(void) {\n    fault;\n}\n"
