"""The driver's own checks, on libraries that vectbin has not touched."""

import pytest

from tools.benchmark.harness import OtherResults
from tools.benchmark.sodium.command import IMPLEMENTATIONS, LIBRARY, PRIMITIVES, slowdowns

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="Debian's libsodium23 is not installed")


def test_each_primitive_gives_its_vector_and_is_timed(harness):
    ratios = slowdowns(harness, LIBRARY, harness.install("same", LIBRARY), list(PRIMITIVES))
    assert list(ratios) == [(name, code) for name in PRIMITIVES for code in IMPLEMENTATIONS]


def test_a_wrong_cipher_is_caught_in_one_file_or_in_both(harness, tmp_path):
    wrong = tmp_path / LIBRARY.name
    wrong.write_bytes(LIBRARY.read_bytes().replace(b"expa", b"EXPA"))  # the start of ChaCha20's constant
    with pytest.raises(OtherResults, match="other outputs"):
        slowdowns(harness, LIBRARY, wrong, ["ChaCha20"])
    with pytest.raises(OtherResults, match="published vector of ChaCha20"):
        slowdowns(harness, wrong, wrong, ["ChaCha20"])
