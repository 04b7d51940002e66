"""One block as the passes over its sites see it."""

from weakref import WeakKeyDictionary

from vectbin.analysis.bounds.extents import Evidence, Extents, Guard, Reach
from vectbin.analysis.bounds.terms import BlockTerms
from vectbin.analysis.taint.advice import use_function
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Refusal, Stub
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.options import Options
from vectbin.passes.memory import table_base
from vectbin.passes.memory.avx512 import permute_tree
from vectbin.passes.memory.table_base import Base

UNBOUNDED = "no bound was found for the secret part of the address"
CROWDED = "too few AVX-512 registers are free here"
HANDLED = "it may fault and has an exception handler, which a sweep cannot enter as the instruction would"
_MODEST_BYTES = 1 << 16
"""The most that a whole-file run sweeps, unless the table is constant or declared."""
_MODEST_SWAPS = 256
_SHARED = "another thread may be using the bytes that it would have to rewrite"

_TERMS: WeakKeyDictionary[Extents, dict[Block, BlockTerms]] = WeakKeyDictionary()
"""Several passes may look at one block, and its terms are slow to make."""


def against_sharing(options: Options, swaps: int = 0) -> str | None:
    if options.channels:
        return f"{_SHARED}, and a compare-and-swap would open the instruction-level channels"
    return f"{_SHARED}, and it would take {swaps:,} atomic steps each time" if swaps > _MODEST_SWAPS else None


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
            raise Refusal(CROWDED)
        return base

    def check_cost(self, reach: Reach, size: int) -> None:
        """Raises Refusal. A compressor's window looks like a table, and sweeping it slows the file a thousandfold."""
        is_meant = reach.evidence is Evidence.CONSTANT or reach.guard is Guard.DECLARED
        if self.extents.whole_file and not is_meant and reach.span + size > _MODEST_BYTES:
            advice = use_function("harden it all the same", self.rewritten.function.name)
            raise Refusal(f"it would sweep {reach.span + size:,} bytes each time", advice)
        if self.terms.block.may_trap and (reach.guard or reach.evidence not in (Evidence.CONSTANT, Evidence.READABLE)):
            raise Refusal(HANDLED)

    def against_sharing(self, swaps: int) -> str | None:
        """Why bytes that others may be using cannot be rewritten by this many compare-and-swaps, if they cannot."""
        return against_sharing(self.options, swaps * self.extents.whole_file)

    def place(self, position: int, base: Base | None, stubs: list[Stub]) -> None:
        """Put `stubs` before the instruction at `position`, and what `base` must save for them further up."""
        for at, added in (*(base.captures.items() if base else ()), (position, stubs)):
            self.rewritten.before.setdefault(self.operations[at].address, []).extend(added)
