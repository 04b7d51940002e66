"""Walk a graph whose edges are found on the way. NetworkX serves for those that are known in full."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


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
