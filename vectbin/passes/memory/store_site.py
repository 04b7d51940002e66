"""A store at a secret address, with the bytes that it may rewrite."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain import roots
from vectbin.codegen import locations, operands
from vectbin.codegen.builder import Roles
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import Bytes
from vectbin.codegen.stub import Bank
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.block_context import BlockContext, against_sharing
from vectbin.passes.memory.table_base import Base

_BIT_CHANGES = (Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)


@dataclass(frozen=True, eq=False)
class Store:
    operation: Operation
    position: int
    size: int
    reach: Reach
    owner: Owner
    base: Base
    live: int
    """The locations that its stubs must keep."""

    @property
    def extent(self) -> int:
        return self.reach.span + self.size

    @property
    def is_shared(self) -> bool:
        return self.owner is Owner.ANYONE

    @property
    def is_update(self) -> bool:
        """Whether it reads the element too."""
        return self.operation.access.memory[0].reads

    @property
    def reads(self) -> int:
        return self.base.reads | self.operation.access.reads

    def locate(self, roles: Roles) -> list[str]:
        """Set the general roles `table` to the start of its reach and `offset` to its address from there."""
        table, offset = (roles.virtual(name, Bank.GENERAL) for name in ("table", "offset"))
        start = self.base.compute(roles.assigned, table, offset)
        return start + locations.offset_from(
            self.operation, roles.assigned, roles.general("table"), roles.general("offset")
        )


def describe_store(bench: BlockContext, position: int, locate: Callable[[Reach, int], Base] | None = None) -> Store:
    """`locate` takes the place of the bench's `base`. Raises Refusal."""
    operation = bench.operations[position]
    size = _element_size(operation)
    reach, owner = bench.extents.owned(bench.terms, position, size)
    if reach is None or owner is None:
        raise Refusal(Reason.UNWRITABLE if reach else Reason.UNBOUNDED, bytes=_bytes(bench, position, reach, size))
    steps = reach.span // reach.step + 1 if owner is Owner.ANYONE else 0
    if steps and (reason := against_sharing(bench.options, bench.extents.limits, steps)):
        raise Refusal(reason, steps=steps, bytes=_bytes(bench, position, reach, size))
    if owner is not Owner.DECLARED:
        bench.check_cost(reach, size)
    if reach.guard:
        reach = replace(reach, step=_alignment(bench, position, reach, size))
    base = (locate or bench.base)(reach, position)
    return Store(
        operation, position, size, reach, owner, base, bench.live[position] | bench.live[position + 1] | base.reads
    )


def _element_size(operation: Operation) -> int:
    """The bytes that a store writes. Raises Refusal unless its instruction can put them somewhere else."""
    instruction, access = operation.instruction, operation.access
    if instruction.has_lock_prefix or instruction.mnemonic == Mnemonic.XCHG:
        raise Refusal(Reason.ATOMIC_STORE)
    plain = operation.flow is Flow.NEXT and memory_operand(instruction) is not None and len(access.memory) == 1
    plain = plain and not any(field.location in registers.GENERAL for field in access.results)
    plain = plain and not (instruction.mnemonic in _BIT_CHANGES and instruction.op1_register)
    if not plain or operands.uses_stack_pointer(operation):
        raise Refusal(Reason.ODD_STORE)
    use = access.memory[0]
    if not use.certain or operation.semantics.mask or use.size not in (1, 2, 4, 8):
        raise Refusal(Reason.WIDE_STORE)
    if use.reads and operands.general_stand_in(operation) is None:
        raise Refusal(Reason.ODD_STORE)
    locations.check_plain_address(operation)
    return use.size


def _alignment(bench: BlockContext, position: int, reach: Reach, size: int) -> int:
    """The power of two, up to `size`, that divides every offset. It holds even for an index that wraps round."""
    splitter = bench.extents.certain
    parts = splitter.split(bench.terms.addresses[position])
    secret = splitter.reach(parts.secret)
    return gcd(size, secret.step, parts.constant + secret.low - reach.start.constant)


def _bytes(bench: BlockContext, position: int, reach: Reach | None, size: int) -> Bytes | None:
    place = reach.place if reach else bench.extents.origin(bench.terms, position)
    if not place.pointers:  # a pointer from memory, which a strict run follows only once it is declared
        parts = bench.terms.addresses[position].likely.pointers
        place, reach = place._replace(parts=tuple((root, roots.ZERO) for root, _ in parts)), None
    if len(place.parts) != 1:
        return None
    root, offsets = place.parts[0]
    if not (roots.is_bounded(offsets) if reach else offsets.exact):
        return None
    stop = offsets.high + reach.span + size if reach else None
    return Bytes(bench.rewritten.function.name, root, offsets.low, stop)
