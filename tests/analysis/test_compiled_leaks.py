"""However C is compiled, a leak is a site."""

from pathlib import Path

import pytest

from tests.support.build import shared_library
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.taint.findings import analyse
from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.policy.model import Argument, Policy

_SOURCE = Path(__file__).with_name("leaks.c")


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_leaks_are_found(compiler: str, level: str, tmp_path: Path) -> None:
    program = Program(load(shared_library(tmp_path / "a.so", _SOURCE.read_text(), compiler=compiler, flags=[level])))
    subjects = {s.name: s.address for s in program.image.symbols if s.name.startswith(("leak_", "safe_"))}
    wrong = []
    for name, address in subjects.items():
        policy = Policy(secrets=(Argument(address, 0, pointee=True),))
        # With the entry points fixed, or other exports would be taken to read a wide result.
        analysis = analyse(Summarizer(program), policy, (address,), lambda done, total: None, decided={})
        if bool(analysis.findings) != name.startswith("leak_"):
            wrong.append(name)
    assert subjects
    assert not wrong, " ".join(sorted(wrong))
