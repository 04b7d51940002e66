"""What became of a site."""

from dataclasses import dataclass, replace

from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.bounds.run_time.extent import in_words
from vectbin.analysis.interp.transfer import Channel
from vectbin.codegen.reasons import Refusal
from vectbin.results.model import Bound, Layout

Leak = tuple[int, Channel]
SiteKey = tuple[int, int, Channel]
"""A function, an address and a channel."""
Assumed = tuple[str, str]
"""A rule of `results/assumptions.py`, and the detail of this use of it."""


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
    assumed: tuple[Assumed, ...] = ()
    """Those that do not follow from the reach and the owner."""
    in_words: tuple[str, str] | None = None
    """The start and the length of an extent that is computed at run time."""
    is_declared: bool = False
    """Whether that extent is an array of the policy's."""

    def assuming(self, rule: str) -> "Swept":
        return replace(self, assumed=(*self.assumed, (rule, "")))

    @classmethod
    def of(
        cls,
        reach: Reach,
        size: int,
        method: str,
        strategy: str,
        layout: Layout,
        sharing: int = 1,
        sites: str = "lookups",
    ) -> "Swept":
        """The method is completed with how many `sites` are `sharing` the sweep, and with its guard."""
        method += ", as far as each iteration can reach" * bool(reach.growth)
        method += f", one sweep for {sharing} {sites}" * (sharing > 1) + ", behind a range guard" * bool(reach.guard)
        words = (in_words(x.start), in_words(x.span + size)) if (x := reach.run_time) else None
        return cls(reach, size, method, strategy, layout, in_words=words, is_declared=bool(x and x.is_declared))


@dataclass(frozen=True)
class Replaced:
    """A branch, a division or a call."""

    method: str
    assumed: tuple[Assumed, ...] = ()
    bound: Bound | None = None
    residue: Refusal | None = None
    """Why the site counts as remaining all the same."""


Outcome = Swept | Replaced | Refusal
