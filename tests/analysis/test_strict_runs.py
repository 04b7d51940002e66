"""A strict run is shared only where it would have come out the same."""

from copy import copy
from dataclasses import replace

import pytest

from tests.support.build import asm_function, shared_library
from vectbin.analysis.bounds import trip_count
from vectbin.analysis.domain import values
from vectbin.analysis.domain.state import State
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.ir.function import Function
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RDI
from vectbin.policy.model import Policy, ValueRange


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = asm_function("f", "and edi, 15; 1: shr edi, 1; jnz 1b; ret")
    return shared_library(tmp_path_factory.mktemp("strict") / "libf.so", source, language="asm")


@pytest.fixture
def summarizer(library):
    return Summarizer(Program(load(library)))


def cloned(summarizer):
    (address,) = (symbol.address for symbol in summarizer.program.image.symbols if symbol.name == "f")
    blocks = summarizer.program.function(address).blocks
    return Function(
        address, "f", {at: replace(x, operations=list(map(copy, x.operations))) for at, x in blocks.items()}
    )


def proof(summarizer, function):
    run = summarizer.strict_runs.settled(function, ())
    assert run.function is function
    (loop,) = run.structure.loops()
    return trip_count.unrolled(run, loop)


def test_a_clone_gets_the_same_proof(summarizer):
    first = proof(summarizer, cloned(summarizer))
    assert first.rounds == 3
    assert proof(summarizer, cloned(summarizer)) is first


def test_a_function_that_was_changed_is_run_again(summarizer):
    function = cloned(summarizer)
    assert proof(summarizer, function).rounds == 3
    function.blocks[function.address].operations[-1] = Operation(function.address, bytes.fromhex("83e73f"))  # and 63
    assert proof(summarizer, function).rounds == 5


def test_premises_hold_only_for_the_run_that_was_given_them(summarizer):
    function = cloned(summarizer)
    head = sorted(function.blocks)[1]
    for invariants, high in (({head: State({RDI: values.constant(1)})}, 1), ({}, 15)):
        run = summarizer.strict_runs.settled(function, (), invariants=invariants)
        assert run.entering[head].registers[RDI].number.high == high
    summarizer.policy = Policy(ranges=(ValueRange(function.address, 0, 32, 0, 3),))
    assert proof(summarizer, function).rounds == 1
    summarizer.policy = Policy()
    assert proof(summarizer, function).rounds == 3
