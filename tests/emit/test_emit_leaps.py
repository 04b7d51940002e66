"""`longjmp` out of, through and back into hardened functions."""

from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.emit.subjects import C_TABLE, CALLER, harden
from tests.support import build
from tests.support.run import Runner

# `later` and `far` get their values only after `setjmp` has first returned.
_SOURCE = """
#include <setjmp.h>
static jmp_buf outer, inner;
__attribute__((noipa)) static void leap(jmp_buf to, int wanted) { if (wanted) longjmp(to, 1); }
__attribute__((noipa)) static unsigned middle(unsigned long secret, unsigned long mode) {
    unsigned x = table[secret & 255];
    leap(outer, mode % 3 == 1);
    return table[x >> 24];
}
__attribute__((section("subject"), noipa)) unsigned f(unsigned long secret, unsigned long mode) {
    volatile unsigned char later = 0;
    volatile unsigned far = 0;
    if (setjmp(outer)) return table[later];
    if (setjmp(inner)) return (table + far)[secret & 15];
    later = secret, far = 200;
    unsigned x = middle(secret, mode);
    leap(inner, mode % 3 == 2);
    return x;
}
"""


@pytest.mark.parametrize("flags", ["-O2 -fPIC -shared -fcf-protection -D_FORTIFY_SOURCE=2", "-O1 -static"])
def test_a_second_return_works_and_is_listed(flags: str, tmp_path: Path, run_hardened: Runner) -> None:
    name, caller = ("liba.so", "") if "-shared" in flags else ("program", CALLER)
    file = build.program(tmp_path / name, C_TABLE + _SOURCE + caller, flags=[*flags.split(), f"-Wl,-soname,{name}"])
    with file.open("rb") as stream:
        entry = ELFFile(stream).get_section_by_name("subject")["sh_addr"]
    pair = harden(file, [f"{entry:#x}:arg0"])
    assert pair.same_output(run_hardened)
    assert [site.kind for site in pair.report.hardened] == ["load"] * 3
    assert sum(site.kind == "unanalysed" and "return" in site.reason for site in pair.report.remaining) == 2
