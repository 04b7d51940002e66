"""What every sweep for a batch of lookups does around its fetch: the range guard, and handing over the elements."""

from abc import ABC, abstractmethod

from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.guards import Guard
from vectbin.codegen import constants, operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RCX, Operand, virtual
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.avx512.consumers import consumer
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lanes import result_offset
from vectbin.passes.memory.table_base import TableBase, offset_from
from vectbin.results.model import Layout


class BatchSweep(ABC):
    method: str
    strategy: str
    layout: Layout

    def __init__(self, batch: Batch, base: TableBase | None) -> None:
        self.batch, self.base, self.code, self.result = batch, base, Builder(), virtual("vector")
        self.by_operand = batch.members[0].source is None
        """Whether the offset has to come from the instruction's own address."""
        self._outside = self.code.label()

    @abstractmethod
    def fetch(self) -> None:
        """Write the code that leaves the elements in `result`."""

    def enter_offset(self) -> None:
        """If `by_operand`: put the offset from the role `table` in the role `entry`, unless a guard turns it away."""
        code, first, offset = self.code, self.batch.first, self.code.general("offset")
        offset_from(code, first.operation, code.general("table"), offset)
        if first.reach.guard:
            guard(code, first.reach, self._outside)
        code.macro("enter_word", code.vector("entry"), 0, 8, offset)

    def stub(self, live: int) -> Stub:
        code, first = self.code, self.batch.first
        self.fetch()
        if first.reach.guard:
            done, table = code.label(), code.general("table")
            code.put("jmp", done)
            code.place(self._outside)
            if first.reach.guard is Guard.DECLARED:
                code.put("ud2")
            else:
                code.put("lea", table, table + code.general("offset"))
                code.macro("load_plainly", self.result, table, first.size, code.mask("hit"))
            code.place(done)
        return code.stub(live)

    def install(self, context: BlockContext) -> dict[int, Outcome]:
        """Raises Refusal."""
        batch, first = self.batch, self.batch.first
        borrows = registers.AVX512_ONLY & ~context.rewritten.free
        if borrows and any(operands.uses_stack_pointer(lookup.operation) for lookup in batch.lookups):
            raise Refusal(Reason.FEW_VECTORS)
        replacements = {
            x.operation.address: consumer(
                x.operation, x.size, self.result, result_offset(batch, member), context.live[x.position + 1]
            )
            for member, x in zip(batch.members, batch.lookups, strict=True)
        }
        context.place(first.position, self.base, [self.stub(context.live[first.position])])
        context.rewritten.instead |= replacements
        return {
            x.operation.address: Swept.of(x.reach, x.size, self.method, self.strategy, self.layout, len(batch.members))
            for x in batch.lookups
        }


def guard(code: Builder, reach: Reach, outside: Operand) -> None:
    """Go to `outside` on the real path if the role `offset` is past the reach."""
    code.claim(RCX)
    code.tags.add("guard")
    span = constants.literal(reach.span, 8)
    code.macro("guard_offset", code.general("offset"), span, outside, code.vector("line"), code.mask("hit"), PREDICATE)


def miss_on_decoy(code: Builder, indices: Operand) -> None:
    with code.when(predicated=True):
        code.macro("miss_unless_real", indices, PREDICATE)
