"""What each stretch of a copy stands for."""

from dataclasses import dataclass

from vectbin.codegen.tags import Role, Tag
from vectbin.elf.unwind.row import UnwindState


@dataclass(frozen=True)
class Mark:
    """A stretch of a copy, from its label to the next mark."""

    label: str
    origin: int
    """The instruction that it stands for."""
    role: Role
    unwinds_as: int
    """The old address with the same stack: the origin, or its end once the instruction has run."""
    lowered: int = 0
    tags: frozenset[Tag] = frozenset()
    state: UnwindState | None = None
    """How to unwind, where that does not follow from the old address."""
