"""What may be read or rewritten on a decoy path, where an access being made is no evidence that it may be."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from vectbin.analysis.extents import Evidence, Extents, Reach
from vectbin.analysis.ownership import Owner, Ownership
from vectbin.analysis.ownership import _Access as Access
from vectbin.analysis.roots import Root
from vectbin.analysis.terms import BlockTerms
from vectbin.policy.model import Policy
from vectbin.program.function import Block
from vectbin.rewrite.branches.facts import Facts
from vectbin.rewrite.branches.frame import Anchors
from vectbin.rewrite.branches.region import Region


def on_every_path(region: Region, makes: Callable[[Block], Iterable[Hashable]]) -> set[Hashable]:
    """What every way through a region makes, in one block or another."""
    made = {at: set(makes(block)) for at, block in region.blocks.items()}
    everything = set().union(*made.values())
    sure = dict.fromkeys((*region.blocks, *region.aborts), everything)
    sure[region.landing] = set()
    changed = True
    while changed:
        changed = False
        for at, block in region.blocks.items():
            found = made[at] | set.intersection(*(sure[to] for to in block.successors))
            changed |= found != sure[at]
            sure[at] = found
    return sure[region.entry]


class _Ownership(Ownership):
    """Within a region, only what accompanies the region as a whole is sure to happen."""

    regions: dict[int, Region]
    _throughout: dict[int, list[Access]]

    def _always(self, block: int) -> Iterator[Access]:
        region = self.regions.get(block)
        if region is None:
            yield from super()._always(block)
            return
        if region.entry not in self._throughout:
            common = on_every_path(region, self._with_reads)
            self._throughout[region.entry] = [access for access in common if isinstance(access, Access)]
        yield from super()._always(region.entry)
        yield from self._throughout[region.entry]

    def _with_reads(self, block: Block) -> Iterator[Access]:
        steps = self.run.replay(block) if block.address in self.run.entering else ()
        for access in (access for step in steps for access in self._fixed(block, *step)):
            yield from (access, access._replace(writes=False))


class DecoyExtents(Extents):
    """A table's start is the same on a decoy path, but a range that a secret branch gave it does not hold there."""

    def __init__(
        self, facts: Facts, regions: Collection[Region], policy: Policy, anchors: Mapping[int, Anchors]
    ) -> None:
        super().__init__(facts.views, policy)
        self._facts = facts
        self._regions = {block: region for region in regions for block in region.blocks}
        self.anchors = anchors
        """By each region's entry."""
        ownership = self.ownership = _Ownership(self.ownership.run, self.ownership.declared)
        ownership.regions, ownership._throughout = self._regions, {}
        ownership.decoys = frozenset(self._regions)

    def reaches(self, terms: BlockTerms, position: int, size: int) -> Iterator[Reach]:
        for reach in super().reaches(terms, position, size):
            yield reach if self._holds(terms, position, reach) else replace(reach, evidence=Evidence.UNPROVEN)

    def owned(self, terms: BlockTerms, position: int, size: int) -> tuple[Reach | None, Owner | None]:
        reach, owner = super().owned(terms, position, size)
        return reach, owner if reach and self._holds(terms, position, reach) else None

    def kept_pointer(self, terms: BlockTerms, position: int, root: Root) -> tuple[int, int] | None:
        region = self._regions.get(terms.block.address)
        if region is None:
            return super().kept_pointer(terms, position, root)
        anchors = self.anchors[region.entry]
        found = anchors.find(root)
        return found and (found[0] - anchors.frame.stack[terms.block.operations[position].address], found[1])

    def _holds(self, terms: BlockTerms, position: int, reach: Reach) -> bool:
        if terms.block.address not in self._regions or reach.place.place:
            return True
        operation, address = terms.block.operations[position], self._facts.address
        return all(
            address(operation, use).parts == address(operation, use, True).parts for use in operation.access.memory
        )
