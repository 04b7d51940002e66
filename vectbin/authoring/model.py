"""The result of carrying a policy over."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Review:
    """An entry that a person should check."""

    where: str
    """`FILE:LINE` in the old policy."""
    entry: str
    carried: tuple[str, ...]
    """What stands for it in the new policy. Empty if it was left out."""
    why: str


@dataclass(frozen=True)
class CarriedPolicy:
    text: str
    reviews: tuple[Review, ...]

    @property
    def exit_status(self) -> int:
        return 1 if self.reviews else 0
