from pathlib import Path

import pytest

from tests.stubs import harness
from tests.stubs.cases import CASES
from tests.stubs.store_cases import STORE_CASES
from tests.support import build


@pytest.fixture(scope="session")
def stub_library(once) -> harness.Hardened:
    return once("stub-library", lambda folder: harness.harden(folder, list(CASES.values())))


@pytest.fixture(scope="session")
def store_library(once) -> harness.Hardened:
    return once("store-library", lambda folder: harness.harden(folder, list(STORE_CASES.values())))


@pytest.fixture(scope="session")
def comparer(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build.program(
        tmp_path_factory.mktemp("comparer") / "compare", Path(__file__).with_name("compare.c").read_text()
    )
