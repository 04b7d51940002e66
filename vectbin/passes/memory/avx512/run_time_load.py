"""A lookup in a table whose length is known only at run time."""

from vectbin.codegen.inst import STUB_BYTES
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.avx512.batch_sweep import BatchSweep
from vectbin.passes.memory.avx512.fetches import Fetch
from vectbin.passes.memory.batches import Batch, Member
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time import loads
from vectbin.passes.memory.run_time.sources import Sources


class RunTimeLoad(BatchSweep):
    strategy, layout = "packed", "in place"

    def __init__(self, context: BlockContext, lookup: Lookup) -> None:
        """Raises Refusal."""
        super().__init__(Batch([Member(lookup, None)]), None)
        assert lookup.reach.run_time is not None
        self.method, self._live = loads.method(lookup), context.live[lookup.position]
        self._sources = Sources.of(context, lookup.reach.run_time)

    def fetch(self) -> None:
        code, lookup = self.code, self.batch.first
        masks = Fetch(code, self.result, 0, "unproven", 1, 1).masks(lookup.size)

        def begin() -> None:
            code.macro("enter_word", code.vector("entry"), 0, 8, code.general("offset"))
            masks.begin()

        code.stack = 8 * bool(self._live & registers.FLAGS)
        sources = self._sources.install()
        loads.fetch(code, lookup, sources, masks._replace(begin=begin), self._live, STUB_BYTES, self._outside)
