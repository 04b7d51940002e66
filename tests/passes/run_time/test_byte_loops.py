"""Block functions on arrays whose length is known only at run time."""

import pytest

from tests.passes.run_time.support import calling, hardened
from tests.support.objects import failures, remaining
from vectbin.passes.memfuncs import byte_loops

_SOURCE = """
#define BYTES(name) APART long name(uint8_t *to, const uint8_t *from, size_t n, unsigned s)
BYTES(strip_zeros) {
    size_t i = 0;
    while (i < n && !(from[i] & 1)) i++;
    memset(to, 0, n);
    return (uint8_t *)memcpy(to, from + i, n - i) - to + i;
}
BYTES(pad_left) {
    size_t used = s % n;
    memcpy(to, from, n);
    memmove(to + n - used, to, used);
    memset(to, s >> 8, n - used);
    return 0;
}
BYTES(check_mac) {
    size_t pad = from[n - 1] & 7;
    return pad + 5 > n ? 2 : memcmp(from + n - 5 - pad, to, 3 + n % 2) < 0;
}
BYTES(overlapping) {
    memcpy(to, from, n);
    return (uint8_t *)memcpy(to + s % n, to, n - s % n) - to;
}
BYTES(beside_a_store) {
    *(volatile uint8_t *)to = 1;
    return s & 1 && !memset(to + 8, 2, n < 200 ? n : 200);
}
BYTES(unwritten) { return !memmove(to, from + s % n, n - s % n); }
"""
_CALL = "b, a, 6 + p % 5, s"


def _harden(folder, names, build, head=""):
    cases = {name: case._replace(b=704) for name, case in calling(dict.fromkeys(names, _CALL)).items()}
    return cases, *hardened(folder, cases, head + _SOURCE, build, "avx2")


@pytest.mark.parametrize(("build", "names"), [("gcc -O2", ["strip_zeros", "check_mac"]), ("clang -O2", ["pad_left"])])
def test_results_and_traces(build, names, comparer, tmp_path):
    cases, original, report = _harden(tmp_path, names, build)
    assert [site for site in remaining(report) if site[0] in names] == []
    assert {site.function for site in report.hardened if site.method.endswith("byte by byte")} >= set(names)
    assert failures(comparer, original, cases) == []


def test_a_copy_that_overlaps_is_still_right(comparer, tmp_path):
    cases, original, report = _harden(tmp_path, ["overlapping"], "gcc -O2")
    assert "overlapping" in {x.function for x in report.assumptions if "memcpy do not overlap" in x.rule}
    assert all(" traces differ " in line for line in failures(comparer, original, cases))


def test_the_old_memcpy_may_overlap(comparer, tmp_path):
    head = '#define memmove memcpy\nasm(".symver memcpy,memcpy@GLIBC_2.2.5");'
    cases, original, report = _harden(tmp_path, ["pad_left"], "clang -O2", head)
    assert [site for site in remaining(report) if site[0] == "pad_left"] == []
    assert failures(comparer, original, cases) == []


@pytest.mark.parametrize(("name", "kind"), [("unwritten", "call"), ("beside_a_store", "branch")])
def test_a_block_that_may_not_be_writable_remains(name, kind, tmp_path):
    *_, report = _harden(tmp_path, [name], "clang -O2")
    assert [site.kind for site in report.remaining if site.function == name] == [kind]


def test_the_comparison_sees_a_move_in_the_wrong_direction(comparer, tmp_path, monkeypatch):
    monkeypatch.setattr(byte_loops, "_STARTS_WITHIN", "cmp rdx, 0; jb 0")
    cases, original, _ = _harden(tmp_path, ["overlapping"], "gcc -O2")
    assert failures(comparer, original, cases) != []
