"""The ymm and zmm values that may pass through a function which never names them, as arguments or as a result."""

from functools import reduce
from operator import or_

from vectbin.analysis.models.imports import BLOCK_MOVES
from vectbin.ir import registers
from vectbin.ir.function import Block, CallResult, Ending, Function
from vectbin.support.graphs import settle

_ARGUMENTS = registers.bits(registers.VECTOR_ARGUMENTS) & registers.UPPER_HALVES
_RESULT = 1 << registers.vector_parts(0)[2]


def passing_uppers(function: Function) -> dict[int, int]:
    """Before each operation, the upper halves that may be on their way through.

    It has only those that the function clears elsewhere, since a decoy run of that instruction would destroy them.
    """
    cleared = reduce(or_, map(_replaced_in, function.blocks.values()), 0)
    cleared |= reduce(or_, (x.contract.changes for x in function.blocks.values() if x.contract), 0) & _ARGUMENTS
    if not cleared:
        return {}
    arrived, wanted = _arrived(function), _wanted(function)
    through = {at: cleared & arrived[at] & wanted[at] for at in function.blocks}
    return {
        at: through[block.address]
        for block in function.blocks.values()
        for at in (block.address, *(operation.address for operation in block.operations))
    }


def _arrived(function: Function) -> dict[int, int]:
    """At the start of each block, those that may still be as a caller or a callee left them."""
    arrived = dict.fromkeys(function.blocks, 0) | {function.address: _ARGUMENTS}
    pending = list(function.blocks)
    while pending:
        block = function.blocks[pending.pop()]
        left = arrived[block.address] & ~_replaced_in(block)
        if block.ending is Ending.CALL and _may_take_vectors(block):
            # A compiler keeps values across a call of a function that it has seen leave them alone.
            left = _RESULT | left * bool(block.callee and block.callee.address)
        for successor in block.edges:
            if left & ~arrived[successor]:
                arrived[successor] |= left
                pending.append(successor)
    return arrived


def _wanted(function: Function) -> dict[int, int]:
    """At the start of each block, those that may leave the function as they are."""
    wanted = dict.fromkeys(function.blocks, 0)

    def entering(address: int) -> int:
        block = function.blocks[address]
        later = reduce(or_, (wanted[successor] for successor in block.edges), 0)
        later |= _RESULT * (block.ending is Ending.RETURN) | _ARGUMENTS * _may_take_vectors(block)
        return later & ~_replaced_in(block)

    return settle(wanted, reversed(function.blocks), entering)


def _may_take_vectors(block: Block) -> bool:
    if block.ending not in (Ending.CALL, Ending.TAIL_CALL, Ending.INDIRECT_JUMP) or block.outcome is CallResult.ABORTS:
        return False
    return not block.contract and not (block.callee and block.callee.name in BLOCK_MOVES)


def _replaced_in(block: Block) -> int:
    return reduce(or_, (operation.access.writes for operation in block.operations), 0) & _ARGUMENTS
