"""Describe a load or a store at a secret address, for any target, or refuse it."""

from dataclasses import dataclass, replace
from math import gcd

from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.bounds.extents import Reach, Readability
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain import roots
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import OwnedBytes
from vectbin.elf.image import Image
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches, shared_stores
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.shared_stores import against_sharing
from vectbin.passes.memory.table_base import TableBase, TermKeeper
from vectbin.results.model import Layout

_MAX_ELEMENT = 16
_ODD_LOADS = (Mnemonic.BT, Mnemonic.MOVNTDQA, Mnemonic.VMOVNTDQA)
_BIT_CHANGES = (Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)


@dataclass(frozen=True, eq=False)
class StoreSite:
    operation: Operation
    position: int
    size: int
    reach: Reach
    owner: Owner
    base: TableBase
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

    def locate(self, code: Builder) -> None:
        """Set the roles `table` to the start of its reach, and `offset` to its address from there."""
        self.base.locate(code, self.operation)

    def old_value(self, image: Image, evidence: Readability) -> Lookup:
        """What a read-modify-write reads, once its guard has passed."""
        return Lookup(
            self.operation, self.position, self.size, replace(self.reach, guard=None, evidence=evidence), image
        )

    def swept(self, method: str, strategy: str = "blend", layout: Layout = "in place", sharing: int = 1) -> Swept:
        if self.is_shared and layout == "in place":
            return Swept(self.reach, self.size, shared_stores.METHOD, strategy, layout, self.owner)
        return replace(Swept.of(self.reach, self.size, method, strategy, layout, sharing, "stores"), owner=self.owner)


def describe_load(context: BlockContext, position: int) -> Lookup:
    """Raises Refusal."""
    operation, extents = context.operations[position], context.extents
    size = _loaded_size(operation)
    for reach in extents.reaches(context.terms, position, size):
        lookup = Lookup(operation, position, size, reach, extents.image)
        if reach.index is None or batches.sources(context.terms, lookup, position, context.live[position]):
            context.check_cost(reach, size)
            return lookup
    has_table = extents.has_table(context.terms, position)
    raise Refusal(Reason.UNBOUNDED, table=operation.instruction.ip if has_table else None)


def describe_store(context: BlockContext, position: int, keep: TermKeeper | None = None) -> StoreSite:
    """`keep` is as for `BlockContext.base`. Raises Refusal."""
    operation = context.operations[position]
    size = _stored_size(operation)
    reach, owner = context.extents.owned(context.terms, position, size)
    if reach is None or owner is None:
        raise Refusal(Reason.UNWRITABLE if reach else Reason.UNBOUNDED, bytes=_bytes(context, position, reach, size))
    steps = reach.span // reach.step + 1 if owner is Owner.ANYONE else 0
    if steps and (reason := against_sharing(context.options, context.extents.limits, steps)):
        raise Refusal(reason, steps=steps, bytes=_bytes(context, position, reach, size))
    if owner is not Owner.DECLARED:
        context.check_cost(reach, size)
    if reach.guard:
        reach = replace(reach, step=_alignment(context, position, reach, size))
    base = context.base(reach, position, keep)
    return StoreSite(operation, position, size, reach, owner, base, context.live[position] | context.live[position + 1])


def _loaded_size(operation: Operation) -> int:
    """Raises Refusal unless its instruction can take those bytes from somewhere else."""
    instruction = operation.instruction
    read = [use for use in operation.access.memory if use.reads]
    if operation.flow is not Flow.NEXT or instruction.is_string_instruction or memory_operand(instruction) is None:
        raise Refusal(Reason.ODD_LOAD)
    if len(read) != 1 or not read[0].certain or operation.semantics.mask:
        raise Refusal(Reason.MASKED_LOAD)
    if read[0].size > _MAX_ELEMENT:
        raise Refusal(Reason.WIDE_LOAD, size=_MAX_ELEMENT)
    if instruction.mnemonic in _ODD_LOADS and instruction.op1_kind != OpKind.IMMEDIATE8:
        raise Refusal(Reason.ODD_LOAD)
    operands.check_plain_address(operation, or_thread_local=True)
    return read[0].size


def _stored_size(operation: Operation) -> int:
    """Raises Refusal unless its instruction can put those bytes somewhere else."""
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
    operands.check_plain_address(operation, or_thread_local=True)
    return use.size


def _alignment(context: BlockContext, position: int, reach: Reach, size: int) -> int:
    """The power of two, up to `size`, that divides every offset. It holds even for an index that wraps round."""
    splitter = context.extents.certain
    parts = splitter.split(context.terms.addresses[position])
    secret = splitter.reach(parts.secret)
    return gcd(size, secret.step, parts.constant + secret.low - reach.start.constant)


def _bytes(context: BlockContext, position: int, reach: Reach | None, size: int) -> OwnedBytes | None:
    place = reach.place if reach else context.extents.origin(context.terms, position)
    if not place.pointers:  # a pointer from memory, which a strict run follows only once it is declared
        parts = context.terms.addresses[position].likely.pointers
        place, reach = place._replace(parts=tuple((root, roots.ZERO) for root, _ in parts)), None
    if len(place.parts) != 1:
        return None
    root, offsets = place.parts[0]
    if not (roots.is_bounded(offsets) if reach else offsets.exact):
        return None
    stop = offsets.high + reach.span + size if reach else None
    return OwnedBytes(context.rewritten.function.name, root, offsets.low, stop)
