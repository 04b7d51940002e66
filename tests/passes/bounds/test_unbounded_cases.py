"""Each kind of case must be hardened in full, give the original's results, and have one trace."""

import pytest

from tests.passes.bounds import cases
from tests.support.objects import failures, harden, in_c, remaining


@pytest.mark.parametrize(
    ("kind", "build_as", "target"),
    [
        ("IN_OBJECTS", "gcc -O2", "avx2"),
        ("IN_OBJECTS", "clang -O2", "sse2"),
        ("STORES", "gcc -O2", "avx2"),
        ("THREAD_LOCAL", "gcc -O2", "sse2"),
        ("THREAD_LOCAL", "gcc -O2 -mtls-dialect=gnu2", "sse2"),
        ("THREAD_LOCAL", "clang -O2 -ftls-model=initial-exec", "avx2"),
        ("JUMPS", "gcc -O2", "sse2"),
        ("JUMPS", "clang -O2", "avx2"),
        ("POINTERS", "clang -O2", "sse2"),
    ],
)
def test_cases(kind, build_as, target, driver, tmp_path):
    table = getattr(cases, kind)
    original = in_c(tmp_path, table, build_as, cases.PROLOGUE)
    assert remaining(harden(original, table, targets=[target])) == []
    assert failures(driver, original, table) == []
