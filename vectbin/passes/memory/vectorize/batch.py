"""Some sums that one vector of indices answers. Each instruction set has its own way to fill the lanes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.outcomes import Swept
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.xor_forms import Form
from vectbin.results.model import Layout

BY_AES = "computed by AES-NI (or swept, on a CPU without it) in place of"
BY_GFNI = "computed by AES-NI or GFNI (or swept, on a CPU without AES-NI) in place of"


class Method(NamedTuple):
    """How an element is found, for the report."""

    strategy: str
    words: str
    """They lead up to the table."""
    sharing: int
    """How many elements are found at once."""
    copied: bool

    def outcome(self, lookup: Lookup, is_compared: bool = False) -> Swept:
        is_computed, is_unproven = self.strategy == "computed", lookup.reach.evidence is Readability.UNPROVEN
        table = "the table in place" + ", masked if it spans two pages" * is_unproven
        if self.copied:
            condition = (
                "it holds what it was found to and nothing else runs" if is_compared else "the pointer leads there"
            )
            otherwise = f" if {condition}, else {'a sweep of ' * is_computed}{table}"
            table = "a packed copy of " * (not is_computed) + "the table" + otherwise * (not lookup.is_constant)
        shared = f", {'at once' if is_computed else 'one sweep'} for {self.sharing} lookups" * (self.sharing > 1)
        layout: Layout = "packed copy" if self.copied else "in place"
        return Swept(lookup.reach, lookup.size, f"{self.words} {table}{shared}", self.strategy, layout)


class SumBatch(ABC):
    indices: list[Form]
    """The dwords of the vector."""
    cares: list[int]
    """The bits of each that matter."""

    def __init__(self, step: TreeStep, sums: Sequence[XorSum]) -> None:
        """It runs before `step`."""
        self.step, self.sums = step, sorted(sums, key=lambda each: -each.padded)
        self.level = max(member.level for each in sums for member in each.members)

    @classmethod
    def of(cls, step: TreeStep, sums: Sequence[XorSum]) -> "SumBatch":
        return cls(step, sums)

    def answer(self, supply: Supply, totals: Mapping[XorSum, Form]) -> None:
        """Give each leader its sum, which is a form of vectors, and the other members zero."""
        for vector in xor_forms.owners(*totals.values()):
            vector.at(128)  # a deferred sweep must read its table here
            supply.order.append(vector)
        for each, total in totals.items():
            for dword in range(each.leader.candidate.dwords):
                supply.known |= {(member, dword): {} for member in each.members}
                supply.known[each.leader, dword] = xor_forms.shifted(total, -32 * dword, 32)

    @staticmethod
    @abstractmethod
    def lanes_for(each: XorSum) -> int:
        """Of the 16 that a batch has."""

    @abstractmethod
    def run(self, supply: Supply, index: Vector) -> None:
        """Make the elements known."""

    @abstractmethod
    def methods(self) -> Iterator[tuple[Element, Method]]: ...
