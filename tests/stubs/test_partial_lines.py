"""Declared tables that end within a line, before an unmapped page."""

from tests.stubs import harness
from tests.stubs.cases import bounded_index
from tests.stubs.harness import AREA, Case

_REGISTERS = {1: "al", 2: "ax", 4: "eax", 8: "rax"}
_SHAPES = ((1000, 4, 4), (513, 4, 4), (2500, 4, 4), (300, 8, 8), (3001, 1, 1), (1100, 2, 2), (700, 4, 7))


def _case(count, size, stride):
    body = f"{bounded_index(count)}; imul rdi, rdi, {stride}; add {_REGISTERS[size]}, [rsi+rdi]"
    extent, values = (count - 1) * stride + size, 1 << (count - 1).bit_length()
    return Case(f"table_{count}_of_{size}", body, values, offset=AREA - extent, size=extent, declared=True)


def test_they_are_swept_under_no_secret_mask(run_avx512, comparer, tmp_path):
    cases = [_case(*shape) for shape in _SHAPES]
    library = harness.harden(tmp_path, cases)
    assert {site.method for site in library.report.sites if site.kind == "load"} == {
        "permute tree over the table in place"
    }
    assert library.compare(comparer, run_avx512) == {case.name: "ok" for case in cases}
