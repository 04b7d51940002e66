"""All that a call of a function does to its caller's state, for any arguments."""

from dataclasses import dataclass
from typing import NamedTuple


class ArgumentBytes(NamedTuple):
    """Offsets from the pointer in an argument register."""

    register: int
    start: int
    stop: int
    writes: bool


@dataclass(frozen=True)
class Contract:
    may: tuple[ArgumentBytes, ...]
    """Outside its own frame it writes no other bytes. It may read others, at addresses that have no bound."""
    must: tuple[ArgumentBytes, ...]
    """What it accesses on every path that returns."""
    changes: int
    """The locations that its instructions may write, and the flags."""
    names: int
    """Those that they read or leave a result in. None is wider than 256 bits."""
    reads: int
    """The locations whose values on entry it needs."""
    keeps: int
    """Those whose values on entry may still be there when it returns."""
    stack: int
    """The bytes of stack that every such path takes, with the return address."""
    interposable: frozenset[int]
    """It holds only while no other module replaces these functions."""
    is_small: bool
    """Whether it is cheaper to inline than to call."""
