from pathlib import Path

import pytest

from tests.support import build


@pytest.fixture(scope="session")
def comparer(tmp_path_factory):
    source = Path(__file__).with_name("compare.c").read_text()
    return build.program(tmp_path_factory.mktemp("channels") / "compare", source)
