"""A store that walks down a buffer which the function has cleared needs no declaration."""

from tests.passes.bounds.cases import PROLOGUE
from tests.support.objects import Case, failures, harden, in_c, remaining
from vectbin.results import assumptions

_DOWN = {
    "index": Case("memset(b, 0, 32); b[31 - HIDDEN(uint64_t, s & 31)] = p;", b=32, declared=False),
    "decoy": Case("memset(b, 0, 32); if (s & 1) b[31 - HIDDEN(uint64_t, p & 31)] = p;", b=32, declared=False),
}
_UP = {"past_a_header": Case("memset(b, 0, 16); b[16 + HIDDEN(uint64_t, s & 31)] = p;", declared=False)}


def test_a_walk_down_is_hardened(driver, tmp_path):
    original = in_c(tmp_path, _DOWN, prologue=PROLOGUE)
    report = harden(original, _DOWN, targets=["sse2"])
    assert remaining(report) == [] and failures(driver, original, _DOWN) == []
    assert {x.function for x in report.assumptions if x.rule == assumptions.FILLED_RANGE} == {"f_index", "f_decoy"}


def test_a_header_says_nothing_of_what_follows(tmp_path):
    assert len(harden(in_c(tmp_path, _UP, prologue=PROLOGUE), _UP, targets=["sse2"]).remaining) == 1
