"""A profiler or a crash handler can unwind the stack from any instruction of a copy."""

from pathlib import Path

import pytest

from tests.emit.subjects import LOOKUP, asm_library, harden
from tests.support import build
from tests.support.build import asm_function
from tests.support.run import Runner

STEPPER = r"""
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
unsigned f(unsigned long secret, unsigned long mode);
static void *outer;
static int steps;
static void on_step(int number, siginfo_t *info, void *context) {
    greg_t rip = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    extern char __executable_start[], etext[];
    if (rip >= (greg_t)__executable_start && rip < (greg_t)etext) return;
    void *frames[16];
    int count = backtrace(frames, 16), found = 0;
    while (count--) found |= frames[count] == outer;
    if (!found) printf("lost at f%+ld\n", (long)(rip - (greg_t)f));
    steps++;
}
__attribute__((noinline)) static void step_through(unsigned long mode) {
    outer = __builtin_return_address(0);
    __asm__ volatile("pushfq; orl $0x100, (%%rsp); popfq" ::: "memory");
    f(77, mode);
    __asm__ volatile("pushfq; andl $~0x100, (%%rsp); popfq" ::: "memory");
}
int main(void) {
    backtrace(&outer, 1); /* loads the unwinder */
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    step_through(0);
    step_through(1);
    return steps < 40;
}
"""
_PUSH, _POP = "push rbx; .cfi_adjust_cfa_offset 8", "pop rbx; .cfi_adjust_cfa_offset -8"
_ADDRESS = "movzx edi, dil; lea rax, [rip+table]"
_ALL_VECTORS = "; ".join(f"vprold zmm{n}, zmm{n}, 1" for n in range(16, 32))

BODIES = {
    "in a frame": f"{_PUSH}; {LOOKUP}; {_POP}; ret",
    "operand on the stack": f"{_ADDRESS}; movbe eax, [rax+rdi*4]; ret",
    "spilled vectors": f"{_PUSH}; {LOOKUP}; {_ALL_VECTORS}; {_POP}; ret",
    "frame pointer": "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp; .cfi_def_cfa_register rbp;"
    f"{_ADDRESS}; movbe eax, [rax+rdi*4]; pop rbp; .cfi_def_cfa rsp, 8; ret",
    "pushed element": f"{_ADDRESS}; push [rax+rdi*4]; .cfi_def_cfa_offset 16; add rsp, 8; .cfi_def_cfa_offset 8; ret",
    "jump after a push": f"{LOOKUP}; test esi, esi; jz 2f; {_PUSH}; 1: {_POP}; ret; 2: {_PUSH}; jmp 1b",
    "tail call": f"{_PUSH}; {LOOKUP}; {_POP}; test esi, esi; jnz other; ret",
    "falls out after a pop": f"{_PUSH}; {LOOKUP}; {_POP}",
}


@pytest.mark.parametrize("name", BODIES)
def test_every_instruction_can_be_unwound(name: str, tmp_path: Path, request: pytest.FixtureRequest) -> None:
    run: Runner = request.getfixturevalue("run_avx512" if "zmm" in BODIES[name] else "run_hardened")
    other = asm_function("other", "ret", exported=False).replace(".p2align 4", "")
    pair = harden(asm_library(tmp_path, asm_function("f", BODIES[name]) + other))
    pair.assert_all_hardened()
    # Linking the unwinder, which `backtrace` would load by name, brings it into the emulator.
    flags = ["-O1", "-fno-omit-frame-pointer", "-fno-plt", "-Wl,--no-as-needed", "-l:libgcc_s.so.1"]
    stepper = build.program(tmp_path / "stepper", STEPPER, flags=flags, libraries=[pair.original])
    result = run([stepper], env={"LD_LIBRARY_PATH": str(pair.hardened.parent)}, files=[pair.hardened])
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
