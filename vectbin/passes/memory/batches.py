"""Group a block's lookups, so that all whose indices are already determined share one sweep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vectbin.analysis.bounds.terms import BlockTerms
from vectbin.codegen import locations
from vectbin.codegen.inst import Operand
from vectbin.passes.memory import planes
from vectbin.passes.memory.lookup import BitField, Lookup

LANES = 16
_LOOKAHEAD = 96
"""The later lookups that may join a batch. An unrolled cipher has a thousand in one block."""


@dataclass(frozen=True)
class Member:
    lookup: Lookup
    source: tuple[BitField, Operand] | None
    """None if the offset comes from the instruction's own address."""


@dataclass
class Batch:
    """It is swept just before its first member."""

    members: list[Member]

    @property
    def first(self) -> Lookup:
        return self.members[0].lookup

    @property
    def lookups(self) -> list[Lookup]:
        return [member.lookup for member in self.members]

    @property
    def piece(self) -> int:
        """The bytes that one lane fetches. Only single bytes are sure not to straddle two dwords."""
        return 4 if self.first.is_constant or self.first.is_dword_aligned else 1

    def lanes_of(self, lookup: Lookup) -> int:
        """A power of two, so that each element is aligned in the result."""
        return 1 << (-(-lookup.size // self.piece) - 1).bit_length()

    def by_lane(self) -> list[Member]:
        return sorted(self.members, key=lambda member: -self.lanes_of(member.lookup))


def group(terms: BlockTerms, lookups: Sequence[Lookup], live: Callable[[int], int], limit: int) -> list[Batch]:
    """`limit` is how many batches may wait for their later members at one time; with 0 nothing is batched."""
    batches: list[Batch] = []
    waiting = list(lookups)
    while waiting:
        first = waiting.pop(0)
        found = sources(terms, first, first.position, live(first.position))
        batch = Batch([Member(first, found[-1] if found else None)])
        unfinished = sum(other.members[-1].lookup.position > first.position for other in batches)
        if found and unfinished < limit:
            _fill(terms, batch, waiting, live(first.position))
        if found and len(batch.members) == 1:
            batch.members = [Member(first, found[0])]  # the index as it stands needs the least work
        batches.append(batch)
    return batches


def _fill(terms: BlockTerms, batch: Batch, waiting: list[Lookup], live: int) -> None:
    """Move into the batch each waiting lookup that can join it."""
    for lookup in waiting[:_LOOKAHEAD]:
        lanes = sum(batch.lanes_of(member.lookup) for member in batch.members)
        if lanes == LANES:
            return
        if lanes + batch.lanes_of(lookup) <= LANES and _same_sweep(terms, batch, lookup):
            found = sources(terms, lookup, batch.first.position, live)
            if found and word_count([*batch.members, Member(lookup, found[-1])]) <= LANES:
                batch.members.append(Member(lookup, found[-1]))
                waiting.remove(lookup)


def sources(terms: BlockTerms, lookup: Lookup, position: int, live: int) -> list[tuple[BitField, Operand]]:
    held = ((field, locations.find(terms, field.word, position, live)) for field in lookup.fields())
    return [(field, location) for field, location in held if location is not None]


def word_count(members: list[Member]) -> int:
    """An upper bound on the dwords that the members' words take up."""
    words = {(member.source[0].high, member.source[1]) for member in members if member.source}
    return sum(1 + high for high, _ in words)


def _same_sweep(terms: BlockTerms, batch: Batch, lookup: Lookup) -> bool:
    first = batch.first
    if first.numbering is None or lookup.numbering is None or first.reach.evidence is not lookup.reach.evidence:
        return False
    if first.is_constant:
        if first.numbering.count != lookup.numbering.count:
            return False
        shared = [plane for other in batch.lookups for plane in other.planes]
        apart = planes.lines_for(shared) + planes.lines_for(lookup.planes)
        return planes.lines_for([*shared, *lookup.planes]) < apart
    same = (first.reach.start, first.reach.span, first.size) == (lookup.reach.start, lookup.reach.span, lookup.size)
    aligned = first.is_dword_aligned == lookup.is_dword_aligned
    return same and aligned and terms.is_untouched(first.position, lookup.position, first.reach.place)
