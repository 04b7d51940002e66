"""Loops, post-dominators and the region that each branch controls."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx

EXIT = -1
"""The node that every way out of a function leads to."""


@dataclass(frozen=True)
class Loop:
    head: int
    body: tuple["int | Loop", ...]
    """The other blocks and inner loops, each after all that lead to it."""
    blocks: frozenset[int]


@dataclass(frozen=True)
class ControlRegion:
    """What runs between a branch and the point where its paths meet for good."""

    blocks: frozenset[int]
    merges: dict[int, frozenset[int]]
    """Blocks at which different outcomes of the branch meet, with the predecessors that bring them."""
    cycle: frozenset[int]
    """Blocks that run a number of times that depends on the branch."""


class Structure:
    def __init__(self, entry: int, edges: Mapping[int, tuple[int, ...]]) -> None:
        self.entry = entry
        self.successors = {node: tuple(dict.fromkeys(targets)) for node, targets in edges.items()} | {EXIT: ()}
        self.predecessors: dict[int, list[int]] = defaultdict(list)
        for node, targets in self.successors.items():
            for target in targets:
                self.predecessors[target].append(node)
        self._graph = networkx.from_dict_of_lists(self.successors, create_using=networkx.DiGraph)
        order = list(networkx.dfs_postorder_nodes(self._graph, entry))
        self._rank = {node: rank for rank, node in enumerate(reversed(order))}

    @cached_property
    def order(self) -> tuple[int | Loop, ...]:
        """Every block once, nested by loop."""
        return self._nest(self._rank.keys() - {EXIT})

    def loops(self, items: Iterable["int | Loop"] | None = None) -> Iterator[Loop]:
        """Each before those that it holds."""
        for item in self.order if items is None else items:
            if isinstance(item, Loop):
                yield from (item, *self.loops(item.body))

    def is_entered_at_head(self, loop: Loop) -> bool:
        return all(loop.blocks.issuperset(self.predecessors[block]) for block in loop.blocks - {loop.head})

    @cached_property
    def no_return(self) -> frozenset[int]:
        """Blocks from which the function can only abort."""
        endless = [item.head for item in self.order if isinstance(item, Loop)]
        return frozenset(self._rank.keys() - reachable([EXIT, *endless], self.predecessors))

    @cached_property
    def endless(self) -> tuple[int, ...]:
        """The heads of the loops from which the function never exits."""
        exiting = reachable([EXIT], self.predecessors)
        return tuple(item.head for item in self.order if isinstance(item, Loop) and item.head not in exiting)

    @cached_property
    def post_dominators(self) -> dict[int, int]:
        """The next block on every path to the exit. Paths that abort do not count."""
        return dict(networkx.immediate_dominators(self._graph.reverse(copy=False), EXIT))

    @cached_property
    def immediate_dominators(self) -> dict[int, int]:
        return dict(networkx.immediate_dominators(self._graph, self.entry))

    def accompanies(self, block: int) -> set[int]:
        """The blocks on every returning path through `block`."""
        return self.dominators(block).union(ancestors(self.post_dominators, block)) - {EXIT}

    def dominators(self, block: int) -> set[int]:
        """The blocks on every path to `block`, itself included."""
        return {block, *ancestors(self.immediate_dominators, block)}

    @cached_property
    def regions(self) -> dict[int, ControlRegion]:
        """By the block that ends in the branch. One whose other arms only abort controls nothing."""
        live = {node: [to for to in targets if to not in self.no_return] for node, targets in self.successors.items()}
        return {node: self._region(node, live) for node in self._rank if len(live[node]) > 1}

    @cached_property
    def controllers(self) -> dict[int, list[int]]:
        """For each block, the branches whose regions hold it."""
        found = defaultdict(list)
        for branch, region in self.regions.items():
            for block in region.blocks:
                found[block].append(branch)
        return dict(found)

    @cached_property
    def merges(self) -> dict[int, dict[frozenset[int], list[int]]]:
        """For each block, the branches whose outcomes meet there, by the predecessors that bring them."""
        found: dict[int, dict[frozenset[int], list[int]]] = defaultdict(dict)
        for branch, region in self.regions.items():
            for block, sources in region.merges.items():
                found[block].setdefault(sources, []).append(branch)
        return dict(found)

    @cached_property
    def cycles_left(self) -> dict[tuple[int, int], dict[frozenset[int], list[int]]]:
        """For each edge, the cycles that it leaves, with the branches that decide how often they run."""
        deciding = defaultdict(list)
        for branch, region in self.regions.items():
            deciding[region.cycle].append(branch)
        found: dict[tuple[int, int], dict[frozenset[int], list[int]]] = defaultdict(dict)
        for cycle, branches in deciding.items():
            for edge in ((block, to) for block in cycle for to in (*self.successors[block], EXIT) if to not in cycle):
                found[edge][cycle] = branches
        return dict(found)

    def _nest(self, nodes: Collection[int]) -> tuple[int | Loop, ...]:
        inside = {node: [to for to in self.successors[node] if to in nodes] for node in nodes}
        if all(self._rank[to] > self._rank[node] for node, targets in inside.items() for to in targets):
            return tuple(sorted(nodes, key=self._rank.__getitem__))
        graph = networkx.from_dict_of_lists(inside, create_using=networkx.DiGraph)
        parts = {min(part, key=self._rank.__getitem__): part for part in networkx.strongly_connected_components(graph)}
        return tuple(
            Loop(head, self._nest(parts[head] - {head}), frozenset(parts[head]))
            if len(parts[head]) > 1 or head in inside[head]
            else head
            for head in sorted(parts, key=self._rank.__getitem__)
        )

    def _region(self, branch: int, live: Mapping[int, list[int]]) -> ControlRegion:
        end = self.post_dominators.get(branch, EXIT)
        reached = reachable(live[branch], live, stop=end)
        blocks = frozenset(reached - {end})
        sources = {node: [p for p in self.predecessors[node] if p in blocks or p == branch] for node in reached}
        cycle = reachable([branch], sources) if branch in blocks else ()
        return ControlRegion(blocks, self._meetings(branch, sources), frozenset(cycle))

    def _meetings(self, branch: int, sources: Mapping[int, list[int]]) -> dict[int, frozenset[int]]:
        """Each block is coloured by the outcome that leads to it, or by itself where two colours meet."""
        colours: dict[int, tuple[int, bool]] = {}
        merges: dict[int, frozenset[int]] = {}
        order = sorted(sources, key=self._rank.__getitem__)
        later = bisect_right(order, self._rank[branch], key=self._rank.__getitem__)
        order = order[later:] + order[:later]
        stale = set(order)
        while stale:
            for node in order:
                if node not in stale:
                    continue
                stale.remove(node)
                arriving = {(node, False) if p == branch else colours.get(p) for p in sources[node]}
                arriving -= {None, (node, True)}
                if len(arriving) > 1:
                    if node in colours and node not in merges:
                        colours.clear()  # its old colour would meet its new one at the head of each later loop
                        stale.update(order)
                    merges[node] = frozenset(sources[node])
                colour = (node, True) if node in merges else next(iter(arriving), None)
                if colour is not None and colours.get(node) != colour:
                    colours[node] = colour
                    stale.update(sources.keys() & self.successors[node])
        return merges


def ancestors(tree: Mapping[int, int], node: int) -> Iterator[int]:
    """The nearest first."""
    while tree.get(node, node) != node:
        yield (node := tree[node])


def reachable(starts: Iterable[int], edges: Mapping[int, Iterable[int]], stop: int | None = None) -> set[int]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if node != stop:
            fresh = [target for target in edges.get(node, ()) if target not in seen]
            seen.update(fresh)
            pending += fresh
    return seen
