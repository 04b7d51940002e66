"""Programs that change their constants, use their own code's bytes or addresses, or are entered before start-up."""

import subprocess

import pytest

import vectbin
from tests.emit.subjects import C_TABLE, address_of
from tests.support import build
from tests.support.run import run_native
from vectbin.elf.read import load

HEAD = """
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#define APART __attribute__((noinline))
"""
PRINT = 'for (unsigned long secret = 0; secret < 256; secret += 51) printf("%x ", f(secret));'
WRAPPER = """
APART static int unlock(long size, const void *at) {
    uintptr_t page = (uintptr_t)at & -(uintptr_t)sysconf(_SC_PAGESIZE);
    return mprotect((void *)page, (uintptr_t)at + size - page, PROT_READ | PROT_WRITE | PROT_EXEC);
}
"""
LOOKUP = C_TABLE + "APART unsigned f(unsigned long secret) { return table[secret & 255]; }\n"


def same_output(folder, source, command, targets=("sse2",)):
    """The report, if the output prints what the program did."""
    compiler, *flags = command.split()
    named = build.program(folder / "named", source, compiler=compiler, flags=["-c", *flags])
    original, hardened = folder / "original", folder / "hardened"
    subprocess.run([compiler, named, *flags, "-o", original], check=True)
    secret = f"{address_of(original, 'f'):#x}:arg0"
    subprocess.run(["strip", original], check=True)
    report = vectbin.harden(original, hardened, secrets=[secret], targets=targets)
    before, after = run_native([original]), run_native([hardened])
    assert before.returncode == 0 and before.stdout and (after.returncode, after.stdout) == (0, before.stdout)
    return report


@pytest.mark.parametrize(
    "command",
    [
        "gcc -O2",
        "gcc -O0 -fno-plt",
        "clang -O2 -fno-pie -no-pie -Qunused-arguments",
        "gcc -O2 -static",
        "musl-gcc -Os -static",
    ],
)
def test_a_constant_table_that_is_made_writable(command, tmp_path):
    fill = "for (int i = 0; i < 256; i++) ((volatile unsigned *)at)[i] = i * 77;"
    main = f'int main() {{ const void *at = table; unlock(1024, table); asm("" : "+r"(at)); {fill} {PRINT} }}'
    report = same_output(tmp_path, HEAD + LOOKUP + WRAPPER + main, command)
    assert [site.status for site in report.sites] == ["hardened"]


def test_protecting_other_memory_leaves_the_constants(tmp_path):
    main = f'int main() {{ puts("a"); unlock(9, mmap(0, 9, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); {PRINT} }}'
    for flags in (["-O2"], ["-O0", "-static"]):
        assert load(build.program(tmp_path / "a", HEAD + LOOKUP + WRAPPER + main, flags=flags)).unprotected == []


PATCHED = """
extern unsigned char immediate[];
APART unsigned f(unsigned long secret) {
    unsigned x;
    asm volatile(".byte 0xb8; immediate: .long 1" : "=a"(x));
    return table[secret & 255] + x;
}
int main() { unlock(4, immediate), *immediate = 9; %s }
"""
SUMMED = """
int main() { unsigned sum = 0; for (int i = 0; i < 8; i++) sum += ((volatile char *)f)[i]; printf("%%u", sum); %s }
"""
RESTARTABLE = """
APART unsigned f(unsigned long secret) {
    asm volatile(".pushsection __rseq_cs, \\"aw\\"; .balign 32; .quad 0, 1f, 2f - 1f, 2f; .popsection; 1: nop; 2:");
    return table[secret & 255];
}
int main() { %s }
"""
MAPPED = 'asm(".pushsection .llvm_stackmaps, \\"a\\"; .byte 3; .popsection"); int main() { %s }'


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (C_TABLE + WRAPPER + PATCHED, "makes its own code writable"),
        (LOOKUP + SUMMED, "reads this function's bytes"),
        (C_TABLE + RESTARTABLE, "restartable sequence"),
        (LOOKUP + MAPPED, "stack maps"),
    ],
    ids=["patched", "summed", "restartable", "mapped"],
)
def test_code_that_must_stay_where_it_is(source, reason, tmp_path):
    (site,) = same_output(tmp_path, HEAD + source % PRINT, "gcc -O2").sites
    assert reason in site.reason


@pytest.mark.parametrize("kind", ["-pie", "-static"])
def test_code_that_runs_before_start_up(kind, tmp_path):
    source = f"""{HEAD}{LOOKUP}
    static volatile unsigned long input = 7, seen;
    static unsigned one(void) {{ return seen; }}
    static void *resolve(void) {{ seen += f(input); return one; }}
    unsigned chosen(void) __attribute__((ifunc("resolve")));
    static void early(void) {{ seen += f(input + 1); }}
    __attribute__((section(".preinit_array"), used)) static void (*const first)(void) = early;
    int main() {{ printf("%u ", chosen()); {PRINT} }}"""
    assert same_output(tmp_path, source, f"gcc -O2 {kind}", targets=["avx512", "avx2", "sse2"]).hardened
