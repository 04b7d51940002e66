import pytest

from tools.benchmark.harness import Harness, choose_machine
from tools.corpus.workspace import Workspace


@pytest.fixture
def harness(tmp_path):
    return Harness(Workspace(tmp_path / "work"), choose_machine(emulate=False), page_file=tmp_path / "page.md")
