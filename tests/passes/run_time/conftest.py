import pytest

from tests.support.objects import build_driver
from tests.support.run import run_native


@pytest.fixture(scope="package")
def comparer(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=3)


@pytest.fixture
def run(request, target):
    return request.getfixturevalue("run_avx512") if target == "avx512" else run_native
