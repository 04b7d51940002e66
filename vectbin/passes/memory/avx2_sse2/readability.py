"""Whether a table may be read without masks. These sweeps read no byte beyond it, so less will do than for AVX-512."""

from contextlib import suppress
from dataclasses import replace

from vectbin.analysis.bounds.extents import Readability
from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.domain.values import Value
from vectbin.codegen.outcomes import Assumed
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.remedies import OwnedBytes
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.lookup import Lookup
from vectbin.results import assumptions

_MOST_TABLES = 16
"""How much longer a sweep may get for covering all the tables that the callers pass."""


def readable(context: BlockContext, lookup: Lookup, masks: bool) -> tuple[Lookup, Owner | None, tuple[Assumed, ...]]:
    """The lookup with the best evidence that there is, and what that rests on. Raises Refusal if it will not do."""
    reach, extent = lookup.reach, lookup.extent
    if reach.evidence is not Readability.UNPROVEN:
        return lookup, None, ()
    if reach.run_time:
        if sure := lookup if masks else _witnessed(context, lookup):
            return sure, None, ()
        raise Refusal(Reason.LENGTH_WITHOUT_MASKS, table=lookup.operation.instruction.ip)
    # On a decoy path, a start that is not exact may be anywhere.
    is_sure = bool(reach.place.place) or not context.is_predicated
    is_known = is_sure and reach.is_placed
    owner = context.owner(lookup.position, reach.place, extent, quick=masks) if is_known else None
    owner = owner if is_sure else _owner_on_every_path(context, lookup)
    evidence = Readability.READABLE if owner else _of_object(context, reach.place, extent, masks) if is_known else None
    if evidence:
        return lookup.with_evidence(evidence), owner, ()
    if masks:
        return lookup, None, ()
    if other := (not reach.guard and _as_called(context, lookup)) or _witnessed(context, lookup):
        return other, None, ()

    at, needed = lookup.operation.instruction.ip, _table_size(context, lookup) if is_sure else None
    if needed and needed <= context.extents.declared.get(at, 0):
        premise = assumptions.DECLARED_READABLE, f"{needed} bytes at {at:#x}"
        return lookup.with_evidence(Readability.READABLE), None, (premise,)
    named = argument_bytes(context.rewritten.function.name, reach.place, extent) if is_known else None
    raise Refusal(Reason.UNREADABLE, bytes=named, at=at, size=needed)


def argument_bytes(function: str, place: Value, size: int) -> OwnedBytes | None:
    """The `size` bytes at an address, if they lie behind an argument."""
    if len(place.parts) != 1:
        return None
    root, offsets = place.parts[0]
    is_known = roots.is_bounded(offsets) and offsets.low >= 0
    return OwnedBytes(function, root, offsets.low, offsets.high + size).of_argument() if is_known else None


def _owner_on_every_path(context: BlockContext, lookup: Lookup) -> Owner | None:
    """What would let a decoy rewrite the table lets it read the table too."""
    owned, owner = context.extents.owned(context.terms, lookup.position, lookup.size)
    reach = lookup.reach
    is_same = owned and (owned.start, owned.near, owned.span) == (reach.start, reach.near, reach.span)
    return owner if owned and is_same and not owned.guard and not reach.guard else None


def _of_object(context: BlockContext, place: Value, size: int, quick: bool) -> Readability | None:
    """With `quick`, no loop is followed."""
    if len(place.parts) != 1 or not roots.is_bounded(place.parts[0][1]):
        return None
    (root, offsets), extents, block = place.parts[0], context.extents, context.terms.block.address
    low, high = offsets.low, offsets.high + size
    evidence = extents.readable(block, root, low, high)
    if evidence or quick or root.kind is not Kind.INPUT or low < 0:
        return evidence
    return Readability.READABLE_BY_ARGUMENT if high <= extents.ownership.highest_in_loops(block, root) else None


def _witnessed(context: BlockContext, lookup: Lookup) -> Lookup | None:
    with suppress(Refusal):
        if lookup.size <= 8 and (reach := context.at_run_time(lookup.position, lookup.size, "readable")):
            return Lookup(lookup.operation, lookup.position, lookup.size, reach, lookup.image)
    return None


def _as_called(context: BlockContext, lookup: Lookup) -> Lookup | None:
    """Unless the function may be inlined in its callers, which needs no guard."""
    if context.extents.limits.inlines_to_settle or context.is_predicated:
        return None
    reach = context.extents.as_called(context.terms, lookup.position, lookup.size)
    if reach is None or reach.evidence is Readability.UNPROVEN or reach.span > _MOST_TABLES * lookup.reach.span:
        return None
    return replace(lookup, reach=reach)


def _table_size(context: BlockContext, lookup: Lookup) -> int | None:
    """The size that a `tables` line must give, for a table that starts where the secret part of the address is zero."""
    reach, extent = lookup.reach, lookup.extent
    if reach.guard is Guard.DECLARED:
        return extent if extent <= context.extents.declared[lookup.operation.instruction.ip] else None
    splitter = context.extents.likely if reach.guard else context.extents.certain
    parts = splitter.split(context.terms.addresses[lookup.position])
    skipped = reach.start.constant - parts.constant
    return skipped + extent if reach.near is None and reach.start.terms == parts.public and skipped >= 0 else None
