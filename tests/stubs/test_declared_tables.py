"""Loads whose index only the policy or a symbol's size can bound."""

import re
import signal
from functools import partial
from pathlib import Path

import pytest

import vectbin
from tests.support.build import program, shared_library
from tests.support.run import Runner, run_native

_LIBRARY = """
const unsigned char *hidden = (const unsigned char[512]){[7] = 70, [255] = 25, [300] = 30};
const unsigned char named[256] = {[7] = 71, [255] = 26};
int from_hidden(unsigned index) { return hidden[index]; }
int from_named(unsigned index) { return named[index]; }
"""
_CALLER = """
#include <stdio.h>
#include <stdlib.h>
int from_hidden(unsigned), from_named(unsigned);
int main(int count, char **words) {
    for (int i = 2; i < count; i++)
        printf("%d ", (*words[1] == 'h' ? from_hidden : from_named)(atoi(words[i])));
}
"""
_SECRETS = ["from_hidden:arg0", "from_named:arg0"]


@pytest.fixture
def library(tmp_path: Path) -> Path:
    return shared_library(tmp_path / "original" / "libtables.so", _LIBRARY)


def _policy(library: Path, line: str) -> Path:
    path = library.with_name("policy.toml")
    path.write_text(f"version = 1\n{line}\n")
    return path


def _harden_as_advised(library: Path, output: Path) -> vectbin.Report:
    (unbounded,) = (site for site in vectbin.scan(library, secrets=_SECRETS).sites if site.method is None)
    line = re.search(r"tables = \[.*\]", unbounded.remedy)[0].replace("BYTES", "256")
    return vectbin.harden(library, output, secrets=_SECRETS, policy=_policy(library, line))


def test_the_remedy_settles_the_site_and_both_guesses_are_listed(library: Path, tmp_path: Path) -> None:
    report = _harden_as_advised(library, tmp_path / library.name)
    assert [(site.status, site.extent.size) for site in report.sites] == [("hardened", 256)] * 2
    rules = {guess.function: guess.rule for guess in report.assumptions if "256 bytes" in guess.detail}
    assert "policy declares" in rules["from_hidden"]
    assert "symbol" in rules["from_named"]


def test_an_index_outside_a_declared_table_traps(library: Path, tmp_path: Path, run_hardened: Runner) -> None:
    _harden_as_advised(library, tmp_path / library.name)
    caller = program(tmp_path / "caller", _CALLER, libraries=[library])
    run = partial(run_hardened, env={"LD_LIBRARY_PATH": str(tmp_path)}, files=[tmp_path / library.name])
    assert run([caller, "hidden", "7", "255"]).stdout == "70 25 "
    assert run([caller, "named", "7", "255"]).stdout == "71 26 "
    assert run([caller, "hidden", "300"]).returncode == -signal.SIGILL


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ('"256"', "expected the address of a load"),
        ('"0x10:0"', "from 1 byte to 1 MiB"),
        ('"0x10:16", "0x10:32"', "two different sizes"),
        ('"0x10:16"', "no load there has a secret address"),
    ],
)
def test_a_bad_entry_is_refused(entries: str, cause: str, library: Path) -> None:
    with pytest.raises(vectbin.InputError, match=cause):
        vectbin.scan(library, secrets=_SECRETS, policy=_policy(library, f"tables = [{entries}]"))


_ROWS = """
#include <stddef.h>
#define MIX { for (size_t n = 0; n < width; n++) to[n] ^= row[n]; }
__attribute__((noinline)) static void mix(unsigned *to, const unsigned *row, size_t width) MIX
void called(const size_t *secret, const unsigned *table, unsigned *to, size_t width) {
    mix(to, table + *secret * width, width);
}
void in_line(const size_t *secret, const unsigned *table, unsigned *to, size_t width) {
    const unsigned *row = table + *secret * width;
    MIX
}
void biased(const size_t *secret, const unsigned *table, unsigned *to, size_t width) {
    *to = table[*secret - 2 + width];
}
void lettered(const size_t *secret, const unsigned *table, unsigned *to) { *to = (table + *secret)[-3]; }
"""
_ROW_CALLER = """
#include <stdio.h>
void called(), in_line(), biased(), lettered();
int main(void) {
    unsigned table[32], to[8] = {0};
    for (int n = 0; n < 32; n++) table[n] = n * n;
    for (size_t row = 0; row < 4; row++) called(&row, table, to, 8ul), in_line(&row, table, to + 1, 7ul);
    biased(&(size_t){33}, table, to + 2, 0ul), lettered(&(size_t){34}, table, to + 3);
    printf("%u %u %u %u", to[0], to[1], to[2], to[3]);
}
"""


@pytest.mark.parametrize("build_as", ["gcc -O0", "gcc -O2", "clang -O1"])
def test_advised_lines_with_the_true_size_never_trap(build_as: str, tmp_path: Path) -> None:
    compiler, level = build_as.split()
    library = shared_library(tmp_path / "original" / "librows.so", _ROWS, compiler=compiler, flags=[level])
    secrets = [f"{name}:arg0[:]" for name in ("called", "in_line", "biased", "lettered")]
    advised = [site for site in vectbin.scan(library, secrets=secrets).sites if "tables" in str(site.remedy)]
    assert "lettered" in {site.function for site in advised}
    line = f"tables = {[f'{site.address:#x}:128' for site in advised]}"
    vectbin.harden(library, tmp_path / library.name, secrets=secrets, policy=_policy(library, line))
    caller = program(tmp_path / "caller", _ROW_CALLER, libraries=[library])
    result = run_native([caller], env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert (result.returncode, result.stdout) == (0, run_native([caller]).stdout)
