"""Compare traces past the branches that part them.

Each stretch of code that ran gets a key, which stands for the calls and the branch outcomes that it depends on. An
outcome stops counting at the branch's post-dominator, in the graph of the edges that any of the runs took. Stretches
with one key, under any two secrets, must be the same code and show the observer the same.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
from iced_x86 import Decoder, Mnemonic

from vectbin.verification.checks.endings import Stop
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.trace import LogReader, Recording, Trace
from vectbin.verification.tracer.translate import Translator

_STEP_BUDGET, _MOST_STEPS, _FEWEST_SECRETS = 20_000_000, 150_000_000, 3
_CALLER, _END, _EXIT, _ANY = 0, 1, -1, -2
"""Nodes for the code around the recorded calls and for a run's end; a frame's end; the join of a call."""


class _Node(NamedTuple):
    """Instructions that no run entered or left midway."""

    addresses: tuple[int, ...] = ()
    words: int = 0
    returns_to: int | None = None
    """If the last is a call."""
    is_return: bool = False


class _Run(NamedTuple):
    nodes: Sequence[int]
    depths: Sequence[int]


def compare_past_branches(run: Callable[[int], Recording], secrets: int) -> list[tuple[Trace, set[int]]]:
    """For each thread, a trace with its leaks, and the instructions that were compared.

    `run` gives a first recording under a secret. Raises Stop.
    """
    threads: dict[tuple[int, LogReader], list[Trace]] = defaultdict(list)
    steps = 0
    for secret in range(secrets):
        for position, trace in enumerate(run(secret).traces):
            threads[position, trace.reader].append(trace)
            steps += trace.steps
        if steps > _MOST_STEPS:
            raise Stop(problem="the traces are too long to compare past the branch that parts them; use less data")
        if steps > _STEP_BUDGET and secret + 1 >= _FEWEST_SECRETS:
            break
    return [(traces[0], _compare(traces)) for traces in threads.values()]


def _compare(traces: Sequence[Trace]) -> set[int]:
    """Add the leaks to the first trace."""
    reader, leaks = traces[0].reader, traces[0].leaks
    blocks, seen = zip(*(trace.whole() for trace in traces), strict=True)
    code = _Code(reader.translator)
    runs = [code.run(log.tolist()) for log in blocks]
    joins = _joins(runs)
    keys = np.concatenate([np.fromiter(_keys(run, code.nodes, joins), np.int64) for run in runs])
    nodes = np.concatenate([run.nodes for run in runs])
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    twins = firsts[groups]

    for position in np.flatnonzero(nodes != nodes[twins]).tolist():
        one, other = (code.nodes[nodes[at]].addresses for at in (position, twins[position]))
        before = code.nodes[nodes[position - 1 - (nodes[position - 1] == _CALLER)]].addresses
        # A repeated string instruction is two nodes at one address.
        leaks[(one if one == other else before or one or other)[-1], "branch"] = None

    paired = np.flatnonzero((nodes == nodes[twins]) & (twins != np.arange(len(twins))))
    counts = np.array([node.words for node in code.nodes])[nodes]
    starts, words = np.cumsum(counts) - counts, np.concatenate(seen)
    distances = np.zeros(len(nodes), np.int64)
    distances[paired] = starts[paired] - starts[twins[paired]]
    unequal = words != words[np.arange(len(words)) - np.repeat(distances, counts)]
    leaks |= dict.fromkeys(map(reader.site, np.unique(reader.words(np.concatenate(blocks))[unequal]).tolist()))
    return {address for node in np.unique(nodes[paired]) for address in code.nodes[node].addresses}


class _Code:
    """Blocks overlap, since each runs on to its next jump. This cuts them wherever another starts."""

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        self._starts = {block.addresses[0] for block in translator.blocks}
        self.nodes = [_Node(), _Node()]
        self._numbers: dict[_Node, int] = {}
        self._pieces: dict[int, list[int]] = {}

    def run(self, log: Sequence[int]) -> _Run:
        nodes, depths, stack, last = array("i", [_CALLER]), array("i", [0]), list[int](), _Node()
        for entry in log:
            pieces = self._pieces.get(entry) or self._cut(entry)
            if last.returns_to:
                stack.append(last.returns_to)
            elif last.is_return and not stack:
                nodes.append(_CALLER)
                depths.append(0)
            elif last.is_return and (target := self.nodes[pieces[0]].addresses[0]) in stack:
                # More than one frame goes after a longjmp or an exception.
                while stack.pop() != target:
                    pass
            nodes.extend(pieces)
            depths.extend([len(stack) + 1] * len(pieces))
            last = self.nodes[pieces[-1]]
        nodes.extend([_CALLER, _END])
        depths.extend([0, 0])
        return _Run(nodes, depths)

    def _cut(self, entry: int) -> list[int]:
        translator, block = self._translator, self._translator.blocks[entry >> agent.WORD_BITS]
        end = block.first_word + (entry & agent.MOST_WORDS)
        low, high = (
            bisect_left(translator.observations, word, key=lambda observation: observation[0])
            for word in (block.first_word, end)
        )

        def first_word(position: int) -> int:
            later = block.addresses[position:]
            return next((word for word, address, _ in translator.observations[low:high] if address in later), end)

        cuts = [position for position, address in enumerate(block.addresses) if address in self._starts]
        for start, stop in pairwise([*cuts, len(block.addresses)]):
            addresses = block.addresses[start:stop]
            last = Decoder(64, translator.instructions[addresses[-1]], ip=addresses[-1]).decode()
            returns_to = last.next_ip if last.mnemonic == Mnemonic.CALL else None
            node = _Node(addresses, first_word(stop) - first_word(start), returns_to, last.mnemonic == Mnemonic.RET)
            if self._numbers.setdefault(node, len(self.nodes)) == len(self.nodes):
                self.nodes.append(node)
            self._pieces.setdefault(entry, []).append(self._numbers[node])
        return self._pieces[entry]


def _joins(runs: Sequence[_Run]) -> dict[int, int]:
    """The post-dominator of each node that went more than one way. A call goes to where it returns."""
    edges = set()
    for run in runs:
        frames: list[int] = []
        for node, depth in zip(*run, strict=True):
            while len(frames) > depth + 1:
                edges.add((_EXIT, frames.pop()))
            if len(frames) > depth:
                edges.add((node, frames.pop()))
            frames.append(node)
    backwards = nx.DiGraph([*edges, (_EXIT, _END)])
    joins = nx.immediate_dominators(backwards, _EXIT)
    return {node: join for node, join in joins.items() if backwards.in_degree(node) > 1}


def _keys(run: _Run, nodes: Sequence[_Node], joins: dict[int, int]) -> Iterator[int]:
    key, regions = 0, [(-1, _EXIT, 0)]
    for node, depth in zip(*run, strict=True):
        while regions[-1][0] > depth or (regions[-1][0] == depth and regions[-1][1] in (node, _ANY)):
            key = hash((regions.pop()[2], node, node))
        yield key
        key = hash((key, node))
        if node in joins and regions[-1][:2] != (depth, joins[node]):
            regions.append((depth, joins[node], key))
        if nodes[node].returns_to or node == _CALLER:
            regions.append((depth, _ANY, key))
