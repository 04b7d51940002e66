"""Builds a library of tiny functions, hardens it, and compares the two with `compare.c`."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

import vectbin
from tests.support import build
from tests.support.policies import owning
from tests.support.run import Runner
from vectbin.driver import pipeline
from vectbin.elf.read import load
from vectbin.emit.link import Output, link_variants
from vectbin.results.model import Kind, Report, Site

AREA = 17 * 4096
"""The bytes between two unmapped pages that rsi points into."""


@dataclass(frozen=True)
class Case:
    """A function whose first argument is secret. Its instructions are separated by semicolons."""

    name: str
    body: str
    count: int = 256
    """How many values the low bits of rdi take."""
    method: str = ""
    """Words that the report must use for some site, so that the case tests what it means to."""
    offset: int = 4096
    vectors: int = 0
    """A bit for each zmm register that must be kept whole."""
    masks: int = 0
    helper: str = ""
    """A local function named `helper`."""
    analysed: bool = True
    size: int = 0
    """The bytes at rsi that the function may change."""
    declared: bool = False
    """Whether the policy gives those bytes as an extent."""

    def secrets(self) -> list[str]:
        return [f"{self.name}:arg0"] * self.analysed + [f"{self.name}:arg1[0:{self.size}]"] * self.declared

    def assembly(self) -> str:
        functions = build.asm_function(self.name, f"{self.body}; ret")
        if self.helper:
            functions += build.asm_function("helper", f"{self.helper}; ret", exported=False)
        return re.sub(r"\bhelper\b", f"{self.name}_helper", functions)


@dataclass(frozen=True)
class Hardened:
    cases: Sequence[Case]
    original: Path
    path: Path
    report: Report
    output: Output

    def sites(self, case: Case, kind: Kind) -> list[Site]:
        """Those of the function and of its helper, which follows it."""
        start, end = _bounds(self.original)[case.name]
        return [site for site in self.report.sites if site.kind == kind and start <= site.address < end]

    def compare(self, driver: Path, run: Runner) -> dict[str, str]:
        """For each case, "ok" or the first difference."""
        words = [f"{c.name}:{c.count}:{c.offset}:{c.vectors}:{c.masks}:{c.size}" for c in self.cases]
        result = run([driver, self.original, self.path, *words], files=[self.original, self.path])
        assert (result.returncode, result.stderr) == (0, "")
        return dict(line.split(" ", 1) for line in result.stdout.splitlines())


def harden(folder: Path, cases: Sequence[Case], tables: str | None = None, **options: Any) -> Hardened:
    # A choice among variants changes flags that are dead, and the comparison would see that.
    options.setdefault("targets", ["avx512"])
    source = "".join(case.assembly() for case in cases) + (tables or _tables())
    original = build.shared_library(folder / "libcases.so", source, language="asm")
    path, outputs = folder / "libcases.hardened.so", []

    def keep(*arguments: Any) -> list[Output]:
        outputs.extend(link_variants(*arguments))
        return outputs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "link_variants", keep)
        secrets = [secret for case in cases for secret in case.secrets()]
        report = vectbin.harden(original, path, **owning(secrets), **options)
    return Hardened(cases, original, path, report, outputs[0])


@cache
def _bounds(library: Path) -> dict[str, tuple[int, int]]:
    starts = sorted((s.address, s.name) for s in load(library).symbols if s.exported and s.is_function)
    return {name: (start, end) for (start, name), (end, _) in pairwise([*starts, (1 << 63, "")])}


def _tables() -> str:
    generator = random.Random(0)

    def data(size: int) -> bytes:
        return bytes(generator.choices(range(1, 256), k=size))  # no zero, so that any element can be a divisor

    def table(label: str, content: bytes) -> str:
        return f".p2align 6\n{label}: .byte {','.join(map(str, content))}\n"

    words = [data(4) for _ in range(256)]
    rotated = (b"".join(word[n:] + word[:n] for word in words) for n in range(4))
    masked = (b"".join(bytes(n) + word[:1] + bytes(3 - n) for word in words) for n in range(4))
    return "".join(
        [
            ".section .rodata\n",
            table("constant", data(AREA)),
            table("rotated", b"".join(rotated)),
            table("masked", b"".join(masked)),
            table("zeros", bytes(1024)),
            ".data\n.globl exported\n.type exported, @object\n.size exported, 4096\n",
            table("exported", data(4096)),
            table("stored", data(2048)),
            table("writable", data(AREA)),
        ]
    )
