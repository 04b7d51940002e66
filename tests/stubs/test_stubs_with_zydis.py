"""Zydis shares nothing with LLVM, which assembles the stubs, or with iced, by which vectbin reads them."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from iced_x86 import Decoder

from tests.stubs.harness import Hardened
from tests.support import build
from vectbin.elf.read import load
from vectbin.emit.assembler import assemble

_X86_64_V4 = re.compile(
    r"I86|I186|I386|I486REAL|PPRO|LONGMODE|AVX2?|BMI[12]|AVX512(F|BW|CD|DQ)_(128N?|256|512|KOP|SCALAR)"
)
_FORBIDDEN = re.compile(r"pushf|popf|lahf|sahf|vperm[it]?2?b$|gather|scatter")


class Decoded(NamedTuple):
    offset: int
    length: int
    mnemonic: str
    isa: str
    flags: int


@pytest.fixture(scope="module")
def zydis(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = Path(__file__).with_name("decode.c").read_text()
    return build.program(tmp_path_factory.mktemp("zydis") / "decode", source, flags=["-O1", "-lZydis"])


def decode(zydis: Path, code: bytes) -> list[Decoded]:
    output = subprocess.run([zydis], input=code, stdout=subprocess.PIPE, check=True).stdout.decode()
    rows = (line.split("\t") for line in output.splitlines())
    return [Decoded(int(at), int(length), mnemonic, isa, int(flags)) for at, length, mnemonic, isa, flags in rows]


def objections(instruction: Decoded) -> set[str]:
    broken = {
        "beyond x86-64-v4": not _X86_64_V4.fullmatch(instruction.isa),
        "writes a flag": instruction.flags,
        "forbidden": _FORBIDDEN.search(instruction.mnemonic),
    }
    return {rule for rule, is_broken in broken.items() if is_broken}


@pytest.fixture(scope="module", params=["stub_library", "store_library"])
def library(request: pytest.FixtureRequest) -> Hardened:
    hardened: Hardened = request.getfixturevalue(request.param)
    return hardened


@pytest.fixture(scope="module")
def added(library: Hardened) -> dict[int, bytes]:
    """The code that stands for each instruction of the original, by that instruction's address."""
    image, code = load(library.path), defaultdict[int, bytes](bytes)
    for start, end, _, mark in library.output.marks:
        if mark.role == "added":
            code[mark.origin] += image.read(start, end - start)
    # In a network, one instruction may take the elements of several.
    assert {site.address for site in library.report.hardened if "network" not in str(site.method)} <= code.keys()
    return code


def test_the_decoders_agree_on_every_copy(zydis: Path, library: Hardened) -> None:
    image = load(library.path)
    code = b"".join(image.read(start, end - start) for start, end, _, _ in library.output.marks)
    by_iced = [(instruction.ip, instruction.len) for instruction in Decoder(64, code)]
    assert [(one.offset, one.length) for one in decode(zydis, code)] == by_iced


def test_added_code_keeps_the_rules(zydis: Path, library: Hardened, added: dict[int, bytes]) -> None:
    image = load(library.original)
    originals = b"".join(image.read(at, Decoder(64, image.read(at, 15)).decode().len) for at in added)
    owners = [origin for origin, code in added.items() for _ in code]
    objectionable = defaultdict(list)
    # A network tests or aligns a table's address only where the flags are dead.
    testing = {
        site.address
        for site in library.report.hardened
        if "in place" in str(site.method) and "network" in str(site.method)
    }
    # A compare-and-swap needs the flags, and puts them back.
    swapping = {site.address for site in library.report.hardened if "compare-and-swap" in str(site.method)}
    for instruction in decode(zydis, b"".join(added.values())):
        if owners[instruction.offset] in swapping:
            continue
        if objections(instruction) and not (
            owners[instruction.offset] in testing and instruction.mnemonic in ("add", "and", "cmp")
        ):
            objectionable[owners[instruction.offset]].append(instruction.mnemonic)
    # The program's own instruction runs once among the added ones, and may do whatever it did.
    for origin, own in zip(added, decode(zydis, originals), strict=True):
        if own.mnemonic not in ("div", "idiv"):  # these leave the flags undefined, so their stubs use them
            assert objectionable[origin] in ([], [own.mnemonic]), f"{own.mnemonic} at {origin:#x}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vpermb zmm0, zmm1, zmm2", {"beyond x86-64-v4", "forbidden"}),
        ("vpshldd zmm0, zmm1, zmm2, 3", {"beyond x86-64-v4"}),
        ("vpgatherdd zmm0 {k1}, [rax+zmm1*4]", {"forbidden"}),
        ("pushfq", {"forbidden"}),
        ("kortestw k1, k1", {"writes a flag"}),
        ("xor eax, eax", {"writes a flag"}),
        ("vpermt2d zmm16, zmm17, zmm18", set()),
    ],
)
def test_the_rules_catch(zydis: Path, text: str, expected: set[str]) -> None:
    (instruction,) = decode(zydis, assemble(text).code)
    assert objections(instruction) == expected
