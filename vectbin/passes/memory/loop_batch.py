"""Put off the stores that a loop makes to one array, so that one sweep serves several iterations.

The loop is one block, which runs in a stack scope that holds the batch. That is *flushed* when it is full, when the
loop ends, and before another access that turns out to fall in the array. Stores into an array that is not owned
wait only in a process where nobody could tell: one with a single thread, no shared memory and no signal handler.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.strict_memory import is_exposed, is_off_stack
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import Operand
from vectbin.codegen.outcomes import Swept
from vectbin.ir.function import Ending
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import shared_stores
from vectbin.passes.memory.aliases import Accessed, Aliases, Relation, orders_memory
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.sites import StoreSite
from vectbin.passes.memory.steps import pending_stores
from vectbin.passes.memory.steps.vectors import VectorSweep

_USED, _TABLE, _SPAN, _NEXT, _PENDING = range(shared_stores.BYTES, shared_stores.BYTES + 40, 8)
"""After the bytes of a single sweep: those taken in each vector, the array, and the state of a flush one by one."""
BYTES = _PENDING + pending_stores.BYTES
_LEAST_BYTES = 512
"""A shorter array is swept in less time than a batch is sorted out."""
_MAX_FLUSHES = 10
"""In one function. Each has about 500 instructions, and takes a thirtieth of what the second scan may spend on it."""


def is_tight_loop(context: BlockContext) -> bool:
    """Whether the block is a loop that can be a stack scope."""
    block, rewritten = context.terms.block, context.rewritten
    is_taken = any(x.address in scope.operations for scope in rewritten.scopes for x in block.operations)
    is_plain = block.ending is Ending.LOCAL and not block.may_trap and block.address not in rewritten.regions
    return (
        block.address in block.successors and is_plain and not (is_taken or any(map(orders_memory, block.operations)))
    )


def swept_bytes(site: StoreSite | Lookup | None) -> Accessed | None:
    """All that a site can touch, unless a guard lets it go further."""
    if site is None or site.reach.guard not in (None, Guard.DECLARED):
        return None
    return site.reach.place, site.extent


@dataclass(frozen=True)
class LoopBatch:
    """Its methods take `at`, the address of `BYTES`. With 256 bits, all but `start` change ymm8-15."""

    stores: Sequence[StoreSite]
    checks: Sequence[int]
    """The positions of the other accesses that may fall in the array."""
    context: BlockContext

    @classmethod
    def of(cls, context: BlockContext, sites: Mapping[int, StoreSite | Lookup | None]) -> "LoopBatch | None":
        """`sites` has each access at a secret address by its position, with None if it remains. The caller must
        install the batch that it gets.
        """
        rewritten, addresses = context.rewritten, [operation.address for operation in context.operations]
        is_taken = any(at in rewritten.before or at in rewritten.instead for at in addresses)
        is_allowed = context.options.batch and not context.options.channels and not context.extents.limits.bottom_up
        if not is_allowed or is_taken or not is_tight_loop(context):
            return None
        secret = {addresses[position]: swept_bytes(site) for position, site in sites.items()}
        aliases = Aliases(rewritten.function, context.extents.views, secret)
        changed = reduce(or_, (operation.access.writes for operation in context.operations))
        waiting = [site for site in sites.values() if isinstance(site, StoreSite) and _can_wait(site, changed)]
        constant = {position for position, site in sites.items() if isinstance(site, Lookup) and site.is_constant}
        for first in waiting:
            stores = [store for store in waiting if _array(store) == _array(first)]
            others = set(range(len(addresses))) - constant - {store.position for store in stores}
            checks = _checks(context, aliases, first, sorted(others), len(sites) > len(stores))
            if checks is None or len(stores) * first.size > first.steps.vector_bits // 8:
                continue
            batch = cls(stores, checks, context)
            if (flushes := rewritten.flushes + len(batch.flushes) + 1) <= _MAX_FLUSHES:
                rewritten.flushes = flushes
                return batch
        return None

    @property
    def flushes(self) -> Sequence[int]:
        """The positions before which it may be flushed."""
        return self.checks or [self.stores[0].position]

    @property
    def _capacity(self) -> int:
        """The bytes of a vector."""
        return self.stores[0].steps.vector_bits // 8

    def outcome(self, store: StoreSite) -> Swept:
        count = self._capacity // (store.size * len(self.stores)) * len(self.stores)
        method = f"load, {'update' if store.is_fused else 'blend'} and store in place"
        return store.swept(method, sharing=count)

    def start(self, code: Builder, at: Operand) -> None:
        """No flag changes."""
        for offset in (_TABLE, _SPAN):
            code.put("mov", (at + offset).at(64), 0)
        self._clear(code, at)

    def note(self, code: Builder, store: StoreSite, at: Operand) -> None:
        """In place of its instruction."""
        if store.is_fused:
            store.operand_to(code, at)
        else:
            code.own(store.operation, at)
        with keeping_flags(code, store.live):
            steps, (noted, at_once, done) = store.locate_steps(code), (code.label() for _ in range(3))
            offset, used, value = map(code.general, ("offset", "index", "limit"))
            if not steps.is_owned:
                code.macro("unless_alone", at_once, "unobserved")
            code.put("mov", at + _TABLE, code.general("table"))
            code.put("mov", (at + _SPAN).at(64), steps.span)
            code.put("mov", used, at + _USED)
            code.put("and", used.at(32), self._capacity - store.size)  # so that the second scan sees a bound
            if steps.falls_back:
                shared_stores.guard_range(code, steps, at, noted)
            for part in range(0, store.size, 4):
                code.put("lea", value.at(32), offset + part)
                code.put("mov", at + _PENDING + part + used, value.at(32))
            code.put("mov", value.at(8 * store.size), at)
            code.put("mov", at + _PENDING + pending_stores.VALUES + used, value.at(8 * store.size))
            code.place(noted)
            code.put("add", used, store.size)
            code.put("mov", at + _USED, used)
            if not steps.is_owned:
                code.put("jmp", done)
                code.place(at_once)
                shared_stores.sweep(code, steps, at)
                code.place(done)

    def check(self, code: Builder, position: int, at: Operand) -> None:
        """At one of `flushes`. The first also sees that there is room for the stores of one more iteration."""
        flush, done, size = code.label(), code.label(), self.stores[0].size
        with keeping_flags(code, self.context.live[position]):
            if position in self.checks:
                operation, (offset, length) = self.context.operations[position], map(code.general, ("offset", "limit"))
                used = operation.access.memory[0].size
                code.put("lea", offset, address_of(operation.instruction) + (used - 1))
                code.put("sub", offset, at + _TABLE)
                code.put("mov", length, at + _SPAN)
                code.put("add", length, size + used - 1)
                code.put("cmp", offset, length)
                code.put("jb", flush)
            if position == self.flushes[0]:
                code.put("cmp", (at + _USED).at(64), self._capacity - size * len(self.stores))
                code.put("ja", flush)
            code.put("jmp", done)
            code.place(flush)
            self._flush(code, at, done)
            code.place(done)

    def finish(self, code: Builder, at: Operand, live: int) -> None:
        """On the way out of the loop."""
        with keeping_flags(code, live):
            self._flush(code, at, done := code.label())
            code.place(done)

    def _flush(self, code: Builder, at: Operand, idle: Operand) -> None:
        """An array that is shorter than a vector, or lies across two pages, gets one store after the other."""
        first, (table, index) = self.stores[0], map(code.general, ("table", "index"))
        steps, singly, done = first.steps, code.label(), code.label()
        code.put("cmp", (at + _USED).at(64), 0)
        code.put("je", idle)
        code.put("mov", table, at + _TABLE)
        if first.reach.run_time:
            steps = replace(steps, span=code.general("span"))
            code.put("mov", steps.span, at + _SPAN)
            code.put("test", table, table)
            code.put("jz", done)
        code.put("mov", index.at(32), 0)
        if steps.by_page:
            shared_stores.unless_on_one_page(code, steps, singly)
        change = pending_stores.pending_stores(code, steps.vector_bits, steps.size, steps.operation, at + _PENDING)
        VectorSweep(change, steps.span, at + shared_stores.SCRATCH, done).owned()
        if not steps.needs_only_vectors:
            code.place(singly)
            self._one_by_one(code, steps if steps.by_page else replace(steps, vector_bits=128), at)
        code.place(done)
        self._clear(code, at)

    def _one_by_one(self, code: Builder, steps: shared_stores.SharedStore, at: Operand) -> None:
        index, offset, value = map(code.general, ("index", "offset", "limit"))
        top, made = code.place(), code.label()
        code.put("mov", at + _NEXT, index)
        code.put("mov", offset.at(32), at + _PENDING + index)
        code.put("mov", value.at(8 * steps.size), at + _PENDING + pending_stores.VALUES + index)
        code.put("mov", at, value)
        code.put("mov", index.at(32), 0)
        shared_stores.resume(code, steps, at, made)
        code.place(made)
        code.put("mov", index, at + _NEXT)
        code.put("add", index, steps.size)
        code.put("cmp", index, at + _USED)
        code.put("jb", top)

    def _clear(self, code: Builder, at: Operand) -> None:
        code.put("mov", (at + _USED).at(64), 0)
        for offset in range(0, self._capacity, 8):
            code.put("mov", (at + _PENDING + offset).at(64), -1)


def _can_wait(store: StoreSite, changed: int) -> bool:
    """Its array must stay where it is, while the loop changes the locations `changed`.

    A store that its guard turns away is made at once. That may be because it is misaligned, so then all must be.
    """
    steps, base, address = store.steps, store.base, address_of(store.operation.instruction)
    if not steps.has_vectors or store.reach.growth or store.size < 4 or (store.is_update and not store.is_fused):
        return False
    if steps.falls_back and (steps.by_page or address.scale % store.size or _is_among(address.base, changed)):
        return False
    if store.reach.run_time:
        return True
    return store.extent >= _LEAST_BYTES and base.is_direct and not _is_among(base.anchor, changed)


def _is_among(register: Operand | None, locations: int) -> bool:
    return bool(register and register.locations & locations)


def _array(store: StoreSite) -> object:
    """Equal for the stores that can share a batch."""
    extent, address = store.reach.run_time, address_of(store.operation.instruction)
    start = [x.array or x.moment.operation.address for x in extent.witnesses] if extent else store.base.address
    return start, store.steps, store.steps.falls_back and (address.base, address.number % store.size)


def _is_off_stack(context: BlockContext, store: StoreSite) -> bool:
    """Once an address on the stack has been taken, an argument may be only an offset that is added to that."""
    address, is_taken = (
        address_of(store.operation.instruction),
        is_exposed(context.terms.states[store.position].objects),
    )
    if not address.base or (is_taken and address.scaled and address.scale == 1):
        return False
    origins = context.terms.registers[store.position][address.base.number].value.parts
    return bool(origins) and all(is_off_stack(root, reach if is_taken else roots.ZERO) for root, reach in origins)


def _checks(
    context: BlockContext, aliases: Aliases, store: StoreSite, others: Sequence[int], has_sweeps: bool
) -> list[int] | None:
    """Those among the other instructions that need one, or None if the store cannot wait."""
    is_elsewhere = _is_off_stack(context, store)
    place = store.reach.place if store.reach.is_placed else values.pointer(0, roots.UNKNOWN, roots.EVERYWHERE)
    checks = []
    for position in others:
        operation = context.operations[position]
        frames = aliases.frames_of(operation)
        relation = aliases.relation(operation, (place, store.extent))
        is_named = any(x.value.place for at, x in context.terms.addresses.items() if at == position)
        if relation is Relation.APART or (frames and is_elsewhere):
            continue
        if relation is not Relation.UNLIKELY or (is_named and has_sweeps):  # which may read it ahead of the check
            return None
        checks.append(position)
    return checks
