"""A whole-file run on a large file, shown on a small one with the limits lowered."""

from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tests.support import build
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interproc import bottom_up, rescan
from vectbin.analysis.interproc.call_graph import levels
from vectbin.driver import compile_function, planner
from vectbin.errors import InternalError
from vectbin.policy import limits
from vectbin.support import workers

_CALLER = """
#include <stdint.h>
#include <stdio.h>
uint32_t light(const uint8_t *), heavy(uint64_t *, const uint8_t *), costly(const uint8_t *, size_t);
uint32_t cycle(const uint8_t *, unsigned), chosen(const uint8_t *, unsigned);
int main(void) {
    uint8_t key[64];
    uint64_t out[64];
    for (unsigned n = 0; n < 256; n++) {
        for (unsigned i = 0; i < 64; i++) key[i] = n * (2 * i + 1) + i;
        printf("%u %u %u %u %u\\n", light(key), heavy(out, key), costly(key, 2), cycle(key, n % 5), chosen(key, n % 7));
    }
}
"""


@pytest.fixture(scope="module", autouse=True)
def _low_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "LARGE_CODE", 0)
        low = replace(limits.LARGE_FILE, base_steps=100, steps_per_instruction=5, summary_weight=60)
        patch.setattr(limits, "LARGE_FILE", low)
        patch.setattr(bottom_up, "_SMALLEST_BATCH", 1)
        patch.setattr(rescan, "_BATCH_STEPS", 1)
        patch.setattr(planner, "_BATCH_STEPS", 1)
        patch.setenv(workers.JOBS, "2")
        yield


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = Path(__file__).with_name("subject.c").read_text()
    return build.shared_library(tmp_path_factory.mktemp("large") / "libsubject.so", source)


@pytest.fixture(scope="module")
def report(library, tmp_path_factory):
    return vectbin.harden(library, tmp_path_factory.mktemp("hardened") / library.name)


def test_the_output_computes_the_same(library, report, run_hardened):
    caller = build.program(library.with_name("caller"), _CALLER, libraries=[library])
    before, after = (
        run_hardened([caller], env={"LD_LIBRARY_PATH": str(Path(file).parent)}, files=[file])
        for file in (library, report.output)
    )
    assert after.returncode == 0
    assert after.stdout == before.stdout
    assert len(before.stdout.splitlines()) == 256


def test_every_lookup_is_hardened_whatever_is_given_up_above_it(report):
    assert [site.status for site in report.sites if site.kind == "load"] == ["hardened"] * 6


def test_what_is_given_up_remains(report):
    left = {(site.function, site.kind): site for site in report.remaining}
    assert "analyses on its own" in left["heavy", "call"].reason
    assert "budget of a whole-file run" in left["costly", "unanalysed"].reason


@pytest.mark.parametrize("function", ["heavy", "costly"])
def test_the_remedy_lifts_the_limit_and_keeps_every_entry_point(library, report, tmp_path, function):
    (remedy,) = {site.policy_lines[0] for site in report.remaining if site.function == function}
    (tmp_path / "p.toml").write_text(f"version = 1\n{remedy}")
    after = vectbin.harden(library, tmp_path / library.name, policy=tmp_path / "p.toml", targets=["avx2"])
    assert function not in {site.function for site in after.remaining}
    assert {site.address for site in after.hardened} == {site.address for site in report.hardened}


def test_naming_the_functions_lifts_the_limits(library):
    report = vectbin.scan(library, functions=["heavy", "costly"])
    assert [site.kind for site in report.sites] == ["load", "load"]


@pytest.mark.parametrize("jobs", ["0", "1", "5"])
def test_the_bytes_do_not_depend_on_the_number_of_workers(library, report, tmp_path, monkeypatch, jobs):
    monkeypatch.setenv(workers.JOBS, jobs)
    again = vectbin.harden(library, tmp_path / library.name)
    assert Path(again.output).read_bytes() == Path(report.output).read_bytes()
    assert again.sites == report.sites


def test_a_scan_of_the_output_follows_the_calls_that_the_run_did(report, monkeypatch):
    # Sweeps make a copy's summary heavier than the original's.
    monkeypatch.setattr(limits, "LARGE_FILE", replace(limits.LARGE_FILE, summary_weight=0))
    again = vectbin.scan(report.output)
    assert (again.rescan.confirmed, again.rescan.unexpected) == (len(report.hardened), 0)


def _break_the_copy_of_substitute(monkeypatch, report, change):
    """Its secret is an argument passed by value, which the second scan knows of only from the caller."""
    (site,) = (site for site in report.hardened if site.secret.startswith("light:"))
    lay_out = compile_function.lay_out

    def broken(rewritten, *rest, **named):
        return lay_out(change(rewritten) if site.address in rewritten.instead else rewritten, *rest, **named)

    monkeypatch.setattr(compile_function, "lay_out", broken)
    return site


def test_the_second_scan_finds_a_load_that_was_left_in_a_copy(library, report, tmp_path, monkeypatch):
    site = _break_the_copy_of_substitute(monkeypatch, report, lambda rewritten: replace(rewritten, instead={}))
    with pytest.raises(InternalError, match=f"secret load in the hardened site at {site.address:#x}"):
        vectbin.harden(library, tmp_path / "output")


def test_a_failure_on_one_function_leaves_only_that_one(library, report, tmp_path, monkeypatch):
    site = _break_the_copy_of_substitute(monkeypatch, report, lambda rewritten: 1 // 0)
    (left,) = (other for other in vectbin.harden(library, tmp_path / "output").remaining if other.kind == "load")
    assert left.address == site.address
    assert "vectbin failed on this function (ZeroDivisionError" in left.reason


def test_a_failure_of_the_analysis_leaves_one_function_unanalysed(library, report, tmp_path, monkeypatch):
    run = Interpreter.run
    monkeypatch.setattr(Interpreter, "run", lambda self: 1 // 0 if self.function.name == "cycle" else run(self))
    again = vectbin.harden(library, tmp_path / "output")
    (left,) = (site for site in again.remaining if site.function == "cycle")
    assert left.kind == "unanalysed"
    assert "made vectbin fail (ZeroDivisionError" in left.reason
    assert len(again.hardened) == len(report.hardened)


def test_levels_put_callees_first_and_name_the_calls_that_close_a_cycle():
    calls = {1: [2, 4], 2: [3], 3: [2, 3, 4], 4: [], 5: [4]}
    assert levels([1, 5], calls.__getitem__, lambda _: 0) == ([[4], [3, 5], [2], [1]], {(3, 2), (3, 3)})


_PASSED = """static const unsigned char table[256] = {1, 2, 3, [200] = 4};
#define LOCAL static __attribute__((noipa))
LOCAL unsigned mix(unsigned x) { return x * 3; }
LOCAL unsigned apply(unsigned (*f)(unsigned), unsigned x) { return table[f(x) & 255]; }
unsigned passed(const unsigned char *key) { return apply(mix, key[0]) + 1; }"""


def test_a_function_that_is_passed_is_followed_by_the_run_and_by_a_scan_of_its_output(tmp_path):
    report = vectbin.harden(build.shared_library(tmp_path / "a.so", _PASSED))
    assert [(site.kind, site.status) for site in report.sites] == [("load", "hardened")]
    again = vectbin.scan(report.output)
    assert (again.rescan.confirmed, again.rescan.unexpected, again.exit_status) == (1, 0, 0)
