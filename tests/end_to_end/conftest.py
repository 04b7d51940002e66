import os

import pytest

from tools.corpus.workspace import Workspace


@pytest.fixture(scope="session")
def workspace(tmp_path_factory: pytest.TempPathFactory) -> Workspace:
    """One for the whole run, so that xdist's workers build and harden each file once between them."""
    base = tmp_path_factory.getbasetemp()
    return Workspace((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "corpus")
