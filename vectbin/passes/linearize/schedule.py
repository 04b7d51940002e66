"""The order in which a region's blocks run, and which of them are waiting at each state.

Every edge but a loop's way back leads forward in one fixed order. A secret branch makes both of its targets wait, a
public one only the target that it takes, and the earliest block that waits runs next. The real path is always in
the running block or in a waiting one. What waits is decided by public branches alone, so it is tracked by where in
the code we are: a block is laid out once for each set of blocks that can be waiting behind it.
"""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import networkx

from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.structure import Loop
from vectbin.passes.linearize.region import Region

_MAX_OPERATIONS = 40_000


class ScheduleState(NamedTuple):
    node: int
    """A block, the region's landing, or the end of a loop's iteration."""
    waiting: frozenset[int]


def latch_of(head: int) -> int:
    return -head


def block_of(node: int) -> int:
    """The block whose start has the same machine state."""
    return abs(node)


class Schedule:
    def __init__(self, region: Region, secret: Container[int]) -> None:
        """`secret` holds the blocks that end in a secret branch. Raises Refusal."""
        self.region, self.secret = region, secret
        self.structure, self._edges = region.structure(), region.edges()
        if region.blocks.keys() - self.structure.post_dominators.keys():
            raise Refusal(Reason.ENDLESS_PATH)
        self.loops: dict[int, Loop] = {}
        self.position = {node: n for n, node in enumerate(self._flatten(self.structure.order))}
        self.states = self._explore()
        self.predicated = {node for node, waiting in self.states if waiting and node in region.blocks}
        """The blocks that decoys run."""

    def successors(self, block: int) -> dict[int, int]:
        """The node that each edge leads to, by the block that it names. Edges that abort are left out."""
        return {to: latch_of(to) if self.position[to] <= self.position[block] else to for to in self._edges[block]}

    def after(self, waiting: frozenset[int], arrivals: Iterable[int] = ()) -> ScheduleState:
        waiting = waiting.union(arrivals)
        first = min(waiting, key=self.position.__getitem__)
        return ScheduleState(first, waiting - {first})

    def entered(self, node: int | None, following: int) -> list[int]:
        """The heads of the loops that start between two nodes that run in turn."""
        now, then = -1 if node is None else self.position[node], self.position[following]
        return [head for head in self.loops if now < self.position[head] <= then <= self.position[latch_of(head)]]

    def _flatten(self, items: Iterable[int | Loop]) -> Iterator[int]:
        """Where flow is irreducible, the given order need not be topological."""
        parts = list(items)
        part_of = {at: n for n, part in enumerate(parts) for at in (part.blocks if isinstance(part, Loop) else [part])}
        graph = networkx.DiGraph()
        graph.add_nodes_from(range(len(parts)))
        pairs = ((part_of[at], part_of.get(to)) for at in part_of for to in self._edges.get(at, ()))
        graph.add_edges_from((one, other) for one, other in pairs if other not in (None, one))
        for part in (parts[n] for n in networkx.lexicographical_topological_sort(graph)):
            if isinstance(part, Loop):
                self.loops[part.head] = part
                yield from (part.head, *self._flatten(part.body), latch_of(part.head))
            else:
                yield part

    def _next(self, state: ScheduleState) -> list[ScheduleState]:
        node, waiting = state
        if node == self.region.landing:
            return []
        # A loop's limit, and a public jump with no known target, end a decoy path where it is.
        dropped = [self.after(waiting)] if waiting else []
        if node < 0:
            return [ScheduleState(block_of(node), waiting), *dropped]
        targets = self.successors(node).values()
        if node in self.secret:
            return [self.after(waiting, targets)]
        return [*(self.after(waiting, [to]) for to in targets), *(dropped if node in self.region.targets else ())]

    def _explore(self) -> list[ScheduleState]:
        """Each comes right after one that leads to it, where it can."""
        found: dict[ScheduleState, None] = {}
        pending, size = [ScheduleState(self.region.entry, frozenset())], 0
        while pending:
            state = pending.pop()
            if state not in found:
                found[state] = None
                block = self.region.blocks.get(state.node)
                size += 8 + (len(block.operations) if block else 0)
                if size > _MAX_OPERATIONS:
                    raise Refusal(Reason.MANY_STATES)
                pending += sorted(self._next(state), key=lambda later: -self.position[later.node])
        return sorted(found, key=lambda state: state.node == self.region.landing)
