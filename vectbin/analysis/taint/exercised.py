"""Which code is within the scope that a command has set.

It is all that the run went through, and all that lies behind a secret branch there, taken or not. A branch or a call
that public values steer leads only where the run saw it go.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from vectbin.analysis.interproc.summary import Summary
from vectbin.ir.function import Block, Function
from vectbin.policy.model import Policy
from vectbin.support.graphs import walk


def exercised(summaries: Iterable[Summary], policy: Policy, secret_branches: Set[int]) -> set[int]:
    """The addresses of its instructions."""
    functions: dict[int, Function] = {}
    callees: dict[int, set[int]] = defaultdict(set)
    for summary in summaries:
        known = functions.setdefault(summary.function.address, summary.function)
        functions[known.address] = max(known, summary.function, key=lambda function: len(function.blocks))
        for call in summary.all_calls:
            callees[call.address].add(call.callee.function.address)

    def following(place: tuple[int, int]) -> Iterator[tuple[int, int]]:
        block = functions[place[0]].blocks[place[1]]
        at = _last(block)
        seen = () if at in secret_branches else policy.learned.about("branch", at)
        # A jump into another function leads to a block that stands in for that.
        edges = {fact.target for fact in seen}.intersection(block.edges) or block.edges
        yield from ((place[0], edge) for edge in edges if edge in functions[place[0]].blocks)
        yield from ((callee, callee) for callee in callees.get(at, ()))

    places = walk(((entry, entry) for entry in policy.named & functions.keys()), following)
    blocks = [functions[function].blocks[block] for function, block in places]
    return {*policy.named, *map(_last, blocks), *(operation.address for x in blocks for operation in x.operations)}


def is_steered(function: Function, at: int, secret_branches: Set[int]) -> bool:
    """Whether one of those in the same function decides if an instruction runs."""
    block = function.block_of.get(at)
    controllers = function.structure.controllers.get(block.address, ()) if block else ()
    return any(_last(function.blocks[other]) in secret_branches for other in controllers)


def _last(block: Block) -> int:
    return block.operations[-1].address if block.operations else block.address
