"""Hardened stores, run on memory that something else uses too."""

from collections.abc import Callable
from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.policies import owning
from tests.support.run import Runner, run_native

Experiment = Callable[..., str]


@pytest.fixture(scope="module")
def driver(original: Path) -> Path:
    source = Path(__file__).with_name("neighbours.c").read_text()
    return build.program(original.with_name("neighbours"), source, flags=["-O1", "-pthread"], libraries=[original])


@pytest.fixture(params=["auto-avx512", "packed-avx512", "gather-avx512", "auto-avx2"])
def experiment(request: pytest.FixtureRequest, original: Path, driver: Path, tmp_path: Path) -> Experiment:
    strategy, target = request.param.split("-")
    runner: Runner = request.getfixturevalue("run_avx512") if target == "avx512" else run_native

    def run(name: str, *secrets: str) -> str:
        hardened = tmp_path / original.name
        report = vectbin.harden(original, hardened, **owning(secrets), strategy=strategy, targets=[target])
        assert {site.status for site in report.sites if site.kind == "store"} == {"hardened"}
        result = runner([driver, name], env={"LD_LIBRARY_PATH": str(tmp_path)}, files=[hardened])
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def test_a_thread_beside_the_object_loses_nothing(experiment: Experiment) -> None:
    assert experiment("threads", "count:arg0", "count:arg1[0:100]") == "lost 0 before and 0 after, 0 bins wrong\n"


@pytest.mark.parametrize(("size", "lost"), [(100, 0), (101, 1)], ids=["exact", "one byte too many"])
def test_counting_between_all_instructions_loses_only_declared_bytes(
    size: int, lost: int, experiment: Experiment
) -> None:
    assert experiment("stepped", "count:arg0", f"count:arg1[0:{size}]") == f"lost 0 before and {lost} after\n"


@pytest.mark.parametrize(("name", "size", "fitting"), [("count", 100, 100), ("mark", 100, 25), ("mark", 99, 24)])
def test_an_extent_declared_too_small_traps_and_corrupts_nothing(
    name: str, size: int, fitting: int, experiment: Experiment
) -> None:
    assert experiment(name, f"{name}:arg0", f"{name}:arg1[0:{size}]") == "." * fitting + "T" * (256 - fitting)


def test_aliased_arguments(experiment: Experiment, driver: Path) -> None:
    printed = experiment("aliased", "shift:arg0", "shift:arg1[0:16]", "shift:arg2[0:16]")
    assert printed and printed == run_native([driver, "aliased"]).stdout
