"""Loops over blocks, against their originals: on every length, on buffers that overlap, and under signals."""

import re
from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.run import run_native
from tests.support.traced import traced_program
from vectbin.codegen.constants import lanes
from vectbin.errors import InternalError
from vectbin.passes.memory.iterations import code, machines, recurrence, snapshot, vectors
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


def verdicts(driver, library, folder, names, env=None, target="avx2", run=run_native, **options):
    """For each loop: what is wrong with it, whether eight blocks take fewer steps than seven, and whether it leaks."""
    hardened = folder / "hardened.so"
    report = vectbin.harden(library, hardened, functions=names, targets=[target], **options)
    listed = {x.function for x in report.assumptions if x.rule == assumptions.BATCHED_LOOP}
    assert not report.remaining
    assert listed == {name for name in names if KINDS[name] == "batched" and options.get("batch", True)}
    resident = {x.function for x in report.assumptions if x.rule == assumptions.RESIDENT_PAGES}
    assert listed - resident <= {"constant_table", "volatile_word"}
    result = run([driver, library, hardened, *names], env=env, files=[library, hardened])
    assert result.returncode == 0, result.stderr
    return {name: tuple(rest[:3]) for name, *rest in map(str.split, result.stdout.splitlines())}


def test_only_independent_iterations_are_batched_and_all_loops_are_right(driver, library, tmp_path):
    assert verdicts(driver, library, tmp_path, list(KINDS)) == {x: ("ok", kind, "clean") for x, kind in KINDS.items()}


@pytest.mark.parametrize(("compiler", "level"), [("clang", "-O2"), ("gcc", "-O0")])
def test_other_builds(driver, tmp_path, compiler, level):
    built = build.shared_library(tmp_path / "libloops.so", SOURCE, compiler=compiler, flags=[level])
    names = ["through_callee", "chained_input"]
    assert verdicts(driver, built, tmp_path, names) == dict.fromkeys(names, ("ok", "batched", "clean"))


def test_with_avx512(driver, library, tmp_path, run_avx512):
    names = ["chained_input", "through_callee"]
    found = verdicts(driver, library, tmp_path, names, target="avx512", run=run_avx512)
    assert found == dict.fromkeys(names, ("ok", "batched", "clean"))


def test_with_threads_only_constant_and_owned_tables_are_batched(driver, library, tmp_path):
    names, owned = ["plain", "constant_table", "counter"], ["counter:arg0[0:2080]"]
    found = verdicts(driver, library, tmp_path, names, env={"WITH_THREAD": "1"}, owned=owned)
    # The driver's handler changes the tables, and so breaks that assertion.
    assert [found[name][:2] for name in names] == [("ok", "serial"), ("ok", "batched"), ("signal", "batched")]


def test_no_batch_turns_it_off(driver, library, tmp_path):
    assert verdicts(driver, library, tmp_path, ["plain"], batch=False) == {"plain": ("ok", "serial", "clean")}


def test_a_callee_that_another_module_replaces_is_called(driver, library, tmp_path):
    other = build.shared_library(tmp_path / "other.so", "void exported(void *key, int *halves) { halves[0] *= 3; }")
    found = verdicts(driver, library, tmp_path, ["through_callee"], env={"LD_PRELOAD": str(other)})
    assert found == {"through_callee": ("ok", "serial", "clean")}


@pytest.mark.parametrize(
    ("removed", "verdict"),
    [
        ([(recurrence.Recurrence, "apart"), (snapshot.Snapshot, "unless_current")], "overlap"),
        ([(snapshot.Snapshot, "unless_current")], "mirror"),
        ([(code.BatchCode, "_unless_undisturbed")], "signal"),
    ],
)
def test_the_driver_sees_a_missing_test(removed, verdict, driver, library, tmp_path, monkeypatch):
    for owner, name in removed:
        monkeypatch.setattr(owner, name, lambda *_: ())
    assert verdicts(driver, library, tmp_path, ["plain"])["plain"][0] == verdict


def test_the_driver_sees_slots_that_are_not_wiped(driver, library, tmp_path, monkeypatch):
    def macro(self, name, *arguments):
        machines.VectorBuilder.macro(self, name, *((*arguments[:-1], 0) if name == "avx2_give_back" else arguments))

    def run(self, goes_on, whole=code.BatchCode._run):
        whole(self, goes_on)
        self._frame.size += 512  # or the last iteration's sweeps would wipe the same bytes

    monkeypatch.setattr(machines.Machine, "macro", macro)
    monkeypatch.setattr(code.BatchCode, "_run", run)
    assert verdicts(driver, library, tmp_path, ["plain"])["plain"][0] == "stack"


def test_the_second_scan_sees_a_leak_in_a_batch(library, tmp_path, monkeypatch):
    def look_up(self, term, index):
        self._code.put("vmovd", self._code.general("index").at(32), index.at(128))
        self._code.put("lea", self._code.general("table"), lanes(range(256)))
        return self._code.broadcast((self._code.general("table") + self._code.general("index") * 4).at(32), 256)

    monkeypatch.setattr(vectors.Vectors, "_look_up", look_up)
    with pytest.raises(InternalError, match="secret load in the code added"):
        vectbin.harden(library, tmp_path / "hardened.so", functions=["plain"], targets=["avx2"])
