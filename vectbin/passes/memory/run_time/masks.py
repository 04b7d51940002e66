"""What a target must supply for a sweep whose length is known only at run time."""

from collections.abc import Callable
from typing import NamedTuple

from vectbin.codegen.inst import Operand


class MaskedLoads(NamedTuple):
    """A target's part of a sweep that unmasks only the element."""

    vector: int
    """The bytes of one."""
    begin: Callable[[], None]
    """Aim at the role `offset`, which is scratch after that, and round the role `table` down to a vector."""
    load: Callable[[Operand], None]
    """The next vector, by its address."""
    skip: Callable[[Operand], None]
    """Pass over the bytes in a register, which it may change. They are whole vectors, and may be negative."""
    end: Callable[[], None]


class Groups(NamedTuple):
    """The same for a table without rows, which goes by aligned groups of vectors."""

    size: int
    """The bytes of one."""
    is_masked: bool
    begin: Callable[[], None]
    """Aim at the role `offset`, which counts from the first group."""
    load: Callable[[Operand], None]
    end: Callable[[], None]
    """The role `offset` is still there."""
