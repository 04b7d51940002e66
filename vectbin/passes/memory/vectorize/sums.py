"""Find the lookups whose elements the program only ever uses XORed together.

The last of them is then given their sum, and the others zero. Every value that matters stays the same, and scalar
code takes one word from the vector where it took several.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from vectbin.passes.memory.batches import LANES
from vectbin.passes.memory.vectorize import words, xor_forms
from vectbin.passes.memory.vectorize.flow import Tree
from vectbin.passes.memory.vectorize.words import Element
from vectbin.passes.memory.vectorize.xor_forms import Dword

_Use = tuple[int, int, int, int]
"""The number of a use; and the element's dword, rotation and mask there."""


@dataclass(eq=False)
class XorSum:
    members: list[Element]
    """In the program's order."""
    rotations: list[int]
    """To the left, for each member."""
    used: list[int]
    """The bits of each member that matter."""

    @property
    def leader(self) -> Element:
        return self.members[-1]

    @property
    def padded(self) -> int:
        return 1 << (len(self.members) - 1).bit_length()

    def ones(self, number: int) -> int:
        parts = zip(self.members, self.rotations, strict=True)
        return xor_forms.union(xor_forms.spread(words.unit_ones((member, number)), left) for member, left in parts)


def find_sums(tree: Tree) -> list[XorSum]:
    uses: dict[Element, list[_Use]] = {element: [] for element in tree.elements}
    for number, form in enumerate(tree.uses):
        for ((word, dword), left), mask in form.items():
            if isinstance(word, Element):
                uses[word].append((number, dword, left, mask))
    turns = {element: _turn(element, found) for element, found in uses.items()}
    alike: dict[object, list[Element]] = defaultdict(list)
    for element, found in uses.items():
        pattern = frozenset((number, dword, (left - turns[element]) % 32, mask) for number, dword, left, mask in found)
        alike[(element.step.block, element.width, pattern) if found and element.candidate.target else element].append(
            element
        )

    def made_of(members: list[Element]) -> XorSum:
        rotations = [(turns[member] - turns[members[-1]]) % 32 for member in members]
        return XorSum(members, rotations, [_used(uses[member]) for member in members])

    sums = [made_of(part) for members in alike.values() for part in _sweepable(members)]
    while spoiled := _spoiled(tree, sums):
        sums = [*(s for s in sums if s not in spoiled), *(made_of([m]) for s in spoiled for m in s.members)]
    return sums


def _turn(element: Element, uses: list[_Use]) -> int:
    """The rotation that the element's pattern of uses is relative to. Only a dword can be rotated in its lane."""
    return min(uses, key=lambda use: (use[0], use[3]))[2] if uses and element.width == 32 else 0


def _used(uses: list[_Use]) -> int:
    turned = (
        (dword, xor_forms.spread((mask | mask >> 32) & xor_forms.DWORD, -left % 32)) for _, dword, left, mask in uses
    )
    return xor_forms.union(bits & xor_forms.DWORD << 32 * dword for dword, bits in turned)


def _sweepable(members: list[Element]) -> Iterator[list[Element]]:
    """Parts that fit in a vector, and whose tables can all be read where the last one is."""
    most = LANES // members[0].candidate.dwords
    while members:
        position = members[-1].step.position
        part = [member for member in members if member.candidate.fits_at(position)][-most:]
        members = [member for member in members if member not in part]
        yield part


def _spoiled(tree: Tree, sums: list[XorSum]) -> dict[XorSum, None]:
    """Sums that would bring set bits together in an OR or an addition that is taken for a XOR."""
    sum_of = {member: each for each in sums for member in each.members}

    def ones(unit: Dword) -> int:
        word, number = unit
        if not isinstance(word, Element):
            return xor_forms.DWORD
        return sum_of[word].ones(number) & xor_forms.DWORD if sum_of[word].leader is word else 0

    clashes = (pair for pair in tree.disjoint if xor_forms.ones(pair[0], ones) & xor_forms.ones(pair[1], ones))
    return {sum_of[word]: None for pair in clashes for word in words.elements_of(*pair) if sum_of[word].members[1:]}
