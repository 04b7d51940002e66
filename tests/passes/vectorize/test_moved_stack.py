"""Where pushes and pops within a network have become moves, every instruction still unwinds to the caller."""

import pytest

import vectbin
from tests.passes.vectorize import programs, tables
from tests.support import build
from tests.support.run import run_native
from vectbin.emit import writer
from vectbin.support import cpu

pytestmark = pytest.mark.skipif(not cpu.supports("avx2"), reason="this CPU lacks AVX2")

_KEPT = ("rbx", "r12", "r13", "r14", "r15")
_DOWN, _UP = ".cfi_adjust_cfa_offset 8", ".cfi_adjust_cfa_offset -8"
BODY = programs.rounds(
    "f",
    "[rip+fixed_forward]",
    start="; ".join(f"push {register}; {_DOWN}" for register in _KEPT),
    middle=f"push rax; {_DOWN}; sub rsp, 8; {_DOWN}; add rsp, 8; {_UP}; pop rax; {_UP}",
    end="; ".join(f"pop {register}; {_UP}" for register in reversed(_KEPT)),
).body
PROGRAM = r"""
#include <signal.h>
#include <stdio.h>
#include <unwind.h>
#include <x86intrin.h>
void f(unsigned, const void *);
static void *goal;
static int steps, found;
static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *_) {
    return (void *)_Unwind_GetIP(frame) == goal ? found++, _URC_END_OF_STACK : _URC_NO_REASON;
}
static void step(int _) { steps++, _Unwind_Backtrace(visit, 0); }
__attribute__((noinline)) static void run(void) {
    static const unsigned keys[4];
    goal = __builtin_return_address(0);
    __writeeflags(__readeflags() | 0x100), f(1, keys), __writeeflags(__readeflags() & ~0x100);
}
int main(void) { return signal(SIGTRAP, step), run(), printf("%d", steps > 100 && steps == found), 0; }
"""


@pytest.mark.parametrize("is_broken", [False, True])
def test_every_instruction_unwinds(is_broken, tmp_path, monkeypatch):
    source = build.asm_function("f", f"{BODY}; ret") + tables.assembly()
    original = build.shared_library(tmp_path / "libf.so", source, language="asm")
    program = build.program(tmp_path / "step", PROGRAM, flags=["-O0", "-Wl,-z,now"], libraries=[original])
    if is_broken:
        monkeypatch.setattr(writer, "within", lambda _, pieces: list(pieces))
    (folder := tmp_path / "hardened").mkdir()
    report = vectbin.harden(original, folder / original.name, secrets=["f:arg0"], targets=["avx2"])
    assert all("network" in site.method for site in report.sites) and report.sites
    assert (run_native([program], env={"LD_LIBRARY_PATH": str(folder)}).stdout == "1") != is_broken
