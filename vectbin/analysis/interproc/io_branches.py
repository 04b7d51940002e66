"""Branches that can never be hardened, because one of their paths does input, output or the like.

Such a branch remains if it is secret. An observer then knows its outcome, and learns nothing more from the counts,
flags and error messages that depend on it.
"""

from collections.abc import Iterator

from vectbin.analysis.models.imports import STAND_INS
from vectbin.cfg.recover import Program
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow


class IoBranches:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._calls_out: dict[int, bool] = {}

    def branches(self, function: Function) -> set[int]:
        """By the block that each ends."""
        outward = {
            block.address
            for block in _live(function)
            if _leaves_file(block) or (block.callee and block.callee.address and self._leads_out(block.callee.address))
        }
        regions = function.structure.regions.items() if outward else ()
        return {branch for branch, region in regions if not outward.isdisjoint(region.blocks)}

    def _leads_out(self, address: int) -> bool:
        if address not in self._calls_out:
            self._calls_out[address] = self._search(address)
        return self._calls_out[address]

    def _search(self, address: int) -> bool:
        seen, pending = {address}, [address]
        while pending:
            for block in _live(self._program.function(pending.pop())):
                callee = block.callee and block.callee.address
                if _leaves_file(block) or self._calls_out.get(callee or 0):
                    return True
                if callee and callee not in seen and callee not in self._calls_out:
                    seen.add(callee)
                    pending.append(callee)
        return False


def _live(function: Function) -> Iterator[Block]:
    return (block for at, block in function.blocks.items() if at not in function.structure.no_return)


def _leaves_file(block: Block) -> bool:
    """Whether it makes a system call, or calls an import that cannot be put in line."""
    is_import = bool(block.callee and block.callee.name and block.callee.name not in STAND_INS)
    return is_import or any(operation.flow is Flow.SYSTEM_CALL for operation in block.operations)
