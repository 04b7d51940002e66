"""Tell the arguments of a call of unknown code from what earlier work has left in their registers.

Arguments fill their registers in order. So if one register may still be as an earlier call has spoiled it, neither it
nor a later one is an argument. That is not concluded if a later one was set for no other use, as under `ms_abi`.
"""

from collections.abc import Callable
from typing import NamedTuple

from iced_x86 import Mnemonic

from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import ARGUMENTS, RDX
from vectbin.support.graphs import settle

_ALL = registers.bits(ARGUMENTS)
CALL_THROUGH_RAX = bytes((0xFF, 0x10))
"""It may be that of a TLS descriptor, which spoils no register."""


class _Registers(NamedTuple):
    """Each holds on some path."""

    spoiled: int = 0
    unread: int = 0


class ArgumentCount(NamedTuple):
    least: int
    """Up to the last register that was set for no other use."""
    most: int


def argument_counts(
    function: Function, callee_at: Callable[[int], Function], original: Callable[[Operation], Operation]
) -> dict[int, ArgumentCount]:
    """How many registers each call passes, by its address. `original` gives what an instruction stands for."""

    def before_call(block: Block) -> _Registers:
        spoiled = unread = 0
        for source in function.structure.predecessors[block.address]:
            spoiled, unread = spoiled | after[source].spoiled, unread | after[source].unread
        for access in (original(operation).access for operation in block.operations):
            spoiled, unread = spoiled & ~access.writes, unread & ~access.reads | access.writes & _ALL
        return _Registers(spoiled, unread)

    def leaving(address: int) -> _Registers:
        block = function.blocks[address]
        spoiled, unread = before_call(block)
        if block.ending is not Ending.CALL or block.operations[-1].raw == CALL_THROUGH_RAX:
            return _Registers(spoiled, unread)
        is_local = block.callee and block.callee.address is not None
        changed = _changed(callee_at(block.callee.address or 0)) if block.callee and is_local else _ALL
        return _Registers((spoiled | changed) & ~(1 << RDX), 0)  # that one may hold a result

    after = dict.fromkeys(function.blocks, _Registers())
    settle(after, function.blocks, leaving)
    counts = {}
    for block in function.blocks.values():
        if block.ending is not Ending.LOCAL and block.operations:
            spoiled, unread = before_call(block)
            count = next((n for n, location in enumerate(ARGUMENTS) if spoiled >> location & 1), len(ARGUMENTS))
            least = max((n + 1 for n, location in enumerate(ARGUMENTS) if unread >> location & 1), default=0)
            counts[block.operations[-1].address] = ArgumentCount(least, count if least <= count else len(ARGUMENTS))
    return counts


def _changed(function: Function) -> int:
    """A caller in the same file may rely on the others."""
    written = restored = 0
    for operation in function.operations():
        written |= operation.access.writes
        restored |= operation.access.reads * (operation.instruction.mnemonic == Mnemonic.PUSH)
    return written & ~restored & _ALL
