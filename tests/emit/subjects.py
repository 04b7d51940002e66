"""Small inputs for the emission tests. In each, the first argument of `f` is secret."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import vectbin
from tests.support import build
from tests.support.run import Runner, run_native
from vectbin.elf.read import load
from vectbin.results.model import Report

_ENTRIES = ", ".join(str((n + 1) * 2654435761 % (1 << 32)) for n in range(256))
ASM_TABLE = f"\n.section .rodata\ntable: .long {_ENTRIES}\n.text\n"
C_TABLE = f"static const unsigned table[256] = {{{_ENTRIES}}};\n"
LOOKUP = "movzx edi, dil; lea rax, [rip+table]; mov eax, [rax+rdi*4]"
CALLER = """
#include <stdio.h>
unsigned f(unsigned long secret, unsigned long mode);
int main(void) {
    for (unsigned mode = 0; mode < 12; mode++) {
        unsigned digest = 0;
        for (unsigned secret = 0; secret < 256; secret++) digest = digest * 31 + f(secret, mode);
        printf("%x\\n", digest);
    }
}
"""


@dataclass(frozen=True)
class Pair:
    original: Path
    hardened: Path
    report: Report

    def assert_all_hardened(self) -> None:
        assert self.report.hardened
        assert [(site.instruction, site.reason) for site in self.report.remaining if site.kind == "load"] == []

    def same_output(self, run: Runner, caller: str = CALLER, preload: Path | None = None) -> str:
        """Run the original on this CPU and the hardened file with `run`; a library by way of `caller`."""
        programs = [self.original, self.hardened]
        if self.original.suffix == ".so":
            programs = [build.program(self.original.with_name("caller"), caller, libraries=[self.original])] * 2
        extra = {"LD_PRELOAD": str(preload)} if preload else {}
        before, after = (
            runner([program], env={"LD_LIBRARY_PATH": str(file.parent), **extra}, files=[file, *extra.values()])
            for runner, program, file in zip((run_native, run), programs, (self.original, self.hardened), strict=True)
        )
        assert (before.returncode, before.stderr) == (0, "")
        assert (after.returncode, after.stderr, after.stdout) == (0, "", before.stdout)
        return after.stdout


def harden(original: Path, secrets: Sequence[str] = ("f:arg0",)) -> Pair:
    """The output has the same name in another folder, so that it can stand in for the original."""
    hardened = original.parent / "hardened" / original.name
    hardened.parent.mkdir(exist_ok=True)
    return Pair(original, hardened, vectbin.harden(original, hardened, secrets=secrets))


def asm_library(folder: Path, source: str) -> Path:
    return build.shared_library(folder / "libsubject.so", source + ASM_TABLE, language="asm")


def address_of(file: Path, name: str) -> int:
    return next(symbol.address for symbol in load(file).symbols if symbol.name == name)
