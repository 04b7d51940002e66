"""Guess which of the file's constant tables a pointer leads to. Any guess is safe: it is compared at run time."""

from iced_x86 import Decoder, Mnemonic

from vectbin.analysis.bounds.extents import Extents, Reach
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.domain.values import Value
from vectbin.ir import registers

_MAX_CALLER_BYTES = 2048


def constant_start(extents: Extents, reach: Reach, size: int) -> int | None:
    """The address in the file at which the table probably starts, if the bytes there can never change."""
    start = _from_analysis(extents, reach) or from_callers(extents, reach.place)
    if start is None:
        return None
    image, stop = extents.image, start + reach.span + size
    return start if image.is_read_only(start, stop) and not image.has_relocation(start, stop) else None


def _from_analysis(extents: Extents, reach: Reach) -> int | None:
    """An entry of the GOT, or what the analysed calls pass."""
    if list(reach.start.terms.values()) != [1] or reach.start.in_file:
        return None
    place = next(iter(reach.start.terms)).likely.place
    return place[0].key + place[1] + reach.start.constant if place and place[0].in_file else None


def from_callers(extents: Extents, pointer: Value) -> int | None:
    """Hand-written code passes a table in any register, which the caller sets with `lea`."""
    place, run = pointer.place, extents.views.strict
    if place is None or place[0].kind is not Kind.INPUT or place[0].parent:
        return None
    survey = run.jumps.program.xrefs
    for call in survey.calls.get(run.function.address, ()):
        start = survey.start_before(call)
        if start is None or call - start > _MAX_CALLER_BYTES:
            continue
        for instruction in reversed(list(Decoder(64, extents.image.read(start, call - start), ip=start))):
            sets = instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand
            if sets and registers.fields(instruction.op0_register)[0].location == place[0].key:
                return int(instruction.ip_rel_memory_address) + place[1]
    return None
