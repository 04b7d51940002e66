"""What the caller of a clone has proven about the objects that it passes, on decoy paths too."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain.roots import Root
from vectbin.ir.registers import ARGUMENTS

_FIRST_NUMBER = 2
"""Those below are a function's own copies."""


class Grant(NamedTuple):
    readable: Sequence[tuple[int, int]]
    """Either all that the contract may read, or nothing."""
    writable: Sequence[tuple[int, int]]
    """All that it may write."""
    owner: Owner
    """Of the latter: the function, or anyone."""


Grants = Mapping[Root, Grant]


def number_of(grants: Grants) -> int:
    """It tells a function's clones apart, whatever order they are made in."""
    digits = ((root, bool(x.readable) + 2 * (x.owner is Owner.ANYONE)) for root, x in grants.items())
    return _FIRST_NUMBER + sum(digit << 2 * ARGUMENTS.index(root.key) for root, digit in digits)
