"""Tell a loop that only compares two buffers, as the check of a tag does.

Where bounds are not searched for, a loop of unknown length is left alone: it is mostly a parser's or a compressor's,
which stops early by design. Those test bytes against constants, or want to know where they stopped. This one does
neither, so its length is what its caller means it to run for.
"""

from collections.abc import Iterator
from itertools import product

from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.strict import StrictRun
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.structure import Loop, reachable
from vectbin.passes.linearize.region import Region

_MAX_OPERATIONS = 24


def compares_buffers(run: StrictRun, region: Region) -> bool:
    """Whether the region's only loop has two exits, where two loads differ and where a counter ends, and no result."""
    loops = list(region.structure().loops())
    if len(loops) != 1 or not loops[0].blocks <= run.entering.keys():
        return False
    loop = loops[0]
    blocks = [region.blocks[at] for at in sorted(loop.blocks)]
    branches = [block for block in blocks if len(block.successors) > 1]
    if len(branches) != 2 or sum(len(block.operations) for block in blocks) > _MAX_OPERATIONS:
        return False
    uses = [
        (operation.address, use.writes)
        for block in blocks
        for operation, state in run.replay(block)
        for use in operation.access.memory
        if not _is_slot(run.executor.evaluate(use.address, state))
    ]
    loads = {at for at, _ in uses}
    if any(writes for _, writes in uses) or any(loop.blocks.issuperset(block.successors) for block in branches):
        return False
    ending, differing = sorted((_origins(run, block) for block in branches), key=loads.issuperset)
    return len(differing & loads) == 2 and loop.head in ending and not _uses_counter(run, loop)


def _is_slot(address: Value) -> bool:
    return address.slot is not None


def _origins(run: StrictRun, block: Block) -> set[int | None]:
    """Where the values that its branch compares were made."""
    *_, (_, state) = run.replay(block)
    return {_origin(value) for value in state.compared[:2]} if state.compared else {None}


def _origin(value: Value) -> int | None:
    return value.vn.definition[0] if value.vn else None


def _uses_counter(run: StrictRun, loop: Loop) -> bool:
    """Whether what the loop counts is read or returned afterwards, perhaps merged with other values."""
    after = (reachable(loop.blocks, run.structure.successors) - loop.blocks) & run.entering.keys()
    merged = set[object]()

    def is_count(value: Value) -> bool:
        return value.vn is not None and (_origin(value) == loop.head or value.vn.definition in merged)

    for at in sorted(after, key=lambda at: (len(run.structure.dominators(at)), at)):
        for state, location in product(run.arriving(at).values(), registers.GENERAL):
            if is_count(run.machine.get(state, location)):
                merged.add((at, ("merge", location)))
        if any(map(is_count, _read(run, run.function.blocks[at]))):
            return True
    return False


def _read(run: StrictRun, block: Block) -> Iterator[Value]:
    for operation, state in run.replay(block):
        returned = 1 << registers.RAX if block.ending is Ending.RETURN and operation is block.operations[-1] else 0
        yield from (run.machine.get(state, at) for at in registers.members(operation.access.reads | returned))
        yield from run.loaded(operation, state)
