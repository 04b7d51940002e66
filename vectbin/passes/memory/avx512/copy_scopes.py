"""Choose the stretches of a function in which objects live in dummy-slot copies.

Only VeCT's strategies make copies: `probe` has seen the masks of their stores on both Intel's and AMD's CPUs.

A *copy scope* is the outermost loop that allows it, or else a run of stores in one block. Another access in it uses the
copy if its secret address is within the object, or if it is one public element that turns out to lie there. Before any
other public access that falls in the object, the copy is written back. All else ends the scope: a call, a push, an
atomic or string instruction, a fixed stack slot within the object, or a secret address that may alias.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import gcd

from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.loop_footprint import normalised
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import GLOBALS
from vectbin.codegen import operands
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir.function import Ending
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RED_ZONE
from vectbin.ir.structure import Loop
from vectbin.ir.x86 import LINE
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.aliases import Accessed, Aliases, Relation
from vectbin.passes.memory.avx512.padded_copy import MAX_OBJECT, CopyView, PaddedCopy
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.sites import StoreSite

MAX_STACK = 5 * 1024
"""What all the copies of a scope may take."""

Described = tuple[BlockContext, StoreSite | Lookup]


@dataclass(eq=False)
class CopyScope:
    operations: Sequence[Operation]
    blocks: frozenset[int]
    """Those of a loop, or none for a run within one block."""
    copies: list[PaddedCopy] = field(default_factory=list)
    views: dict[int, CopyView] = field(default_factory=dict)
    """By the address of each site that uses a copy."""
    owners: dict[int, Owner] = field(default_factory=dict)
    checked: dict[Operation, list[PaddedCopy]] = field(default_factory=dict)
    """Public accesses before which a copy is written back, if they turn out to fall in its object."""
    redirected: dict[Operation, PaddedCopy] = field(default_factory=dict)
    """Public accesses that go to the copy instead."""

    @property
    def lowered(self) -> int:
        return RED_ZONE + sum(copy.room for copy in self.copies)


class ScopePlanner:
    def __init__(self, rewritten: Rewritten, sites: Mapping[int, Described], aliases: Aliases) -> None:
        self.rewritten, self.sites, self.aliases = rewritten, sites, aliases
        self.function = rewritten.function

    def scopes(self) -> list[CopyScope]:
        """The outermost loops that allow it, and runs of the stores that are left."""
        found = list(self._in_loops(self.function.structure.order))
        looped = {block for scope in found for block in scope.blocks}
        blocks = {
            self.function.block_of[at].address for at, (_, site) in self.sites.items() if isinstance(site, StoreSite)
        }
        for block in sorted(blocks - looped):
            found += self._in_runs(self.function.blocks[block].operations) if self._is_ordinary(block) else ()
        return found

    def _is_ordinary(self, block: int) -> bool:
        """Not under a secret branch, and not taken by a pass that keeps values in registers between blocks."""
        rewritten = self.rewritten
        addresses = (operation.address for operation in self.function.blocks[block].operations)
        taken = any(at in rewritten.before or at in rewritten.instead for at in addresses)
        return not taken and block not in rewritten.predicated and block not in rewritten.regions

    def _in_loops(self, items: Sequence[int | Loop]) -> Iterator[CopyScope]:
        for loop in (item for item in items if isinstance(item, Loop)):
            blocks = [self.function.blocks[address] for address in sorted(loop.blocks)]
            scope = CopyScope([operation for block in blocks for operation in block.operations], loop.blocks)
            if all(block.ending is Ending.LOCAL and self._is_ordinary(block.address) for block in blocks):
                self._furnish(scope)
            yield from [scope] if scope.copies else self._in_loops(loop.body)

    def _in_runs(self, operations: Sequence[Operation]) -> Iterator[CopyScope]:
        """Each ends in a store, so that no stub reads a stale stack slot on behalf of a later instruction."""
        waiting = self._stores(operations)
        while waiting:
            first = waiting.pop(0)
            span = first.reach.place, first.extent
            others = (n for n in range(first.position, len(operations)) if operations[n].address not in self.sites)
            stop = next((n for n in others if self.aliases.relation(operations[n], span) is Relation.BLOCKING), None)
            for last in reversed([first, *(store for store in waiting if stop is None or store.position < stop)]):
                scope = CopyScope(operations[first.position : last.position + 1], frozenset())
                self._furnish(scope)
                if all(store.operation.address in scope.views for store in (first, last)):
                    waiting = [store for store in waiting if store.position > last.position]
                    yield scope
                    break

    def _stores(self, operations: Sequence[Operation]) -> list[StoreSite]:
        sites = (self.sites[operation.address][1] for operation in operations if operation.address in self.sites)
        return [site for site in sites if isinstance(site, StoreSite)]

    def _furnish(self, scope: CopyScope) -> None:
        """Give a copy to each object whose other accesses in the scope are all accounted for."""
        stores = self._stores(scope.operations)
        for place, size in _objects(stores):
            context = self.sites[stores[0].operation.address][0]
            wide = any(store.size == 8 and _bias((place, size), store.reach, 8) is not None for store in stores)
            copy = PaddedCopy(place, size, 8 if wide else 4, -scope.lowered - 16)
            if size <= MAX_OBJECT and scope.lowered + copy.room <= MAX_STACK and context.room:
                self._add(scope, copy)

    def _add(self, scope: CopyScope, copy: PaddedCopy) -> None:
        target = copy.place, copy.size
        members = {op.address: member for op in scope.operations if (member := self._member(op, copy))}
        relations = {op: self.aliases.relation(op, target) for op in scope.operations if op.address not in members}
        if Relation.BLOCKING in relations.values() or not any(
            isinstance(self.sites[at][1], StoreSite) for at in members
        ):
            return
        near = [operation for operation, relation in relations.items() if relation is not Relation.APART]
        likely = (op for op in near if relations[op] is Relation.LIKELY and op not in scope.redirected)
        redirected = [operation for operation in likely if self.aliases.is_element(operation, target, copy.slot)]
        if any(owner is Owner.ANYONE for _, owner in members.values()) and not self._may_share(scope, copy, members):
            return
        scope.copies.append(copy)
        scope.views |= {at: view for at, (view, _) in members.items()}
        scope.owners |= {at: owner for at, (_, owner) in members.items()}
        scope.redirected |= dict.fromkeys(redirected, copy)
        for operation in (operation for operation in near if operation not in redirected):
            scope.checked.setdefault(operation, []).append(copy)

    def _member(self, operation: Operation, copy: PaddedCopy) -> tuple[CopyView, Owner] | None:
        """A site can use a copy if it may also be the one that fills it."""
        if operation.address not in self.sites:
            return None
        context, site = self.sites[operation.address]
        bias = _bias((copy.place, copy.size), site.reach, site.size)
        may_stray = site.reach.guard and (isinstance(site, Lookup) or not site.traps)
        if bias is None or operands.uses_stack_pointer(operation) or may_stray:
            return None
        try:
            context.base(site.reach, site.position)
        except Refusal:
            return None
        owner = context.owner(site.position, copy.place, copy.size)
        return (CopyView(copy, bias), owner) if owner else None

    def _may_share(self, scope: CopyScope, copy: PaddedCopy, members: Mapping[int, tuple[CopyView, Owner]]) -> bool:
        """Others may be using the object, so its stores wait only within a block, and never past another store."""
        others = (op for op in scope.operations if op.address not in members)
        if scope.blocks or any(use.writes for operation in others for use in operation.access.memory):
            return False
        stores = self._stores(scope.operations)
        layout = (n for x in stores for n in (x.size, x.reach.step, members[x.operation.address][0].bias))
        copy.unit = gcd(copy.slot, *layout)
        return scope.lowered + copy.room <= MAX_STACK


def is_aligned(reach: Reach) -> bool:
    """Whether it is known to start on a line."""
    start = _exactly(reach)
    return start is not None and start[0] == GLOBALS and start[1] % LINE == 0


def _exactly(reach: Reach) -> tuple[roots.Root, int] | None:
    place = reach.place.place
    return normalised(place[0], place[1], place[1])[:2] if place else None


def _objects(stores: Sequence[StoreSite]) -> list[Accessed]:
    """What the stores can reach, with reaches that overlap made one."""
    spans: list[tuple[roots.Root, int, int]] = []
    for root, start, size in sorted((*at, store.extent) for store in stores if (at := _exactly(store.reach))):
        if spans and spans[-1][0] == root and start < spans[-1][2]:
            spans[-1] = (root, spans[-1][1], max(spans[-1][2], start + size))
        else:
            spans.append((root, start, start + size))
    moving = {(s.reach.place.parts, s.extent): s.reach.place for s in stores if _exactly(s.reach) is None}
    fixed = [(values.pointer(0, root, Range(start, start, 0)), stop - start) for root, start, stop in spans]
    return fixed + [(place, size) for (_, size), place in moving.items()]


def _bias(target: Accessed, reach: Reach, size: int) -> int | None:
    """How far into an object a reach starts, if it lies within it."""
    (place, extent), start = target, _exactly(reach)
    if place.place is None:
        return 0 if place.parts == reach.place.parts and reach.span + size <= extent else None
    if start is None or start[0] != place.place[0]:
        return None
    bias = start[1] - place.place[1]
    return bias if 0 <= bias <= extent - reach.span - size else None
