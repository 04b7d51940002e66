"""Random programs run on the real CPU, and each register must lie in the range that the strict analysis gave it.

VECTBIN_RANGE_SEEDS=N runs N batches in place of two.
"""

import ctypes
import os
import random
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.analysis.random_programs import REGISTERS, random_input, random_program
from tests.support.build import asm_function, shared_library
from vectbin.analysis.bounds import affine
from vectbin.analysis.bounds.terms import AnalysisRuns, BlockTerms
from vectbin.analysis.domain import intervals
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.ir.registers import general_name

_PROGRAMS, _INPUTS = 40, 40
_MAX_RECORDS = 4096


def _recorder(number: int) -> str:
    """Appends `number` and the registers to the log at r11, and leaves the flags alone."""
    stores = [f"mov [r11 + {8 * n + 8}], {general_name(location)}" for n, location in enumerate(REGISTERS)]
    return "\n".join([f"mov qword ptr [r11], {number}", *stores, f"lea r11, [r11 + {8 * len(REGISTERS) + 8}]"])


def _functions(name: str, lines: list[str]) -> str:
    """The program to analyse, and a twin to run that records the registers before each instruction."""
    plain = "\n".join([*lines, "ret"])
    numbers = iter(range(len(lines)))
    logged = [line if line.endswith(":") else f"{_recorder(next(numbers))}\n{line}" for line in lines]
    start = ["mov r11, rsi", "mov r10, rdi"]
    start += [f"mov {general_name(location)}, [r10 + {8 * n}]" for n, location in enumerate(REGISTERS)]
    return asm_function(name, plain) + asm_function(f"{name}_run", "\n".join([*start, *logged, "mov rax, r11", "ret"]))


def _claims(value: Value | None) -> Iterator[tuple[Range, int]]:
    while value:
        yield value.number, value.width
        value = value.low


def _all_claims(program: Program, address: int) -> list[set[tuple[int, Range, int]]]:
    """Before each instruction in address order: the position of a register, a range, and the width that it is for."""
    run = Summarizer(program).interpret(address, strict=True)[0]
    found = []
    for block in run.function.blocks.values():
        terms = BlockTerms(block, AnalysisRuns(run, run, []))
        for position, (_, state) in enumerate(run.replay(block)):
            claims = set()
            for n, location in enumerate(REGISTERS):
                claims |= {(n, *claim) for claim in _claims(run.machine.get(state, location))}
                if term := terms.registers[position].get(location):
                    claims.add((n, affine.bound(term, lambda term: term.value.number), term.width))
            found.append(claims)
    return found


def violations(seed: int, directory: Path) -> Iterator[str]:
    rng = random.Random(seed)
    programs = {f"p{n}": random_program(rng) for n in range(_PROGRAMS)}
    source = "".join(_functions(*item) for item in programs.items())
    path = shared_library(directory / f"random{seed}.so", source, language="asm")
    native, program = ctypes.CDLL(str(path)), Program(load(path))
    addresses = {symbol.name: symbol.address for symbol in program.image.symbols}
    width = len(REGISTERS) + 1
    log = (ctypes.c_uint64 * (width * _MAX_RECORDS))()
    for name, lines in programs.items():
        claims, twin = _all_claims(program, addresses[name]), native[f"{name}_run"]
        twin.restype = ctypes.c_uint64
        records = set()
        for _ in range(_INPUTS):
            end = twin((ctypes.c_uint64 * len(REGISTERS))(*(random_input(rng) for _ in REGISTERS)), log)
            records |= {tuple(log[at : at + width]) for at in range(0, (end - ctypes.addressof(log)) // 8, width)}
        wrong = (
            f"before instruction {number}, {general_name(REGISTERS[n], bits)} = {held[n]:#x} is outside {claim}"
            for number, *held in sorted(records)
            for n, claim, bits in claims[number]
            if not claim.holds(held[n], bits)
        )
        if first := next(wrong, None):
            yield f"{first}: {'; '.join(lines)}"


@pytest.mark.parametrize("seed", range(int(os.environ.get("VECTBIN_RANGE_SEEDS", "2"))))
def test_concrete_values_lie_in_their_ranges(seed: int, tmp_path: Path) -> None:
    assert list(violations(seed, tmp_path)) == []


def test_a_broken_transfer_function_is_caught(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(intervals, "sign_extend", intervals.zero_extend)
    assert any(violations(0, tmp_path))
