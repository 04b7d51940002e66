"""A bounds check on a secret is no site if ranges prove it dead, and else is one. What throws or panics adds none."""

import shutil
import subprocess

import pytest

import vectbin
from tests.support.build import shared_library

CHECKS = """#include <array>
#include <stdexcept>
#include <string>
typedef unsigned char u8;
static const std::array<u8, 200> table = {1, 2, 3, 199};
static const u8 small[256] = {7, 199, 3};
[[noreturn]] __attribute__((noinline)) static void fail(unsigned x) { throw std::out_of_range(std::to_string(x)); }
__attribute__((noinline)) static unsigned checked(unsigned long x, unsigned long n) { if (x >= n) fail(x); return x; }
extern "C" {
int dead(const u8 *key) { return table.at(small[*key]); }
int dead_in_callee(const u8 *key) { return table[checked(*key & 127, 200)]; }
int live(const u8 *key) { return table.at(*key); }
void live_in_loop(const u8 *key, u8 *out, long n) { for (long i = 0; i < n; i++) out[i] = checked(key[i], 200); }
int thrown(const u8 *key, int mode) { if (mode == 1) throw int(*key); return 0; }
}"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_check_that_throws(tmp_path, level):
    file = shared_library(tmp_path / "a.so", CHECKS, compiler="g++", language="c++", flags=[level])

    def left(function):
        report = vectbin.harden(file, tmp_path / f"{function}.so", functions=[function], targets=["avx2"])
        assert not report.hardened or vectbin.scan(report.output).rescan.unexpected == 0
        return [site.kind for site in report.remaining if level != "-O0" or site.kind != "load"]  # no bound shows

    assert left("dead") == left("dead_in_callee") == []
    assert left("live") == left("live_in_loop") == ["branch"]
    assert left("thrown") == ["call"]


@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_the_code_behind_a_panic_adds_no_site(tmp_path):
    (tmp_path / "a.rs").write_text("""static TABLE: [u8; 200] = { let mut t = [1; 200]; t[7] = 9; t };
    #[no_mangle] pub extern "C" fn live(key: &[u8; 4]) -> u8 { TABLE[key[0] as usize] }
    #[no_mangle] pub extern "C" fn told(key: &[u8; 4], mode: i32) { if mode == 1 { panic!("{}", key[0]) } }""")
    subprocess.run(["rustc", "-O", "--crate-type=cdylib", "a.rs", "-o", "a.so"], cwd=tmp_path, check=True)
    report = vectbin.harden(tmp_path / "a.so", functions=["live", "told"], targets=["avx2"])
    assert sorted((site.function, site.kind) for site in report.remaining) == [("live", "branch"), ("told", "call")]
    assert [site.kind for site in report.hardened] == ["load"]
