"""Code that is laid out in place of a region of blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vectbin.codegen.inst import Inst
from vectbin.codegen.stub import Stub
from vectbin.codegen.tags import Role


class Text(NamedTuple):
    origin: int
    insts: list[Inst]
    role: Role


class Stubs(NamedTuple):
    origin: int
    stubs: Sequence[Stub]
    shift: int = 0
    """How far the stack pointer is below the one that the instruction expects."""
    predicated: bool = False
    """False where the path is sure to be real."""


class Lowered(NamedTuple):
    """From here on the stack pointer is this far below its value at the region's start."""

    size: int


class KeepFramePointer(NamedTuple):
    """The region changes rbp, by which a caller's frame may be found. Two qwords are free at `rsp + offset`."""

    origin: int
    offset: int


class Resume(NamedTuple):
    """Go on at a block of the copy."""

    origin: int
    block: int


class CallClone(NamedTuple):
    origin: int
    clone: int
    """The key of its copy."""


RegionStep = Text | Stubs | CallClone | Lowered | KeepFramePointer | Resume


@dataclass
class LinearizedRegion:
    stretches: list[list[RegionStep]]
    """A vector register carries a value from one stub to another only within a stretch."""
    depth: int | None = None
    """How far the stack pointer at the region's start is below its value on entry to the function, if known."""
    variables: list[str] = field(default_factory=list)
    """The labels of zeroed, writable qwords that the code needs."""
    needs_target: bool = False
    """Whether a decoy runs an instruction that only the start-up check shows the CPU to have."""
    stack: int = 0
    """How far below the stack pointer at its start it may go, with its stubs and the clones that it calls."""
