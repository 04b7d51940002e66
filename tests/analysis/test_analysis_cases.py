"""Run the assembly files in `cases/`, each of which holds its own policy and expectations.

Comments on lines of their own:

    # secret: f:arg0[:]          also `functions` and `public`: an entry of the policy
    # assumes: RULE detail       the report lists this rule of `results.assumptions`, with this detail if one is given
    # budget: 100                the analysis budget

A comment after an instruction that starts with `!` lists its sites, and no other instruction may be one:

    #! load size=256 stride=1    with these fields in its extent
    #! load; branch              two sites
    #! call "the import puts"    with this text in its reason

`function NAME` ... `endf` make an export, and `private NAME` ... `endf` a function without a symbol. Most cases
show that a value is secret by using it as an index from `r8`, a public argument.
"""

import json
import re
import shlex
import struct
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import vectbin
from tests.support.build import shared_library
from vectbin.analysis.interp import fixpoint
from vectbin.results import assumptions

CASES = sorted(Path(__file__).with_name("cases").glob("*.s"))

_MACROS = r"""
.macro private name
.text
.p2align 4
.type \name, @function
\name:
.cfi_startproc
.endm
.macro function name
.globl \name
private \name
.endm
.macro endf
.cfi_endproc
.endm
"""
# A section that is not loaded survives stripping, and the analysis cannot see it.
_MARK = '.Lmark{0}:\n.pushsection .marks, ""\n.quad .Lmark{0}\n.popsection\n'


def _build(text: str, library: Path) -> dict[tuple[int, str], list[str]]:
    """Returns what is expected of each site, by address and kind."""
    source, marks = _MACROS, []
    for line in text.splitlines():
        code, _, mark = line.partition("#!")
        if mark:
            source += _MARK.format(len(marks))
            marks.append(mark)
        source += code + "\n"
    shared_library(library, source, language="asm", flags=("-nostartfiles",))
    with library.open("rb") as stream:
        section = ELFFile(stream).get_section_by_name(".marks")
        addresses = struct.unpack(f"<{len(marks)}Q", section.data() if section else b"")
    return {
        (address, kind): details
        for address, mark in zip(addresses, marks, strict=True)
        for kind, *details in map(shlex.split, mark.split(";"))
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(case: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    text, library, policy = case.read_text(), tmp_path / "case.so", tmp_path / "policy.toml"

    def given(key: str) -> list[str]:
        return re.findall(rf"(?m)^# {key}: (.*)$", text)

    expected = _build(text, library)
    entries = [f"{key} = {json.dumps(given(key))}" for key in ("functions", "secret", "public") if given(key)]
    policy.write_text("\n".join(["version = 1", *entries]))
    for budget in given("budget"):
        monkeypatch.setattr(fixpoint, "BUDGET", int(budget))

    report = vectbin.scan(library, policy=policy)

    sites = {(site.address, site.kind): site for site in report.sites}
    missed = [f"{kind} at {address:#x}" for address, kind in sorted(expected.keys() - sites.keys())]
    extra = [f"{key[1]} at {key[0]:#x}: {site.instruction}" for key, site in sites.items() if key not in expected]
    assert not missed + extra, f"missed {missed}, unexpected {extra}"
    for key, details in expected.items():
        for detail in details:
            name, is_field, value = detail.partition("=")
            if is_field:
                assert str(getattr(sites[key].extent, name, None)) == value, (sites[key].extent, sites[key].reason)
            else:
                assert detail in (sites[key].reason or "")
    for rule, _, detail in (line.partition(" ") for line in given("assumes")):
        listed = [guess.detail for guess in report.assumptions if guess.rule == getattr(assumptions, rule)]
        assert detail in listed if detail else listed, f"{rule} {detail} is not among {report.assumptions}"
