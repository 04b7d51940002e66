"""Find the instructions whose results nothing needs once vectors supply the indices."""

from collections.abc import Mapping, Sequence

from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.words import TreeStep
from vectbin.support.graphs import settle


def unneeded(
    blocks: Mapping[Block, Sequence[TreeStep]],
    live: Mapping[int, int],
    reads: Mapping[TreeStep, int],
    added: Mapping[TreeStep, int],
) -> set[TreeStep]:
    """`reads` replaces what an instruction reads, and `added` is what the code before it does.

    Code outside these blocks needs all that it ever did.
    """
    by_address = {block.address: block for block in blocks}
    entering, dropped = dict.fromkeys(by_address, 0), set[TreeStep]()

    def needed_by(address: int) -> int:
        block = by_address[address]
        needed = xor_forms.union(entering.get(to, live.get(to, registers.EVERYTHING)) for to in block.edges)
        dropped.difference_update(blocks[block])
        for step in reversed(blocks[block]):
            access = step.operation.access
            if step.removable and not access.writes & needed & ~registers.FLAGS:
                dropped.add(step)
            elif step.leaves:
                needed |= step.live
            else:
                needed = needed & ~access.writes | reads.get(step, access.reads)
            needed |= added.get(step, 0)
        return needed

    settle(entering, reversed(by_address), needed_by)
    return dropped
