"""Which locations still matter at each instruction."""

from vectbin.ir import registers
from vectbin.ir.function import Ending, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import constant
from vectbin.support.graphs import settle

SCRATCH_BY_ABI = registers.FLAGS | registers.AVX512_ONLY | registers.UPPER_HALVES


def live_before(
    function: Function, kept: int, returned: int = 0, handed: int = 0, on_return: int | None = None
) -> dict[int, int]:
    """The live locations before each operation, by its address.

    Code outside the function is taken to need every general and SSE register, since compilers and hand-written
    code pass values in any of them. It needs wider state only where the function reads it too or it is in `kept`.
    Flags count as live only where the function itself reads them, or are `returned`, or `handed` to a callee.
    A callee with a contract needs only what that says, and `on_return` can say the same for the caller.
    """
    touched = named_in(function)
    outside = registers.EVERYTHING & ~SCRATCH_BY_ABI | kept | touched & ~registers.FLAGS
    live: dict[int, int] = {}
    at_start = dict.fromkeys(function.blocks, 0)

    def entering(address: int) -> int:
        block = function.blocks[address]
        current = 0 if block.ending is Ending.LOCAL else outside
        current |= 0 if block.ending in (Ending.LOCAL, Ending.CALL) else returned
        current |= handed if block.ending in (Ending.CALL, Ending.TAIL_CALL) else 0
        for successor in block.edges:
            current |= at_start[successor]
        if block.ending is Ending.RETURN and on_return is not None:
            current = on_return
        elif block.contract and block.landing_pad is None:
            current = at_start[block.successors[0]] & block.contract.keeps | block.contract.reads
        for operation in reversed(block.operations):
            if operation.flow is Flow.SYSTEM_CALL:
                current |= outside
            access = operation.access
            # A shift by `cl` may keep a flag, which is no use of it.
            passed = access.flags_read & ~registers.flag_locations(operation.instruction.rflags_read)
            current = current & ~(access.writes & ~passed) | access.reads & ~passed
            current |= at_start[block.edges[-1]] if block.may_trap else 0
            live[operation.address] = current = current | kept
        return current

    settle(at_start, reversed(function.blocks), entering)
    return live


def named_in(function: Function) -> int:
    """The locations that it reads or leaves a result in, itself or in a callee with a contract."""
    touched = 0
    for block in function.blocks.values():
        touched |= block.contract.names if block.contract else 0
        for operation in block.operations:
            touched |= operation.access.reads | _wide_results(operation)
    return touched


def _wide_results(operation: Operation) -> int:
    """A result in a ymm or zmm register may be an argument or a return value. Zeroing an upper half is not."""
    zeroed = registers.bits(write.field.location for write in operation.semantics.writes if write.data == constant(0))
    return operation.access.writes & ~(zeroed & registers.UPPER_HALVES)
