"""Let a region that ends in returns keep the stack pointer that an `alloca` has left.

A region's stack pointer must have a fixed offset throughout. So each epilogue in it reloads the saved registers through
rbp instead of popping them, and all share one `leave; ret` after the region.
"""

from collections.abc import Iterator
from typing import NamedTuple

from iced_x86 import Code, Mnemonic, OpKind, Register

from vectbin.ir import registers
from vectbin.ir.encode import assembled
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import signed
from vectbin.ir.structure import reachable
from vectbin.passes.linearize.region import NOP

_FRAME = registers.bits((registers.RSP, registers.RBP))


class SharedEpilogue(NamedTuple):
    substitutes: dict[int, bytes]
    """For the instructions that take the frame down."""
    tail: list[Operation]
    """Each is at the address of one that unwinds alike."""


def shared_epilogue(function: Function, start: int) -> SharedEpilogue | None:
    """For a region from a block to the function's end. None if it needs none, or has another kind of way out."""
    structure, blocks = function.structure, function.blocks
    if not any(op.may_allocate for at in structure.dominators(start) - {start} for op in blocks[at].operations):
        return None
    later = (
        blocks[at] for at in sorted(reachable([start], structure.successors) & blocks.keys() - structure.no_return)
    )
    exits = [(block, dict(_substitutes(block))) for block in later if block.may_exit or not block.successors]
    if not exits or not all(found for _, found in exits):
        return None
    block, found = exits[0]
    tail = [Operation(min(found), assembled("leave")), block.operations[-1]]
    return SharedEpilogue({at: code for _, some in exits for at, code in some.items()}, tail)


def _substitutes(block: Block) -> Iterator[tuple[int, bytes]]:
    """Nothing unless it resets the stack pointer from rbp, pops up to rbp itself and returns."""
    users = [operation for operation in block.operations[:-1] if operation.access.writes & _FRAME]
    if block.ending is not Ending.RETURN or not users or block.operations[-1].instruction.op_count:
        return
    (reset, *pops), first = users, users[0].instruction
    is_lea = first.code == Code.LEA_R64_M and (first.memory_base, first.memory_index) == (Register.RBP, Register.NONE)
    is_move = (
        first.mnemonic == Mnemonic.MOV and first.op1_kind == OpKind.REGISTER and first.op1_register == Register.RBP
    )
    if first.code == Code.LEAVEQ:
        is_plain = not pops
    else:
        depth = -signed(first.memory_displacement, 64) if is_lea else 0
        popped = [pop.instruction.op0_register if pop.instruction.code == Code.POP_R64 else None for pop in pops]
        is_whole = None not in popped and popped[depth // 8 :] == [Register.RBP] and popped.count(Register.RBP) == 1
        is_plain = (is_lea or is_move) and first.op0_register == Register.RSP and depth % 8 == 0 <= depth and is_whole
    others = (op for op in block.operations[block.operations.index(reset) : -1] if op not in users)
    if is_plain and not any(op.access.reads & _FRAME for op in others):
        yield from ((users[0].address, NOP), (users[-1].address, NOP))
        for below, pop in enumerate(reversed(pops[:-1]), 1):
            name = registers.general_name(registers.fields(pop.instruction.op0_register)[0].location)
            yield pop.address, assembled(f"mov {name}, [rbp - {8 * below}]")
