"""What a callee's contract means at one call."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.state import AbstractMachine, State
from vectbin.analysis.domain.values import Value
from vectbin.ir.contract import ArgumentBytes


class Touched(NamedTuple):
    address: Value
    size: int
    writes: bool


def touched(machine: AbstractMachine, state: State, accesses: Iterable[ArgumentBytes]) -> Iterator[Touched]:
    """`state` is the caller's, before the call."""
    for register, start, stop, writes in accesses:
        address = values.apply("add", machine.get(state, register), values.constant(start % (1 << 64)))
        yield Touched(address, stop - start, writes)
