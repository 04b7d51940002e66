"""What a run found and did. Every address is one of the input file."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["load", "store", "branch", "division", "call", "unanalysed"]
"""`call` hands a secret to code that was not analysed; `unanalysed` is such code itself."""

Status = Literal["hardened", "remaining"]
Evidence = Literal["owned", "readable", "unproven"]
Layout = Literal["in place", "packed copy", "dummy slots"]
Bound = Literal["public", "proven", "declared", "learned"]
"""What ends a loop or a recursion once no secret does. `public` is an exit of its own that no secret controls."""


@dataclass(frozen=True)
class Step:
    """One instruction on the way from a secret to a site."""

    function: str
    address: int
    instruction: str


@dataclass(frozen=True)
class Extent:
    """The bytes that a secret address can reach."""

    base: str
    """The public part of the address, in words."""
    size: int
    stride: int
    element: int
    evidence: Evidence


@dataclass(frozen=True)
class Site:
    kind: Kind
    function: str
    address: int
    instruction: str
    status: Status
    secret: str
    """The secret that reaches the site, in `--secret` syntax where it has one."""
    path: tuple[Step, ...] = ()
    extent: Extent | None = None
    method: str | None = None
    """How the site was hardened; in a scan, how it would be. None if it cannot be."""
    reason: str | None = None
    """Why it remains."""
    remedy: str | None = None
    """What the user can do about it, such as a policy line."""
    strategy: str | None = None
    """For a load or store with a `method`: the kind of sweep."""
    layout: Layout | None = None
    """And where the swept bytes are."""
    bound: Bound | None = None
    """For a branch with a `method` that ends a loop or a recursion."""


@dataclass(frozen=True)
class Assumption:
    """A guess on which the result rests."""

    rule: str
    """One sentence, the same for every use of the rule."""
    function: str
    detail: str = ""


@dataclass(frozen=True)
class Escape:
    """A secret that an entry point leaves in its caller's memory."""

    function: str
    secret: str
    """Those bytes in `--secret` syntax."""


@dataclass(frozen=True)
class Report:
    command: Literal["scan", "harden"]
    input: str
    output: str | None
    entry_points: tuple[str, ...]
    functions_analysed: int
    exports_not_analysed: tuple[str, ...]
    sites: tuple[Site, ...]
    assumptions: tuple[Assumption, ...]
    escapes: tuple[Escape, ...]
    needs_avx512: bool = False
    """Whether the output stops at load on a CPU without it. False in a scan."""

    @property
    def hardened(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.status == "hardened")

    @property
    def remaining(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.status == "remaining")

    @property
    def exit_status(self) -> int:
        return 1 if self.remaining else 0
