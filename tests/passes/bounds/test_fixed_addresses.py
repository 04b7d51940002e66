"""A program that is loaded at one address folds a bias into a table's name, and has its thread's data at `fs`."""

import pytest

import vectbin
from tests.support import build
from tests.support.run import run_native

_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
static const unsigned digits[10] = {7, 1, 9, [9] = 4}, wide[200] = {[5] = 2, [199] = 8}, last[64] = {[5] = 3};
static __thread unsigned own[16] = {[5] = 6};
static __thread char marks[16];
__attribute__((noinline)) unsigned mix(const long *at) {
    marks[at[0]] = 1;
    return digits[at[1] - '0'] + wide[at[2]] + last[at[3] - 16] + own[at[4]] + marks[5];
}
int main(int count, char **words) {
    long n = atoi(words[1]);
    printf("%u %p %p %p %p", mix((long[]){n, '0' + n, 190 + n, 16 + n, n}), mix, digits, wide, last);
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_extent_covers_its_table(compiler, tmp_path):
    original = build.program(tmp_path / "a", _PROGRAM, compiler=compiler, flags=["-O2", "-fno-pie", "-no-pie"])
    _, function, *tables = run_native([original, "0"]).stdout.split()
    report = vectbin.harden(original, tmp_path / "b", secrets=[f"{function}:arg0[:]"], targets=["sse2"])
    assert (len(report.hardened), report.remaining) == (5, ())
    fixed = [site.extent for site in report.hardened if site.extent.base.startswith("0x")]
    spans = [(int(extent.base, 16), int(extent.base, 16) + extent.size) for extent in fixed]
    for table, size in zip(tables, (40, 800, 256), strict=True):
        assert any(start <= int(table, 16) <= stop - size for start, stop in spans)
    for index in "059":
        assert run_native([tmp_path / "b", index]).stdout == run_native([original, index]).stdout
