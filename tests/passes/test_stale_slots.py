"""A stub takes no pointer from a slot that a call may have overwritten."""

import pytest

from tests.support.objects import Case, build_driver, failures, harden, in_assembly

_CALLEE = "ret; .cfi_endproc; .cfi_startproc; 2:"
_INDEXED = "push rbx; mov ebx, edx; and ebx, 31; add rbx, rdi; push rdi"
_LOOKUP = "movzx eax, byte ptr [rbx]"
CASES = {
    "below the stack pointer": f"{_INDEXED}; pop rax; call 2f; {_LOOKUP}; pop rbx; {_CALLEE} ret",
    "an argument": f"{_INDEXED}; call 2f; {_LOOKUP}; pop rcx; pop rbx; {_CALLEE} add qword ptr [rsp+8], 8; ret",
}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=2)


@pytest.mark.parametrize("where", CASES)
def test_results_stay_right(where, driver, tmp_path):
    cases = {"lookup": Case(CASES[where])}
    original = in_assembly(tmp_path, cases)
    report = harden(original, cases, targets=["sse2"])
    allowed = ["f_lookup traces differ"] * bool(report.remaining)
    assert [line.split(" in run")[0] for line in failures(driver, original, cases)] == allowed
