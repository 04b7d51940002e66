"""A stand-in on its way into a function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.stub import Stub
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.windows import BlockWindow


class StandIn(NamedTuple):
    """Code that does a callee's work."""

    code: Builder
    result: Operand
    """A register. Until the code ends, rax may hold a pointer from which a window is found."""
    windows: Sequence[BlockWindow] = ()
    assumed: tuple[Assumed, ...] = ()
    """Besides what the windows rest on."""
    residue: Refusal | None = None
    """What it still shows."""
    changes: int = 0
    """The locations that it may change without naming them, besides the general registers."""


@dataclass(frozen=True)
class Replacement:
    """A stub for the instruction at `position`."""

    context: BlockContext
    position: int
    windows: Sequence[BlockWindow]
    stub: Stub

    @property
    def assumed(self) -> tuple[Assumed, ...]:
        return tuple(premise for window in self.windows for premise in window.assumed)

    def install(self) -> None:
        for window in self.windows:
            if window.base and window.base.captures:
                self.context.place(self.position, window.base, [])
        self.context.rewritten.instead[self.context.operations[self.position].address] = self.stub
