"""The order in which a function's parts run, and the number by which the real path asks for each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import networkx

from vectbin.ir import structure
from vectbin.ir.structure import EXIT
from vectbin.passes.adaptive.graph import Call, Graph, Part, Step
from vectbin.passes.adaptive.heights import in_frame

FIRST_ROUND_BIT = 20
"""A number with one of the bits from here on set is wanted in the next iteration of the loop at that depth."""
_DEEPEST = 10


@dataclass(frozen=True)
class Loop:
    items: tuple["Item", ...]
    bit: int
    is_counted: bool
    """Its iterations share one node, since it makes calls. The others have one each, and so sweep no moving index."""


@dataclass(frozen=True)
class Turn:
    """Parts that are the same call. They come last in their loop."""

    items: tuple[int, ...]
    number: int
    bit: int


Item = int | Loop | Turn


def keys_of(item: Item) -> Iterator[int]:
    if isinstance(item, int):
        yield item
    else:
        yield from (key for inner in item.items for key in keys_of(inner))


def _leaves_frame(step: Step) -> bool:
    if isinstance(step, Call):
        return True
    instruction = step.operation.instruction
    return bool(
        step.operation.access.memory and (instruction.memory_index or in_frame(instruction, step.known) is None)
    )


class Order:
    def __init__(self, graph: Graph, calls: Callable[[Part], bool]) -> None:
        self._parts, self._calls = graph.parts, calls
        self._around: dict[int, tuple[Loop, ...]] = defaultdict(tuple)
        self._turns, self._in_turns = graph.turns, {key for keys in graph.turns for key in keys}
        self.items = tuple(self._arranged(graph.structure().order, 0, False))
        keys = [*(key for item in self.items for key in keys_of(item)), EXIT]
        self.numbers = {key: number for number, key in enumerate(keys)}
        self._sources: dict[int, set[int]] = defaultdict(set, {graph.address: {EXIT}})
        for key, part in graph.parts.items():
            for to in part.exits:
                self._sources[to].add(key)

    def request(self, source: int, target: int) -> int:
        """What the real path asks for as it takes an edge."""
        number = self.numbers[target]
        common = [loop for loop in self._around[source] if any(loop is other for other in self._around[target])]
        is_later = number > self.numbers[source] and not (common and source in self._in_turns)
        return number if is_later else number | 1 << common[0].bit

    def stop(self, item: Item) -> int:
        """The number after its last."""
        return self.numbers[item] + 1 if isinstance(item, int) else self.stop(item.items[-1])

    def dependents(self, items: tuple[Item, ...], position: int) -> int:
        """Where the run of items ends to which only this one leads."""
        inside = set(keys_of(items[position]))
        for end in range(position + 1, len(items)):
            keys = list(keys_of(items[end]))
            inside.update(keys)
            if not all(self._sources[key] <= inside for key in keys):
                return end
        return len(items)

    def _walks(self, loop: structure.Loop) -> bool:
        """Whether each of its iterations accesses memory outside the frame."""
        idle = {key for key in loop.blocks if not any(map(_leaves_frame, self._parts[key].steps))}
        edges = {key: [to for to in self._parts[key].exits if to in idle] for key in idle}
        return bool(networkx.is_directed_acyclic_graph(networkx.DiGraph(edges)))

    def _arranged(self, items: Iterable[int | structure.Loop], depth: int, has_turns: bool) -> Iterator[Item]:
        """An inner loop with calls becomes part of the outermost, so that their bounds add up and do not multiply.

        So does one that only decides which call comes next.
        """
        for item in items:
            if not isinstance(item, structure.Loop):
                yield from [item] * (item not in self._in_turns)
                continue
            calls = any(self._calls(self._parts[key]) for key in item.blocks)
            if (calls and depth) or depth == _DEEPEST or (has_turns and not self._walks(item)):
                yield from self._arranged((item.head, *item.body), depth, has_turns)
                continue
            bit, groups = FIRST_ROUND_BIT + depth, (keys for keys in self._turns if keys[0] in item.blocks)
            turns = [Turn(keys, number, bit) for number, keys in enumerate(groups)]
            loop = Loop((*self._arranged((item.head, *item.body), depth + 1, bool(turns)), *turns), bit, calls)
            for key in item.blocks:
                self._around[key] += (loop,)
            yield loop
