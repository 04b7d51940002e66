"""What forms are made of, and the moments at which code can be added."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vectbin.analysis.domain.roots import Root
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Operation
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.candidates import Candidate
from vectbin.passes.memory.vectorize.xor_forms import Dword, Form

Slot = tuple[Root, int]
"""A byte of the function's own stack."""


class Recipe(NamedTuple):
    """A vector instruction that makes a dword from two others."""

    mnemonic: str
    left: Form
    right: Form


@dataclass(eq=False)
class Word:
    """A value that is not a form of earlier ones."""

    width: int
    since: int
    """The time of the first step before which it can be had."""
    level: int = 0
    """The longest chain of lookups that it depends on."""
    entered: int | Slot | None = None
    """The register or stack slot that holds it when its tree starts."""
    recipe: Recipe | None = None

    @property
    def form(self) -> Form:
        return xor_forms.whole(self, self.width)


@dataclass(eq=False, kw_only=True)
class Element(Word):
    """What a lookup finds."""

    candidate: Candidate
    step: "TreeStep"
    index: Form


@dataclass(eq=False)
class TreeStep:
    """The moment before an instruction."""

    block: Block
    position: int
    previous: "TreeStep | None"
    time: int
    live: int
    registers: dict[int, Form] = field(repr=False)
    loaded: Word | None = None
    """What the instruction reads from memory, if that is a new word."""
    removable: bool = False
    """Whether the instruction may go if nothing needs the registers that it writes."""

    @property
    def operation(self) -> Operation:
        return self.block.operations[self.position]

    @property
    def leaves(self) -> bool:
        """Whether the instruction may go to other code."""
        return self.block.ending is not Ending.LOCAL and self.position == len(self.block.operations) - 1

    def backwards(self) -> Iterator["TreeStep"]:
        step: TreeStep | None = self
        while step:
            yield step
            step = step.previous


def level_of(*parts: Form) -> int:
    return max((word.level for word in xor_forms.owners(*parts)), default=0)


def elements_of(*parts: Form) -> list[Element]:
    return [word for word in xor_forms.owners(*parts) if isinstance(word, Element)]


def is_computed(word: Word) -> bool:
    """Whether it comes from vector code."""
    return isinstance(word, Element) or word.recipe is not None


def unit_ones(unit: Dword) -> int:
    word, number = unit
    return word.candidate.ones >> 32 * number & xor_forms.DWORD if isinstance(word, Element) else xor_forms.DWORD
