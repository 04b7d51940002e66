import pytest

import vectbin
from tests.several.subjects import SECRETS, TARGETS, build_pair


@pytest.fixture(scope="package")
def pair(tmp_path_factory):
    return build_pair(tmp_path_factory.mktemp("pair"))


@pytest.fixture(scope="package")
def report(pair):
    """Of hardening the pair into `out`, beside it."""
    out = pair[0].parent / "out"
    reports = [out / f"report.{form}" for form in ("json", "sarif", "html")]
    return vectbin.harden(pair, out, secrets=SECRETS, targets=TARGETS, report=reports, emit_asm=out / "added.s")
