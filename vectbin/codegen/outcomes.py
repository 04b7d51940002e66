"""What became of a site."""

from dataclasses import dataclass

from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.interp.transfer import Channel
from vectbin.codegen.reasons import Refusal
from vectbin.results.model import Bound, Layout

Leak = tuple[int, Channel]
Guess = tuple[str, str]
"""A rule of `analysis/rules.py`, and the detail of this use of it."""


@dataclass(frozen=True)
class Swept:
    """A load or store at a secret address."""

    reach: Reach
    size: int
    method: str
    strategy: str
    layout: Layout
    owner: Owner | None = None
    """For a store."""
    guesses: tuple[Guess, ...] = ()
    """Those that do not follow from the reach and the owner."""


@dataclass(frozen=True)
class Replaced:
    """A branch, a division or a call."""

    method: str
    guesses: tuple[Guess, ...] = ()
    bound: Bound | None = None
    residue: Refusal | None = None
    """Why the site counts as remaining all the same."""


Outcome = Swept | Replaced | Refusal
