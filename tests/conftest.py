import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from tests.support.run import Runner, run_native
from tests.support.variants import on_each_variant
from tools import cpu
from tools.corpus.workspace import Workspace
from vectbin.support.collector import seldom_collecting
from vectbin.support.cpu import supports

pytest_plugins = ["tests.support.tiny_library"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--emulate", action="store_true", help="if this CPU lacks AVX-512, run such code in Bochs")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "emulator_sample: CI runs it in Bochs if the CPU lacks AVX-512")
    session = ExitStack()
    session.enter_context(seldom_collecting())
    config.add_cleanup(session.close)


def pytest_report_header(config: pytest.Config) -> str:
    otherwise = "emulated" if config.getoption("--emulate") else "absent, so tests that run it are skipped"
    return f"AVX-512: {'native' if cpu.has_avx512() else otherwise}"


@pytest.fixture(scope="session")
def workspace(tmp_path_factory: pytest.TempPathFactory) -> Workspace:
    """One for the whole run, so that xdist's workers build and harden each file once between them."""
    base = tmp_path_factory.getbasetemp()
    return Workspace((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "corpus")


@pytest.fixture(scope="session")
def once(workspace: Workspace) -> Callable[[str, Callable[[Path], Any]], Any]:
    """`once(name, make)` gives what `make(folder)` returned in the first worker that asked."""

    def result(name: str, make: Callable[[Path], Any]) -> Any:
        def save(file: Path) -> None:
            file.write_bytes(pickle.dumps(make(file.parent)))

        return pickle.loads(workspace.once(Path(name, "result.pickle"), save).read_bytes())

    return result


@pytest.fixture(scope="session")
def run_avx512(pytestconfig: pytest.Config) -> Runner:
    """`run_avx512(argv, env=None, files=(), timeout=...)` runs a program on a CPU with x86-64-v4."""
    if cpu.has_avx512():
        return run_native
    if not pytestconfig.getoption("--emulate"):
        pytest.skip("this CPU lacks AVX-512; pass --emulate to run the test in Bochs")
    from tools import emulator

    if missing := emulator.missing_packages():
        pytest.fail(f"--emulate needs these Debian packages: {' '.join(missing)}", pytrace=False)
    return emulator.run


@pytest.fixture(scope="session")
def runners(request: pytest.FixtureRequest) -> dict[str, Runner]:
    """For each default target that can be run here, the best first."""
    if supports("avx2") and not cpu.has_avx512() and not request.config.getoption("--emulate"):
        return {"avx2": run_native}
    best = request.getfixturevalue("run_avx512")
    return {"avx512": best, "avx2": run_native if supports("avx2") else best}


@pytest.fixture(scope="session")
def run_widest(runners: dict[str, Runner]) -> Runner:
    """As `run_avx512`, or on a CPU with only AVX2 if there is no other."""
    return next(iter(runners.values()))


@pytest.fixture(scope="session")
def run_hardened(runners: dict[str, Runner]) -> Runner:
    """As `run_avx512`, for a file with the default targets. It runs each variant, and they must agree."""
    return on_each_variant(runners)
