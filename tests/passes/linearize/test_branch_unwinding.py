"""A profiler or a crash handler can unwind the stack from any instruction of a region."""

import pytest

import vectbin
from tests.emit.test_emit_unwinding import STEPPER
from tests.support import build
from tests.support.build import asm_function
from tests.support.run import run_native

_PUSH = "push rbp; .cfi_adjust_cfa_offset 8; .cfi_offset rbp, -16"
_POP = "pop rbp; .cfi_adjust_cfa_offset -8; .cfi_restore rbp"
_FRAME = f"{_PUSH}; mov rbp, rsp; .cfi_def_cfa_register rbp"
_CALLEES = asm_function("uses_rbp", f"{_PUSH}; mov ebp, 8; {_POP}; ret", exported=False) + asm_function(
    "pushes", "push 8; .cfi_adjust_cfa_offset 8; pop rax; .cfi_adjust_cfa_offset -8; ret", exported=False
)
BODIES = {
    "leaf": "test dil, 1; jz 1f; imul eax, edi; 1: ret",
    "shrink-wrapped": f"test dil, 1; jz 1f; {_PUSH}; mov ebp, 8; {_POP}; 1: ret",
    "callee that saves rbp": "test dil, 1; jz 1f; call uses_rbp; 1: ret",
    "frame pointer": f"{_FRAME}; test dil, 1; jz 1f; call uses_rbp; 1: pop rbp; .cfi_def_cfa rsp, 8; ret",
    "tail call over the saved rbp": f"{_PUSH}; mov ebp, 8; test dil, 1; jz 1f; .cfi_remember_state; {_POP}; jmp pushes;"
    f"1: .cfi_restore_state; {_POP}; ret",
    "ends deeper than it starts": f"test dil, 1; jz 1f; .cfi_remember_state; {_PUSH}; mov ebp, 8; jmp 2f;"
    f"1: .cfi_restore_state; {_PUSH}; mov ebp, 16; 2: {_POP}; ret",
}


def _step_through(folder, body):
    original = build.shared_library(folder / "libf.so", asm_function("f", body) + _CALLEES, language="asm")
    output = folder / "hardened" / original.name
    output.parent.mkdir()
    report = vectbin.harden(original, output, secrets=["f:arg0"])
    assert [site.status for site in report.sites] == ["hardened"]
    stepper = build.program(
        folder / "stepper", STEPPER, flags=["-O1", "-fno-omit-frame-pointer", "-fno-plt"], libraries=[original]
    )
    return run_native([stepper], env={"LD_LIBRARY_PATH": str(output.parent)})


@pytest.mark.parametrize("name", BODIES)
def test_every_instruction_can_be_unwound(name, tmp_path):
    result = _step_through(tmp_path, BODIES[name])
    assert result.returncode in (0, 1)  # the second is for a function of few steps
    assert (result.stdout, result.stderr) == ("", "")


def test_unwinding_stops_where_a_realigned_frame_loses_its_frame_pointer(tmp_path):
    body = f"{_FRAME}; and rsp, -32; test dil, 1; jz 1f; call uses_rbp; 1: leave; .cfi_def_cfa rsp, 8; ret"
    result = _step_through(tmp_path, body)
    assert (result.returncode, result.stderr) == (0, "")
    assert "lost" in result.stdout
