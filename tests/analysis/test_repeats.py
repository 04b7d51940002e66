"""An instruction whose last step is repeated leaves all as if it had been run."""

from itertools import count
from random import Random

from tests.analysis.random_programs import random_program
from tests.support.build import asm_function, shared_library
from vectbin.analysis.interp import transfer
from vectbin.analysis.interp.repeats import dependencies
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.cfg.recover import Program
from vectbin.elf.read import load

_ROUND = (
    "xor r10d, r10d; 90: {}; xor rsi, [rdi + 8 * r10]; movq xmm0, rcx; paddq xmm1, xmm0; inc r10; cmp r10, 9; jb 90b"
)


def _results(path):
    summarizer = Summarizer(Program(load(path)))
    for symbol in (x for x in summarizer.program.image.symbols if x.name.startswith("random_")):
        for strict in (False, True):
            run, leaving = summarizer.interpret(symbol.address, strict=strict)
            yield run.entering, leaving, run.executor.observed, run.executor.carried, run.machine.memory.uses, run.work


def test_repeating_changes_no_result(tmp_path, monkeypatch):
    bodies = (_ROUND.format("; ".join(random_program(Random(seed)))) for seed in range(20))
    source = "".join(asm_function(f"random_{number}", f"{body}; ret") for number, body in enumerate(bodies))
    path, repeats, repeat = (
        shared_library(tmp_path / "a.so", source, language="asm"),
        count(),
        transfer.Executor._repeat,
    )
    monkeypatch.setattr(transfer.Executor, "_repeat", lambda *args: (next(repeats), repeat(*args)))
    repeated = list(_results(path))
    assert next(repeats) > 500

    every = tuple(range(16))
    monkeypatch.setattr(transfer, "dependencies", lambda x: dependencies(x)._replace(addressing=every, operands=None))
    assert repeated == list(_results(path))
