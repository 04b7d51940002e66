"""Arrays that a loop fills, once the compiler has cut that loop into pieces."""

import pytest

from tests.passes.run_time.support import calling, hardened
from tests.support.objects import failures, remaining

_SOURCE = """
#define FILL(count) for (int i = 0; i < (count); i++) t[i] = i * (int)s
APART long numbered(uint16_t *t, int n, unsigned s) { FILL(n); t[s % n] ^= 1; return 0; }
APART long by_int(uint16_t *t, long count, unsigned s) {
    int n = count;
    memset(t, 1, n * sizeof *t);
    t[(uint8_t)s & (n - 1)] += s;
    return 0;
}
APART long clamped(uint16_t *t, int n, unsigned s) {
    memset(t, 1, n * sizeof *t);
    t[(s & 2047) < (unsigned)n ? s & 2047 : n - 1] = 0;
    return 0;
}
APART long beside_a_local(uint16_t *t, int n, unsigned s) {
    volatile int local[8] = {1, 2, 3};
    FILL(n);
    t[s % n] = (s & 31) < 8 ? local[s & 31] : 0;
    return 0;
}
APART long first_apart(uint16_t *t, int n, unsigned s) {
    t[0] = 7;
    for (int i = 1; i < n; i++) t[i] = t[i - 1] * i ^ 5;
    t[s % n] ^= 1;
    return 0;
}
APART long ends_apart(uint16_t *t, int n, unsigned s) {
    t[0] = 7;
    for (int i = 1; i < n - 1; i++) t[i] = t[i - 1] * i ^ 5;
    t[n - 1] = 1;
    t[s] ^= 1;
    return 0;
}
APART long in_halves(uint16_t *t, int n, unsigned s) {
    memset(t, 0, 2 * n), memset(t + n, 1, 2 * n);
    t[s] ^= 1;
    return 0;
}
APART long other_field(uint16_t (*t)[2], int n, unsigned s) {
    _Pragma("clang loop unroll(disable)") for (int i = 0; i < n; i++) t[i][0] = i;
    t[s][1] ^= 1;
    return 0;
}
APART long unaligned(uint8_t *t, unsigned n, unsigned s) {
    memset(t, 1, n);
    memcpy(t + s % (n - 3), &s, 4);
    return 0;
}
APART long behind_a_tag(struct { uint8_t kind, tag; uint16_t items[]; } *t, int n, unsigned s) {
    t->tag = 1;
    memset(t->items, 1, 2 * n);
    t->items[s] ^= 1;
    return 0;
}
struct vector { uint16_t *items; size_t length; };
APART long reloaded(struct vector *v, unsigned s) {
    memset(v->items, 1, v->length * 2);
    v->items[(s & 2047) < (unsigned)v->length ? s & 2047 : (unsigned)v->length - 1] += s;
    for (int i = 0, end = s & ((unsigned)v->length - 1); i < end; i++) v->items[i] ^= i;
    if (s & 64) *(volatile uint16_t *)&v->items[v->length - 1] = 3;
    return 0;
}
APART long but_the_first(uint16_t *t, int n, unsigned s) {
    for (int i = 1; i < n; i++) t[i] = i * i ^ 5;
    t[s % n] ^= 1;
    return 0;
}
APART long one_short(uint16_t *t, int n, unsigned s) { FILL(n - 1); t[s % n] ^= 1; return 0; }
APART long protected(uint16_t *t, int n, unsigned s) {
    int mprotect(void *, size_t, int);
    for (volatile int i = 0; i < n; i++) t[i] = 0, mprotect(t, 4096, 1);
    t[s % n] ^= 1;
    return 0;
}
APART long another_length(uint16_t *t, int n, unsigned s, int m) { FILL(m); t[s % n] ^= 1; return 0; }
APART long nearly_always(uint16_t *t, int n, unsigned s, int mode) {
    if (mode != 12345) FILL(n);
    t[s % n] ^= 1;
    return 0;
}
"""
_WHOLE = dict.fromkeys(("numbered", "by_int", "clamped", "beside_a_local"), "(void *)a, 1 + p % 32, s")
_PARTLY = dict.fromkeys(("another_length", "nearly_always"), "(void *)a, p, s, p >> 32")
_PARTLY |= dict.fromkeys(("one_short", "but_the_first", "other_field", "protected"), "(void *)a, p, s")


@pytest.mark.parametrize("build", ["gcc -O3", "clang -O0", "clang -O2"])
def test_the_pieces_count_as_one_witness(build, comparer, tmp_path):
    cases = calling(_WHOLE)
    original, report = hardened(tmp_path, cases, _SOURCE, build, "avx2")
    assert [site for site in remaining(report) if site[0] in cases] == []
    assert failures(comparer, original, cases) == []


def test_so_does_a_string_instruction(comparer, tmp_path):
    cases = calling({"by_int": _WHOLE["by_int"]})
    original, report = hardened(tmp_path, cases, _SOURCE, "gcc -Os", "avx2")
    assert [site.status for site in report.sites if site.kind == "store"] == ["hardened"]
    assert failures(comparer, original, cases) == []


@pytest.mark.parametrize("build", ["gcc -O1", "gcc -Os"])
def test_elements_that_are_set_apart_are_swept_too(build, comparer, tmp_path):
    """In arrays so short that the secrets reach both ends."""
    calls = {"first_apart": "(void *)a, 2, s", "ends_apart": "(void *)a, 4, s % 4"}
    calls |= {"in_halves": "(void *)a, 2, s % 4", "behind_a_tag": "(void *)a, 2, s % 2", "unaligned": "a, 9, s"}
    cases = calling(calls | {"reloaded": "&(struct vector){(void *)a, 8}, s"})
    original, report = hardened(tmp_path, cases, _SOURCE, build, "avx2")
    assert [site for site in remaining(report) if site[0] in cases] == []
    assert failures(comparer, original, cases) == []


def test_not_if_they_may_leave_some_of_it_out(tmp_path):
    _, report = hardened(tmp_path, calling(_PARTLY), _SOURCE, "clang -O2", "avx2")
    assert {site.function for site in report.remaining if site.kind == "store"} == _PARTLY.keys()


def test_a_decoy_finds_the_first_element_whichever_piece_has_set_it(comparer, tmp_path):
    source = """
    struct row { uint32_t *items; size_t length; };
    APART long first(struct row *row, unsigned s, unsigned p) {
        uint32_t *t = row->items;
        size_t n = row->length;
        if (!n) return 0;
        for (size_t i = 0; i < n; i++) t[i] = i;
        for (unsigned i = 0; i < (s >> 5 & 3); i++) if (p & 2) t[0] -= (t[0] | p) % 3329;
        return 0;
    }"""
    cases = calling({"first": "&(struct row){(void *)a, 1 + p % 100}, s, p | 2"})
    original, report = hardened(tmp_path, cases, source, "clang -O2", "avx2")
    assert [site for site in remaining(report) if site[0] in cases] == []
    assert failures(comparer, original, cases) == []
