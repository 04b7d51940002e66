"""A lookup in a table whose length is known only at run time."""

from vectbin.analysis.bounds.extents import Readability
from vectbin.passes.memory.avx512.batch_sweep import BatchSweep
from vectbin.passes.memory.avx512.fetches import Fetch
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time import loads
from vectbin.passes.memory.run_time.base import RunTimeBase
from vectbin.passes.memory.table_base import TableBase


class RunTimeLoad(BatchSweep):
    strategy, layout = "packed", "in place"

    def __init__(self, lookup: Lookup, base: TableBase) -> None:
        super().__init__(Batch([Member(lookup.with_evidence(Readability.UNPROVEN), None)]), base)
        self.method = loads.method(self.batch.first)

    def fetch(self) -> None:
        code, size = self.code, self.batch.first.size
        masks = Fetch(code, self.result, 0, "unproven", 1, 1).masks(size)

        def begin() -> None:
            code.macro("enter_word", code.vector("entry"), 0, 8, code.general("offset"))
            masks.begin()

        assert isinstance(self.base, RunTimeBase)
        loads.fetch(code, size, self.base, masks._replace(begin=begin), self._outside)
