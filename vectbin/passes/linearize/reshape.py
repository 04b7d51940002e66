"""Changes to the graph of a region that has been cloned."""

from collections import Counter
from collections.abc import Callable, Collection

from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow
from vectbin.passes.linearize.region import NOP, Region


def join_calls(region: Region) -> None:
    """Put each call of a stand-in at the end of the block before it, where its arguments are computed."""
    blocks = region.blocks
    entered = Counter(to for block in blocks.values() for to in block.successors)
    for block in list(blocks.values()):
        while len(block.successors) == 1 and block.address in blocks and block.ending is Ending.LOCAL:
            after = blocks.get(block.successors[0])
            if not after or entered[after.address] > 1 or not _is_only_call(region, after):
                break
            kept = block.operations[:-1] if block.operations[-1].flow is Flow.JUMP else block.operations
            if not kept or kept[-1].flow is not Flow.NEXT or block.address in region.targets:
                break
            block.operations = kept + after.operations
            block.ending, block.successors, block.callee = after.ending, after.successors, after.callee
            del blocks[after.address]


def _is_only_call(region: Region, block: Block) -> bool:
    """Whether it is a call, or a lone `nop` that leads to one."""
    called = region.blocks.get(block.successors[0]) if len(block.successors) == 1 else None
    leads = called is not None and called.ending is Ending.CALL and [op.raw for op in block.operations] == [NOP]
    return len(block.operations) == 1 and block.address != region.entry and (block.ending is Ending.CALL or leads)


def cut(region: Region, dead: Collection[int], trap_for: Callable[[Region, int], int]) -> None:
    """Replace blocks that no real path reaches, and those that lead only to them, with traps."""
    dead = set(dead)
    while leading := {
        at
        for at, block in region.blocks.items()
        if at not in dead and at != region.entry and all(to in dead or to in region.too_deep for to in block.successors)
    }:
        dead |= leading
    traps = {at: trap_for(region, at) for at in sorted(dead)}
    region.blocks = {at: block for at, block in region.blocks.items() if at not in dead}
    for block in region.blocks.values():
        block.successors = tuple(traps.get(to, to) for to in block.successors)
    for at in list(region.targets):
        ways = region.targets.pop(at)
        region.targets |= {} if at in dead else {at: {key: traps.get(to, to) for key, to in ways.items()}}
