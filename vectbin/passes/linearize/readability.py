"""What may be read or rewritten on a decoy path, where an access being made is no evidence that it may be."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from vectbin.analysis.bounds.extents import Extents, Reach, Readability
from vectbin.analysis.bounds.ownership import FixedAccess, Owner, Ownership, covered_until
from vectbin.analysis.bounds.terms import BlockTerms
from vectbin.analysis.domain.roots import UNKNOWN, Kind, Root, is_in_locale
from vectbin.analysis.domain.state import State
from vectbin.ir.effects import MemoryUse
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.frame import Anchors
from vectbin.passes.linearize.grants import Grants
from vectbin.passes.linearize.plan import RegionPlan
from vectbin.passes.linearize.region import Region
from vectbin.policy.model import Policy
from vectbin.support.graphs import settle

T = TypeVar("T", bound=Hashable)


def on_every_path(region: Region, makes: Callable[[Block], Iterable[T]]) -> set[T]:
    """What every way through a region makes, in one block or another."""
    made = {at: set(makes(block)) for at, block in region.blocks.items()}
    everything = set[T]().union(*made.values())
    sure = dict.fromkeys((*region.blocks, *region.aborts), everything)
    sure[region.landing] = set()
    settle(
        sure,
        region.blocks,
        lambda at: made[at] | set.intersection(*map(sure.__getitem__, region.blocks[at].successors)),
    )
    return sure[region.entry]


class _Ownership(Ownership):
    """Within a region, only what accompanies the region as a whole is sure to happen."""

    def __init__(self, plain: Ownership, regions: Mapping[int, Region], grants: Grants) -> None:
        super().__init__(plain.views, plain.declared)
        self._regions, self._grants = regions, grants
        self._throughout: dict[int, list[FixedAccess]] = {}

    def owner(self, block: int, state: State, root: Root, start: int, stop: int, quick: bool = False) -> Owner | None:
        if (grant := self._grants.get(root)) and covered_until(grant.writable, start) >= stop:
            return grant.owner
        return super().owner(block, state, root, start, stop, quick)

    def always(self, block: int, root: Root) -> Iterator[FixedAccess]:
        region = self._regions.get(block)
        yield from super().always(region.entry if region else block, root)
        if region is not None:
            if region.entry not in self._throughout:
                self._throughout[region.entry] = list(on_every_path(region, self._with_reads))
            yield from (access for access in self._throughout[region.entry] if access.root == root)

    def sure_stores(self, block: int, root: Root) -> Iterator[tuple[int, int]]:
        region = self._regions.get(block)
        yield from super().sure_stores(region.entry if region else block, root)
        if region and on_every_path(region, lambda other: [True] if self.stores(other.address, root) else []):
            spans = [span for at in region.blocks for span in self.stores(at, root)]
            yield min(low for low, _ in spans), max(high for _, high in spans)

    def _with_reads(self, block: Block) -> Iterator[FixedAccess]:
        for access in self.accesses(block.address):
            yield from (access, access._replace(writes=False))


class DecoyExtents(Extents):
    """A table's start is the same on a decoy path, but a range that a secret branch gave it does not hold there."""

    def __init__(
        self, facts: Facts, plans: Collection[RegionPlan], policy: Policy, live: Mapping[int, int], grants: Grants
    ) -> None:
        """`grants` are those of a clone's caller."""
        super().__init__(facts.views, policy, facts.limits)
        self._facts, self.run_time, self._grants = facts, facts.run_time, grants
        self._regions = {block: plan.region for plan in plans for block in plan.region.blocks}
        self.anchors = {x.region.entry: Anchors(facts, x.region, x.frame, live[x.region.start]) for x in plans}
        """By each region's entry."""
        self.ownership = _Ownership(self.ownership, self._regions, grants)
        self.ownership.decoys = frozenset(self._regions)

    def drop_anchors(self) -> None:
        """Each target's code takes its own."""
        for anchors in self.anchors.values():
            anchors.taken.clear()

    def readable(self, block: int, root: Root, low: int, high: int) -> Readability | None:
        if (grant := self._grants.get(root)) and covered_until((*grant.readable, *grant.writable), low) >= high:
            return Readability.READABLE
        return super().readable(block, root, low, high)

    def reaches(self, terms: BlockTerms, position: int, size: int) -> Iterator[Reach]:
        for reach in super().reaches(terms, position, size):
            yield reach if self._holds(terms, position, reach) else replace(reach, evidence=Readability.UNPROVEN)

    def owned(self, terms: BlockTerms, position: int, size: int) -> tuple[Reach | None, Owner | None]:
        reach, owner = super().owned(terms, position, size)
        return reach, owner if reach and self._holds(terms, position, reach) else None

    def stored_among(self, terms: BlockTerms, position: int, reach: Reach, size: int) -> range | None:
        if terms.block.address not in self._regions:
            return super().stored_among(terms, position, reach, size)
        if not reach.is_placed or reach.place.place is None:
            return None
        root, start = reach.place.place
        near = self.ownership.stored_near(terms.block.address, root, start, start + reach.span + size)
        return near and range(near.start - start, near.stop - start)

    def is_writable(self, terms: BlockTerms, position: int, reach: Reach, size: int) -> bool:
        region = self._regions.get(terms.block.address)
        if region is None:
            return super().is_writable(terms, position, reach, size)
        # A variable of the file that is never protected in part, and that every real path stores to
        root, start = reach.place.place or (UNKNOWN, 0)
        is_own = reach.is_placed and root.kind in (Kind.IMAGE, Kind.FIXED)
        is_own = is_own and self.image.stays_writable(root.key + start, root.key + start + reach.span + size)
        return is_own and root in on_every_path(region, self._stored_to)

    def _stored_to(self, block: Block) -> Iterator[Root]:
        real = (op for op in block.operations if op.address in self._facts.real_states)
        uses = ((op, use) for op in real for use in op.access.memory if use.writes and use.certain)
        parts = (self._facts.address(operation, use, real=True).parts for operation, use in uses)
        return (found[0][0] for found in parts if len(found) == 1)

    def kept_pointer(self, terms: BlockTerms, position: int, root: Root) -> tuple[int, int] | None:
        region = self._regions.get(terms.block.address)
        if region is None:
            return super().kept_pointer(terms, position, root)
        anchors = self.anchors[region.entry]
        found = anchors.find(root)
        return found and (found[0] - anchors.frame.stack[terms.block.operations[position].address], found[1])

    def reads_declared(self, operation: Operation) -> bool:
        def is_declared(use: MemoryUse) -> bool:
            root, start = self._facts.address(operation, use).place or (UNKNOWN, 0)
            spans = self.ownership.declared_spans(root) if root.kind is Kind.INPUT else []
            return not use.writes and use.size > 0 and covered_until(spans, start) >= start + use.size

        return operation.address in self._facts.decoy_states and all(map(is_declared, operation.access.memory))

    def _holds(self, terms: BlockTerms, position: int, reach: Reach) -> bool:
        if terms.block.address not in self._regions or reach.place.place or is_in_locale(reach.place.parts):
            return True
        operation, address = terms.block.operations[position], self._facts.address
        return all(
            address(operation, use).parts == address(operation, use, True).parts for use in operation.access.memory
        )
