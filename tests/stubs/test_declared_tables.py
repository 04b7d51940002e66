"""Loads whose index only the policy or a symbol's size can bound."""

import re
import signal
from functools import partial
from pathlib import Path

import pytest

import vectbin
from tests.support.build import program, shared_library
from tests.support.run import Runner

_LIBRARY = """
static const unsigned char hidden[512] = {[7] = 70, [255] = 25, [300] = 30};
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
