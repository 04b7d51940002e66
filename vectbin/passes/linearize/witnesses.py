"""Let a decoy access what the real path has accessed earlier in the region, where only a run can tell what that is.

Take `scale(n, 3); if (secret) scale(n, 2);`. Nothing proves that the second call finds the pointer and the length that
the first did. So each real access, a *witness*, notes its pages in a `Span`, and a guard compares the decoy's address
with that. No call in a region changes what is mapped, so a decoy that passes cannot fault. One that fails is turned to
the stack, which shows; sample runs see to it that no ordinary call does that.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from vectbin.analysis.domain.roots import UNKNOWN, Root
from vectbin.codegen.inst import Operand
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import reachable
from vectbin.passes.linearize import reencode
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.sample_runs import sample_runs
from vectbin.passes.linearize.schedule import Schedule


class Span(NamedTuple):
    """A run of pages, whose ends the region keeps."""

    witnesses: frozenset[int]
    initial: Operand | None = None
    """Where its ends are when the region starts, if they are those of an array that was seen before then."""


class _Use(NamedTuple):
    root: Root
    offset: int | None
    size: int
    writes: bool

    def shows(self, other: "_Use") -> bool:
        return self.root == other.root and self.writes >= other.writes

    def covers(self, other: "_Use") -> bool:
        if self.offset is None or other.offset is None:
            return False
        return self.offset <= other.offset and other.offset + other.size <= self.offset + self.size


class Witnesses:
    def __init__(self, facts: Facts, schedule: Schedule, counts: Mapping[int, int | None]) -> None:
        """`counts` has the loops that a count ends."""
        self._facts, self._schedule, self._counts = facts, schedule, counts

    def span_for(self, operation: Operation) -> Span | None:
        """None unless the decoy can be expected to pass its guard."""
        use = self._uses.get(operation.address) if self._facts.limits.searches_bounds else None
        if use is None:
            return None
        block_of, position = self._facts.function.block_of, self._schedule.position
        own = position[block_of[operation.address].address]
        real = (at for at in self._uses if block_of[at].address not in self._schedule.predicated)
        found = [at for at in real if self._uses[at].shows(use) and position[block_of[at].address] < own]
        if not found or not self._passes_in_samples(operation.address):
            return None
        # A field gets a span of its own, since it may lie far from the others.
        covering = [at for at in found if self._uses[at].covers(use)]
        if covering and self._can_bypass(covering, operation.address):
            covering += [at for at in found if self._uses[at].offset is None]
        return Span(frozenset(covering or found))

    def _can_bypass(self, witnesses: list[int], decoy: int) -> bool:
        """A vectorized loop has its first store on its own only where the array is short."""
        structure, block_of = self._facts.function.structure, self._facts.function.block_of
        blocks = {block_of[at].address for at in witnesses}
        edges = {at: targets for at, targets in structure.successors.items() if at not in blocks}
        return block_of[decoy].address in reachable([structure.entry], edges) - blocks

    def _passes_in_samples(self, at: int) -> bool:
        """One that no sample run came to, such as part of an unrolled loop, is judged by the others of its object."""
        passed = self._passed
        return passed.get(at, any(self._uses[other].shows(self._uses[at]) for other in passed if passed[other]))

    @cached_property
    def _uses(self) -> dict[int, _Use]:
        return dict(self._public_uses())

    def _public_uses(self) -> Iterator[tuple[int, _Use]]:
        facts = self._facts
        dereferenced = facts.views.tainted[0][0].machine.memory.uses.pointers
        for operation in filter(reencode.has_movable_operand, self._schedule.region.operations()):
            at, use = operation.address, operation.access.memory[0]
            parts = facts.likely_targets(operation, use)
            parts = [part for part in parts if len(parts) == 1 or dereferenced.get(part[0], True)]
            if len(parts) == 1 and facts.leaks.isdisjoint([(at, "load"), (at, "store")]):
                root, offsets = parts[0]
                if not root.is_local and root != UNKNOWN:
                    yield at, _Use(root, offsets.low if offsets.exact else None, use.size, use.writes)

    @cached_property
    def _passed(self) -> dict[int, bool]:
        """For each decoy that a sample run came to, whether the real path had always accessed its bytes by then."""
        model, passed = self._facts.views.tainted[0][0], dict[int, bool]()
        for accesses in sample_runs(model, self._schedule, self._counts):
            seen: dict[tuple[Root, bool], set[int]] = defaultdict(set)
            for at, address, is_decoy in (access for access in accesses if access.at in self._uses):
                use, targets = self._uses[at], model.machine.memory.targets(address)
                starts = [offsets.low for root, offsets in targets if root == use.root and offsets.exact]
                touched = range(starts[0], starts[0] + use.size) if len(starts) == len(address.parts) == 1 else ()
                if is_decoy:
                    is_seen = bool(touched) and seen[use.root, use.writes].issuperset(touched)
                    passed[at] = is_seen and passed.get(at, True)
                elif self._facts.function.block_of[at].address not in self._schedule.predicated:
                    for writes in {False, use.writes}:
                        seen[use.root, writes].update(touched)
        return passed
