"""Instructions that run with the stack pointer lowered, so that something can live below the red zone."""

from collections.abc import Callable
from dataclasses import dataclass

from vectbin.codegen.stub import Stub


@dataclass(frozen=True, eq=False)
class StackScope:
    """It has no call, return or indirect jump, and uses the stack pointer only as the base of an address."""

    operations: frozenset[int]
    blocks: frozenset[int]
    """Those of a loop. Empty if the instructions are a run within one block."""
    lowered: int
    enter: Callable[[int], Stub]
    """Given the live locations, the code that runs on every way in, once the stack pointer is down."""
    leave: Callable[[int], Stub]
    """The same for every way out, before it goes up."""
