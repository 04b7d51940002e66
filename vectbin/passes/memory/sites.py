"""Describe a load or a store at a secret address, for any target, or refuse it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import gcd

from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.bounds.address_split import Splitter
from vectbin.analysis.bounds.extents import MAX_BYTES, Reach, Readability
from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.bounds.terms import Term
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.roots import Kind
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand, symbol
from vectbin.codegen.outcomes import Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import OwnedBytes
from vectbin.elf.headers import PAGE
from vectbin.elf.image import Image
from vectbin.elf.system_calls import may_map
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches, shared_stores
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time.base import RunTimeBase
from vectbin.passes.memory.shared_stores import SharedStore, against_sharing
from vectbin.passes.memory.steps.vectors import neutral
from vectbin.passes.memory.table_base import TableBase, TermKeeper
from vectbin.results import assumptions
from vectbin.results.model import Layout

_MAX_ELEMENT = 16
_MAX_BY_PAGE = PAGE // 4
"""A longer reach lies across two pages too often to count as hardened, since its sweep then shows the page."""
_COMPUTED = symbol("span")
"""It stands for the register that gets one at run time."""
_ODD_LOADS = (Mnemonic.BT, Mnemonic.MOVNTDQA, Mnemonic.VMOVNTDQA)
_BIT_CHANGES = (Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)
_UPDATES = dict.fromkeys((Mnemonic.ADD, Mnemonic.SUB, Mnemonic.INC, Mnemonic.DEC), "add")
_UPDATES |= {Mnemonic.AND: "and", Mnemonic.OR: "or", Mnemonic.XOR: "xor"}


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
    steps: SharedStore
    """How it is swept in place, if others may be using the bytes, or if that is faster."""

    @property
    def extent(self) -> int:
        return self.reach.span + self.size

    @property
    def is_shared(self) -> bool:
        """Whether only `steps` can sweep it."""
        return self.owner is Owner.ANYONE or self.reach.is_computed

    @property
    def traps(self) -> bool:
        """Whether it does outside its reach, which the user has declared."""
        return self.reach.guard is Guard.DECLARED

    @property
    def is_fused(self) -> bool:
        """Whether it is an update that `steps` make without the old value."""
        return self.steps.operation != "mov"

    @property
    def is_readable(self) -> bool:
        """Whether all of its reach is."""
        return not self.steps.by_page or self.reach.evidence is not Readability.UNPROVEN

    @property
    def is_update(self) -> bool:
        """Whether it reads the element too."""
        return self.operation.access.memory[0].reads

    def locate(self, code: Builder) -> None:
        """Set the roles `table` to the start of its reach, and `offset` to its address from there."""
        self.base.locate(code, self.operation)

    def locate_steps(self, code: Builder) -> SharedStore:
        """As `locate`, but it may change the flags. Returns `steps` with the span as it is there."""
        if not isinstance(self.base, RunTimeBase):
            self.locate(code)
            return self.steps
        self.base.set_roles(code)
        return replace(self.steps, span=code.general("span"))

    def sweep_in_steps(self, code: Builder, value: Operand) -> None:
        """`value` is as for `shared_stores.sweep`."""
        with keeping_flags(code, self.live):
            shared_stores.sweep(code, self.locate_steps(code), value)

    def old_value(self, image: Image, evidence: Readability) -> Lookup:
        """What a read-modify-write reads, once a guard that traps has passed."""
        evidence = evidence if self.is_readable else Readability.UNPROVEN
        reach = replace(self.reach, guard=None if self.traps else self.reach.guard, evidence=evidence)
        return Lookup(self.operation, self.position, self.size, reach, image)

    def operand_to(self, code: Builder, value: Operand) -> None:
        """Leave the operand of a fused update at an address, by making the update to a neutral element there."""
        code.put("mov", value.at(64), neutral(self.steps.operation))
        code.own(self.operation, value)

    def swept(self, method: str, strategy: str = "blend", layout: Layout = "in place", sharing: int = 1) -> Swept:
        if not self.steps.is_owned and layout == "in place":
            assumed = [(assumptions.ONE_PAGE, f"{self.extent} bytes at {self.operation.instruction.ip:#x}")]
            assumed += [(assumptions.RESIDENT_PAGES, "")] * (self.is_update and not (self.is_fused or self.is_readable))
            swept = Swept.of(self.reach, self.size, shared_stores.METHOD, strategy, layout, sharing, "stores")
            return replace(swept, owner=self.owner, assumed=tuple(assumed) * self.steps.by_page)
        return replace(Swept.of(self.reach, self.size, method, strategy, layout, sharing, "stores"), owner=self.owner)


def describe_load(context: BlockContext, position: int) -> Lookup:
    """Raises Refusal."""
    lookup = _whole_lookup(context, position)
    if not (lookup.reach.run_time or lookup.may_overrun):
        return lookup
    reach = context.narrowed(lookup.reach, position, lookup.size)
    evidence = reach.evidence if reach.run_time else Readability.READABLE  # and no longer a constant to copy
    return replace(lookup, reach=reach).with_evidence(evidence) if reach.growth else lookup


def _whole_lookup(context: BlockContext, position: int) -> Lookup:
    operation, fixed = context.operations[position], None
    size = _loaded_size(operation)
    try:
        fixed = _fixed_lookup(context, position, size)
        if not _is_loose(fixed.reach):
            return fixed
    except Refusal as refusal:
        unbounded = refusal
    try:
        if reach := _at_run_time(context, position, size, better_than_fixed=fixed is not None):
            return Lookup(operation, position, size, reach, context.extents.image)
    except Refusal as refusal:
        unbounded = refusal
    if fixed is None and (reach := context.extents.as_learned(context.terms, position, size)):
        context.check_cost(reach, size)
        return Lookup(operation, position, size, reach, context.extents.image)
    if fixed is None:
        raise unbounded
    return fixed


def describe_store(
    context: BlockContext, position: int, keep: TermKeeper | None = None, vector_bits: int = 512
) -> StoreSite:
    """`keep` is as for `BlockContext.base`, and `vector_bits` as for `SharedStore`. Raises Refusal."""
    operation = context.operations[position]
    size = _stored_size(operation)
    reach, owner = context.extents.owned(context.terms, position, size)
    named, among = _bytes(context, position, reach, size), None
    if reach is None or owner is None:
        (reach, among), owner = _without_owner(context, position, size, reach, named), Owner.ANYONE
    falls_back = owner is Owner.ANYONE and reach.guard not in (None, Guard.DECLARED)
    if reach.guard and not reach.run_time:
        splitters = (context.extents.certain, *[context.extents.likely] * falls_back)
        reach = replace(
            reach, step=max(_alignment(x, context.terms.addresses[position], reach, size) for x in splitters)
        )
    if among is None:
        reach = context.narrowed(reach, position, size)
    steps = SharedStore(
        size=size,
        step=reach.step,
        span=_COMPUTED if reach.is_computed else reach.span,
        operation="mov" if context.live[position + 1] & operation.access.flags_written else _update(operation),
        by_page=among is not None,
        among=among,
        falls_back=falls_back or bool(reach.growth),
        is_private=owner is Owner.ANYONE and _is_private(context, reach),
        vector_bits=vector_bits,
        is_owned=owner is not Owner.ANYONE or bool(reach.run_time and reach.run_time.is_declared),
    )
    count = steps.steps(reach.span)
    if owner is Owner.ANYONE and (reason := against_sharing(context.options, context.extents.limits, count)):
        raise Refusal(reason, steps=count, bytes=named)
    if owner is not Owner.DECLARED:
        context.check_cost(reach, size)
    live = context.live[position] | context.live[position + 1]
    return StoreSite(operation, position, size, reach, owner, context.base(reach, position, keep), live, steps)


def _is_private(context: BlockContext, reach: Reach) -> bool:
    """Whether it lies in data that the file does not export, and cannot have mapped anything over."""
    kinds = {root.kind for root, _ in reach.place.parts}
    is_own = reach.is_placed and bool(kinds) and kinds <= {Kind.IMAGE, Kind.FIXED}
    return is_own and not may_map(context.extents.image)


def _without_owner(
    context: BlockContext, position: int, size: int, proven: Reach | None, named: OwnedBytes | None
) -> tuple[Reach, range | None]:
    """As `_by_page`, but witnesses are better than pages."""
    with suppress(Refusal):
        if reach := context.at_run_time(position, size, "writable"):
            return reach, None
    try:
        return _by_page(context, position, size, proven, named)
    except Refusal:
        found = context.extents.at_run_time(context.operations[position], size, "masks")
        if found and found.run_time and not found.run_time.span.is_constant:
            array, function = found.run_time.as_array(size), context.rewritten.function.name
            raise Refusal(Reason.UNWRITABLE_ARRAY, array=array, function=function, bytes=named) from None
        raise


def _by_page(
    context: BlockContext, position: int, size: int, proven: Reach | None, named: OwnedBytes | None
) -> tuple[Reach, range | None]:
    """For bytes that the function is not sure to write: a reach, and `SharedStore.among` unless all of it is writable.

    Raises Refusal.
    """
    extents, terms = context.extents, context.terms

    def candidates() -> Iterator[Reach | None]:
        if proven and any(root.is_local for root, _ in proven.place.parts):  # its type can reach past the frame
            yield extents.within_object(terms, position, size)
        yield proven
        guarded = (reach for reach in extents.reaches(terms, position, size) if reach.guard)
        yield next(guarded, None) or extents.within_object(terms, position, size)
        yield extents.as_learned(terms, position, size)

    reason = Reason.UNBOUNDED
    for reach in filter(None, candidates()):
        is_fixed = reach.guard and reach.is_placed and reach.place.place  # and so the same for a decoy
        if is_fixed and context.owner(position, reach.place, reach.span + size):
            return reach, None
        among = extents.stored_among(terms, position, reach, size)
        if extents.is_writable(terms, position, reach, size):
            return reach, None
        if among and len(among) <= _MAX_BY_PAGE and not _is_known_to_cross(reach, size, among):
            return reach, among
        reason = Reason.MANY_PAGES if among else Reason.UNWRITABLE
    raise Refusal(reason, bytes=named)


def _is_known_to_cross(reach: Reach, size: int, among: range) -> bool:
    """The file keeps its place within a page."""
    start = reach.place.file_address if reach.is_placed else None
    ends = (0, reach.span + size - 1, among[0], among[-1])
    return start is not None and len({(start + end) // PAGE for end in ends}) > 1


def _update(operation: Operation) -> str:
    """`SharedStore.operation`, if its flags do not matter."""
    return _UPDATES.get(operation.instruction.mnemonic, "mov")


def _is_loose(reach: Reach) -> bool:
    """Whether it may be no more than the range of the index's type, or than what some other function fills."""
    if reach.guard is Guard.WRITERS:
        return True
    return reach.span > PAGE and reach.evidence is Readability.UNPROVEN and reach.guard is not Guard.DECLARED


def _at_run_time(context: BlockContext, position: int, size: int, better_than_fixed: bool) -> Reach | None:
    """Raises Refusal if there is one, but it cannot be computed."""
    reach = context.at_run_time(position, size)
    if reach and reach.run_time and reach.run_time.span.is_constant:
        if better_than_fixed or reach.run_time.span.constant > MAX_BYTES:
            return None
        context.check_cost(replace(reach, span=int(reach.run_time.span.constant)), size)
    return reach


def _fixed_lookup(context: BlockContext, position: int, size: int) -> Lookup:
    operation, extents = context.operations[position], context.extents
    for reach in extents.reaches(context.terms, position, size):
        lookup = Lookup(operation, position, size, reach, extents.image)
        if reach.index is None or batches.sources(context.terms, lookup, position, context.live[position]):
            context.check_cost(reach, size)
            return lookup
    if extents.has_table(context.terms, position):
        raise Refusal(Reason.UNBOUNDED, table=operation.instruction.ip)
    objects = [root for root, _ in context.terms.addresses[position].likely.parts]
    named = OwnedBytes(context.rewritten.function.name, objects[0], 0, None) if len(objects) == 1 else None
    raise Refusal(Reason.UNBOUNDED, bytes=named and named.of_argument())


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


def _alignment(splitter: Splitter, address: Term, reach: Reach, size: int) -> int:
    """The power of two, up to `size`, that divides every offset. It holds even for an index that wraps round."""
    parts = splitter.split(address)
    if reach.near or (reach.start.terms, reach.start.in_file) != (parts.public, parts.in_file):
        return gcd(size, reach.step)
    secret = splitter.reach(parts.secret)
    return gcd(size, secret.step, parts.constant + secret.low - reach.start.constant)


def _bytes(context: BlockContext, position: int, reach: Reach | None, size: int) -> OwnedBytes | None:
    name, origin = context.rewritten.function.name, context.extents.origin(context.terms, position)
    parts, span = (reach.place.parts, reach.span) if reach else (origin.parts, None)
    if not origin.pointers and not (reach and reach.place.pointers):
        # A pointer from memory, which a strict run follows only once it is declared.
        likely = context.terms.addresses[position].likely.pointers
        parts = tuple((root, at if roots.is_bounded(at) else roots.ZERO) for root, at in likely)
        span = 0 if parts and parts[0][1].span else None
    if len(parts) != 1 or not (parts[0][1].exact if span is None else roots.is_bounded(parts[0][1])):
        return None
    root, offsets = parts[0]
    if offsets.low < 0 and not root.in_file:  # a signed index, which the assertion then says is not negative
        return OwnedBytes(name, root, max(origin.place[1], 0) if origin.place else 0, None)
    return OwnedBytes(name, root, offsets.low, None if span is None else offsets.high + span + size)
