"""Files of each unusual kind go through the whole of `harden`, and still work however they are loaded."""

from pathlib import Path

import pytest

import vectbin
from tests.elf.copying import drop_section_headers
from tests.emit.subjects import C_TABLE, CALLER, LOOKUP, Pair, asm_library, harden
from tests.support import build
from tests.support.build import asm_function
from tests.support.run import Runner, run_native
from vectbin.elf.read import load
from vectbin.errors import InputError

# An IFUNC, a jump table, a pointer to a function, and a table among the code.
_MIXED = """
__attribute__((noipa)) static unsigned first(unsigned long s) { return table[s & 255] * 3; }
__attribute__((noipa)) static unsigned second(unsigned long s) { return table[s >> 1 & 127] + 1; }
static void *choose(void) { return __builtin_cpu_init(), __builtin_cpu_supports("sse2") ? first : second; }
static unsigned chosen(unsigned long) __attribute__((ifunc("choose")));
unsigned (*const pointers[])(unsigned long) = {first, second};
unsigned f(unsigned long secret, unsigned long mode) {
    unsigned x = table[secret & 255];
    switch (mode) {
    case 0: return chosen(x) + 1;
    case 1: return pointers[1](x) + 2;
    case 2: return x * 5;
    case 3: x ^= 99;
    case 4: return table[x >> 24];
    case 6: return chosen(~x);
    }
    return x;
}
"""
_SOURCE = '__attribute__((section(".text#")))' + C_TABLE + _MIXED
_LOADER = CALLER.replace("unsigned f(", "#include <dlfcn.h>\nunsigned (*f)(").replace(
    "mode++) {", 'mode++) { void *h = dlopen("liba.so", mode & 1 ? RTLD_NOW : RTLD_LAZY); f = dlsym(h, "f");'
).replace("digest);", "digest); dlclose(h);")  # fmt: skip

# What CET enforces, for a machine where it is off: `endbr64` after each tracked jump, and a shadow stack.
_CET = r"""
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>
unsigned f(unsigned long, unsigned long);
static greg_t shadow[64];
static int depth, called, returned, tracked, jumps;
static void on_step(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned char *code = (unsigned char *)registers[REG_RIP];
    if (called) shadow[depth++] = *(greg_t *)registers[REG_RSP];
    if (returned && shadow[--depth] != registers[REG_RIP]) _exit(10);
    if (tracked && ++jumps && memcmp(code, "\xf3\x0f\x1e\xfa", 4)) _exit(11);
    int untracked = *code == 0x3e;
    while (*code == 0x3e || *code == 0xf2 || *code >> 4 == 4) code++;
    int kind = *code == 0xff ? code[1] >> 3 & 7 : 0;
    called = *code == 0xe8 || kind == 2, returned = *code == 0xc3, tracked = (kind == 2 || kind == 4) && !untracked;
}
int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    __asm__ volatile("pushfq; orl $0x100, (%%rsp); popfq; nop" ::: "memory");
    for (int mode = 0; mode < 8; mode++) f(77, mode);
    __asm__ volatile("pushfq; andl $~0x100, (%%rsp); popfq" ::: "memory");
    return depth || jumps < 10;
}
"""
_CET_FLAGS = ["-O2", "-fcf-protection", "-Wl,-z,ibt,-z,shstk,-z,now"]


def _assert_complete(pair: Pair) -> None:
    assert len(pair.report.hardened) == 4 and not pair.report.remaining


@pytest.fixture(scope="module")
def pair(tmp_path_factory: pytest.TempPathFactory) -> Pair:
    hardened = harden(build.shared_library(tmp_path_factory.mktemp("kinds") / "liba.so", _SOURCE, flags=_CET_FLAGS))
    _assert_complete(hardened)
    return hardened


def test_dlopen_and_dlclose(pair: Pair, tmp_path: Path, run_hardened: Runner) -> None:
    loader = build.program(tmp_path / "loader", _LOADER)
    result = run_hardened([loader], env={"LD_LIBRARY_PATH": str(pair.hardened.parent)}, files=[pair.hardened])
    assert (result.returncode, result.stdout) == (0, pair.same_output(run_hardened))


def test_preloading_it(pair: Pair, tmp_path: Path, run_hardened: Runner) -> None:
    other = build.shared_library(tmp_path / "libother.so", "unsigned f(void) { return 1; }")
    caller = build.program(tmp_path / "caller", CALLER, libraries=[other])
    result = run_hardened([caller], env={"LD_PRELOAD": str(pair.hardened)}, files=[pair.hardened])
    assert result.stdout == pair.same_output(run_hardened) != run_native([caller]).stdout


def test_control_flow_enforcement(pair: Pair, tmp_path: Path, run_hardened: Runner) -> None:
    stepper = build.program(tmp_path / "stepper", _CET, flags=_CET_FLAGS, libraries=[pair.original])
    result = run_hardened([stepper], env={"LD_LIBRARY_PATH": str(pair.hardened.parent)}, files=[pair.hardened])
    assert (result.returncode, result.stdout) == (0, "")
    image = load(pair.hardened)
    assert image.read(image.initializers[0], 4) == bytes.fromhex("f30f1efa")

    for status, body in ((10, "endbr64; lea rax, [rip+1f]; push rax; ret; 1: ret"), (11, "ret")):
        wrong = build.shared_library(tmp_path / "wrong" / "liba.so", asm_function("f", body), language="asm")
        assert run_native([stepper], env={"LD_LIBRARY_PATH": str(wrong.parent)}).returncode == status


def test_an_output_is_recognised(pair: Pair, tmp_path: Path) -> None:
    with pytest.raises(InputError, match="already hardened"):
        vectbin.harden(pair.hardened, tmp_path / "again")


def test_no_section_headers_and_no_unwind_tables(tmp_path: Path, run_hardened: Runner) -> None:
    flags = ["-O2", "-fno-asynchronous-unwind-tables", "-Wl,-z,noseparate-code,--no-eh-frame-hdr"]
    library = build.shared_library(tmp_path / "liba.so", _SOURCE, flags=flags)
    build.program(library.with_name("caller"), CALLER, libraries=[library])
    expected = run_native([library.with_name("caller")]).stdout
    drop_section_headers(library)
    assert not load(library).frames
    pair = harden(library)
    _assert_complete(pair)
    environment = {"LD_LIBRARY_PATH": str(pair.hardened.parent)}
    assert run_hardened([library.with_name("caller")], env=environment, files=[pair.hardened]).stdout == expected


def test_a_realigned_stack_and_a_computed_table_pointer(tmp_path: Path, run_hardened: Runner) -> None:
    """One of four equal tables is chosen by where the stack lies, and a register keeps it across a private call."""
    source = f"""
    .globl f; .type f, @function
    f: mov rax, rsp; push r14; and rsp, -64; lea rcx, [rsi+rax]; and ecx, 0x3c0; sub rsp, rcx; sub rsp, 32
    mov [rsp+8], rax; lea r14, [rip+tables]; lea rcx, [rsp+0x300]; sub rcx, r14; and ecx, 0x300; add r14, rcx
    call round; mov edi, eax; {LOOKUP}; mov rsi, [rsp+8]; mov r14, [rsi-8]; lea rsp, [rsi]; rep ret
    round: movzx eax, dil; movzx eax, byte ptr [r14+rax]; rep ret
    .p2align 6; tables: .rept 4; .set n, 0; .rept 256; .byte (n * n * 2 + n + 7) & 255; .set n, n + 1; .endr; .endr
    """
    pair = harden(asm_library(tmp_path, source))
    assert len(pair.report.hardened) == 2 and not pair.report.remaining
    assert pair.same_output(run_hardened)
