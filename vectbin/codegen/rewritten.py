"""A function with the changes that the passes have made to it. Emission lays it out as a copy."""

from collections.abc import Callable
from dataclasses import dataclass, field

from vectbin.analysis.domain.values import Value
from vectbin.codegen.linearized import LinearizedRegion
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.ir.function import Function
from vectbin.ir.instruction import Operation
from vectbin.support.cpu import Target


@dataclass
class Rewritten:
    """A function and the changes to make in its copy, by the address of the instruction concerned."""

    function: Function
    live: dict[int, int]
    free: int
    """AVX-512 registers that neither the function nor its callers use."""
    before: dict[int, list[Stub]] = field(default_factory=dict)
    instead: dict[int, Stub] = field(default_factory=dict)
    predicated: frozenset[int] = frozenset()
    """The blocks that also run on decoy paths. Their stubs are given a predicate."""
    detours: dict[int, LinearizedRegion | None] = field(default_factory=dict)
    """Code that takes the place of a block and of its region, or None for a block that is no longer reached."""
    enclosures: list[StackScope] = field(default_factory=list)
    target: Target = "avx512"
    room: int = 0
    """The bytes that each region sets aside for its stubs, where they have no registers of their own."""
    passing: int = 0
    """The upper halves that a region must keep at full width, since the function does not show how wide they are."""
    decoy_load: Callable[[Operation, Value], Stub] | None = None
    """Without AVX-512: given a load and its address, what stages it on the real path only. Raises Refusal."""
