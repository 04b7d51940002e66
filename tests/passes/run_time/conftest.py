import pytest

from tests.support.objects import build_driver
from tests.support.run import run_native
from vectbin.emit import startup


@pytest.fixture(scope="package")
def comparer(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=3)


@pytest.fixture
def run(request, target):
    return request.getfixturevalue("run_avx512") if target == "avx512" else run_native


@pytest.fixture
def unobserved(monkeypatch):
    """As if the driver neither mapped memory nor had a handler."""
    text = startup.stub_source("startup.s", "sharing.s").replace("xor r11d, r11d", "").replace("cmove r12, rax", "")
    monkeypatch.setattr(startup, "stub_source", lambda *_: text)
