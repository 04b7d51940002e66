"""The blocks that a network may span, and the trees that they form."""

from collections import defaultdict
from collections.abc import Collection

from vectbin.codegen.rewritten import Rewritten
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.support.graphs import settle


def is_untouched(rewritten: Rewritten, block: Block, others: Collection[int]) -> bool:
    """Whether no other pass has a say in a block. `others` are the sites that are left to those."""
    if not block.operations or block.address in rewritten.predicated or block.address in rewritten.regions:
        return False
    if block.may_trap or any((block.address, to) in rewritten.on_edges for to in block.edges):
        return False
    return block.ending is not Ending.UNDECODABLE and not any(
        op.address in others
        or op.address in rewritten.before
        or op.address in rewritten.instead
        or op.flow is Flow.SYSTEM_CALL
        for op in block.operations
    )


def live_with_flags(rewritten: Rewritten) -> dict[int, int]:
    """With the flags that other code gets to see as well, since hand-written code may return a result in them."""
    blocks, live = rewritten.function.blocks, dict(rewritten.live)
    entering = dict.fromkeys(blocks, 0)

    def flags_at(address: int) -> int:
        block = blocks[address]
        flags = xor_forms.union(entering[to] for to in block.edges) if block.ending is Ending.LOCAL else registers.FLAGS
        for operation in reversed(block.operations):
            flags &= ~operation.access.writes | operation.access.flags_read
            live[operation.address] |= flags
        return flags

    settle(entering, reversed(blocks), flags_at)
    return live


class Forest:
    def __init__(self, rewritten: Rewritten, usable: Collection[Block]) -> None:
        function = rewritten.function
        self.leading: dict[Block, list[Block]] = defaultdict(list)
        for block in function.blocks.values():
            for to in dict.fromkeys(block.edges):
                self.leading[function.blocks[to]].append(block)
        self.closed = {
            block
            for block in usable
            if block.address != function.address
            and all(other in usable and other.ending is Ending.LOCAL for other in self.leading[block])
        }
        """The blocks that are entered only by jumps from usable ones."""
        self.children: dict[Block, list[Block]] = defaultdict(list)
        self._parents: dict[Block, Block] = {}
        for block in function.blocks.values():
            if block in self.closed and len(self.leading[block]) == 1:
                self._parents[block] = self.leading[block][0]
                self.children[self._parents[block]].append(block)

    def root_of(self, block: Block) -> Block:
        while block in self._parents:
            block = self._parents[block]
        return block
