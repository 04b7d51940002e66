"""Walk a graph whose edges are found on the way, and settle facts about one. NetworkX does all the rest."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Fact = TypeVar("Fact")


def walk(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Each node that `starts` lead to, themselves included, once and before its successors are asked for."""
    pending = list(dict.fromkeys(starts))
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        for other in successors(node):
            if other not in seen:
                seen.add(other)
                pending.append(other)


def settle(values: dict[Node, Fact], order: Iterable[Node], transfer: Callable[[Node], Fact]) -> dict[Node, Fact]:
    """Solve dataflow equations in place: give each node what `transfer` makes of `values`, until none changes."""
    nodes, changed = list(order), True
    while changed:
        changed = False
        for node in nodes:
            old, values[node] = values[node], transfer(node)
            changed |= old != values[node]
    return values
