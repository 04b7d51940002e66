"""Find the instructions whose results nothing needs once vectors supply the indices."""

from collections.abc import Mapping, Sequence

from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.words import Step


def unneeded(
    blocks: Mapping[Block, Sequence[Step]],
    live: Mapping[int, int],
    reads: Mapping[Step, int],
    added: Mapping[Step, int],
) -> set[Step]:
    """`reads` replaces what an instruction reads, and `added` is what the code before it does.

    TreeBuilder outside these blocks needs all that it ever did.
    """
    entering = {block.address: 0 for block in blocks}
    while True:
        dropped, before = set(), dict(entering)
        for block, steps in reversed(list(blocks.items())):
            needed = xor_forms.union(entering.get(to, live.get(to, registers.EVERYTHING)) for to in block.edges)
            for step in reversed(steps):
                access = step.operation.access
                if step.removable and not access.writes & needed & ~registers.FLAGS:
                    dropped.add(step)
                elif step.leaves:
                    needed |= step.live
                else:
                    needed = needed & ~access.writes | reads.get(step, access.reads)
                needed |= added.get(step, 0)
            entering[block.address] = needed
        if entering == before:
            return dropped
