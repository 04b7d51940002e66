"""One block as the passes over its sites see it."""

from weakref import WeakKeyDictionary

from vectbin.analysis.bounds.extents import Evidence, Extents, Guard, Reach
from vectbin.analysis.bounds.terms import BlockTerms
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.options import Options
from vectbin.passes.memory import table_base
from vectbin.passes.memory.avx512 import permute_tree
from vectbin.passes.memory.table_base import Base
from vectbin.policy.limits import Limits

_TERMS: WeakKeyDictionary[Extents, dict[Block, BlockTerms]] = WeakKeyDictionary()
"""Several passes may look at one block, and its terms are slow to make."""


def against_sharing(options: Options, limits: Limits, steps: int) -> Reason | None:
    """Why bytes that others may be using cannot be rewritten by this many compare-and-swaps, if they cannot."""
    if options.channels:
        return Reason.SHARED_WITH_CHANNELS
    return Reason.SHARED_AND_LARGE if steps > limits.atomic_steps else None


class BlockContext:
    def __init__(self, rewritten: Rewritten, block: Block, extents: Extents, options: Options, pool: Pool) -> None:
        self.rewritten, self.extents, self.options, self.pool = rewritten, extents, options, pool
        known = _TERMS.setdefault(extents, {})
        self.terms = known[block] = known.get(block) or BlockTerms(block, extents.views)
        self.operations = block.operations
        self.live = [rewritten.live[operation.address] for operation in block.operations]
        """Before each position, and after the last."""
        leaving = (rewritten.live.get(successor, registers.EVERYTHING) for successor in block.edges)
        self.live.append(registers.bits(location for live in leaving for location in registers.members(live)))
        vectors = sum(rewritten.free >> registers.vector_parts(number)[0] & 1 for number in range(16, 32))
        self.room = max(vectors - permute_tree.VECTORS, 0)
        """How many values can wait in vector registers. With none, each site must save what it uses."""

    def base(self, reach: Reach, position: int) -> Base:
        splitter = self.extents.likely if reach.guard else self.extents.certain
        base = table_base.locate(self.terms, splitter, reach, position, self.live, self.extents.image.fixed_address)
        if base.captures and not self.room:
            raise Refusal(Reason.FEW_VECTORS)
        return base

    def check_cost(self, reach: Reach, size: int) -> None:
        """Raises Refusal. A compressor's window looks like a table, and sweeping it slows the file a thousandfold."""
        is_meant = reach.evidence is Evidence.CONSTANT or reach.guard is Guard.DECLARED
        if not is_meant and reach.span + size > self.extents.limits.sweep_bytes:
            raise Refusal(Reason.LARGE_SWEEP, size=reach.span + size, function=self.rewritten.function.name)
        if self.terms.block.may_trap and (reach.guard or reach.evidence not in (Evidence.CONSTANT, Evidence.READABLE)):
            raise Refusal(Reason.HAS_HANDLER)

    def place(self, position: int, base: Base | None, stubs: list[Stub]) -> None:
        """Put `stubs` before the instruction at `position`, and what `base` must save for them further up."""
        for at, added in (*(base.captures.items() if base else ()), (position, stubs)):
            self.rewritten.before.setdefault(self.operations[at].address, []).extend(added)
