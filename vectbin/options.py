"""How to harden, as opposed to what is secret."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from vectbin.errors import InputError
from vectbin.support.arguments import strings
from vectbin.support.cpu import TargetName

Strategy = Literal["auto", "packed", "gather"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
Adaptivity = Literal["auto", "always", "never"]
ADAPTIVITIES: tuple[Adaptivity, ...] = get_args(Adaptivity)
TARGETS: tuple[TargetName, ...] = get_args(TargetName)
"""The best first."""
DEFAULT_TARGETS: tuple[TargetName, ...] = ("avx512", "avx2")
DOIT_REVISIONS = (2022, 2026)


@dataclass(frozen=True)
class Channels:
    """The instruction-level channels to close."""

    doit: int | None = None
    """The revision of the list, if secrets must stay out of the instructions that it lacks."""
    silent_stores: bool = False
    comp_simp: bool = False

    @classmethod
    def of(cls, doit: bool, doit_revision: int | None, silent_stores: bool, comp_simp: bool) -> "Channels":
        if doit_revision is not None and not doit:
            raise InputError("--doit-revision has no effect without --doit")
        if doit_revision not in (None, *DOIT_REVISIONS):
            known = ", ".join(map(str, DOIT_REVISIONS))
            raise InputError(f"unknown DOIT revision {doit_revision!r}; choose from {known}")
        return cls(doit_revision or DOIT_REVISIONS[-1] if doit else None, silent_stores, comp_simp)

    def __bool__(self) -> bool:
        return self != Channels()


def ordered_targets(names: Iterable[str]) -> tuple[TargetName, ...]:
    wanted = strings("targets", names)
    for name in wanted or [""]:
        if name not in TARGETS:
            raise InputError(f"unknown target '{name}'; choose from {', '.join(TARGETS)}")
    return tuple(target for target in TARGETS if target in wanted)


@dataclass(frozen=True)
class Options:
    strategy: Strategy = "auto"
    batch: bool = True
    """Whether independent accesses to one object may share a sweep."""
    targets: tuple[TargetName, ...] = DEFAULT_TARGETS
    """The best first."""
    channels: Channels = field(default_factory=Channels)
    adaptive: Adaptivity = "never"
    """Which entry points get adaptive clones. Their schedule keeps a trace of the secret, so they must be asked for."""

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise InputError(f"unknown strategy '{self.strategy}'; choose from {', '.join(STRATEGIES)}")
        if self.adaptive not in ADAPTIVITIES:
            raise InputError(f"unknown value '{self.adaptive}' for adaptive; choose from {', '.join(ADAPTIVITIES)}")
