"""The stubs that keep an object and the stores held back from it consistent with the rest of the program."""

from collections.abc import Sequence

from vectbin.analysis.bounds.extents import LINE
from vectbin.codegen import locations, operands
from vectbin.codegen.builder import Roles, make_stub
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Bank, Stub
from vectbin.ir.instruction import Operation
from vectbin.passes.memory.avx512.copy_scopes import Region
from vectbin.passes.memory.avx512.padded_copy import PaddedCopy, View
from vectbin.passes.memory.avx512.store_batch import Pending
from vectbin.passes.memory.store_site import Store
from vectbin.passes.memory.table_base import Base


def enclose(region: Region) -> StackScope:
    def enter(live: int) -> Stub:
        return make_stub(lambda roles: [line for copy in region.shadows for line in copy.set_up(roles)], live, 0)

    def leave(live: int) -> Stub:
        tags = (tag for copy in region.shadows for tag in copy.tags)
        return make_stub(lambda roles: [x for copy in region.shadows for x in copy.write_back(roles)], live, 0, tags)

    addresses = frozenset(operation.address for operation in region.operations)
    return StackScope(addresses, region.blocks, region.lowered + -region.lowered % LINE, enter, leave)


def fill(view: View, base: Base, live: int) -> Stub:
    """See that a site's copy stands for its object."""

    def write(roles: Roles) -> list[str]:
        start = roles.general("start")
        code = base.compute(roles.assigned, roles.virtual("start", Bank.GENERAL), roles.virtual("copy", Bank.GENERAL))
        return [*code, *[f"lea {start}, [{start}-{view.bias}]"] * bool(view.bias), *view.shadow.hold(roles, start)]

    return make_stub(write, live, base.reads, view.shadow.tags)


def guard(store: Store, batches: Sequence[Pending], shadows: Sequence[PaddedCopy], pool: Pool) -> Stub:
    """Trap if a store is outside its declared extent, once memory holds all the stores before it."""

    def write(roles: Roles) -> list[str]:
        outside, done = roles.label(), roles.label()
        roles.counter()
        rest = f"{roles.vector('line')}, {roles.mask('hit')}, {roles.assigned.predicate or ''}"
        code = store.locate(roles)
        code.append(f"guard_offset {roles.general('offset')}, {pool.number(store.reach.span, 8)}, {outside}, {rest}")
        code += [f"jmp {done}", f"{outside}:"]
        code += [line for batch in batches for line in batch.flush(roles, store.position)]
        return [*code, *(line for shadow in shadows for line in shadow.write_back(roles)), "ud2", f"{done}:"]

    tags = [*(tag for batch in batches for tag in batch.tags), *(tag for shadow in shadows for tag in shadow.tags)]
    return make_stub(write, store.live, store.reads, ["guard", *tags])


def check(operation: Operation, position: int, shadow: PaddedCopy | None, batch: Pending | None, live: int) -> Stub:
    """If a public access falls in the object of a copy or of a batch, bring that object up to date first."""
    holder = shadow or batch
    assert holder is not None
    size = operation.access.memory[0].size
    extent = holder.size if isinstance(holder, PaddedCopy) else holder.first.extent
    limit = holder.pool.number(extent + size - 2, 8)

    def write(roles: Roles) -> list[str]:
        start, offset, done = roles.general("table"), roles.general("copy"), roles.label()
        code = [f"mov {start}, {holder.start(roles)}" if isinstance(holder, PaddedCopy) else holder.start(roles, start)]
        code += locations.offset_from(operation, roles.assigned, start, offset)
        code += [f"lea {offset}, [{offset}+{size - 1}]"] * (size > 1)
        code += [
            f"test_above {offset}, {limit}, {roles.vector('line')}, {roles.mask('hit')}",
            f"kmovb {roles.counter()}, k{roles.mask('hit')}",
            f"jump_unless_zero {done}",
        ]
        code += batch.flush(roles, position) if batch else []
        return [*code, *(shadow.write_back(roles) if shadow else []), f"{done}:"]

    return make_stub(write, live, operation.access.reads, (tag for x in (shadow, batch) if x for tag in x.tags))


def redirect(operation: Operation, shadow: PaddedCopy, live: int) -> Stub:
    """Run a public access to one element on the copy if the element is in it, and on its own address if not."""
    pool, size = shadow.pool, operation.access.memory[0].size

    def write(roles: Roles) -> list[str]:
        start, address = roles.general("table"), roles.virtual("address", Bank.GENERAL)
        name, chosen, outside = roles.general("address"), roles.vector("chosen"), roles.mask("hit")
        return [
            f"mov {start}, {shadow.start(roles)}",
            *locations.offset_from(operation, roles.assigned, start, name),
            f"test_above {name}, {pool.number(shadow.size - size, 8)}, {chosen}, {outside}",
            shadow.skip_slots(roles, chosen, 1),
            f"vpaddq xmm{chosen}, xmm{chosen}, {shadow.address(roles)}{{1to2}}",
            f"lea {name}, [{name}+{start}]",
            f"vmovq xmm{roles.vector('line')}, {name}",
            f"vpblendmq xmm{chosen} {{k{outside}}}, xmm{chosen}, xmm{roles.vector('line')}",
            f"vmovq {name}, xmm{chosen}",
            operands.with_base(operation, roles.assigned[address]),
        ]

    return make_stub(write, live, operation.access.reads | operation.access.writes)
