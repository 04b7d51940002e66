import pytest

from vectbin.emit.descriptor import supported


@pytest.fixture(scope="package", params=["avx2", "sse2"])
def target(request):
    if request.param not in supported():
        pytest.skip(f"this CPU lacks {request.param}")
    return request.param
