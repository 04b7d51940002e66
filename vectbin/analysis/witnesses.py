"""The blocks whose accesses show what another block may access.

They run whenever it does, and no call between the two may throw, jump away, or change what is mapped.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from vectbin.analysis.imports import BLOCK_MOVES, COMPARISONS
from vectbin.program.function import Block, Ending, Function
from vectbin.program.operation import Flow
from vectbin.program.recover import Program
from vectbin.program.structure import EXIT, ancestors

_QUIET_IMPORTS = {*BLOCK_MOVES, *COMPARISONS, "malloc", "calloc", "free", "strlen", "strcmp", "strncmp"}
_QUIET_IMPORTS |= {"__errno_location", "__tls_get_addr", "pthread_mutex_lock", "pthread_mutex_unlock"}
_MAX_CALLEES = 64


class Witnesses:
    def __init__(self, program: Program, function: Function) -> None:
        self._structure = function.structure
        self._disturbing = {block.address for block in _returning(function) if not _is_quiet(program, block)}

    def of(self, block: int) -> set[int]:
        structure, found = self._structure, {block}
        if not self._disturbing:
            return structure.accompanies(block)
        # A block's call is its last instruction, so it follows that block's accesses.
        last, between = block, set[int]()
        for earlier in ancestors(structure.immediate_dominators, block):
            sources = structure.predecessors
            if earlier in self._disturbing or self._meets(sources[last], sources, earlier, between):
                break
            found.add(last := earlier)
        last, between = block, set()
        for later in ancestors(structure.post_dominators, block):
            if later == EXIT or self._meets([last], structure.successors, later, between):
                break
            found.add(last := later)
        return found

    def _meets(self, starts: Iterable[int], edges: Mapping[int, Iterable[int]], stop: int, seen: set[int]) -> bool:
        """Whether a disturbing block lies on the way to `stop`. `seen` gathers those that are known not to be."""
        pending = list(starts)
        while pending:
            if (at := pending.pop()) != stop and at not in seen:
                if at in self._disturbing:
                    return True
                seen.add(at)
                pending += edges[at]
        return False


def _returning(function: Function) -> Iterator[Block]:
    return (block for block in function.blocks.values() if block.address not in function.structure.doomed)


def _is_quiet(program: Program, block: Block) -> bool:
    callee = block.callee and block.callee.address
    return _is_quiet_itself(block) and (callee is None or _is_quiet_function(program, callee))


def _is_quiet_itself(block: Block) -> bool:
    """Leaving aside a function of the file that it calls."""
    if any(operation.flow is Flow.SYSTEM_CALL for operation in block.operations):
        return False
    if block.ending in (Ending.CALL, Ending.TAIL_CALL):
        return block.callee is not None and (block.callee.address is not None or block.callee.name in _QUIET_IMPORTS)
    return block.ending is not Ending.INDIRECT_JUMP or bool(block.successors)


@lru_cache(maxsize=1024)
def _is_quiet_function(program: Program, address: int) -> bool:
    found = [address]
    for function in map(program.function, found):
        for block in _returning(function):
            if not _is_quiet_itself(block) or len(found) > _MAX_CALLEES:
                return False
            if block.callee and block.callee.address is not None and block.callee.address not in found:
                found.append(block.callee.address)
    return True
