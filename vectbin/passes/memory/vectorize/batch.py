"""Some sums that one vector of indices answers. Each instruction set has its own way to fill the lanes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.xor_forms import Form


class Method(NamedTuple):
    """How an element is found, for the report."""

    strategy: str
    words: str
    """They lead up to the table."""
    sharing: int
    """How many elements are found at once."""
    copied: bool


class SumBatch(ABC):
    indices: list[Form]
    """The dwords of the vector."""
    cares: list[int]
    """The bits of each that matter."""

    def __init__(self, step: TreeStep, sums: Sequence[XorSum]) -> None:
        """It runs before `step`."""
        self.step, self.sums = step, sorted(sums, key=lambda each: -each.padded)
        self.level = max(member.level for each in sums for member in each.members)

    @staticmethod
    @abstractmethod
    def lanes_for(each: XorSum) -> int:
        """Of the 16 that a batch has."""

    @abstractmethod
    def run(self, supply: Supply, index: Vector) -> None:
        """Make the elements known."""

    @abstractmethod
    def methods(self) -> Iterator[tuple[Element, Method]]: ...
