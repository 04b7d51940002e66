"""The blocks whose accesses show what another block may access.

They run whenever it does, and no call between the two may throw, jump away, or change what is mapped.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from vectbin.analysis.models.imports import STAND_INS
from vectbin.cfg.recover import Program
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow
from vectbin.ir.structure import EXIT, ancestors
from vectbin.support.graphs import walk

_QUIET_IMPORTS = {*STAND_INS, "malloc", "calloc", "__errno_location", "__tls_get_addr", "pthread_mutex_lock"}
_RELEASING = {"free", "pthread_mutex_unlock"}
"""An object may be gone after these, but only as a whole. A real access shows that it is not; a decoy's cannot."""
_MAX_CALLEES = 64


class SureBlocks:
    def __init__(self, program: Program, function: Function) -> None:
        self._structure = function.structure
        self._disturbing = {
            is_decoy: {block.address for block in _returning(function) if not _is_quiet(program, block, is_decoy)}
            for is_decoy in (False, True)
        }

    def are_quiet(self, blocks: set[int]) -> bool:
        """Whether none of them can change what is mapped, or release an object."""
        return blocks.isdisjoint(self._disturbing[True])

    def of(self, block: int, is_decoy: bool) -> set[int]:
        structure, found, disturbing = self._structure, {block}, self._disturbing[is_decoy]
        if not disturbing:
            return structure.accompanies(block)
        # A block's call is its last instruction, so it follows that block's accesses.
        last, between = block, set[int]()
        for earlier in ancestors(structure.immediate_dominators, block):
            sources = structure.predecessors
            if earlier in disturbing or _meets(disturbing, sources[last], sources, earlier, between):
                break
            found.add(last := earlier)
        last, between = block, set()
        for later in ancestors(structure.post_dominators, block):
            if later == EXIT or _meets(disturbing, [last], structure.successors, later, between):
                break
            found.add(last := later)
        return found


def _meets(
    disturbing: set[int], starts: Iterable[int], edges: Mapping[int, Iterable[int]], stop: int, seen: set[int]
) -> bool:
    """Whether one of those blocks lies on the way to `stop`. `seen` gathers the blocks that are known not to be."""
    pending = list(starts)
    while pending:
        if (at := pending.pop()) != stop and at not in seen:
            if at in disturbing:
                return True
            seen.add(at)
            pending += edges[at]
    return False


def _returning(function: Function) -> Iterator[Block]:
    return (block for block in function.blocks.values() if block.address not in function.structure.no_return)


def _is_quiet(program: Program, block: Block, is_decoy: bool) -> bool:
    callee = block.callee and block.callee.address
    return _is_quiet_itself(block, is_decoy) and (callee is None or _is_quiet_function(program, callee, is_decoy))


def _is_quiet_itself(block: Block, is_decoy: bool) -> bool:
    """Leaving aside a function of the file that it calls."""
    if any(operation.flow is Flow.SYSTEM_CALL for operation in block.operations):
        return False
    if block.ending in (Ending.CALL, Ending.TAIL_CALL):
        name = block.callee and block.callee.name
        is_own = block.callee is not None and block.callee.address is not None
        return is_own or name in _QUIET_IMPORTS or (name in _RELEASING and not is_decoy)
    return block.ending is not Ending.INDIRECT_JUMP or bool(block.successors)


@lru_cache(maxsize=1024)
def _is_quiet_function(program: Program, address: int, is_decoy: bool) -> bool:
    def callees(at: int) -> Iterator[int]:
        return (x.callee.address for x in _returning(program.function(at)) if x.callee and x.callee.address is not None)

    return all(
        count <= _MAX_CALLEES
        and program.image.is_own(at)
        and all(_is_quiet_itself(block, is_decoy) for block in _returning(program.function(at)))
        for count, at in enumerate(walk([address], callees), 1)
    )
