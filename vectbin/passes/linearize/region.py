"""A private clone of the blocks that a secret branch controls, and the function that holds such clones."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import EXIT, Structure
from vectbin.support.graphs import walk

NOP = b"\x90"
OTHERWISE = -1
"""Among a jump's targets: any address that is not."""


@dataclass
class Region:
    start: int
    """The block of the function that it replaces."""
    entry: int = 0
    landing: int = 0
    """The block that all paths meet in. It only jumps or returns, and is not among `blocks`."""
    blocks: dict[int, Block] = field(default_factory=dict)
    ends: dict[int, Block] = field(default_factory=dict)
    """The landing, and the stand-ins for code that only aborts."""
    aborts: dict[int, int | None] = field(default_factory=dict)
    """For each of those stand-ins, the old code to go on in, or None to trap."""
    targets: dict[int, dict[int, int]] = field(default_factory=dict)
    """For each block that jumps through a pointer, the successor for each address."""
    calls: dict[int, int] = field(default_factory=dict)
    """The instruction that stands for each inlined call, and the callee's instance."""
    recursive: set[int] = field(default_factory=set)
    """Those among the calls that re-enter a function."""
    too_deep: set[int] = field(default_factory=set)
    """The traps that stand for calls past the depth of recursion that was asked for."""
    saves: set[int] = field(default_factory=set)
    """The pushes by which inlined callees keep their callers' registers."""
    interposable: set[int] = field(default_factory=set)
    """Inlined functions that another module may replace."""
    choices: set[int] = field(default_factory=set)
    """The jumps that stand for conditional moves."""
    byte_loops: dict[int, str] = field(default_factory=dict)
    """The instructions that stand for calls of block functions, each with the import's name."""
    tails: dict[int, int] = field(default_factory=dict)
    """Blocks past a loop's exit that run within its iterations, with the loop's head."""
    is_clone: bool = False
    """Whether it is a whole callee, whose first block branches on its caller's predicate."""
    swept_with: dict[int, int] = field(default_factory=dict)
    """For all that stands for the loads of two arms, the one load that is made."""

    def operations(self) -> Iterator[Operation]:
        return (operation for block in self.blocks.values() for operation in block.operations)

    def clone_calls(self) -> list[Block]:
        return [block for block in self.blocks.values() if block.contract]

    @property
    def meets_clones(self) -> bool:
        """Whether it is one or calls one."""
        return self.is_clone or bool(self.clone_calls())

    def stand_ins(self) -> list[Block]:
        """The blocks that end in a call of an import."""
        return [block for block in self.blocks.values() if block.ending is Ending.CALL and not block.contract]

    def edges(self) -> dict[int, tuple[int, ...]]:
        """Without those that abort."""
        return {at: tuple(to for to in block.successors if to not in self.aborts) for at, block in self.blocks.items()}

    def structure(self) -> Structure:
        edges = self.edges() | {self.landing: (EXIT,)}
        return Structure(self.entry, edges | {at: (*edges[at], head) for at, head in self.tails.items()})


def expanded(host: Function, regions: Collection[Region]) -> Function:
    """The host, with the start of each region leading to its clone, and without the blocks that are then unused."""
    blocks = dict(host.blocks)
    for region in regions:
        blocks |= region.blocks | region.ends
        blocks[region.start] = Block(region.start, [Operation(region.start, NOP)], Ending.LOCAL, (region.entry,))
    tails = {at: head for region in regions for at, head in region.tails.items()}
    reached = walk([host.address], lambda at: blocks[at].edges)
    return Function(host.address, host.name, {address: blocks[address] for address in sorted(reached)}, tails)


def split_before(function: Function, starts: Collection[int]) -> Function:
    """With a block starting at each of these instructions."""
    blocks = {}
    for block in function.blocks.values():
        for position in reversed(range(1, len(block.operations))):
            if (at := block.operations[position].address) in starts:
                blocks[at] = replace(block, address=at, operations=block.operations[position:])
                block = Block(block.address, block.operations[:position], Ending.LOCAL, (at,))
        blocks[block.address] = block
    return Function(function.address, function.name, dict(sorted(blocks.items())))
