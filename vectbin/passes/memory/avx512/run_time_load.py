"""A lookup in a table whose length is known only at run time."""

from vectbin.analysis.bounds.extents import Readability
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.avx512.batch_sweep import BatchSweep
from vectbin.passes.memory.avx512.fetches import Fetch
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time import loads
from vectbin.passes.memory.run_time.base import RunTimeBase
from vectbin.passes.memory.run_time.masks import MaskedLoads
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.unit import Unit


class RunTimeLoad(BatchSweep):
    layout = "in place"

    def __init__(self, lookup: Lookup, base: TableBase) -> None:
        lookup = lookup if lookup.may_overrun else lookup.with_evidence(Readability.UNPROVEN)
        super().__init__(Batch([Member(lookup, None)]), base)
        self.strategy = "select" if lookup.may_overrun else "packed"
        self.method = loads.method(self.batch.first)

    def fetch(self) -> None:
        code, size = self.code, self.batch.first.size
        fetch = Fetch(code, self.result, 0, "readable" if self.batch.first.may_overrun else "unproven", 1, 1)
        assert isinstance(self.base, RunTimeBase)
        way = _from_offset(code, fetch.masks(size)) if self.base.has_rows else fetch.groups(size)
        loads.fetch(code, size, self.base, way, self._outside)


def row_builder(unit: Unit, live: int) -> Builder | None:
    return Builder()


def row_masks(unit: Unit, code: Builder, more: Operand, window: Operand) -> MaskedLoads:
    found = code.vector("found")
    masks = Fetch(code, found, 0, "unproven", 1, 1).masks(LINE, more)

    def end() -> None:
        masks.end()
        code.put("vmovdqu64", window, found)

    return _from_offset(code, masks)._replace(end=end)


def _from_offset(code: Builder, masks: MaskedLoads) -> MaskedLoads:
    def begin() -> None:
        code.macro("enter_word", code.vector("entry"), 0, 8, code.general("offset"))
        masks.begin()

    return masks._replace(begin=begin)
