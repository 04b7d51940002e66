import pytest

from tests.support.objects import build_driver


@pytest.fixture(scope="package")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=4)
