"""Loops over blocks, against their originals: on every length, on buffers that overlap, and beside guard pages."""

import re
from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.run import run_native
from tests.support.traced import traced_program
from vectbin.codegen.constants import lanes
from vectbin.errors import InternalError
from vectbin.passes.memory.iterations import code, recurrence
from vectbin.results import assumptions
from vectbin.support import cpu

pytestmark = pytest.mark.skipif(not cpu.supports("avx2"), reason="this CPU lacks AVX2")

SOURCE = Path(__file__).with_name("loops.c").read_text()
KINDS = {name: kind.lower() for kind, name in re.findall(r"^(BATCHED|SERIAL)\((\w+)\)", SOURCE, re.MULTILINE)}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return traced_program(tmp_path_factory.mktemp("compare"), __file__, "compare.c")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build.shared_library(tmp_path_factory.mktemp("loops") / "libloops.so", SOURCE)


def verdicts(driver, library, folder, names, env=None, **options):
    """For each loop: what is wrong with it, whether eight blocks take fewer steps than seven, and whether it leaks."""
    hardened = folder / "hardened.so"
    report = vectbin.harden(library, hardened, functions=names, targets=["avx2"], **options)
    listed = {x.function for x in report.assumptions if x.rule == assumptions.BATCHED_LOOP}
    assert not report.remaining
    assert listed == {name for name in names if KINDS[name] == "batched" and options.get("batch", True)}
    resident = {x.function for x in report.assumptions if x.rule == assumptions.RESIDENT_PAGES}
    assert listed - resident <= {"constant_table"}
    result = run_native([driver, library, hardened, *names], env=env)
    assert result.returncode == 0, result.stderr
    return {name: tuple(rest[:3]) for name, *rest in map(str.split, result.stdout.splitlines())}


def test_only_independent_iterations_are_batched_and_all_loops_are_right(driver, library, tmp_path):
    assert verdicts(driver, library, tmp_path, list(KINDS)) == {x: ("ok", kind, "clean") for x, kind in KINDS.items()}


@pytest.mark.parametrize(("compiler", "level"), [("clang", "-O2"), ("gcc", "-O0")])
def test_other_builds(driver, tmp_path, compiler, level):
    built = build.shared_library(tmp_path / "libloops.so", SOURCE, compiler=compiler, flags=[level])
    names = ["through_callee", "chained_input"]
    assert verdicts(driver, built, tmp_path, names) == dict.fromkeys(names, ("ok", "batched", "clean"))


def test_no_batch_turns_it_off(driver, library, tmp_path):
    assert verdicts(driver, library, tmp_path, ["plain"], batch=False) == {"plain": ("ok", "serial", "clean")}


def test_a_callee_that_another_module_replaces_is_called(driver, library, tmp_path):
    other = build.shared_library(tmp_path / "other.so", "void exported(void *key, int *halves) { halves[0] *= 3; }")
    found = verdicts(driver, library, tmp_path, ["through_callee"], env={"LD_PRELOAD": str(other)})
    assert found == {"through_callee": ("ok", "serial", "clean")}


def test_the_driver_sees_a_missing_test_for_overlap(driver, library, tmp_path, monkeypatch):
    monkeypatch.setattr(recurrence.Recurrence, "apart", lambda _: ())
    assert verdicts(driver, library, tmp_path, ["plain"])["plain"][0] == "overlap"


def test_the_driver_sees_slots_that_are_not_wiped(driver, library, tmp_path, monkeypatch):
    def macro(self, name, *arguments):
        code.VectorBuilder.macro(self, name, *((*arguments[:-1], 0) if name == "avx2_give_back" else arguments))

    def run(self, goes_on, whole=code.BatchCode._run):
        whole(self, goes_on)
        self._most += 16  # or the last iteration's sweeps would wipe the same bytes

    monkeypatch.setattr(code._LaneBuilder, "macro", macro)
    monkeypatch.setattr(code.BatchCode, "_run", run)
    assert verdicts(driver, library, tmp_path, ["plain"])["plain"][0] == "stack"


def test_the_second_scan_sees_a_leak_in_a_batch(library, tmp_path, monkeypatch):
    def look_up(self, term, index):
        self._code.put("vmovd", self._code.general("index").at(32), index.at(128))
        self._code.put("lea", self._code.general("table"), lanes(range(256)))
        return self._code.broadcast((self._code.general("table") + self._code.general("index") * 4).at(32), 256)

    monkeypatch.setattr(code.BatchCode, "_look_up", look_up)
    with pytest.raises(InternalError, match="secret load in the code added"):
        vectbin.harden(library, tmp_path / "hardened.so", functions=["plain"], targets=["avx2"])
