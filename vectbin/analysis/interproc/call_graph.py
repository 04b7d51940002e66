"""The direct calls between functions, and an order in which callees come first."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate, filterfalse

import networkx

from vectbin.analysis.interproc.summary import Summary
from vectbin.cfg.recover import Program
from vectbin.ir.function import Ending
from vectbin.support.graphs import Node, walk

Edge = tuple[int, int]
"""A caller and a callee."""
_OUTSIDE = "outside"


class CallGraph:
    def __init__(self, program: Program, is_skipped: Callable[[int], bool]) -> None:
        """Calls of the skipped functions are left out."""
        self.program, self._is_skipped = program, is_skipped
        self._callees: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}
        self._surveyed: dict[int | None, set[int]] = defaultdict(set)
        for target, sources in (*program.xrefs.calls.items(), *program.xrefs.jumps.items()):
            for source in sources:
                self._surveyed[program.xrefs.start_before(source)].add(target)

    def size(self, address: int) -> int:
        """In instructions, as first recovered."""
        if address not in self._sizes:
            blocks = self.program.function(address).blocks.values()
            self._sizes[address] = sum(len(block.operations) for block in blocks)
        return self._sizes[address]

    def callees(self, address: int) -> list[int]:
        if address not in self._callees:
            program, blocks = self.program, self.program.function(address).blocks.values()
            callees = {block.callee for block in blocks if block.callee}
            if any(block.ending is Ending.INDIRECT_JUMP for block in blocks):
                # The arms of a jump table are not in the function until the analysis has proven them.
                targets = filter(program.xrefs.is_code, self._surveyed[address])
                callees |= {program.callee_at(target) for target in targets if program.is_function_start(target)}
            if self.calls_through_pointer(address):
                callees.update(filter(None, map(program.fixed_callee, program.function(address).operations())))
            found = {callee.address for callee in callees if callee.address is not None}
            self._callees[address] = sorted(filterfalse(self._is_skipped, found))
        return self._callees[address]

    def is_within(self, limit: float, function: int, callees: Callable[[int], Iterable[int]] | None = None) -> bool:
        """Whether a function has at most `limit` instructions, with all that it leads to."""
        return all(total <= limit for total in accumulate(map(self.size, walk([function], callees or self.callees))))

    def calls_through_pointer(self, address: int) -> bool:
        blocks = self.program.function(address).blocks.values()
        return any(block.ending in (Ending.CALL, Ending.INDIRECT_JUMP) and not block.callee for block in blocks)


def levels(
    roots: Iterable[int], callees: Callable[[int], Iterable[int]], waits: Callable[[int], bool]
) -> tuple[list[list[int]], set[Edge]]:
    """All that `roots` reach, in levels that call only earlier ones; and the edges that close a cycle, which don't.

    A function that `waits` is kept out of the first level.
    """
    graph = _explored(roots, callees)
    finished = {node: number for number, node in enumerate(networkx.dfs_postorder_nodes(graph, _OUTSIDE))}
    graph.remove_node(_OUTSIDE)
    closing = {(caller, callee) for caller, callee in graph.edges if finished[callee] >= finished[caller]}
    graph.remove_edges_from(closing)
    graph.add_edges_from([(function, _OUTSIDE) for function in graph if waits(function)])
    generations = (set(some) - {_OUTSIDE} for some in networkx.topological_generations(graph.reverse(copy=False)))
    return [sorted(level) for level in generations if level], closing


def callers_first(entries: Iterable[Summary]) -> list[Summary]:
    """All that they lead to. Each comes before its `calls`, which form no cycle."""
    entries = list(entries)
    reached = walk(entries, lambda summary: [call.callee for call in summary.all_calls])
    entries += [call.callee for summary in reached for call in summary.closing]
    graph = _explored(entries, lambda summary: (call.callee for call in summary.calls))
    return [node for node in networkx.dfs_postorder_nodes(graph, _OUTSIDE) if isinstance(node, Summary)][::-1]


def _explored(roots: Iterable[Node], callees: Callable[[Node], Iterable[Node]]) -> networkx.DiGraph:
    """With an edge from `_OUTSIDE` to each root. Edges keep the order that they are given in, so every walk does."""
    edges: dict[Hashable, list[Node]] = {_OUTSIDE: list(roots)}
    pending = edges[_OUTSIDE][::-1]
    while pending:
        if (caller := pending.pop()) not in edges:
            edges[caller] = list(callees(caller))
            pending += reversed(edges[caller])
    return networkx.from_dict_of_lists(edges, create_using=networkx.DiGraph)
