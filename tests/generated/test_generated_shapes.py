"""Shapes that generated programs have met, each under the generator's own judge."""

import pytest

from tools.generator.programs import Program
from tools.generator.trials import BUILDS, Judge, Verdict, prepare

_TEMPLATE = """#include "interface.h"
#include <stdlib.h>
#include <string.h>
uint32_t subject(uint32_t s, uint32_t n, uint8_t *bytes, uint32_t *words, const uint8_t *key, uint32_t *items) {{
    uint32_t x = s;
    {}
    return x;
}}
"""
_FILLED = "if (!n) return 0; memset(items, 1, 4ul * n); {}"
_ALLOCATED = "volatile uint32_t *heap = calloc({}, 4); if (!heap) return 0; {} x += heap[0]; free((void *)heap);"
_SEARCH = """for (int low = 0, high = n; low < high; x++) {
        int j = high - low, rest;
        __asm__("cltd; idivl %2" : "+a"(j), "=&d"(rest) : "r"(2));
        if (items[low + j] < s % 2 << 30) low += j + 1; else high = low + j;
    }"""
_MOVED = """uint8_t *to = memmove(bytes, bytes + 5, s & 7);
    __asm__("" : "+a"(to));
    x += memcmp(to + (s >> 5 & 7), words, 5) > 0;"""
_HARDENED, _REMAINING = Verdict.HARDENED, Verdict.REMAINING

_SHAPES = {
    # name: the body, further features, verdict
    "decoy in a fill": (_FILLED.format("if (s & 1) items[n - 1] ^= s;"), "", _HARDENED),
    "prefix of a fill": (_FILLED.format("for (size_t j = 0, m = s % n; j < m; j++) items[j] += j;"), "", _HARDENED),
    "count from the end": ("if (n) for (size_t j = 0; j < n - 1 - s % n; j++) x += x >> 3;", "", _HARDENED),
    "search by division": (_FILLED.format(_SEARCH), "", _HARDENED),
    "result of a move": (_MOVED, "owned", _HARDENED),
    "decoy past a fill": ("memset(items, 1, n / 2 * 4ul); if (n && s & 1) items[n / 2] = s;", "", _REMAINING),
    "decoy in an allocation": (_ALLOCATED.format(8, "if (s & 1) heap[n % 8] = s;"), "heap", _HARDENED),
    "decoy past an allocation": (_ALLOCATED.format("n + 1", "if (s % (n + 1) > 8) heap[9] = s;"), "heap", _HARDENED),
    "decoy in a declared array": ("if (n && s & 1) items[n - 1] = s;", "owned,written", _HARDENED),
    "decoy in an unknown array": ("if (n && s & 1) items[n - 1] = s;", "", _REMAINING),
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(tmp_path_factory.mktemp("judge"), None)


@pytest.mark.parametrize("build", [("gcc", "-O1"), ("clang", "-Os")], ids="".join)
@pytest.mark.parametrize(("body", "features", "verdict"), _SHAPES.values(), ids=_SHAPES)
def test_a_shape_gets_its_verdict(judge, tmp_path, build, body, features, verdict):
    program = Program(_TEMPLATE.format(body), frozenset({"items", "item=4", "across pages", *features.split(",")}))
    trial = judge.judge(prepare(BUILDS.index(build), program, tmp_path, "sse2"))
    assert trial.verdict is verdict, trial
