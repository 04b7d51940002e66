"""The stubs that keep an object and the stores held back from it consistent with the rest of the program."""

from collections.abc import Callable, Sequence
from functools import partial

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import literal
from vectbin.codegen.inst import RCX
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.ir.instruction import Operation
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.avx512 import batch_sweep
from vectbin.passes.memory.avx512.copy_scopes import CopyScope
from vectbin.passes.memory.avx512.padded_copy import CopyView, PaddedCopy
from vectbin.passes.memory.avx512.store_batch import StoreBatch
from vectbin.passes.memory.sites import StoreSite
from vectbin.passes.memory.table_base import TableBase, offset_from


def stack_scope(scope: CopyScope) -> StackScope:
    def for_each(write: Callable[[PaddedCopy, Builder], None], live: int) -> Stub:
        code = Builder()
        for copy in scope.copies:
            write(copy, code)
        return code.stub(live)

    addresses = frozenset(operation.address for operation in scope.operations)
    enter, leave = partial(for_each, PaddedCopy.set_up), partial(for_each, PaddedCopy.write_back)
    return StackScope(addresses, scope.blocks, scope.lowered + -scope.lowered % LINE, enter, leave)


def fill(view: CopyView, base: TableBase, live: int) -> Stub:
    """See that a site's copy stands for its object."""
    code = Builder()
    start = code.general("start")
    base.compute(code, start, code.general("copy"))
    if view.bias:
        code.put("lea", start, start + -view.bias)
    view.copy.hold(code, start)
    return code.stub(live)


def guard(store: StoreSite, batches: Sequence[StoreBatch], copies: Sequence[PaddedCopy]) -> Stub:
    """Trap if a store is outside its declared extent, once memory holds all the stores before it."""
    code = Builder()
    outside, done = code.label(), code.label()
    store.locate(code)
    batch_sweep.guard(code, store.reach, outside)
    code.put("jmp", done)
    code.place(outside)
    for batch in batches:
        batch.flush(code, store.position)
    for copy in copies:
        copy.write_back(code)
    code.put("ud2")
    code.place(done)
    return code.stub(store.live)


def check(operation: Operation, position: int, copy: PaddedCopy | None, batch: StoreBatch | None, live: int) -> Stub:
    """If a public access falls in the object of a copy or of a batch, bring that object up to date first."""
    code, size = Builder(), operation.access.memory[0].size
    start, offset, done = code.general("table"), code.general("copy"), code.label()
    if copy:
        code.put("mov", start, copy.start)
        extent = copy.size
    else:
        assert batch is not None
        batch.fetch_start(code, start)
        extent = batch.first.extent
    offset_from(code, operation, start, offset)
    if size > 1:
        code.put("lea", offset, offset + (size - 1))
    code.macro("test_above", offset, literal(extent + size - 2, 8), code.vector("line"), code.mask("hit"))
    code.put("kmovb", code.claim(RCX).at(32), code.mask("hit"))
    code.macro("jump_unless_zero", done)
    if batch:
        batch.flush(code, position)
    if copy:
        copy.write_back(code)
    code.place(done)
    return code.stub(live)


def redirect(operation: Operation, copy: PaddedCopy, live: int) -> Stub:
    """Run a public access to one element on the copy if the element is in it, and on its own address if not."""
    code, size = Builder(), operation.access.memory[0].size
    start, address, outside = code.general("table"), code.general("address"), code.mask("hit")
    chosen, own = code.vector("chosen").xmm, code.vector("line").xmm
    code.put("mov", start, copy.start)
    offset_from(code, operation, start, address)
    code.macro("test_above", address, literal(copy.size - size, 8), chosen, outside)
    copy.skip_slots(code, chosen, 1)
    code.put("vpaddq", chosen, chosen, copy.address.broadcast(64, 2))
    code.put("lea", address, address + start)
    code.put("vmovq", own, address)
    code.put("vpblendmq", chosen, chosen, own, mask=outside)
    code.put("vmovq", address, chosen)
    code.own(operation, address + 0)
    return code.stub(live | operation.access.writes)
