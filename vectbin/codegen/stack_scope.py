"""Instructions that run with the stack pointer lowered, so that something can live below the red zone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from vectbin.codegen.stub import Stub


@dataclass(frozen=True, eq=False)
class StackScope:
    """It has no call, return or indirect jump, and uses the stack pointer only as the base of an address."""

    operations: frozenset[int]
    blocks: frozenset[int]
    """Those that have its instructions, if control stays in it from one to another. Empty for a run within a block."""
    lowered: int
    enter: Callable[[int], Stub]
    """Given the live locations, the code that runs on every way in, once the stack pointer is down."""
    leave: Callable[[int], Stub]
    """The same for every way out, before it goes up."""
    raised: Mapping[int, int] = field(default_factory=dict)
    """How much more it is lowered at some instructions, where stubs stand in for the program's pushes and pops."""

    def at(self, address: int) -> "StackScope":
        """As one of its instructions sees it."""
        return replace(self, lowered=self.lowered + self.raised[address]) if self.raised.get(address) else self
