import pytest

from tests.verification.subjects import cipher
from vectbin.emit.descriptor import supported


@pytest.fixture(scope="session")
def best_target() -> list[str]:
    return [supported()[0]]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return cipher(tmp_path_factory.mktemp("original"))
