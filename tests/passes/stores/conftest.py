from pathlib import Path

import pytest

from tests.support import build


@pytest.fixture(scope="package")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = Path(__file__).with_name("subjects.c").read_text()
    return build.shared_library(tmp_path_factory.mktemp("subjects") / "libsubjects.so", source)
