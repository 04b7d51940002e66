"""Ordinary jump tables are read as angr reads them."""

from pathlib import Path

import pytest

from tests.elf.copying import address_of, compile_file
from vectbin.cfg.jump_tables import JumpTables
from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.ir.function import Ending

_CASES = "".join(f"case {n}: sum = sum * {n + 3} + g({n}); break;" for n in range(3, 12))
_SOURCE = """
__attribute__((noinline)) int g(int n) {{ static volatile int v; return v += n; }}
int f(const int *p, int sum) {{ for (; *p; p++) switch (*p) {{ {cases} default: {default}; }} return sum; }}
int main() {{}}
"""


@pytest.mark.parametrize("default", ["sum = g(sum)", "__builtin_unreachable()"])
@pytest.mark.parametrize("options", ["gcc -O2 -fPIE -pie", "gcc -O2 -fno-pie -no-pie", "clang -O2 -fPIE -pie"])
def test_a_switch(options: str, default: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    compiler, *flags = options.split()
    image = load(compile_file(tmp_path / "a", _SOURCE.format(cases=_CASES, default=default), *flags, compiler=compiler))
    entry, guarded = address_of(image, "f"), "unreachable" not in default
    monkeypatch.setattr(Program, "_ask_angr", lambda *_: False)
    jumps = [block for block in Program(image).function(entry).blocks.values() if block.ending is Ending.INDIRECT_JUMP]
    assert jumps
    for block in jumps:
        assert len(block.successors) >= 9
        if guarded:
            jump, frame = block.operations[-1].address, image.frames.at(entry)
            assert set(block.successors) == JumpTables(image).propose(entry, [(frame.start, frame.end)], [jump])[jump]
