import pytest

from vectbin.emit.descriptor import supported


@pytest.fixture(scope="session")
def best_target() -> list[str]:
    return [supported()[0]]
