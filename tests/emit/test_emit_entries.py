"""Every way into a function leads to its copy."""

from pathlib import Path

import pytest

from tests.emit.subjects import LOOKUP, Pair, address_of, asm_library, harden
from tests.support.build import asm_function
from tests.support.run import Runner
from vectbin.elf.read import load


def _packed(name: str, body: str, exported: bool = False) -> str:
    """A function with no padding before it."""
    return asm_function(name, body, exported=exported).replace(".p2align 4", "")


_WALL = ".rept 60; inc rax; .endr; ret"
"""Longer than a short jump reaches."""
_PADDED = asm_function("before", "ret", exported=False)
# Old code jumps to `inner`, so no more than the two bytes before it can be overwritten.
_TWO_BYTES = f"xor esi, esi; inner: {LOOKUP}; add eax, esi; ret"
_OTHER = "mov esi, 5; jmp inner"
_NO_ROOM = f"nop; inner: {LOOKUP}; add eax, esi; ret"


def _walled(body: str, other: str) -> str:
    return _packed("left", _WALL) + _packed("f", body, True) + _packed("g", other, True) + _packed("right", _WALL)


SOURCES = {
    "plain": asm_function("f", f"{LOOKUP}; ret"),
    "endbr64": asm_function("f", f"endbr64; {LOOKUP}; ret"),
    "loops into its entry": asm_function("f", f"inc esi; 1: {LOOKUP}; mov edi, eax; dec esi; jnz 1b; ret"),
    "loops to its start": asm_function("f", f"1: {LOOKUP}; mov edi, eax; dec esi; jns 1b; ret"),
    "island": _PADDED + asm_function("f", _TWO_BYTES) + asm_function("g", _OTHER),
    "island after endbr64": _PADDED + asm_function("f", f"endbr64; {_TWO_BYTES}") + asm_function("g", _OTHER),
    "no island": _walled(_TWO_BYTES, _OTHER),
    "no room": _walled(_NO_ROOM, _OTHER) + ".data\n.globl pointer\npointer: .quad f\n",
}
_SECOND_ENTRY = """
#include <stdio.h>
unsigned f(unsigned long, unsigned long), g(unsigned long) __attribute__((weak));
extern unsigned (*pointer)(unsigned long, unsigned long) __attribute__((weak));
int main(void) {
    for (unsigned n = 0; n < 256; n++)
        printf("%x %x %d\\n", f(n, n % 4), g ? g(n) : 0, !&pointer || (pointer == f && pointer(n, 1) == f(n, 1)));
}
"""


@pytest.fixture(scope="module")
def pairs(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Pair]:
    return {name: harden(asm_library(tmp_path_factory.mktemp("entry"), source)) for name, source in SOURCES.items()}


@pytest.mark.parametrize(
    ("name", "start", "length"),
    [
        ("plain", "e9", 5),
        ("endbr64", "f30f1efae9", 9),
        ("loops into its entry", "e9", 5),
        ("loops to its start", "e9", 5),
        ("island", "eb", 2),
        ("island after endbr64", "f30f1efaeb", 6),
    ],
)
def test_the_entry_becomes_a_jump(name: str, start: str, length: int, pairs: dict[str, Pair]) -> None:
    pair = pairs[name]
    pair.assert_all_hardened()
    entry = address_of(pair.original, "f")
    before, after = (load(file).read(entry, 20) for file in (pair.original, pair.hardened))
    assert address_of(pair.hardened, "f") == entry
    assert after.hex().startswith(start)
    assert after[length:] == before[length:]


@pytest.mark.parametrize("name", ["no island", "no room"])
def test_symbols_are_redirected(name: str, pairs: dict[str, Pair]) -> None:
    pair = pairs[name]
    pair.assert_all_hardened()
    entry = address_of(pair.original, "f")
    assert address_of(pair.hardened, "f") != entry
    assert load(pair.hardened).read(entry, 20) == load(pair.original).read(entry, 20)


@pytest.mark.parametrize("name", SOURCES)
def test_every_entry_still_works(name: str, pairs: dict[str, Pair], run_hardened: Runner) -> None:
    assert pairs[name].same_output(run_hardened, _SECOND_ENTRY).count(" 1\n") == 256


@pytest.mark.parametrize("use", ["call local", "lea rax, [rip+local]"])
def test_an_entry_that_cannot_be_led_away_remains(use: str, tmp_path: Path) -> None:
    pair = harden(asm_library(tmp_path, _walled(f"local: {_NO_ROOM}", f"{use}; {_OTHER}")))
    assert [site.reason for site in pair.report.sites] == ["there is no room for a jump at the function's entry"]
    assert pair.hardened.read_bytes() == pair.original.read_bytes()


def test_an_entry_that_old_code_falls_into_is_not_redirected(tmp_path: Path) -> None:
    source = _packed("left", _WALL) + _packed("h", "inc edi; nop", True) + _packed("f", _NO_ROOM, True)
    secrets = ["h:arg0", "f:arg0"]  # `h` alone would get `f` inlined
    pair = harden(asm_library(tmp_path, source + _packed("g", _OTHER, True) + _packed("right", _WALL)), secrets)
    assert [site.reason for site in pair.report.sites] == ["there is no room for a jump at the function's entry"]


def test_a_function_of_four_bytes_spares_its_neighbour(tmp_path: Path, run_hardened: Runner) -> None:
    source = asm_function("f", "movzx edi, dil; lea rax, [rip+table]; call tiny; jmp neighbour")
    source += asm_function("tiny", "mov eax, [rax+rdi*4]; ret", exported=False) + _packed("neighbour", "not eax; ret")
    pair = harden(asm_library(tmp_path, source + asm_function("after", "ret")))
    pair.assert_all_hardened()
    assert pair.same_output(run_hardened)


def test_text_between_functions_is_not_taken_for_a_jump_into_an_entry(tmp_path: Path) -> None:
    text = ".byte 0x79, .Linside - . - 1\n"  # "y" and one more letter, which decode as a jump
    local = _packed("local", f"push rbx; .Linside: pop rbx; {LOOKUP}; ret")
    pair = harden(asm_library(tmp_path, _packed("f", "call local; ret", True) + text + local), ["f:arg0"])
    assert [site.status for site in pair.report.sites] == ["hardened"]
