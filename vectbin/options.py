"""How to harden, as opposed to what is secret."""

from dataclasses import dataclass
from typing import Literal, get_args

from vectbin.errors import InputError

Strategy = Literal["auto", "packed", "gather"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)


@dataclass(frozen=True)
class Options:
    strategy: Strategy = "auto"
    batch: bool = True
    """Whether independent accesses to one object may share a sweep."""

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise InputError(f"unknown strategy '{self.strategy}'; choose from {', '.join(STRATEGIES)}")
