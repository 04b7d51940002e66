"""What the caller of a clone has proven about the objects that it passes, on decoy paths too."""

from collections.abc import Mapping
from typing import NamedTuple

from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain.roots import Root


class Grant(NamedTuple):
    readable: tuple[tuple[int, int], ...]
    """Either all that the contract may read, or nothing."""
    writable: tuple[tuple[int, int], ...]
    """All that it may write."""
    owner: Owner
    """Of the latter: the function, or anyone."""


Grants = Mapping[Root, Grant]
